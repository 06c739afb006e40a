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
        self._src = src.array_shape, src.dtype.numpy
        self._dst = dst.array_shape, dst.dtype.numpy
        # A plan's own copies, which no `out` can overlap.
        self._operands: Buffers = {role: value.bits for role, value in operands.values.items()}
        self._executable = conversion.executable

    def run(self, array: Any, out: Any) -> Any:
        """The result, or None for arrays that need the general way."""
        if type(array) is not np.ndarray or (array.shape, array.dtype) != self._src:
            return None
        flags = array.flags
        if not (flags.c_contiguous and flags.aligned):
            return None
        if out is None:
            out = np.empty(*self._dst)
        elif not self._can_receive(out) or np.may_share_memory(array, out):
            return None
        self._executable.cpu_runner()({"src": array, "dst": out, **self._operands})
        return out

    def _can_receive(self, out: Any) -> bool:
        return type(out) is np.ndarray and (out.shape, out.dtype) == self._dst and out.flags.carray


def shortcut_for(conversion: Conversion, operands: Operands) -> Shortcut | None:
    """For a conversion that has run on the CPU."""
    is_small = 0 < (conversion.dst.nbytes or 0) < REUSED_FROM
    is_direct = conversion.request.src_offset is None and not conversion.transfer.checks_range
    return Shortcut(conversion, operands) if is_small and is_direct else None
