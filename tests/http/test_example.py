import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "resnet50_round_trip.py"


@pytest.mark.extended
def test_a_real_resnet_goes_to_fractal_z_and_back_on_tuned_kernels(server):
    pytest.importorskip("huggingface_hub")
    result = subprocess.run([sys.executable, EXAMPLE, server.url], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    *_, verdict, backends = result.stdout.splitlines()
    assert verdict == "All 53 weights equal a plain float16 cast."
    assert "llvm" in backends and "numpy" not in backends


@pytest.mark.extended
def test_a_photograph_becomes_a_real_resnets_input_in_one_call(server):
    pytest.importorskip("matplotlib")
    command = [sys.executable, EXAMPLE.with_name("camera_frame.py"), "--server", server.url]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    ours, by_numpy, *_, verdict = result.stdout.splitlines()
    assert ours.removeprefix("tilecast") == by_numpy.removeprefix("NumPy")
    assert verdict == "So has the server's reply."
