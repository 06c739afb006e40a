"""Large buffers are kept for reuse, since faulting in fresh pages costs more than converting."""

import asyncio
import contextlib
import mmap
from typing import Any

import numpy as np

from tilecast_kernels.arithmetic import round_up

Buffer = np.ndarray[Any, np.dtype[np.uint8]]
POOLED_FROM = 1 << 18
_MAX_IDLE_BLOCKS = 128
_IDLE_SECONDS = 30


class Block:
    """Mapped memory, which unlike the allocator's is sure to go back to the system."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._map = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
        with contextlib.suppress(AttributeError, OSError):  # Only some kernels have huge pages.
            self._map.madvise(mmap.MADV_HUGEPAGE)

    def view(self, nbytes: int) -> Buffer:
        return np.frombuffer(self._map, np.uint8, nbytes)

    def keep(self, nbytes: int) -> None:
        """Give the pages past `nbytes` back to the system. They stay usable."""
        start = round_up(nbytes, mmap.PAGESIZE)
        if start < self.size:
            self._map.madvise(mmap.MADV_DONTNEED, start)

    def discard(self, nbytes: int) -> None:
        """The same for the whole pages among the first `nbytes`."""
        self._map.madvise(mmap.MADV_DONTNEED, 0, nbytes - nbytes % mmap.PAGESIZE)


class Pool:
    """A block comes back with its last user's bytes, so a taker writes all that it reads."""

    def __init__(self) -> None:
        self.idle_bytes = 0
        self._expiries: dict[Block, asyncio.TimerHandle] = {}  # Oldest first.

    def take(self, nbytes: int) -> Block:
        fitting = (block for block in self._expiries if nbytes <= block.size <= nbytes * 3 // 2)
        block = min(fitting, key=lambda block: block.size, default=None)
        if block is None:
            return Block(nbytes)
        self._remove(block)
        block.keep(nbytes)
        return block

    def give(self, block: Block) -> None:
        loop = asyncio.get_running_loop()
        self._expiries[block] = loop.call_later(_IDLE_SECONDS, self._drop, block)
        self.idle_bytes += block.size

    def trim(self, nbytes: int) -> None:
        while self.idle_bytes > nbytes or len(self._expiries) > _MAX_IDLE_BLOCKS:
            self._drop(next(iter(self._expiries)))

    def _drop(self, block: Block) -> None:
        self._remove(block)
        block.keep(0)  # A traceback that awaits collection may still refer to the mapping.

    def _remove(self, block: Block) -> None:
        self._expiries.pop(block).cancel()
        self.idle_bytes -= block.size
