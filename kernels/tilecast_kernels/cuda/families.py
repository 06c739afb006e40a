"""Choose the kernel family for a step."""

import math

from tilecast_kernels.arithmetic import ceil_div, round_up
from tilecast_kernels.cuda import tiles
from tilecast_kernels.cuda.launch import (
    CHUNK,
    NO_BOUND,
    SECTOR,
    Axis,
    Kernel,
    Launch,
    define,
    grid_words,
)
from tilecast_kernels.cuda.tile_shape import MAX_UNIT
from tilecast_kernels.program import Step

# Below this many elements any kernel is over in the time of its launch, so none is worth a compile.
TILES_MIN_SIZE = 2048
_THREADS = 256
_STREAM_ROUNDS = 4


def plan_launch(step: Step, src_phase: int = 0, dst_phase: int = 0) -> Launch:
    """The phases are the two pointers modulo `SECTOR`. A sparse target must be zeroed first."""
    nest, cast = step.nest, step.cast
    src_size, dst_size = cast.src.itemsize, cast.dst.itemsize
    width = CHUNK // max(src_size, dst_size)
    is_run = nest.src_strides == nest.dst_strides == (1,) and not nest.bounds
    if is_run and src_phase % (width * src_size) == dst_phase % (width * dst_size) == 0:
        return _stream(step, width)
    if (
        nest.dst_size >= TILES_MIN_SIZE
        and any(0 < loop.src_stride * src_size <= SECTOR for loop in nest.loops)
        and nest.loops[-1].dst_stride == 1
        and max(loop.unit for loop in nest.loops) <= MAX_UNIT
    ):
        return tiles.plan(step, src_phase, dst_phase)
    return _general(step)


def _stream(step: Step, width: int) -> Launch:
    size = step.nest.loops[0].extent
    kernel = Kernel(
        "stream", step.cast, _THREADS, define({"WIDTH": width, "ROUNDS": _STREAM_ROUNDS})
    )
    return Launch(kernel, ceil_div(size, _STREAM_ROUNDS * _THREADS * width), (size,))


def _general(step: Step) -> Launch:
    nest, cast = step.nest, step.cast
    # Rounded up, so that most nests share a kernel.
    rank, limits = round_up(len(nest.loops) or 1, 6), round_up(len(nest.bounds) or 1, 2)
    bounds = (*nest.bounds, *[NO_BOUND] * (limits - len(nest.bounds)))
    axes = [
        Axis(
            loop.extent,
            loop.src_stride * cast.src.itemsize,
            loop.dst_stride * cast.dst.itemsize,
            tuple(loop.unit * (loop.bound == index) for index in range(limits)),
        )
        for loop in reversed(nest.loops)
    ]
    points = math.prod(axis.extent for axis in axes)
    kernel = Kernel("general", cast, _THREADS, define({"AXES": rank, "LIMITS": limits}))
    return Launch(kernel, ceil_div(points, _THREADS), (*grid_words(axes, rank, bounds, 64), points))
