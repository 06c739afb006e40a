"""Large host buffers that are used again, since fresh pages cost more than converting into them.

A block comes back when the last array over it is collected, which can happen in any thread and
in the middle of any function here. So nothing here takes a lock, and a fork strands none.
"""

import contextlib
import os
import queue
import threading
import time
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilecast_kernels.arithmetic import round_up

REUSED_FROM = 1 << 20  # Below this, the C allocator reuses memory well enough.
IDLE_SECONDS = 2.0
DEFAULT_LIMIT = 3 << 29
_ALIGNMENT = 64


class _Idle(NamedTuple):
    block: NDArray[np.uint8]
    since: float


class _Pool:
    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._idle: dict[int, _Idle] = {}  # Oldest first.
        self._returns: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._has_sweeper = False

    def take(self, nbytes: int) -> NDArray[np.uint8]:
        # The newest first, since it may still be in a cache.
        for key, idle in reversed(self._idle.copy().items()):
            fits = nbytes <= idle.block.size <= 2 * nbytes
            if fits and self._idle.pop(key, None) is not None:  # Or another thread was quicker.
                return idle.block
        # Room to grow costs nothing until it is touched, and lets similar sizes share a block.
        size = round_up(nbytes, 1 << (nbytes.bit_length() - 4))
        try:
            return np.empty(size if size <= self.limit else nbytes, np.uint8)
        except MemoryError:
            self._idle.clear()
            return np.empty(nbytes, np.uint8)

    def give(self, block: NDArray[np.uint8]) -> None:
        if not self._has_sweeper or block.size > self.limit:
            return
        self._idle[id(block)] = _Idle(block, time.monotonic())
        self.trim()
        if self._returns.empty():
            self._returns.put(None)

    def trim(self) -> None:
        kept = 0
        for key, idle in reversed(self._idle.copy().items()):
            kept += idle.block.size
            if kept > self.limit or time.monotonic() - idle.since >= IDLE_SECONDS:
                self._idle.pop(key, None)

    def start_sweeper(self) -> None:
        if self._has_sweeper:
            return
        # The system may give no more threads, and then nothing is kept.
        with contextlib.suppress(RuntimeError):
            threading.Thread(target=self._sweep, name="tilecast_memory", daemon=True).start()
            self._has_sweeper = True

    def _sweep(self) -> None:
        while True:
            self._returns.get()
            while self._idle:
                time.sleep(IDLE_SECONDS / 4)
                self.trim()


class _Lease:
    """The base of an array and so of all its views, which therefore outlives every one of them."""

    def __init__(self, pool: _Pool, block: NDArray[np.uint8], nbytes: int) -> None:
        self._pool, self._block = pool, block
        start = round_up(block.__array_interface__["data"][0], _ALIGNMENT)
        self.__array_interface__: dict[str, Any] = {
            "version": 3,
            "data": (start, False),
            "shape": (nbytes,),
            "typestr": "|u1",
        }

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a copy would give the block back twice")

    def __del__(self) -> None:
        self._pool.give(self._block)


_pool = _Pool(DEFAULT_LIMIT)


def is_reused(nbytes: int) -> bool:
    return REUSED_FROM <= nbytes <= _pool.limit - _ALIGNMENT


def allocate(nbytes: int) -> NDArray[np.uint8]:
    """Bytes that may hold anything."""
    if not is_reused(nbytes):
        return np.empty(nbytes, np.uint8)
    _pool.start_sweeper()
    return np.asarray(_Lease(_pool, _pool.take(nbytes + _ALIGNMENT), nbytes))


def keep_at_most(nbytes: int) -> None:
    """Limit the idle bytes; 0 turns reuse off."""
    _pool.limit = nbytes
    _pool.trim()


def _start_afresh() -> None:
    """A child has no sweeper, and would have to copy each page of an idle block anyway."""
    global _pool
    limit = _pool.limit
    keep_at_most(0)
    _pool = _Pool(limit)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)
