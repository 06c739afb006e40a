"""Choosing the GPU, and what happens when CuPy raises."""

import ctypes
import multiprocessing
import os
import subprocess
import sys
import time
import types

import numpy as np
import pytest

import tilecast
from tests.support.transfers import assert_same_bits
from tilecast import _dispatch
from tilecast._engine.run import execute
from tilecast_kernels.cuda import backend

SOURCE = np.arange(600, dtype=np.uint16).reshape(20, 30)


def convert(array=SOURCE, backend="auto"):
    plan = tilecast.plan("ab", "ba", src_dtype="uint16", src_shape=SOURCE.shape)
    result, outcome = execute(plan._conversion, array, None, backend)
    assert_same_bits(result, SOURCE.T)
    return outcome


def driver_error(cuda, status):
    """Its constructor asks the driver for the words."""
    error = cuda.driver.CUDADriverError.__new__(cuda.driver.CUDADriverError, f"status {status}")
    error.status = status
    return error


FAULTS = {
    "pool": ("alloc", lambda cuda: cuda.memory.OutOfMemoryError(1, 2), "out_of_memory"),
    "runtime memory": ("alloc", lambda cuda: cuda.runtime.CUDARuntimeError(2), "out_of_memory"),
    "module memory": ("compile", lambda cuda: driver_error(cuda, 2), "out_of_memory"),
    "compiler": (
        "compile",
        lambda cuda: cuda.compiler.CompileException("error: no", "", "k.cu", (), "nvrtc"),
        "compile_failed",
    ),
    "nvrtc": ("compile", lambda cuda: cuda.nvrtc.NVRTCError(6), "compile_failed"),
    "cache": ("compile", lambda cuda: OSError(30, "Read-only file system"), "compile_failed"),
    "launch": ("launch", lambda cuda: driver_error(cuda, 701), "device_error"),
}


@pytest.fixture(params=FAULTS)
def fault(request, fake_gpu, cupy):
    call, make, word = FAULTS[request.param]
    fake_gpu.failures[call] = make(cupy.cuda)
    _dispatch.set_gpu_min_bytes(0)
    return word


def test_auto_falls_back_for_one_call(fake_gpu, fault, caplog):
    assert convert() == ("numpy", fault)
    assert fault in caplog.text
    assert not _dispatch.gpu_failed()
    fake_gpu.failures.clear()
    assert convert() == ("cuda", None)


def test_the_named_backend_does_not_fall_back(fault):
    with pytest.raises(tilecast.TilecastError) as caught:
        convert(backend="cuda")
    assert caught.value.component == "cuda"
    assert caught.value.code == ("too_large" if fault == "out_of_memory" else "backend_unavailable")


def test_a_device_array_does_not_fall_back(fake_gpu, cupy):
    fake_gpu.failures["launch"] = driver_error(cupy.cuda, 701)
    with pytest.raises(tilecast.TilecastError, match="Move the array to the CPU"):
        convert(fake_gpu.put(SOURCE))


@pytest.mark.parametrize("status", [214, 700, 716, 719, 999])
@pytest.mark.parametrize("call", ["synchronize", "launch"])
def test_a_poisoned_context_takes_the_gpu_out_of_use(fake_gpu, cupy, call, status):
    _dispatch.set_gpu_min_bytes(0)
    runtime_error = cupy.cuda.runtime.CUDARuntimeError(status)
    fake_gpu.failures[call] = driver_error(cupy.cuda, status) if call == "launch" else runtime_error
    assert convert() == ("numpy", "device_error")
    fake_gpu.failures.clear()
    assert _dispatch.gpu_failed()
    assert convert() == ("numpy", None)
    with pytest.raises(tilecast.TilecastError, match="out of use until the process restarts"):
        convert(backend="cuda")


def test_our_own_mistakes_are_not_hidden(fake_gpu):
    _dispatch.set_gpu_min_bytes(0)
    fake_gpu.failures["launch"] = KeyError("ours")
    with pytest.raises(KeyError):
        convert()


@pytest.mark.parametrize(
    ("setting", "chosen"),
    [("2400", "cuda"), ("2401", "numpy"), ("", "numpy"), ("2.4kB", "cuda"), ("2.4 KiB", "numpy")],
)
def test_the_threshold_counts_bytes_read_and_written(fake_gpu, monkeypatch, setting, chosen):
    monkeypatch.setenv("TILECAST_GPU_MIN_BYTES", setting)
    assert convert().backend == chosen


def test_a_malformed_threshold_is_named(fake_gpu, monkeypatch):
    monkeypatch.setenv("TILECAST_GPU_MIN_BYTES", "lots")
    with pytest.raises(tilecast.TilecastError, match="TILECAST_GPU_MIN_BYTES is 'lots'"):
        convert()


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        ("getDeviceCount", 100, "no CUDA-capable device"),
        ("getDeviceCount", 35, "driver version is insufficient"),
        ("probe", OSError(30, "Read-only file system"), "CUPY_CACHE_DIR"),
        ("probe", RuntimeError("Failed to find CUDA headers"), "CUDA headers"),
    ],
)
def test_the_probe_says_what_is_wrong(fake_gpu, cupy, call, error, words):
    is_status = isinstance(error, int)
    fake_gpu.failures[call] = cupy.cuda.runtime.CUDARuntimeError(error) if is_status else error
    _dispatch.set_gpu_min_bytes(0)
    assert words in backend.unavailable_reason()
    assert convert() == ("numpy", None)


@pytest.mark.parametrize("status", [2, 46])
def test_a_gpu_that_was_busy_is_tried_again(fake_gpu, cupy, status):
    _dispatch.set_gpu_min_bytes(0)
    fake_gpu.failures["probe"] = driver_error(cupy.cuda, status)
    assert convert() == ("numpy", None)
    fake_gpu.failures.clear()
    assert convert() == ("cuda", None)


def test_a_gpu_that_stays_busy_is_tried_after_a_pause(fake_gpu, cupy, monkeypatch):
    fake_gpu.failures["probe"] = driver_error(cupy.cuda, 46)
    assert all("busy for now" in backend.unavailable_reason() for _ in range(2))
    fake_gpu.failures.clear()
    assert "busy for now" in backend.unavailable_reason()
    later = time.monotonic() + 60
    monkeypatch.setattr(time, "monotonic", lambda: later)
    assert backend.unavailable_reason() is None


@pytest.fixture
def driver(fake_gpu, monkeypatch):
    """A loaded driver, in which no library has made a context yet."""

    def current_context(out):
        out._obj.value = driver.context

    driver, load = types.SimpleNamespace(context=None, cuCtxGetCurrent=current_context), ctypes.CDLL
    monkeypatch.setattr(
        ctypes, "CDLL", lambda name, *more: driver if "libcuda" in str(name) else load(name, *more)
    )
    monkeypatch.delenv("TILECAST_GPU_MIN_BYTES", raising=False)
    return driver


def test_auto_takes_the_gpu_for_host_data_only_once_cuda_runs(fake_gpu, driver):
    fake_gpu.failures["getDeviceCount"] = pytest.fail.Exception("CUDA was started")
    assert _dispatch.choose("auto", 1 << 40) != "cuda"
    fake_gpu.failures.clear()
    convert(backend="cuda")
    assert _dispatch.choose("auto", 1 << 40) == "cuda"
    assert convert() == ("numpy", None)


def test_auto_takes_a_gpu_that_another_library_has_started(driver):
    driver.context = 0x1000
    assert _dispatch.choose("auto", 1 << 40) == "cuda"


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_forked_after_cuda_started_uses_the_cpu(fake_gpu):
    def in_child():
        assert convert() == ("numpy", None)
        with pytest.raises(tilecast.TilecastError, match=r"forked after CUDA had started.*spawn"):
            convert(backend="cuda")

    _dispatch.set_gpu_min_bytes(0)
    assert convert() == ("cuda", None)
    child = multiprocessing.get_context("fork").Process(target=in_child)
    child.start()
    child.join(30)
    child.kill()
    assert child.exitcode == 0
    assert convert() == ("cuda", None)


def probe_afresh(setup, **environment):
    script = f"""
import sys
from tilecast_kernels.cuda import backend
{setup}
print(backend.unavailable_reason(), sys.modules.get("cupy") is not None)
"""
    environment = os.environ | environment | {"PYTHONPATH": os.pathsep.join(sys.path)}
    return subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)


def test_without_a_driver_cupy_is_not_imported():
    answer = probe_afresh("backend._DRIVER_LIBRARY = 'libabsent.so'")
    assert answer == "no NVIDIA driver was found False\n"


def test_without_cupy_the_probe_says_what_to_install():
    assert "cuda13 extra" in probe_afresh("sys.modules['cupy'] = None")


def test_the_probe_survives_a_cache_folder_that_cannot_be_made(cupy, tmp_path):
    (tmp_path / "file").touch()
    folder = str(tmp_path / "file" / "cache")
    answer = probe_afresh("backend._has_driver = lambda: True", CUPY_CACHE_DIR=folder)
    assert "set CUPY_CACHE_DIR to a writable folder" in answer


def test_details_name_the_installed_cupy(cupy):
    found = backend.details()
    assert list(found) == ["driver", "CuPy", "NVRTC", "device"]
    assert found["CuPy"].endswith(cupy.__version__)
