"""What can be done to one tensor, from bytes to bytes. Only a `read` may write to a source."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tilecast._buffers import Array
from tilecast._dispatch import Outcome
from tilecast._dtypes import parse_dtype
from tilecast._engine import stacking
from tilecast._engine.conversion import Conversion
from tilecast._engine.run import execute
from tilecast._engine.values import Operands, Value, Values, check_values
from tilecast._executor.buffers import Buffer
from tilecast._planner.request import GivenValue, describing
from tilecast._warnings import TilecastWarning
from tilecast_kernels import stopping

_COPY_BYTES = 1 << 24
_MEMORY_PER_OPERAND_VALUE = 12  # Besides an aligned copy: one in the cast's dtype, and masks.


class Work:
    """It holds no tensor, so the items of a batch may share it."""

    conversion: Conversion | None = None  # Where it is nothing more than one.
    warnings: Sequence[TilecastWarning] = ()

    def scratch_nbytes(self, source_start: int, target_start: int) -> int:
        """The memory that it takes besides, given how far past an aligned address each end is."""
        return 0

    def run(self, sources: Sequence[Buffer], target: Buffer, backend: str) -> Outcome | None:
        """None where no backend was needed."""
        raise NotImplementedError

    def stacked(self, count: int) -> "Work | None":
        """Work that does as much to `count` tensors that lie back to back, if there is any."""
        return None


class Copy(Work):
    """Bytes that pass through."""

    def run(self, sources: Sequence[Buffer], target: Buffer, backend: str) -> None:
        for start in range(0, target.size, _COPY_BYTES):
            stopping.checkpoint()
            target[start : start + _COPY_BYTES] = sources[0][start : start + _COPY_BYTES]


class Held(NamedTuple):
    """The array that a source's bytes hold.

    Unless they are its elements in C's order, `read` makes it, and takes `read_nbytes` to do so.
    """

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[Buffer], Array] | None = None
    read_nbytes: int = 0

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def array_in(self, data: Buffer) -> Array:
        return self.read(data) if self.read else np.ndarray(self.shape, self.dtype, data)


class Convert(Work):
    """Each end is an array's bytes, or raw bytes, which have two 4-bit values in each.

    The source is raw unless it is `held`. Of the request's values, those that are `carried` come
    as further sources, and the others are given now.
    """

    conversion: Conversion

    def __init__(
        self,
        conversion: Conversion,
        held: Held | None = None,
        *,
        raw_target: bool = False,
        values: Values | None = None,
        carried: Sequence[GivenValue] = (),
    ) -> None:
        self.conversion = conversion
        self._held, self._raw_target = held, raw_target
        self._values, self._carried = values or {}, carried
        self.warnings = conversion.warnings
        self._operands = None if carried else self._checked(self._values)
        self._skipped = conversion.request.src_offset or 0
        self.src_nbytes = held.nbytes if held else self._skipped + (conversion.src.nbytes or 0)
        storage = conversion.transfer.dst_storage
        self.dst_shape, self.dst_dtype = storage.array_shape, storage.dtype  # As an array.
        array_nbytes = storage.size * storage.dtype.itemsize
        self.dst_nbytes = (conversion.dst.nbytes or 0) if raw_target else array_nbytes

    def _checked(self, values: Values) -> Operands:
        with describing(self.conversion.request):
            operands = check_values(self.conversion.transfer, values)
        if operands.warnings:
            self.warnings = (*self.warnings, *operands.warnings)
        return operands

    def scratch_nbytes(self, source_start: int, target_start: int) -> int:
        nbytes = self.conversion.scratch_nbytes + (self._held.read_nbytes if self._held else 0)
        for value in self._carried:
            each = parse_dtype(value.dtype).itemsize + _MEMORY_PER_OPERAND_VALUE
            nbytes += math.prod(value.shape) * each
        itemsize = self.conversion.transfer.src_storage.dtype.itemsize
        if (source_start + self._skipped) % itemsize:
            nbytes += self.src_nbytes
        if target_start % self.dst_dtype.itemsize:
            nbytes += self.dst_nbytes
        return nbytes

    def run(self, sources: Sequence[Buffer], target: Buffer, backend: str) -> Outcome:
        operands = self._operands_in(sources)
        out = np.ndarray(self.dst_shape, self.dst_dtype.numpy, target) if self._as_array else target
        is_aligned = out.flags.aligned
        result, outcome = execute(
            self.conversion,
            self._held.array_in(sources[0]) if self._held else sources[0],
            out if is_aligned else None,
            backend,
            operands=operands,
            src_raw=self._held is None,
            dst_raw=not self._as_array,
        )
        if not is_aligned:
            target[:] = result.reshape(-1).view(np.uint8)
        return outcome

    @property
    def _as_array(self) -> bool:
        """Whether the target's bytes are those of the result as an array."""
        return not (self._raw_target and self.dst_dtype.bits == 4)

    def _operands_in(self, sources: Sequence[Buffer]) -> Operands:
        return self._operands or self._checked(self._with_carried(sources[1:]))

    def _with_carried(self, sources: Sequence[Buffer]) -> Values:
        values = dict(self._values)
        for given, data in zip(self._carried, sources, strict=True):
            dtype = parse_dtype(given.dtype)
            bits = np.ndarray(given.shape, dtype.raw, data)
            values[given.role] = Value(bits if bits.flags.aligned else bits.copy(), dtype)
        return values

    def stacked(self, count: int) -> Work | None:
        if self._operands is None or (self._held and self._held.read):
            return None
        if not stacking.can_stack(self.conversion, self.src_nbytes, self.dst_nbytes):
            return None
        return _Stack(self.conversion, self._operands, count)


class _Stack(Work):
    def __init__(self, conversion: Conversion, operands: Operands, count: int) -> None:
        self._executable = conversion.executable
        if count > 1:
            self._executable = stacking.stacked(conversion, count)
        self._operands: dict[str, Any] = {role: each.bits for role, each in operands.values.items()}

    def run(self, sources: Sequence[Buffer], target: Buffer, backend: str) -> Outcome:
        buffers = {"src": sources[0], "dst": target, **self._operands}
        return self._executable.run(buffers, backend, on_gpu=False)
