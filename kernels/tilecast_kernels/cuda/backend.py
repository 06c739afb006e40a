"""The CUDA backend's front: whether it can run, and runners for host and device arrays."""

import contextlib
import ctypes
import os
import sys
import time

import numpy as np

from tilecast_kernels.cuda import faults
from tilecast_kernels.lazy import once
from tilecast_kernels.program import Buffers, Program, Runner

REMEDY = (
    "It needs an NVIDIA GPU and driver. Then, in tilecast's folder, run "
    "`pip install '.[cuda13]'` for driver 580 or later, or `pip install '.[cuda12]'` for 525 on."
)
_DRIVER_LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
_INSTALL = "install tilecast's cuda13 extra, or cuda12 for a driver older than 580"
_PAUSE_SECONDS = 5.0  # Between probes of a GPU that stays busy.


class _BusyError(Exception):
    """The GPU is full, or another process has it to itself. That may pass."""


class _State:
    started = False
    forked = False  # From a process in which CUDA had started.
    busy: str | None = None
    next_probe = 0.0


_state = _State()


def _after_fork() -> None:
    _state.forked = _state.started


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def unavailable_reason() -> str | None:
    if cause := faults.poisoned_by():
        return f"the GPU failed ({cause}) and is out of use until the process restarts"
    if _state.forked:
        return "this process was forked after CUDA had started; use the start method `spawn`"
    if _state.busy and time.monotonic() < _state.next_probe:
        return _state.busy
    try:
        return _probe()
    except _BusyError as error:
        if _state.busy:  # Only a second failure earns a pause.
            _state.next_probe = time.monotonic() + _PAUSE_SECONDS
        _state.busy = f"the GPU is busy for now ({error})"
        return _state.busy


def is_running() -> bool:
    """Whether tilecast has started CUDA, or any library has on this thread. Starts nothing."""
    if _state.started:
        return True
    context = ctypes.c_void_p()
    with contextlib.suppress(OSError, AttributeError):  # Nobody has loaded a driver.
        driver = ctypes.CDLL(_DRIVER_LIBRARY, getattr(os, "RTLD_NOLOAD", 0))
        driver.cuCtxGetCurrent(ctypes.byref(context))
    return bool(context)


def _has_driver() -> bool:
    try:
        ctypes.CDLL(_DRIVER_LIBRARY)
    except OSError:
        return False
    return True


@once
def _probe() -> str | None:
    """This makes a context on the current device. What it raises is not remembered."""
    # Importing CuPy takes over a second, which a machine with no driver need not pay.
    if "cupy" not in sys.modules and not _has_driver():
        return "no NVIDIA driver was found"
    try:
        import cupy

        if not cupy.cuda.runtime.getDeviceCount():
            return "no CUDA device was found"
        cupy.RawKernel('extern "C" __global__ void probe() {}', "probe").compile()
    except ImportError as error:
        return f"CuPy cannot be imported ({_last_line(error)}); {_INSTALL}"
    except OSError as error:
        return f"CuPy cannot use a file ({error}); set CUPY_CACHE_DIR to a writable folder"
    except Exception as error:  # A broken installation raises anything, and the CPU still works.
        if faults.may_pass(error):
            raise _BusyError(_last_line(error)) from error
        return f"CUDA does not start ({_last_line(error)})"
    _state.started = True
    return None


def _last_line(error: Exception) -> str:
    lines = [line.strip() for line in str(error).splitlines() if line.strip("= ")]
    return lines[-1] if lines else type(error).__name__


def details() -> dict[str, str]:
    """What is installed, as far as it can be found."""
    import importlib.metadata

    found = dict.fromkeys(("driver", "CuPy", "NVRTC", "device"), "not found")
    if _has_driver():
        version = ctypes.c_int()
        ctypes.CDLL(_DRIVER_LIBRARY).cuDriverGetVersion(ctypes.byref(version))
        found["driver"] = f"for CUDA {version.value // 1000}.{version.value % 1000 // 10}"
    for wheel in ("cupy", "cupy-cuda12x", "cupy-cuda13x"):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found["CuPy"] = f"{wheel} {importlib.metadata.version(wheel)}"
    with contextlib.suppress(Exception):  # `unavailable_reason` says what is wrong.
        import cupy

        found["NVRTC"] = ".".join(map(str, cupy.cuda.nvrtc.getVersion()))
        device = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.runtime.getDevice())
        found["device"] = (
            f"{device['name'].decode()}, compute capability {device['major']}.{device['minor']}, "
            f"{device['totalGlobalMem'] / 2**30:.0f} GiB"
        )
    return found


def prepare(program: Program) -> Runner:
    """The runner raises `GpuError` for whatever the GPU could not do."""
    from tilecast_kernels.cuda import device, host

    on_device, through_device = device.prepare(program), host.prepare(program)

    def run(buffers: Buffers) -> None:
        try:
            if isinstance(buffers["src"], np.ndarray):
                through_device(buffers)
            else:
                on_device({name: array.data.ptr for name, array in buffers.items()})
        except Exception as error:
            if (translated := faults.translate(error)) is error:
                raise
            raise translated from error

    return run
