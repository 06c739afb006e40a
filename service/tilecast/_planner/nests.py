"""The loop nests that visit the same elements of several placements."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from tilecast._layouts.placement import NO_AXIS, Axis, Placement
from tilecast._shapes import Shape
from tilecast_kernels.arithmetic import ceil_div
from tilecast_kernels.cutting import Part, part, whole
from tilecast_kernels.nest import Bound, Loop, Nest, simplify


class _Run(NamedTuple):
    """Positions on one axis over which every placement moves by strides."""

    start: int
    loops: list[Loop]
    bound: Bound


def parts_between(
    read: Placement, write: Placement, operands: Sequence[Placement] = (), most: float = 1
) -> list[Part] | None:
    """One part where strides can express the whole, and it writes the padding too.

    Where blocks do not divide each other, or start at different places, there are several, which
    write only the data; or None if there would be more than `most`.
    """
    placements = (read, write, *operands)
    # Aligned at the last axis: a matrix layout gives a vector a leading axis of extent 1.
    columns = itertools.zip_longest(*(p.axes[::-1] for p in placements), fillvalue=NO_AXIS)
    padded = [(r.unpadded(), w, *others) for r, w, *others in columns]
    runs = [_whole_run(axes, number) for number, axes in enumerate(padded)]
    if all(runs):
        nest = _nest([run for run in runs if run], read.size, write.size, read.origin)
        return [Part(nest, 0, write.origin, tuple(operand.origin for operand in operands))]
    if most == 1:
        return None
    unpadded = [(r, w.unpadded(), *others) for r, w, *others in padded]
    choices = [_runs(axes, number, most) for number, axes in enumerate(unpadded)]
    if not 0 < math.prod(map(len, choices)) <= most:
        return None
    return [_piece(chosen, unpadded, placements) for chosen in itertools.product(*choices)]


def _nest(runs: Sequence[_Run], src_size: int, dst_size: int, src_offset: int) -> Nest:
    loops = [loop for run in runs for loop in run.loops]
    bounds = [run.bound for run in runs]
    return simplify(Nest(tuple(loops), tuple(bounds), src_size, dst_size, False, src_offset))


def _loop(axes: Sequence[Axis], extent: int, unit: int, bound: int | None) -> Loop:
    src_stride, dst_stride, *others = [axis.stride_at(unit) for axis in axes]
    return Loop(extent, src_stride, dst_stride, bound, unit, tuple(others))


def _whole_run(axes: Sequence[Axis], number: int) -> _Run | None:
    write = axes[1]
    bound = Bound(write.extent, write.padded)
    units = sorted({unit for axis in axes for unit, _ in axis.digits})
    if len(units) == 1 and write.extent == write.padded:
        return _Run(0, [_loop(axes, write.extent, 1, None)] if write.extent > 1 else [], bound)
    if len(units) > 1 and (
        any(axis.phase for axis in axes)
        or any(upper % lower for lower, upper in itertools.pairwise(units))
    ):
        return None
    loops = [
        _loop(axes, ceil_div(upper, unit), unit, number)
        for unit, upper in zip(units, [*units[1:], write.padded], strict=True)
    ]
    return _Run(0, loops, bound)


def _runs(axes: Sequence[Axis], number: int, most: float) -> list[_Run]:
    """Cut the axis wherever any block starts. The cuts repeat, so one run serves each repeat."""
    if run := _whole_run(axes, number):
        return [run]
    extent = axes[1].extent
    blocked = [axis for axis in axes if len(axis.digits) > 1]
    period = math.lcm(*(axis.digits[-1][0] for axis in blocked))
    end = min(period, extent)
    block_starts = [range(-a.phase % a.digits[1][0], end, a.digits[1][0]) for a in blocked]
    if any(len(starts) > most for starts in block_starts):
        return []
    runs = []
    for start, stop in itertools.pairwise(sorted({0, end}.union(*block_starts))):
        repeats = (extent - stop) // period + 1
        loops = [_loop(axes, repeats, period, None), _loop(axes, stop - start, 1, None)]
        runs.append(_Run(start, loops, Bound(1, 1)))
        if (last := start + repeats * period) < extent:
            runs.append(_Run(last, [_loop(axes, extent - last, 1, None)], Bound(1, 1)))
    return runs


def _piece(
    runs: Sequence[_Run], columns: Sequence[Sequence[Axis]], placements: Sequence[Placement]
) -> Part:
    src_start, dst_start, *operand_starts = (
        placement.origin
        + sum(axes[k].offset(run.start) for run, axes in zip(runs, columns, strict=True))
        for k, placement in enumerate(placements)
    )
    nest = _nest(runs, placements[0].size, placements[1].size, src_start)
    tight = part(nest, whole(nest))
    assert tight is not None, "a run is never empty"
    return Part(tight.nest, tight.src_start, dst_start, tuple(operand_starts))


def zeros(shape: Shape, strides: Shape, start: int = 0) -> Part:
    """Zeros in every element of a view, none of whose strides is negative."""
    loops = tuple(Loop(extent, 0, stride) for extent, stride in zip(shape, strides, strict=True))
    size = 1 + sum((loop.extent - 1) * loop.dst_stride for loop in loops)
    return Part(simplify(Nest(loops, (Bound(0, 1),), 0, size)), 0, start, ())
