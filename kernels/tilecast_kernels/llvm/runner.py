"""Compile what a step needs, and run it."""

import ctypes
import threading
from collections.abc import Callable, Sequence
from importlib import resources
from typing import Any

import numpy as np

from tilecast_kernels.arithmetic import round_up
from tilecast_kernels.lazy import once
from tilecast_kernels.llvm.blocking import LINE_BYTES
from tilecast_kernels.llvm.jit import Compiled, compile_kernel, native_function
from tilecast_kernels.llvm.schedule import address, make_schedule
from tilecast_kernels.llvm.tiles import Tile
from tilecast_kernels.program import Step
from tilecast_kernels.threads import allowed_threads, run_together, thread_count

# A smaller result may well be read from cache next, so it is not written around the cache.
STREAMING_MIN_BYTES = 8 << 20
BYTES_PER_THREAD = 1 << 20
CLAIM_BYTES = 4 << 20  # Past a huge page, so that threads seldom fault on the same one.
_CLAIMS_PER_THREAD = 8
_CACHED_TILES = 512
_Job = ctypes.c_int64 * 7
_per_thread = threading.local()


def driver_source() -> str:
    return resources.files(__package__).joinpath("driver.ll").read_text()


@once
def _driver() -> Callable[[Any, int], None]:
    signature = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)
    return native_function(driver_source(), signature)


_compile_tile = once(lambda tile: compile_kernel(tile.source()), _CACHED_TILES)


def _stages(nbytes: int) -> int:
    """The address of this thread's staging memory."""
    if getattr(_per_thread, "nbytes", 0) < nbytes:
        _per_thread.memory = np.empty(nbytes + LINE_BYTES, np.uint8)
        _per_thread.address = round_up(_per_thread.memory.ctypes.data, LINE_BYTES)
        _per_thread.nbytes = nbytes
    stages: int = _per_thread.address
    return stages


class CompiledStep:
    def __init__(self, step: Step) -> None:
        self._driver = _driver()
        self._tiles: dict[Tile, Compiled] = {}  # Keeps their code alive.
        self._streaming = step.dst_nbytes >= STREAMING_MIN_BYTES
        traffic = step.src_nbytes + step.dst_nbytes
        self._threads = max(1, min(thread_count(), traffic // BYTES_PER_THREAD))
        share = step.dst_nbytes // (_CLAIMS_PER_THREAD * self._threads)
        claim_nbytes = CLAIM_BYTES if self._threads == 1 else min(CLAIM_BYTES, share)
        claim_size = claim_nbytes // step.cast.dst.itemsize
        self._schedule = make_schedule(step, claim_size, self._tile_address)
        self._claims = address(self._schedule.claims), self._schedule.claim_count

    def _tile_address(self, tile: Tile) -> int:
        return self._tiles.setdefault(tile, _compile_tile(tile)).address

    def __call__(self, src: Any, dst: Any, operands: Sequence[Any]) -> None:
        stage_nbytes = self._schedule.stage_nbytes
        job = _Job(src.ctypes.data, dst.ctypes.data, *self._claims, stage_nbytes, self._streaming)

        def work() -> None:
            self._driver(job, _stages(2 * stage_nbytes))

        run_together(work, min(self._threads, allowed_threads()))
