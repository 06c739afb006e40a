"""The quick way to repeat a call on a NumPy array, whose checks cost as much as a frame's work."""

import marshal
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from tilecast._arrays import Arrays
from tilecast._dispatch import Outcome, suits_the_gpu
from tilecast._engine.conversion import Conversion, conversion_for_array
from tilecast._engine.values import Operands, Values, check_values
from tilecast._planner.parameters import PARAMETERS, VALUE_PARAMETERS
from tilecast._planner.request import Request
from tilecast._shapes import Shape
from tilecast_kernels.memory import REUSED_FROM
from tilecast_kernels.program import Buffers

_LITERALS = frozenset((type(None), str, int, float))
_LONGEST_LIST = 64
_REMEMBERED_CALLS = 64


class Shortcut:
    def __init__(self, conversion: Conversion, operands: Operands, shape: Shape) -> None:
        src, self._storage = conversion.transfer.src_storage, conversion.transfer.dst_storage
        self._src = shape, src.dtype.numpy
        self._dst = self._storage.array_shape, self._storage.dtype.numpy
        # Never a caller's arrays, so no `out` can overlap them.
        self._operands: Buffers = {role: value.bits for role, value in operands.values.items()}
        self._executable = conversion.executable
        self._is_small = conversion.traffic < REUSED_FROM and not self._storage.pitches

    def run(self, array: Any, out: Any) -> Any:
        """The result, or None for a call that needs the general way."""
        if type(array) is not np.ndarray or (array.shape, array.dtype) != self._src:
            return None
        flags = array.flags
        if not (flags.c_contiguous and flags.aligned):
            return None
        if not self._is_small and suits_the_gpu(self._executable.traffic):
            return None
        if out is not None and (not self._can_receive(out) or np.may_share_memory(array, out)):
            return None
        try:
            if out is None:
                out = np.empty(*self._dst) if self._is_small else self._large_result()
            self._executable.cpu_runner()({"src": array, "dst": out, **self._operands})
        except MemoryError:
            return None
        return out

    def _large_result(self) -> Any:
        return Arrays().empty(self._storage.array_shape, self._storage.dtype)

    def _can_receive(self, out: Any) -> bool:
        return type(out) is np.ndarray and (out.shape, out.dtype) == self._dst and out.flags.carray


def shortcut_for(
    conversion: Conversion, operands: Operands, array: Any, outcome: Outcome
) -> Shortcut | None:
    """For more arrays like one that has just been converted under `auto`."""
    transfer = conversion.transfer
    is_direct = (
        type(array) is np.ndarray
        and array.dtype == transfer.src_storage.dtype.numpy
        and conversion.request.src_offset is None
        and not transfer.checks_range
    )
    if is_direct and conversion.dst.nbytes and outcome.backend != "cuda" and not outcome.fallback:
        return Shortcut(conversion, operands, array.shape)
    return None


class RepeatedCalls:
    """The shortcuts of `transform` calls that have values, which are the dearest to read."""

    def __init__(self) -> None:
        self._seen_once: set[Hashable] = set()
        self.shortcuts: dict[Hashable, Shortcut | None] = {}

    @staticmethod
    def key(arguments: Mapping[str, Any]) -> Hashable:
        """None unless every parameter is plain text or numbers, which cannot change later."""
        array = arguments["array"]
        has_values = any(arguments[name] is not None for name in VALUE_PARAMETERS)
        is_plain = arguments["threads"] is None and arguments["backend"] == "auto"
        if not (has_values and is_plain and type(array) is np.ndarray):
            return None
        given = [arguments[name] for name in PARAMETERS]
        if not all(type(value) in _LITERALS or _is_short_list(value) for value in given):
            return None
        return array.shape, array.dtype, marshal.dumps(given, 2)  # Which tells 0 from -0.0.

    def note(
        self, key: Hashable, request: Request, values: Values, array: Any, outcome: Outcome
    ) -> None:
        """Only a second call makes a shortcut, since some callers never repeat their values."""
        if key in self.shortcuts:
            return
        for kept in (self._seen_once, self.shortcuts):
            if len(kept) >= _REMEMBERED_CALLS:
                kept.clear()
        if key not in self._seen_once:
            self._seen_once.add(key)
            return
        conversion = conversion_for_array(request, array.shape, array.dtype)
        operands = check_values(conversion.transfer, values)
        warns = conversion.warnings or operands.warnings
        self.shortcuts[key] = None if warns else shortcut_for(conversion, operands, array, outcome)


def _is_short_list(value: Any) -> bool:
    is_short = type(value) in (tuple, list) and len(value) <= _LONGEST_LIST
    return is_short and _LITERALS.issuperset(map(type, value))
