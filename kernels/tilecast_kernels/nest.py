"""The one form in which every backend receives its work: a strided loop nest and a cast."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from tilecast_kernels.arithmetic import ceil_div
from tilecast_kernels.casts.policy import Cast


class Loop(NamedTuple):
    """Strides count elements and are never negative.

    The loops that share a `bound` are the digits of one ragged axis: the position on that axis
    is the sum of index times `unit` over them.
    """

    extent: int
    src_stride: int
    dst_stride: int
    bound: int | None = None
    unit: int = 1


class Bound(NamedTuple):
    """Positions below `valid` hold data, those below `written` padding, and the rest nothing."""

    valid: int
    written: int


class Nest(NamedTuple):
    """Loops from the largest write stride to the smallest; none at all for a single element.

    A point of the nest is skipped if it is past any bound's `written`. Otherwise it writes zero
    bytes if it is past any bound's `valid`, and else the cast of its source element. That writes
    each of the `dst_size` elements once, unless the nest is `sparse`: then what it leaves out
    must be zeroed too. Any of the `src_size` elements may be read. A nest is never empty.
    """

    loops: tuple[Loop, ...]
    bounds: tuple[Bound, ...]
    src_size: int
    dst_size: int
    sparse: bool = False

    @property
    def writes_zeros(self) -> bool:
        return self.sparse or any(bound.valid < bound.written for bound in self.bounds)


class Step(NamedTuple):
    nest: Nest
    cast: Cast

    @property
    def src_nbytes(self) -> int:
        return self.nest.src_size * self.cast.src.itemsize

    @property
    def dst_nbytes(self) -> int:
        return self.nest.dst_size * self.cast.dst.itemsize


# Takes the source and the destination as C-contiguous arrays, whatever their shape and dtype.
Runner = Callable[[Any, Any], None]


def chain(
    steps: Sequence[Step], runners: Sequence[Runner], scratch: Callable[[int], Any]
) -> Runner:
    """Run each step on the result of the one before, in buffers of `scratch(nbytes)`."""
    if len(runners) == 1:
        return runners[0]

    def run(src: Any, dst: Any) -> None:
        for step, runner in zip(steps[:-1], runners, strict=False):
            between = scratch(step.dst_nbytes)
            runner(src, between)
            src = between
        runners[-1](src, dst)

    return run


def simplify(nest: Nest) -> Nest:
    """Sort and fuse loops and drop idle bounds. Every element is read and written as before."""
    reach = [1] * len(nest.bounds)
    for loop in nest.loops:
        if loop.bound is not None:
            reach[loop.bound] += (loop.extent - 1) * loop.unit
    ragged = [index for index, bound in enumerate(nest.bounds) if bound.valid < reach[index]]
    loops = [
        loop._replace(bound=ragged.index(loop.bound))
        if loop.bound in ragged
        else loop._replace(bound=None, unit=1)
        for loop in nest.loops
        if loop.extent > 1
    ]
    loops.sort(key=lambda loop: -loop.dst_stride)
    return nest._replace(loops=_fuse(loops), bounds=tuple(nest.bounds[index] for index in ragged))


def _fuse(loops: Iterable[Loop]) -> tuple[Loop, ...]:
    fused: list[Loop] = []
    for inner in loops:
        if fused and _continues(fused[-1], inner):
            inner = inner._replace(extent=fused.pop().extent * inner.extent)
        fused.append(inner)
    return tuple(fused)


def _continues(outer: Loop, inner: Loop) -> bool:
    return (
        outer.src_stride == inner.src_stride * inner.extent
        and outer.dst_stride == inner.dst_stride * inner.extent
        and outer.bound == inner.bound
        and (inner.bound is None or outer.unit == inner.unit * inner.extent)
    )


class Box(NamedTuple):
    """A rectangular part of a nest: a start and an extent for each loop."""

    starts: tuple[int, ...]
    extents: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.extents)

    def offset(self, strides: Iterable[int]) -> int:
        return sum(start * stride for start, stride in zip(self.starts, strides, strict=True))


def data_boxes(nest: Nest) -> Iterator[Box]:
    """Disjoint boxes that cover exactly the points that hold data."""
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
        whole = min(loop.extent, max(0, ceil_div(remaining - below, loop.unit)))
        if whole:
            yield {**fixed, index: (0, whole)}
        if whole == loop.extent:
            return
        fixed[index] = (whole, 1)
        remaining -= whole * loop.unit
