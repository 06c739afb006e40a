"""The one form in which every backend is told where elements lie: a strided loop nest."""

from collections.abc import Iterable
from typing import NamedTuple


class Loop(NamedTuple):
    """Strides count elements, and only the source's may be negative.

    The loops that share a `bound` are the digits of one ragged axis: the position on that axis
    is the sum of index times `unit` over them.
    """

    extent: int
    src_stride: int
    dst_stride: int
    bound: int | None = None
    unit: int = 1
    operand_strides: tuple[int, ...] = ()  # One for each term of the cast; 0 inside a group.


class Bound(NamedTuple):
    """Positions below `valid` hold data, those below `written` padding, and the rest nothing."""

    valid: int
    written: int


class Nest(NamedTuple):
    """Loops from the largest write stride to the smallest; none at all for a single element.

    A point of the nest is skipped if it is past any bound's `written`. Otherwise it writes zero
    bytes if it is past any bound's `valid`, and else the cast of its source element. No element
    is written twice. Those of the `dst_size` that no point writes must be left as they are,
    unless the nest is `sparse`: then they must be zeroed.

    The first point reads source element `src_offset`. Any of the `src_size` elements may be read,
    but an operand only where a point holds data. A nest always writes something.
    """

    loops: tuple[Loop, ...]
    bounds: tuple[Bound, ...]
    src_size: int
    dst_size: int
    sparse: bool = False
    src_offset: int = 0

    @property
    def writes_zeros(self) -> bool:
        return self.sparse or any(bound.valid < bound.written for bound in self.bounds)

    @property
    def holds_data(self) -> bool:
        """A nest that does not only writes zeros, and reads nothing."""
        return all(bound.valid for bound in self.bounds)

    @property
    def src_strides(self) -> tuple[int, ...]:
        return tuple(loop.src_stride for loop in self.loops)

    @property
    def dst_strides(self) -> tuple[int, ...]:
        return tuple(loop.dst_stride for loop in self.loops)

    def operand_strides(self, operand: int) -> tuple[int, ...]:
        return tuple(loop.operand_strides[operand] for loop in self.loops)

    def units(self, bound: int) -> tuple[int, ...]:
        """How far each loop moves along the axis of one bound."""
        return tuple(loop.unit if loop.bound == bound else 0 for loop in self.loops)


def simplify(nest: Nest) -> Nest:
    """Sort and fuse loops and drop idle bounds. Every element is read and written as before."""
    reach = [1] * len(nest.bounds)
    for loop in nest.loops:
        if loop.bound is not None:
            reach[loop.bound] += (loop.extent - 1) * loop.unit
    ragged = [index for index, bound in enumerate(nest.bounds) if bound.valid < reach[index]]
    loops = [_renumbered(loop, ragged) for loop in nest.loops if loop.extent > 1]
    loops.sort(key=lambda loop: -loop.dst_stride)
    return nest._replace(loops=_fuse(loops), bounds=tuple(nest.bounds[index] for index in ragged))


def _renumbered(loop: Loop, ragged: list[int]) -> Loop:
    if loop.bound in ragged:
        return loop._replace(bound=ragged.index(loop.bound))
    return loop if (loop.bound, loop.unit) == (None, 1) else loop._replace(bound=None, unit=1)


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
        and outer.operand_strides == tuple(s * inner.extent for s in inner.operand_strides)
        and outer.bound == inner.bound
        and (inner.bound is None or outer.unit == inner.unit * inner.extent)
    )
