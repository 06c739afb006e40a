"""A plan's quick way for small NumPy arrays, where the general checks cost more than the work."""

from typing import Any

import numpy as np

from tilecast._engine.conversion import Conversion
from tilecast._engine.values import Operands
from tilecast_kernels.memory import REUSED_FROM
from tilecast_kernels.program import Buffers


class Shortcut:
    def __init__(self, conversion: Conversion, operands: Operands) -> None:
        src, dst = conversion.transfer.src_storage, conversion.transfer.dst_storage
        self._src_shape, self._src_dtype = src.array_shape, src.dtype.numpy
        self._dst_shape, self._dst_dtype = dst.array_shape, dst.dtype.numpy
        self._operands: Buffers = {role: value.bits for role, value in operands.values.items()}
        self._executable = conversion.executable

    def takes(self, array: Any) -> bool:
        return (
            type(array) is np.ndarray
            and array.dtype == self._src_dtype
            and array.shape == self._src_shape
            and (flags := array.flags).c_contiguous
            and flags.aligned
        )

    def __call__(self, array: Any) -> Any:
        result, executable = np.empty(self._dst_shape, self._dst_dtype), self._executable
        executable.runner(executable.cpu_backend())({"src": array, "dst": result, **self._operands})
        return result


def shortcut_for(conversion: Conversion, operands: Operands) -> Shortcut | None:
    """For a conversion that has run on the CPU."""
    is_small = 0 < (conversion.dst.nbytes or 0) < REUSED_FROM
    is_direct = conversion.request.src_offset is None and not conversion.transfer.checks_range
    return Shortcut(conversion, operands) if is_small and is_direct else None
