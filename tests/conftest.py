"""What every area shares: the backends, skips that show, and repeatable property tests."""

import functools
import importlib.util
import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support.graphengine import NO_VECTORS
from tilecast._dispatch import BACKENDS, unavailable_reason

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[*HealthCheck]
)
settings.load_profile("seeded")

_MOST_GPU_WORKERS = 16  # Each has a context of its own on the device.
# What the files at these paths import, beyond NumPy and ml_dtypes.
_NEEDS = {
    "checkpoints": ("typer", "safetensors"),
    "commands": ("typer", "safetensors", "httpx2"),
    "http": ("fastapi", "httpx2"),
    "llvm": ("llvmlite",),
    "manual": ("fastapi", "httpx2", "safetensors"),
    "picture/test_explain.py": ("typer",),
}


class _SkippedModule(pytest.Module):
    def collect(self):
        pytest.skip(f"{self.nodeid} needs {', '.join(_missing_for(self.path))}")


def _missing_for(path):
    places = [place for place in _NEEDS if path.is_relative_to(Path(__file__).parent / place)]
    return [
        name for place in places for name in _NEEDS[place] if not importlib.util.find_spec(name)
    ]


def pytest_pycollect_makemodule(module_path, parent):
    if _missing_for(module_path):
        return _SkippedModule.from_parent(parent, path=module_path)
    return None


@functools.cache
def _has_gpu():
    """By the hardware alone, so that a broken driver or CuPy cannot hide it."""
    if any(Path("/dev").glob("nvidia[0-9]*")):
        return True
    if not shutil.which("nvidia-smi"):
        return False
    return "GPU 0" in subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True).stdout


def _gpu_is_required(config):
    return config.getoption("require_gpu") or _has_gpu()


def pytest_addoption(parser):
    meaning = "fail a gpu test that is skipped, as on any machine that has a GPU"
    parser.addoption("--require-gpu", action="store_true", help=meaning)


@pytest.hookimpl(wrapper=True)
def pytest_cmdline_main(config):
    """The gpu tests spend their time compiling kernels, so with no `-n` they take every core."""
    option = config.option
    unset = getattr(option, "numprocesses", 0) is None and not hasattr(config, "workerinput")
    if unset and option.markexpr == "gpu" and _gpu_is_required(config):
        option.numprocesses, option.maxprocesses = "auto", _MOST_GPU_WORKERS
        option.dist = "worksteal"  # The slowest tests are neighbours.
    return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.get_closest_marker("gpu") and _gpu_is_required(item.config):
        reason = str(report.longrepr)
        if NO_VECTORS not in reason:  # No checkout holds those.
            report.outcome = "failed"
            report.longrepr = f"A gpu test may not be skipped where there is a GPU: {reason}"
    return report


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and (reason := unavailable_reason("cuda")):
        pytest.skip(f"needs a GPU: {reason}")


@pytest.fixture(
    scope="session",
    params=[
        pytest.param(name, marks=[pytest.mark.gpu] * (name == "cuda")) for name in BACKENDS[::-1]
    ],
)
def backend(request):
    if request.param == "llvm":
        pytest.importorskip("llvmlite")
    return request.param
