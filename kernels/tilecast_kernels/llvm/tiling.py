"""Choose the register tile for a box of data, and cover the box with strips of it."""

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilecast_kernels.arithmetic import ceil_div
from tilecast_kernels.casts.policy import Cast
from tilecast_kernels.casts.recipes import recipe
from tilecast_kernels.llvm.tiles import LANE_BYTES, Copy, Gather, Repitch, Tile, Transpose

Table = NDArray[np.int64]
_STRIP_BYTES = 2048
_COPY_BYTES = 64
_MAX_ADJOINING = 12
_LONG_STRIP = 4
_MAX_GATHERED = 8
# Operations for a vector of the narrower type.
_LIGHT_CAST = 8
_HEAVY_CAST = 80
_SRC, _STAGE = operator.attrgetter("src"), operator.attrgetter("stage")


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


class _Shape(NamedTuple):
    """The loops that make up the rows and columns of a transpose with `cells` to a lane."""

    cells: int
    rows: dict[Span, int]
    cols: dict[Span, int]
    rows_adjoin: bool = False
    cols_adjoin: bool = False


def grid(steps: Iterable[Table | Sequence[int]]) -> Table:
    """Every sum of one value from each list, with the last list varying fastest."""
    sums = np.zeros(1, np.int64)
    for values in steps:
        sums = np.add.outer(sums, values).ravel()
    return sums


def cover(spans: Sequence[Span], cast: Cast, read_slack: int) -> Cover:
    """`read_slack` is how many elements may be read past the last one of the box."""
    spans = sorted((span for span in spans if span.written > 1), key=_STAGE)
    choice = _choose(spans, cast, read_slack)
    return Cover(choice.tile, np.array(choice.offsets, np.int64), _strips(spans, choice, cast))


def _narrow_itemsize(cast: Cast) -> int:
    return min(cast.src.itemsize, cast.dst.itemsize)


def _floor_power(number: int) -> int:
    return 1 << number.bit_length() - 1


def _choose(spans: list[Span], cast: Cast, read_slack: int) -> _Choice:
    lane = LANE_BYTES // _narrow_itemsize(cast)
    if not spans or spans[0].stage != 1 or spans[0].src != 1:
        return _transpose(spans, None, cast, read_slack)
    run, *outer = spans
    if repitch := _repitch(run, outer, cast):
        return repitch
    if run.extent < lane and run.extent == _floor_power(run.extent) == run.written:
        return _transpose(outer, run, cast, read_slack)
    length = min(_floor_power(run.extent), _COPY_BYTES // _narrow_itemsize(cast))
    return _gather(run, length, outer, cast) or _Choice(Copy(cast, length), {run: length})


def _gather(run: Span, length: int, outer: list[Span], cast: Cast) -> _Choice | None:
    wanted = min(_MAX_GATHERED, _COPY_BYTES // (length * max(2, _narrow_itemsize(cast))))
    across = max(outer, key=lambda span: min(_floor_power(span.extent), wanted), default=None)
    if not across or min(across.extent, wanted) < 2 or _cost(cast) <= _LIGHT_CAST:
        return None
    count = min(_floor_power(across.extent), wanted)
    sides = (across.src * cast.src.itemsize, across.stage * cast.dst.itemsize)
    offsets = [index * stride for stride in sides for index in range(count)]
    return _Choice(Gather(cast, count, length), {run: length, across: count}, offsets)


def _repitch(run: Span, outer: list[Span], cast: Cast) -> _Choice | None:
    if not outer or outer[0].stage != run.written or outer[0].src < run.extent:
        return None
    step, narrow = outer[0], _narrow_itemsize(cast)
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
    src_size, dst_size = cast.src.itemsize, cast.dst.itemsize
    shape = _shape(spans, cell, LANE_BYTES // _narrow_itemsize(cast) // cell, _lanes(cast))
    casts_first = dst_size < src_size
    # Casting a lane that is half empty, or one from very wide values, costs more than it saves.
    wasteful = not shape.rows_adjoin and 2 * _count(shape.cols) <= shape.cells
    if casts_first and (wasteful or src_size > 4 * dst_size) and 2 * cell * src_size <= LANE_BYTES:
        shape, casts_first = _shape(spans, cell, LANE_BYTES // src_size // cell, 2), False

    rows, cols = _count(shape.rows), _count(shape.cols)
    written_rows = rows
    row = next((span for span in spans if span.stage == cell), None)
    if row and row.extent == rows and not shape.rows_adjoin:
        written_rows = (
            row.written if shape.cols_adjoin else max(rows, min(row.written, shape.cells))
        )
    widens = (
        read_slack >= shape.cells * cell and cols != _floor_power(cols) and not shape.rows_adjoin
    )
    readable = shape.cells if widens else cols
    adjoins = shape.rows_adjoin, shape.cols_adjoin
    tile = Transpose(cast, casts_first, cell, rows, cols, readable, written_rows, *adjoins)
    row_offsets = grid(np.arange(take) * span.src for span, take in reversed(shape.rows.items()))
    col_offsets = grid(np.arange(take) * span.stage for span, take in reversed(shape.cols.items()))
    takes = {**({run: cell} if run else {}), **shape.cols, **shape.rows}
    return _Choice(tile, takes, [*row_offsets * src_size, *col_offsets * dst_size])


def _lanes(cast: Cast) -> int:
    """A long cast fills the registers from one lane, and would be slow to compile for two."""
    return 1 if _cost(cast) > _HEAVY_CAST else 2


def _cost(cast: Cast) -> int:
    widest = max(node.type.itemsize for node in recipe(cast))
    operations = sum(bool(node.args) for node in recipe(cast))
    return operations * widest // _narrow_itemsize(cast)


def _shape(spans: list[Span], cell: int, cells: int, lanes: int) -> _Shape:
    row = next((span for span in spans if span.stage == cell), None)
    col = next((span for span in spans if span.src == cell and span is not row), None)
    most = lanes * cells

    def narrow_and_adjoining(count: int, pitch: int, along: Span) -> bool:
        is_narrow = count % cells != 0 and count < max(cells, _MAX_ADJOINING)
        return is_narrow and pitch == count * cell and along.extent >= cells

    def whole_lanes(among: list[Span], stride: Callable[[Span], int]) -> dict[Span, int]:
        takes = _chain(among, stride, cell, most)
        return takes if _count(takes) == most else _chain(among, stride, cell, cells)

    if row and col and narrow_and_adjoining(col.extent, row.src, row):
        return _Shape(cells, whole_lanes([row], _STAGE), {col: col.extent}, rows_adjoin=True)
    if row and col and narrow_and_adjoining(row.written, col.stage, col):
        return _Shape(cells, {row: row.extent}, whole_lanes([col], _SRC), cols_adjoin=True)
    rows = whole_lanes([span for span in spans if span is not col], _STAGE)
    others = [span for span in spans if span not in rows]
    if _count(rows) > cells:
        return _Shape(cells, rows, _chain(others, _SRC, cell, cells))
    return _Shape(cells, rows, whole_lanes(others, _SRC))


def _strips(spans: list[Span], choice: _Choice, cast: Cast) -> Table:
    """A loop that its tile does not divide ends with a tile that overlaps the one before."""

    def steps(span: Span) -> int:
        return span.extent // choice.takes.get(span, 1)

    def starts(span: Span, stride: int) -> list[int]:
        take = choice.takes.get(span, 1)
        overlapping = [span.extent - take] if span.extent % take else []
        return [*range(0, steps(span) * take, take * stride), *overlapping]

    order = sorted(spans or [Span(1, 1, 0, 0)], key=_SRC)
    along = max(order, key=lambda span: min(steps(span), _LONG_STRIP))
    take = choice.takes.get(along, 1)
    tile_bytes = _count(choice.takes) * (cast.src.itemsize + cast.dst.itemsize) // 2
    pieces = max(1, round(steps(along) * tile_bytes / _STRIP_BYTES))
    per_strip = ceil_div(steps(along), pieces)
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
