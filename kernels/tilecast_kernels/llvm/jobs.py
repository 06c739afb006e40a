"""A job is one pass of a driver over a step's buffers, with the code and tables that it needs."""

import ctypes
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from tilecast_kernels import stopping
from tilecast_kernels.arithmetic import ceil_div, round_up
from tilecast_kernels.lazy import once
from tilecast_kernels.llvm import direct_driver, pipeline_driver
from tilecast_kernels.llvm.blocking import Blocks
from tilecast_kernels.llvm.jit import Compiled, compile_kernel, host, native_function
from tilecast_kernels.llvm.records import LINE_BYTES, DirectJob, Position, Tables, Word
from tilecast_kernels.llvm.schedule import make_schedule
from tilecast_kernels.llvm.tile_writer import Tile
from tilecast_kernels.llvm.walks import Cover, make_walk
from tilecast_kernels.program import Step
from tilecast_kernels.threads import allowed_threads, run_together, thread_count

BYTES_PER_THREAD = 2 << 20  # Less is done before a sleeping thread wakes.
CLAIM_BYTES = 4 << 20  # Past a huge page, so that threads seldom fault on the same one.
_CLAIMS_PER_THREAD = 8
_CACHED_TILES = 512
_per_thread = threading.local()

_compile_tile = once(lambda tile: compile_kernel(tile.source(host())), _CACHED_TILES)


@once
def _driver(source: Callable[[], str], argument_count: int) -> Callable[..., None]:
    return native_function(source(), ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * argument_count))


def threads_for(traffic: int) -> int:
    """For so many bytes, read plus written."""
    return max(1, min(thread_count(), traffic // BYTES_PER_THREAD))


class Job:
    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._tables = Tables()
        self._tiles: list[Compiled] = []  # Keeps their code alive.

    @property
    def nbytes(self) -> int:
        """The memory that its tables hold."""
        return self._tables.nbytes

    def run(self, addresses: Sequence[int]) -> None:
        """With each stream at its address."""
        origin, cursor = Position(*addresses), (Word * 1)()
        stopping.watch(cursor)
        if self._threads == 1:
            self._drive(origin, cursor)
        else:
            self._share(lambda: self._drive(origin, cursor))
        stopping.checkpoint()

    def run_apart(self, addresses: list[Sequence[int]]) -> None:
        """Each thread takes one entry of `addresses` for its own."""
        cursor = (Word * 1)()
        stopping.watch(cursor)
        self._share(lambda: self._drive(Position(*addresses.pop()), cursor))
        stopping.checkpoint()

    def _share(self, work: Callable[[], None]) -> None:
        run_together(work, min(self._threads, allowed_threads()))

    def _drive(self, origin: Any, cursor: Any) -> None:
        raise NotImplementedError

    def _tile_address(self, tile: Tile) -> int:
        self._tiles.append(_compile_tile(tile))
        return self._tiles[-1].address


class Direct(Job):
    """Tiles that write the result itself, in any order."""

    def __init__(self, covers: Iterable[Cover], threads: int) -> None:
        super().__init__(threads)
        self._driver = _driver(direct_driver.source, 3)
        walks = [make_walk(cover, self._tables, self._tile_address) for cover in covers]
        strip_count = sum(walk.strip_count for walk in walks)
        claim_count = 1 if threads == 1 else threads * _CLAIMS_PER_THREAD
        record = DirectJob(
            walks=self._tables.records(walks),
            strip_count=strip_count,
            strips_per_claim=ceil_div(strip_count, claim_count),
        )
        self._record = self._tables.records([record])

    def _drive(self, origin: Any, cursor: Any) -> None:
        self._driver(self._record, origin, cursor)


class Pipeline(Job):
    """Blocks that are staged on their way to the result, and then streamed to it."""

    def __init__(self, step: Step, blocks: Blocks, threads: int) -> None:
        super().__init__(threads)
        self._driver = _driver(pipeline_driver.source, 4)
        share = step.dst_nbytes // (_CLAIMS_PER_THREAD * threads)
        claim_nbytes = CLAIM_BYTES if threads == 1 else min(CLAIM_BYTES, share)
        claim_size = claim_nbytes // step.cast.dst.itemsize
        record = make_schedule(step, blocks, claim_size, self._tables, self._tile_address)
        self._stages_nbytes = 2 * record.stage_nbytes
        self._record = self._tables.records([record])

    def _drive(self, origin: Any, cursor: Any) -> None:
        self._driver(self._record, origin, cursor, _stages(self._stages_nbytes))


def _stages(nbytes: int) -> int:
    """The address of this thread's staging memory."""
    if getattr(_per_thread, "nbytes", 0) < nbytes:
        _per_thread.memory = np.empty(nbytes + LINE_BYTES, np.uint8)
        _per_thread.address = round_up(_per_thread.memory.ctypes.data, LINE_BYTES)
        _per_thread.nbytes = nbytes
    stages: int = _per_thread.address
    return stages
