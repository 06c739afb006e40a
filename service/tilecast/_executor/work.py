"""What can be done to one tensor, from bytes to bytes. No source is ever written to."""

import math
from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from tilecast._buffers import Array
from tilecast._dispatch import Outcome
from tilecast._engine.conversion import Conversion
from tilecast._engine.run import execute
from tilecast._executor.buffers import Buffer
from tilecast._formats import raw
from tilecast._warnings import TilecastWarning
from tilecast_kernels import stopping

_COPY_BYTES = 1 << 24


class Work(Protocol):
    """It holds no data, so the items of a batch may share it."""

    @property
    def conversion(self) -> Conversion | None:
        """Where it is nothing more than one."""

    @property
    def warnings(self) -> Sequence[TilecastWarning]: ...

    def scratch_nbytes(self, source_start: int, target_start: int) -> int:
        """The memory that it takes besides, given how far past an aligned address each end is."""

    def run(self, sources: Sequence[Buffer], target: Buffer, backend: str) -> Outcome | None: ...


class Copy:
    """Bytes that pass through."""

    conversion = None
    warnings = ()

    def scratch_nbytes(self, source_start: int, target_start: int) -> int:
        return 0

    def run(self, sources: Sequence[Buffer], target: Buffer, backend: str) -> None:
        for start in range(0, target.size, _COPY_BYTES):
            stopping.checkpoint()
            target[start : start + _COPY_BYTES] = sources[0][start : start + _COPY_BYTES]


class Convert:
    """Each end is an array's bytes, or raw bytes, which have two 4-bit values in each.

    `read` makes the array from a source that is neither, and takes `read_nbytes` to do so.
    """

    def __init__(
        self,
        conversion: Conversion,
        *,
        raw_source: bool = False,
        raw_target: bool = False,
        read: Callable[[Buffer], Array] | None = None,
        read_nbytes: int = 0,
    ) -> None:
        self.conversion = conversion
        self.warnings = conversion.warnings
        src, dst = conversion.src, conversion.dst
        self._src_dtype = conversion.transfer.src_dtype
        self._dst_dtype = conversion.transfer.dst_dtype
        self._unpacks = raw_source and self._src_dtype.bits == 4
        self._packs = raw_target and self._dst_dtype.bits == 4
        self._read, self._read_nbytes = read, read_nbytes
        self._src_room = math.prod(src.shape) * self._src_dtype.itemsize
        self._dst_room = math.prod(dst.shape) * self._dst_dtype.itemsize
        self.src_nbytes = (src.nbytes or 0) if raw_source else self._src_room
        self.dst_nbytes = (dst.nbytes or 0) if raw_target else self._dst_room

    def scratch_nbytes(self, source_start: int, target_start: int) -> int:
        nbytes = self.conversion.scratch_nbytes + self._read_nbytes
        if self._unpacks or source_start % self._src_dtype.itemsize:
            nbytes += self._src_room
        if self._packs or target_start % self._dst_dtype.itemsize:
            nbytes += self._dst_room
        return nbytes

    def run(self, sources: Sequence[Buffer], target: Buffer, backend: str) -> Outcome:
        conversion, dtype = self.conversion, self._dst_dtype.numpy
        if self._read:
            values = self._read(sources[0])
        elif self._unpacks:
            values = raw.read(sources[0], conversion.src)
        else:
            values = np.ndarray(conversion.src.shape, self._src_dtype.numpy, sources[0])
        if not self._packs:
            out = np.ndarray(conversion.dst.shape, dtype, target)
            if out.flags.aligned:
                return execute(conversion, values, out, backend)[1]
        result, outcome = execute(conversion, values, None, backend)
        if self._packs:
            raw.pack_nibbles(result.reshape(-1).view(np.uint8), target)
        else:
            target[:] = result.reshape(-1).view(np.uint8)
        return outcome
