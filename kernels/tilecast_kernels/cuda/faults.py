"""The one place where CuPy's exceptions become ours."""

import sys
from typing import Literal

Fault = Literal["out_of_memory", "compile_failed", "device_error"]

_OUT_OF_MEMORY = 2
# After these the context fails every call, and only a new process gets a new one.
_POISONING = frozenset({214, 226, 700, 702, 710, *range(714, 720), 721, 810, 911, 999})

_poisoned_by: str | None = None


class GpuError(Exception):
    def __init__(self, fault: Fault, message: str) -> None:
        super().__init__(message)
        self.fault = fault


def poisoned_by() -> str | None:
    """The error that took the GPU out of use, if one has."""
    return _poisoned_by


def translate(error: Exception, otherwise: Fault | None = None) -> Exception:
    """A `GpuError` for what CuPy raised. Any other error is kept, unless `otherwise` names it."""
    global _poisoned_by
    cupy = sys.modules.get("cupy")
    if cupy is None or isinstance(error, GpuError):
        return error
    cuda, fault = cupy.cuda, otherwise
    message = str(error).strip().partition("\n")[0] or type(error).__name__
    if isinstance(error, cuda.memory.OutOfMemoryError):
        fault = "out_of_memory"
    elif isinstance(error, cuda.compiler.CompileException | cuda.nvrtc.NVRTCError):
        fault = "compile_failed"
    elif isinstance(error, cuda.runtime.CUDARuntimeError | cuda.driver.CUDADriverError):
        if error.status in _POISONING:
            fault, _poisoned_by = "device_error", _poisoned_by or message
        else:
            fault = "out_of_memory" if error.status == _OUT_OF_MEMORY else fault or "device_error"
    return error if fault is None else GpuError(fault, message)
