"""The public face of a conversion."""

from typing import Any

import numpy as np

from tilecast._engine.conversion import Conversion, conversion_for
from tilecast._engine.run import execute
from tilecast._planner.request import Request
from tilecast._planner.transfer import Descriptor
from tilecast._shapes import show_shape
from tilecast_kernels.program import Runner


class Plan:
    """A checked transfer, made by `tilecast.plan`. Call it on an array; threads may share it."""

    def __init__(self, conversion: Conversion) -> None:
        self._conversion = conversion
        self._shortcut: Runner | None = None

    @property
    def src(self) -> Descriptor:
        return self._conversion.src

    @property
    def dst(self) -> Descriptor:
        return self._conversion.dst

    def __repr__(self) -> str:
        ends = (f"{end.format} {end.dtype} {show_shape(end.shape)}" for end in (self.src, self.dst))
        return f"<Plan {' to '.join(ends)}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return plan_for, (self._conversion.request,)

    def __call__(self, array: Any, *, out: Any = None, backend: str = "auto") -> Any:
        conversion = self._conversion
        transfer = conversion.transfer
        # For a small tensor the general checks would cost more than the conversion.
        if (
            self._shortcut is not None
            and out is None
            and backend == "auto"
            and type(array) is np.ndarray
            and array.dtype == transfer.src_dtype.numpy
            and array.shape == transfer.src.shape
            and array.flags.c_contiguous
        ):
            result = np.empty(transfer.dst.shape, transfer.dst_dtype.numpy)
            self._shortcut({"src": array, "dst": result})
            return result
        result, outcome = execute(conversion, array, out, backend)
        if (
            (backend, outcome) == ("auto", ("numpy", None))
            and not transfer.checks_range
            and conversion.dst.nbytes
        ):
            self._shortcut = conversion.executable.runner("numpy")
        return result


def plan_for(request: Request) -> Plan:
    """Pickled plans name this function, so it stays in this module."""
    return Plan(conversion_for(request))
