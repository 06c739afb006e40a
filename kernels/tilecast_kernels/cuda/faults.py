"""The one place where CuPy's and torch's CUDA exceptions become ours."""

import sys
from typing import Any, Literal

Fault = Literal["out_of_memory", "compile_failed", "device_error"]

_OUT_OF_MEMORY = 2
# After these the context fails every call, and only a new process gets a new one.
_POISONING = frozenset({214, 226, 700, 702, 710, *range(714, 720), 721, 810, 911, 999})
# Memory is short, the device is taken, or the system or the MPS server is not ready for a client.
_PASSING = frozenset({_OUT_OF_MEMORY, 46, 802, 807, 808, 809})

_poisoned_by: str | None = None


class GpuError(Exception):
    def __init__(self, fault: Fault, message: str) -> None:
        super().__init__(message)
        self.fault = fault


def poisoned_by() -> str | None:
    """The error that took the GPU out of use, if one has."""
    return _poisoned_by


def may_pass(error: Exception) -> bool:
    """Whether CUDA, having failed to start with this error, may start later."""
    return isinstance(error, MemoryError) or getattr(error, "status", None) in _PASSING


def translate(error: Exception, otherwise: Fault | None = None) -> Exception:
    """A `GpuError` for what CuPy or torch raised. Others are kept, unless `otherwise` names one."""
    global _poisoned_by
    cupy = sys.modules.get("cupy")
    if cupy is None or isinstance(error, GpuError):
        return error
    cuda, fault = cupy.cuda, otherwise
    message = str(error).strip().partition("\n")[0] or type(error).__name__
    status = _status(error, cuda)
    if isinstance(error, cuda.memory.OutOfMemoryError) or status == _OUT_OF_MEMORY:
        fault = "out_of_memory"
    elif isinstance(error, cuda.compiler.CompileException | cuda.nvrtc.NVRTCError):
        fault = "compile_failed"
    elif status in _POISONING:
        fault, _poisoned_by = "device_error", _poisoned_by or message
    elif status is not None:
        fault = fault or "device_error"
    return error if fault is None else GpuError(fault, message)


def _status(error: Any, cuda: Any) -> int | None:
    """CUDA's own number for the error, where it has one."""
    if isinstance(error, cuda.runtime.CUDARuntimeError | cuda.driver.CUDADriverError):
        return int(error.status)
    torch = sys.modules.get("torch")  # Perhaps old, or only half imported.
    if isinstance(error, getattr(getattr(torch, "cuda", None), "OutOfMemoryError", ())):
        return _OUT_OF_MEMORY
    if isinstance(error, getattr(torch, "AcceleratorError", ())):
        return getattr(error, "error_code", None)
    return None
