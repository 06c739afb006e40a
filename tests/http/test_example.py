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
