"""Compile what a step needs, and run it."""

import ctypes
import functools
import threading
from collections.abc import Callable
from importlib import resources
from typing import Any

import numpy as np

from tilecast_kernels.llvm.blocking import LINE_BYTES
from tilecast_kernels.llvm.jit import Compiled, compile_kernel
from tilecast_kernels.llvm.schedule import Schedule, address, make_schedule
from tilecast_kernels.llvm.threads import run_together, thread_count
from tilecast_kernels.llvm.tiles import Tile
from tilecast_kernels.nest import Step

# A smaller result may well be read from cache next, so it is not written around the cache.
STREAMING_MIN_BYTES = 8 << 20
BYTES_PER_THREAD = 1 << 20
CLAIM_BYTES = 4 << 20
_CLAIMS_PER_THREAD = 8
_CACHED_TILES = 512
# A longer block table is made anew for each call, which then costs a percent or two.
_MAX_KEPT_BLOCKS = 1 << 15
_Job = ctypes.c_int64 * 8
_per_thread = threading.local()


def driver_source() -> str:
    return resources.files(__package__).joinpath("driver.ll").read_text()


@functools.cache
def _driver() -> tuple[Callable[[Any, int], None], Compiled]:
    compiled = compile_kernel(driver_source())
    return ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(compiled.address), compiled


@functools.lru_cache(maxsize=_CACHED_TILES)
def _compile_tile(tile: Tile) -> Compiled:
    return compile_kernel(tile.source())


def _stages(nbytes: int) -> int:
    """The address of this thread's staging memory."""
    if getattr(_per_thread, "nbytes", 0) < nbytes:
        _per_thread.memory = np.empty(nbytes + LINE_BYTES, np.uint8)
        _per_thread.address = -(-_per_thread.memory.ctypes.data // LINE_BYTES) * LINE_BYTES
        _per_thread.nbytes = nbytes
    stages: int = _per_thread.address
    return stages


class StepRunner:
    def __init__(self, step: Step) -> None:
        self._step = step
        self._driver = _driver()
        self._tiles: dict[Tile, Compiled] = {}  # Keeps their code alive.
        self._kept: Schedule | None = None
        self._traffic = step.src_nbytes + step.dst_nbytes
        self._streaming = step.dst_nbytes >= STREAMING_MIN_BYTES

    def _tile_address(self, tile: Tile) -> int:
        return self._tiles.setdefault(tile, _compile_tile(tile)).address

    def __call__(self, src: Any, dst: Any) -> None:
        schedule = self._kept or make_schedule(self._step, self._tile_address)
        count = schedule.block_count
        if count <= _MAX_KEPT_BLOCKS:
            self._kept = schedule
        threads = max(1, min(thread_count(), self._traffic // BYTES_PER_THREAD))
        claims = max(self._step.dst_nbytes // CLAIM_BYTES, _CLAIMS_PER_THREAD * threads)
        job = _Job(
            src.ctypes.data,
            dst.ctypes.data,
            address(schedule.blocks),
            count,
            -(-count // claims),
            schedule.stage_nbytes,
            self._streaming,
        )

        # The default keeps everything alive for a helper, should this thread be interrupted.
        def work(_in_use: object = (self, schedule, src, dst)) -> None:
            self._driver[0](job, _stages(2 * schedule.stage_nbytes))

        run_together(work, threads)
