"""Choose the register tile for a box of data, and cover the box with strips of it."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilecast_kernels.casts.policy import Cast
from tilecast_kernels.llvm.tiles import (
    LANE_BYTES,
    Copy,
    Repitch,
    Tile,
    Transpose,
    narrow_itemsize,
)

Table = NDArray[np.int64]
STRIP_BYTES = 2048
_COPY_BYTES = 64
_MAX_ADJOINING = 32
_LONG_STRIP = 4


class Span(NamedTuple):
    """A loop of a box. Strides count elements; from `extent` to `written` it is padding."""

    extent: int
    written: int
    src: int
    stage: int


class Cover(NamedTuple):
    tile: Tile
    offsets: Table  # Of the tile's rows and columns, in bytes.
    strips: Table  # Source offset, stage offset, count, source step and stage step, in bytes.


class _Choice(NamedTuple):
    tile: Tile
    takes: dict[Span, int]  # How much of each loop one tile holds.
    offsets: Sequence[int] = ()


def grid(steps: Iterable[Table | Sequence[int]]) -> Table:
    """Every sum of one value from each list, with the last list varying fastest."""
    sums = np.zeros(1, np.int64)
    for values in steps:
        sums = np.add.outer(sums, values).ravel()
    return sums


def cover(spans: Sequence[Span], cast: Cast, read_slack: int) -> Cover:
    """`read_slack` is how many elements may be read past the last one of the box."""
    spans = sorted((span for span in spans if span.written > 1), key=lambda span: span.stage)
    choice = _choose(spans, cast, read_slack)
    return Cover(choice.tile, np.array(choice.offsets, np.int64), _strips(spans, choice, cast))


def _floor_power(number: int) -> int:
    return 1 << number.bit_length() - 1


def _choose(spans: list[Span], cast: Cast, read_slack: int) -> _Choice:
    lane = LANE_BYTES // narrow_itemsize(cast)
    if not spans or spans[0].stage != 1 or spans[0].src != 1:
        return _transpose(spans, None, cast, read_slack)
    run, *outer = spans
    if repitch := _repitch(run, outer, cast):
        return repitch
    if run.extent < lane and run.extent == _floor_power(run.extent) == run.written:
        return _transpose(outer, run, cast, read_slack)
    length = min(_floor_power(run.extent), _COPY_BYTES // narrow_itemsize(cast), 64)
    return _Choice(Copy(cast, length), {run: length})


def _repitch(run: Span, outer: list[Span], cast: Cast) -> _Choice | None:
    if not outer or outer[0].stage != run.written or outer[0].src < run.extent:
        return None
    step, narrow = outer[0], narrow_itemsize(cast)
    pitch = max(step.src, step.stage)
    if run.extent * narrow >= LANE_BYTES or pitch * narrow > LANE_BYTES:
        return None
    count = min(LANE_BYTES // narrow, _floor_power(step.extent))
    tile = Repitch(cast, count, run.extent, step.src, step.stage)
    return _Choice(tile, {run: run.extent, step: count})


def _chain(
    spans: Iterable[Span], stride: Callable[[Span], int], cell: int, wanted: int
) -> dict[Span, int]:
    """Up to `wanted` cells that are contiguous on one side, taken from as few loops as it needs."""
    by_stride = {stride(span): span for span in spans if span.extent > 1}
    takes, count = {}, 1
    while count < wanted and (span := by_stride.get(count * cell)):
        takes[span] = min(span.extent, wanted // count)
        if count > 1:
            takes[span] = _floor_power(takes[span])
        count *= takes[span]
        if takes[span] != span.extent or count != _floor_power(count):
            break
    return takes


def _count(takes: dict[Span, int]) -> int:
    return math.prod(takes.values())


def _transpose(spans: list[Span], run: Span | None, cast: Cast, read_slack: int) -> _Choice:
    cell = run.extent if run else 1
    cells = LANE_BYTES // narrow_itemsize(cast) // cell
    row = next((span for span in spans if span.stage == cell), None)
    col = next((span for span in spans if span.src == cell and span is not row), None)

    def lanes(span: Span) -> int:
        return 2 * cells if span.extent >= 2 * cells else cells

    def uneven(count: int) -> bool:
        return count % cells != 0 and count <= _MAX_ADJOINING

    rows_adjoin = cols_adjoin = False
    if row and col:
        rows_adjoin = row.src == col.extent * cell and row.extent >= cells and uneven(col.extent)
        cols_adjoin = col.stage == row.written * cell and col.extent >= cells and uneven(row.written)
    if row and col and rows_adjoin:
        rows, cols, cols_adjoin = {row: lanes(row)}, {col: col.extent}, False
    elif row and col and cols_adjoin:
        rows, cols = {row: row.extent}, {col: lanes(col)}
    else:
        rows, cols = _free_tile(spans, col, cell, cells)

    row_count, col_count = _count(rows), _count(cols)
    written_rows = row_count
    if row and row.extent == row_count and not rows_adjoin:
        written_rows = row.written if cols_adjoin else max(row_count, min(row.written, cells))
    readable = max(col_count, cells if read_slack >= cells * cell else 0)
    tile = Transpose(
        cast, cell, row_count, col_count, readable, written_rows, rows_adjoin, cols_adjoin
    )
    row_offsets = grid(np.arange(take) * span.src for span, take in reversed(rows.items()))
    col_offsets = grid(np.arange(take) * span.stage for span, take in reversed(cols.items()))
    offsets = [*row_offsets * cast.src.itemsize, *col_offsets * cast.dst.itemsize]
    return _Choice(tile, {**({run: cell} if run else {}), **cols, **rows}, offsets)


def _free_tile(
    spans: list[Span], col: Span | None, cell: int, cells: int
) -> tuple[dict[Span, int], dict[Span, int]]:
    def two_lanes_or_one(among: list[Span], stride: Callable[[Span], int]) -> dict[Span, int]:
        takes = _chain(among, stride, cell, 2 * cells)
        return takes if _count(takes) == 2 * cells else _chain(among, stride, cell, cells)

    rows = two_lanes_or_one([span for span in spans if span is not col], lambda span: span.stage)
    others = [span for span in spans if span not in rows]
    if _count(rows) == 2 * cells:
        return rows, _chain(others, lambda span: span.src, cell, cells)
    return rows, two_lanes_or_one(others, lambda span: span.src)


def _strips(spans: list[Span], choice: _Choice, cast: Cast) -> Table:
    """A loop that its tile does not divide ends with a tile that overlaps the one before."""

    def steps(span: Span) -> int:
        return span.extent // choice.takes.get(span, 1)

    def starts(span: Span, stride: int) -> list[int]:
        take = choice.takes.get(span, 1)
        overlapping = [span.extent - take] if span.extent % take else []
        return [*range(0, steps(span) * take, take * stride), *overlapping]

    order = sorted(spans or [Span(1, 1, 0, 0)], key=lambda span: span.src)
    along = max(order, key=lambda span: min(steps(span), _LONG_STRIP))
    take = choice.takes.get(along, 1)
    tile_bytes = _count(choice.takes) * (cast.src.itemsize + cast.dst.itemsize) // 2
    pieces = max(1, round(steps(along) * tile_bytes / STRIP_BYTES))
    per_strip = -(-steps(along) // pieces)
    firsts = np.array(starts(along, per_strip))
    counts = np.minimum(per_strip, (along.extent - firsts) // take)
    across = [(span, np.array(starts(span, 1))) for span in reversed(order) if span is not along]

    src = grid([*(at * span.src for span, at in across), firsts * along.src])
    strips = np.empty((src.size, 5), np.int64)
    strips[:, 0] = src * cast.src.itemsize
    strips[:, 1] = grid([*(at * span.stage for span, at in across), firsts * along.stage])
    strips[:, 1] *= cast.dst.itemsize
    strips[:, 2] = np.tile(counts, src.size // counts.size)
    strips[:, 3:] = take * along.src * cast.src.itemsize, take * along.stage * cast.dst.itemsize
    return strips
