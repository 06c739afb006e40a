"""Choose the launches that do a step, and the kernel family of each."""

import math

from tilecast_kernels.arithmetic import ceil_div, round_up
from tilecast_kernels.casts.policy import Cast
from tilecast_kernels.cuda import tile_launch
from tilecast_kernels.cuda.launch import (
    CHUNK,
    EXTREME_BYTES,
    NO_BOUND,
    SECTOR,
    Axis,
    Kernel,
    Launch,
    Task,
    define,
    grid_words,
    idle_axis,
    operand_steps,
    scale_index,
    unsigned,
)
from tilecast_kernels.cuda.tile import MAX_UNIT
from tilecast_kernels.cuda.tile_choice import choose_tiling, tiling_of_groups
from tilecast_kernels.cutting import data_boxes
from tilecast_kernels.dtypes import DTYPES
from tilecast_kernels.nest import Bound, simplify
from tilecast_kernels.program import Step

# Below this many elements any kernel is over in the time of its launch, so none is worth a compile.
TILES_MIN_SIZE = 2048
# Every GPU from compute capability 8.0 gives a block this much for its tile, and a little more.
MOST_SHARED_BYTES = 98 << 10
_THREADS = 256
_STREAM_ROUNDS = 4


def plan_launches(
    step: Step, src_phase: int = 0, dst_phase: int = 0, shared_bytes: int = MOST_SHARED_BYTES
) -> tuple[Launch, ...]:
    """The phases are the two pointers modulo `SECTOR`, and a block may have `shared_bytes`.

    A sparse target must be zeroed first, and so must the extremes for a launch that only measures.
    """
    if step.rule is None or not step.nest.holds_data:
        return (plan_launch(step, src_phase, dst_phase),) if step.dst else ()
    reading = _only_reading(step)
    whole = step if step.dst else reading
    if _suits_tiles(whole) and (
        tiling := tiling_of_groups(whole, src_phase, dst_phase, shared_bytes)
    ):
        task = Task.MEASURE | Task.FIND | (Task.CAST if step.dst else Task(0))
        return (tile_launch.plan(tiling, task, src_phase, dst_phase, shared_bytes),)
    finding = _alone(Task.MEASURE, reading, src_phase, 0), _general(Task.FIND, _groups(reading))
    return (*finding, plan_launch(step, src_phase, dst_phase)) if step.dst else finding


def plan_launch(step: Step, src_phase: int = 0, dst_phase: int = 0) -> Launch:
    """The one launch that casts a step's points, given all its operands."""
    step = step._replace(rule=None) if step.nest.holds_data else _only_zeroing(step)
    nest, cast = step.nest, step.cast
    src_size, dst_size = cast.src.itemsize, cast.dst.itemsize
    width = CHUNK // max(src_size, dst_size)
    is_run = nest.src_strides == nest.dst_strides == (1,) and not nest.bounds and not cast.terms
    src_start = src_phase + nest.src_offset * src_size
    if is_run and src_start % (width * src_size) == dst_phase % (width * dst_size) == 0:
        return _stream(step, width)
    return _alone(Task.CAST, step, src_phase, dst_phase)


def extremes_nbytes(step: Step) -> int:
    """The scratch memory in which a launch that only measures leaves its results."""
    assert step.rule
    strides = step.nest.operand_strides(scale_index(step))
    groups = 1 + max(box.reach(strides)[1] for box in data_boxes(step.nest))
    return groups * step.rule.extremes * EXTREME_BYTES


def _alone(task: Task, step: Step, src_phase: int, dst_phase: int) -> Launch:
    if not _suits_tiles(step):
        return _general(task, step)
    tiling = choose_tiling(step, src_phase, dst_phase)
    return tile_launch.plan(tiling, task, src_phase, dst_phase, MOST_SHARED_BYTES)


def _suits_tiles(step: Step) -> bool:
    nest, src_size = step.nest, step.cast.src.itemsize
    has_run = any(0 < abs(stride) * src_size <= SECTOR for stride in nest.src_strides)
    return (
        nest.dst_size >= TILES_MIN_SIZE
        and (has_run or not nest.holds_data)
        and nest.dst_strides[-1:] == (1,)
        and max(loop.unit for loop in nest.loops) <= MAX_UNIT
    )


def _only_zeroing(step: Step) -> Step:
    """With nothing of the source or the cast, so that such steps share their kernels."""
    raw = DTYPES[step.cast.dst.raw.name]
    loops = tuple(loop._replace(src_stride=0, operand_strides=()) for loop in step.nest.loops)
    return Step(step.nest._replace(loops=loops, src_size=0, src_offset=0), Cast(raw, raw))


def _only_reading(step: Step) -> Step:
    """The points that hold data, in the source's order and with no target."""
    loops, size = [], 1
    for loop in sorted(step.nest.loops, key=lambda loop: abs(loop.src_stride)):
        loops.append(loop._replace(dst_stride=size))
        size *= loop.extent
    bounds = tuple(Bound(bound.valid, bound.valid) for bound in step.nest.bounds)
    nest = step.nest._replace(loops=tuple(loops), bounds=bounds, dst_size=size, sparse=False)
    return step._replace(nest=simplify(nest), dst=None)


def _groups(step: Step) -> Step:
    """The first point of each group."""
    scale = scale_index(step)
    loops = tuple(loop for loop in step.nest.loops if loop.operand_strides[scale])
    return step._replace(nest=step.nest._replace(loops=loops))


def _stream(step: Step, width: int) -> Launch:
    size = step.nest.loops[0].extent
    definitions = define({"WIDTH": width, "ROUNDS": _STREAM_ROUNDS})
    kernel = Kernel("stream", Task.CAST, step.cast, None, _THREADS, definitions)
    words = step.nest.src_offset * step.cast.src.itemsize, size
    return Launch(kernel, ceil_div(size, _STREAM_ROUNDS * _THREADS * width), words)


def _general(task: Task, step: Step) -> Launch:
    nest, cast = step.nest, step.cast
    # Rounded up, so that most nests share a kernel.
    rank, limits = round_up(len(nest.loops) or 1, 6), round_up(len(nest.bounds) or 1, 2)
    bounds = (*nest.bounds, *[NO_BOUND] * (limits - len(nest.bounds)))
    axes = [
        Axis(
            loop.extent,
            loop.src_stride * cast.src.itemsize,
            loop.dst_stride * cast.dst.itemsize,
            operand_steps(step, loop),
            tuple(loop.unit * (loop.bound == index) for index in range(limits)),
        )
        for loop in reversed(nest.loops)
    ]
    axes += [idle_axis(step, limits)] * (rank - len(axes))
    points = math.prod(axis.extent for axis in axes)
    words = *grid_words(axes, nest.src_offset * cast.src.itemsize, bounds, 64), points
    definitions = define({"AXES": rank, "LIMITS": limits})
    kernel = Kernel("general", task, cast, step.rule, _THREADS, definitions)
    return Launch(kernel, ceil_div(points, _THREADS), unsigned(words))
