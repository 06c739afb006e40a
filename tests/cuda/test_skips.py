"""No test passes by its absence."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.extended
ROOT = Path(__file__).parents[2]


def run_pytest(arguments, without, **environment):
    """As on a machine where the package `without` is not installed."""
    script = f"import sys, pytest; sys.modules[{without!r}] = None; sys.exit(pytest.main())"
    command = [sys.executable, "-c", script, "-p", "no:cacheprovider", *arguments.split()]
    environment = os.environ | environment
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)


def test_a_gpu_that_is_there_but_cannot_be_used_fails_the_gpu_tests(tmp_path):
    tool = tmp_path / "nvidia-smi"
    tool.write_text("#!/bin/sh\necho 'GPU 0: NVIDIA H100 (UUID: GPU-0)'\n")
    tool.chmod(0o755)
    path = f"{tmp_path}{os.pathsep}{os.environ['PATH']}"
    arguments = "-m gpu -k cupy_in_cupy_out tests/cuda/test_device.py"
    result = run_pytest(arguments, "cupy", PATH=path, PYTEST_XDIST_AUTO_NUM_WORKERS="1")
    assert result.returncode == pytest.ExitCode.TESTS_FAILED
    assert "may not be skipped" in result.stdout
    assert "1 worker" in result.stdout


def test_a_file_that_lacks_a_package_has_a_skip_line():
    result = run_pytest("tests/llvm", "llvmlite")
    for path in (ROOT / "tests/llvm").glob("test_*.py"):
        assert f"tests/llvm/{path.name} needs llvmlite" in result.stdout


def test_no_conftest_drops_files_in_silence():
    conftests = list((ROOT / "tests").rglob("conftest.py"))
    assert conftests
    assert [path for path in conftests if "collect_ignore" in path.read_text()] == []
