"""Which part of a tensor is shown, and how a side's share of it is cut into grids.

A window is a box of logical indices, so both sides show the same elements however far apart
they lie in memory.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from tilecast._layouts.model import MAX_BLOCK
from tilecast._layouts.placement import c_strides
from tilecast._picture.memory import Integers, Memory, combinations, stored_digits
from tilecast._shapes import Shape

# In cells, with the room that each grid's labels take.
PAGE_AREA = 6000
TERMINAL_AREA = 3300
_PART_OF_AREA = 0.45  # A tensor that cannot be whole gains little from a large window.
_LONGEST_SIDE = 64
_LONGEST_JOINED_SIDE = 48
_FEW_GRIDS = 12
_MOST_GRIDS = 18
_MOST_CELLS = 1 << 14
_PADDING_REACHES = (64, 16, 4, 1)


class Run(NamedTuple):
    """Neighbouring stored axes as one; `positions` are offsets from the start of the outermost."""

    positions: Integers
    last: int  # The greatest position that the tensor has.

    @property
    def cut(self) -> tuple[bool, bool]:
        """Whether the tensor goes on before and after what is shown."""
        return bool(self.positions[0] > 0), bool(self.positions[-1] < self.last)


class Arrangement(NamedTuple):
    """A cell's offset is the sum of its grid's, its row's and its column's position."""

    grids: Run
    rows: Run
    columns: Run

    @property
    def area(self) -> int:
        grids, rows, columns = (run.positions.size for run in self)
        return grids * (rows + 2) * (max(columns, 6) + 4)

    @property
    def legible(self) -> bool:
        columns = self.columns.positions
        unbroken = columns[-1] - columns[0] < columns.size
        return bool(unbroken and max(columns.size, self.rows.positions.size) <= _LONGEST_SIDE)


class Window(NamedTuple):
    box: tuple[range, ...]
    spans: Shape  # The box's extents, where the tensor does not end sooner.
    arrangements: tuple[Arrangement, ...]


def choose_window(memories: Sequence[Memory], at: Shape, area: int) -> Window:
    """The whole tensor if it fits in `area`, and else a window that holds the index `at`."""
    shape = memories[0].shared
    if max(memory.spacing.size for memory in memories) <= area:
        whole = _window(memories, at, shape, MAX_BLOCK)
        if whole and _fits(whole, area, most_grids=2 * _MOST_GRIDS):
            return whole
    part = area * _PART_OF_AREA
    single, origin, corner = (1,) * len(shape), (0,) * len(shape), tuple(n - 1 for n in shape)
    reach = next(
        (r for r in _PADDING_REACHES if _fits(_window(memories, corner, single, r), part)), 1
    )
    smallest = _window(memories, at, single, reach)
    assert smallest is not None, "one element and its padding are few cells"
    window = smallest

    def widen(axis: int, limit: int, room: float) -> bool:
        nonlocal window
        spans = window.spans
        wider = (*spans[:axis], min(2 * spans[axis], limit, shape[axis]), *spans[axis + 1 :])
        # Judged at the origin, so that the window keeps its size as it moves.
        if wider[axis] <= spans[axis] or not _fits(_window(memories, origin, wider, reach), room):
            return False
        moved = _window(memories, at, wider, reach)
        if moved is None or not _fits(moved, 2 * area, most_grids=2 * _MOST_GRIDS):
            return False
        window = moved
        return True

    # A whole block is worth the most room. Each other step may make one fit that did not.
    blocks = [math.lcm(*sizes) for sizes in zip(*map(_block_sizes, memories), strict=True)]
    while True:
        axes = sorted(range(len(shape)), key=lambda a: (window.spans[a] / blocks[a], -a))
        if not (
            any(widen(axis, blocks[axis], area) for axis in axes)
            or any(widen(axis, shape[axis], part) for axis in axes)
        ):
            return window


def _block_sizes(memory: Memory) -> list[int]:
    """How many elements make one block on each shared axis; 1 where it has no blocks."""
    sizes = [1] * len(memory.shared)
    for digit, _ in stored_digits(memory.stages[0]):
        if digit.modulus is None and (axis := memory.shared_axis(digit.axis)) is not None:
            sizes[axis] = digit.unit
    return sizes


def _window(memories: Sequence[Memory], at: Shape, spans: Shape, reach: int) -> Window | None:
    box = tuple(
        range(start := position - position % span, min(start + span, extent))
        for position, span, extent in zip(at, spans, memories[0].shared, strict=True)
    )
    arrangements = []
    for memory in memories:
        if (positions := memory.around(box, reach, _MOST_CELLS)) is None:
            return None
        arrangements.append(_arrange(positions, memory.spacing.drawn_shape))
    return Window(box, spans, tuple(arrangements))


def _fits(window: Window | None, area: float, most_grids: int = _MOST_GRIDS) -> bool:
    return window is not None and all(
        side.legible and side.area <= area and side.grids.positions.size <= most_grids
        for side in window.arrangements
    )


def _arrange(positions: list[Integers], shape: Shape) -> Arrangement:
    """A grid is the last two stored axes, as NumPy prints, or more where grids would be many."""
    positions = [shown for shown, extent in zip(positions, shape, strict=True) if extent > 1]
    shape = tuple(extent for extent in shape if extent > 1)
    strides, rank = c_strides(shape), len(shape)

    def run(start: int, stop: int) -> Run:
        last = sum((shape[axis] - 1) * strides[axis] for axis in range(start, stop))
        return Run(combinations(positions[start:stop], strides[start:stop]), last)

    def unbroken(start: int, stop: int) -> bool:
        return all(positions[axis].size == shape[axis] for axis in range(start + 1, stop))

    def cut_at(rows: int, columns: int) -> Arrangement:
        return Arrangement(run(0, rows), run(rows, columns), run(columns, rank))

    best = cut_at(max(rank - 2, 0), max(rank - 1, 0))
    for rows in reversed(range(rank - 2)):
        if best.grids.positions.size <= _FEW_GRIDS:
            break
        for columns in range(rows + 1, rank):
            if unbroken(rows, columns) and unbroken(columns, rank):
                joined = cut_at(rows, columns)
                sides = joined.rows.positions.size, joined.columns.positions.size
                if joined.legible and max(sides) <= _LONGEST_JOINED_SIDE:
                    best = joined
                    break
    return best
