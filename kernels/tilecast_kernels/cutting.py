"""Rectangular parts of a nest: those that hold data, and any one as a nest of its own."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from tilecast_kernels.arithmetic import ceil_div
from tilecast_kernels.nest import Bound, Nest


class Box(NamedTuple):
    """A rectangular part of a nest: a start and an extent for each loop."""

    starts: tuple[int, ...]
    extents: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.extents)

    def offset(self, strides: Iterable[int]) -> int:
        return sum(start * stride for start, stride in zip(self.starts, strides, strict=True))

    def reach(self, strides: Sequence[int]) -> tuple[int, int]:
        """The least and the greatest offset of the box's points."""
        moves = [(n - 1) * stride for n, stride in zip(self.extents, strides, strict=True)]
        start = self.offset(strides)
        return start + sum(min(0, move) for move in moves), start + sum(max(0, m) for m in moves)


class Part(NamedTuple):
    """A nest that spans no more than it touches, and where it starts in each buffer."""

    nest: Nest
    src_start: int
    dst_start: int
    operand_starts: tuple[int, ...]


def whole(nest: Nest) -> Box:
    return Box((0,) * len(nest.loops), tuple(loop.extent for loop in nest.loops))


def part(nest: Nest, box: Box, operands: int = 0) -> Part | None:
    """The points of `box` in a nest that is not sparse, or None if they write nothing."""
    bounds = []
    for index, bound in enumerate(nest.bounds):
        first, last = box.reach(nest.units(index))
        bounds.append(Bound(*(min(max(limit, first), last + 1) - first for limit in bound)))
    if not all(bound.written for bound in bounds):
        return None
    loops = tuple(loop._replace(extent=n) for loop, n in zip(nest.loops, box.extents, strict=True))
    inner = nest._replace(loops=loops, bounds=tuple(bounds))
    _, dst_last = reach(written_boxes(inner), nest.dst_strides)
    dst_start = box.offset(nest.dst_strides)
    if not inner.holds_data:
        zeros = inner._replace(src_size=0, dst_size=dst_last + 1, src_offset=0)
        return Part(zeros, 0, dst_start, (0,) * operands)
    src_first, src_last = reach(data_boxes(inner), nest.src_strides)
    return Part(
        inner._replace(
            src_size=src_last - src_first + 1, dst_size=dst_last + 1, src_offset=-src_first
        ),
        nest.src_offset + box.offset(nest.src_strides) + src_first,
        dst_start,
        tuple(box.offset(nest.operand_strides(operand)) for operand in range(operands)),
    )


def reach(boxes: Iterable[Box], strides: Sequence[int]) -> tuple[int, int]:
    """The least and the greatest offset in any of the boxes."""
    firsts, lasts = zip(*(box.reach(strides) for box in boxes), strict=True)
    return min(firsts), max(lasts)


def leaves_gaps(nest: Nest) -> bool:
    """Whether some of the `dst_size` elements must be left as they are."""
    return not nest.sparse and sum(box.size for box in written_boxes(nest)) < nest.dst_size


def written_boxes(nest: Nest) -> Iterator[Box]:
    """Disjoint boxes that cover exactly the points that hold data or padding."""
    return data_boxes(nest._replace(bounds=tuple(Bound(b.written, b.written) for b in nest.bounds)))


def data_boxes(nest: Nest) -> Iterator[Box]:
    """Disjoint boxes that cover exactly the points that hold data."""
    if not nest.holds_data:
        return
    per_bound = [list(_spans_below(nest, index)) for index in range(len(nest.bounds))]
    for choice in itertools.product(*per_bound):
        spans = {index: span for spans in choice for index, span in spans.items()}
        ranges = [spans.get(index, (0, loop.extent)) for index, loop in enumerate(nest.loops)]
        yield Box(tuple(start for start, _ in ranges), tuple(extent for _, extent in ranges))


def _spans_below(nest: Nest, bound: int) -> Iterator[dict[int, tuple[int, int]]]:
    """Count up to `valid` digit by digit; each result maps a loop to its start and extent."""
    digits = [(index, loop) for index, loop in enumerate(nest.loops) if loop.bound == bound]
    fixed: dict[int, tuple[int, int]] = {}
    remaining = nest.bounds[bound].valid
    # How far the lower digits reach; in a part of a nest, that may be less than a whole unit.
    below = sum((loop.extent - 1) * loop.unit for _, loop in digits)
    for index, loop in sorted(digits, key=lambda digit: -digit[1].unit):
        below -= (loop.extent - 1) * loop.unit
        full = min(loop.extent, max(0, ceil_div(remaining - below, loop.unit)))
        if full:
            yield {**fixed, index: (0, full)}
        if full == loop.extent:
            return
        fixed[index] = (full, 1)
        remaining -= full * loop.unit
    if remaining > 0:  # The bound has no loop at all.
        yield fixed
