"""Choose the rows and columns of a transposing tile, and the end of it at which to cast."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

from tilecast_kernels.arithmetic import ceil_div, floor_power_of_two
from tilecast_kernels.casts.policy import Cast
from tilecast_kernels.casts.recipes import CACHED_RECIPES, recipe
from tilecast_kernels.llvm.tile_code import LANE_BYTES, Runs, Transpose
from tilecast_kernels.llvm.walks import Choice, Span, grid

MAX_STEP = 4  # Elements this far apart are still loaded together, with all that lies between.
_LANES = 2  # Four are no faster, even where a register holds them.
_MAX_ADJOINING = 12
# Operations for a vector of the narrower type.
LIGHT_CAST = 8
_HEAVY_CAST = 80


def narrow_itemsize(cast: Cast) -> int:
    return min(cast.src.itemsize, cast.dst.itemsize)


@functools.lru_cache(maxsize=CACHED_RECIPES)
def cost(cast: Cast) -> int:
    widest = max(node.type.itemsize for node in recipe(cast))
    operations = sum(bool(node.args) for node in recipe(cast))
    return operations * widest // narrow_itemsize(cast)


class _Loops(NamedTuple):
    """A box as cells of `cell` elements. `row` steps to the next cell in the result, and `col`
    to the nearest in the source, which is `col_step` elements away. Either may be missing."""

    spans: list[Span]
    cell: int
    row: Span | None
    col: Span | None
    col_step: int


class _Matrix(NamedTuple):
    """The loops that make up the rows and columns of a transpose with `cells` to a lane."""

    cells: int
    rows: dict[Span, int]
    cols: dict[Span, int]
    rows_adjoin: bool = False
    cols_adjoin: bool = False


def choose_transpose(spans: list[Span], run: Span | None, cast: Cast, read_slack: int) -> Choice:
    """`run` is a short loop that is contiguous on both sides, and makes one cell."""
    loops = _as_cells(spans, run.extent if run else 1)
    matrix, casts_first = _matrix_and_order(loops, cast)
    row, rows, cols = loops.row, _count(matrix.rows), _count(matrix.cols)
    if row and loops.col and matrix.rows_adjoin and not run and abs(row.src) <= MAX_STEP:
        return _planes(row, loops.col, cast)
    written_rows = rows
    if row and row.extent == rows and not matrix.rows_adjoin:
        in_a_lane = max(rows, min(row.written, matrix.cells))
        written_rows = row.written if matrix.cols_adjoin else in_a_lane

    # Columns that the offsets table places can be stored in any order, so they are read forward.
    backward = [span for span in matrix.cols if span.src < 0 and not matrix.cols_adjoin]
    has_room = read_slack >= matrix.cells * loops.col_step and not matrix.rows_adjoin
    shape = Transpose(
        casts_first=casts_first,
        cell=loops.cell,
        rows=rows,
        cols=cols,
        readable_cols=matrix.cells if has_room and cols != floor_power_of_two(cols) else cols,
        written_rows=written_rows,
        element_step=run.src if run else 1,
        col_step=loops.col.src if loops.col and matrix.cols_adjoin else loops.col_step,
        row_step=row.src if row and matrix.rows_adjoin else None,
        cols_adjoin=matrix.cols_adjoin,
    )
    row_offsets = _offsets(matrix.rows, lambda span: span.src * cast.src.itemsize)
    col_offsets = _offsets(
        matrix.cols, lambda span: (-span.dst if span in backward else span.dst) * cast.dst.itemsize
    )
    takes = {**({run: run.extent} if run else {}), **matrix.cols, **matrix.rows}
    padded = {row: written_rows} if row and written_rows > rows else {}
    return Choice(shape, takes, row_offsets + col_offsets, backward, padded)


def _planes(pixels: Span, channels: Span, cast: Cast) -> Choice:
    """With so few channels, picking each one out takes fewer shuffles than a transpose does."""
    length = min(floor_power_of_two(pixels.extent), _LANES * LANE_BYTES // narrow_itemsize(cast))
    takes = {pixels: length, channels: channels.extent}
    offsets = _offsets({channels: channels.extent}, lambda span: span.src * cast.src.itemsize)
    offsets += _offsets({channels: channels.extent}, lambda span: span.dst * cast.dst.itemsize)
    return Choice(Runs(length, pixels.src, channels.extent, channels.src, None), takes, offsets)


def _as_cells(spans: list[Span], cell: int) -> _Loops:
    row = col = None
    for span in spans:
        is_near = span.extent > 1 and cell <= abs(span.src) <= MAX_STEP * cell
        if span.dst == cell and not row:
            row = span
        elif is_near and (not col or abs(span.src) < abs(col.src)):
            col = span
    return _Loops(spans, cell, row, col, abs(col.src) if col else cell)


def _matrix_and_order(loops: _Loops, cast: Cast) -> tuple[_Matrix, bool]:
    """The matrix, and whether to cast first. The shuffles are mostly at the narrower end."""
    src_size, dst_size, row = cast.src.itemsize, cast.dst.itemsize, loops.row
    # A long or much widening cast fills the registers from one lane.
    fills_registers = cost(cast) > (_HEAVY_CAST // 2 if dst_size >= 4 * src_size else _HEAVY_CAST)
    matrix = _matrix(loops, narrow_itemsize(cast), 1 if fills_registers else _LANES)
    if dst_size < src_size:
        # Casting a lane that is half empty, or one from very wide values, costs more than it saves.
        is_half_empty = not matrix.rows_adjoin and 2 * _count(matrix.cols) <= matrix.cells
        if (is_half_empty or src_size > 4 * dst_size) and 2 * loops.cell * src_size <= LANE_BYTES:
            return _matrix(loops, src_size, _LANES), False
        return matrix, True
    is_mostly_padding = row and 2 * row.extent <= min(row.written, matrix.cells)
    if is_mostly_padding and cost(cast) > LIGHT_CAST and 2 * loops.cell * dst_size <= LANE_BYTES:
        return _matrix(loops, dst_size, _LANES), True
    return matrix, False


def _matrix(loops: _Loops, itemsize: int, lanes: int) -> _Matrix:
    spans, cell, row, col, col_step = loops
    cells = LANE_BYTES // itemsize // cell

    def is_narrow(count: int, along: Span) -> bool:
        return count % cells != 0 and count < max(cells, _MAX_ADJOINING) and along.extent >= cells

    def rows_of(among: list[Span], lanes: int) -> dict[Span, int]:
        return _whole_lanes({span.dst: span for span in among}, cell, cells, lanes)

    def cols_of(among: list[Span], lanes: int) -> dict[Span, int]:
        return _whole_lanes({abs(span.src): span for span in among}, col_step, cells, lanes)

    if row and col and col_step == cell and is_narrow(col.extent, row):
        # Short rows with a little between them, as RGB has in RGBA, are still read as one.
        most_apart = max(col.extent, min(MAX_STEP * col.extent, cells // 2))
        if col.extent * cell <= abs(row.src) <= most_apart * cell:
            return _Matrix(cells, rows_of([row], lanes), {col: col.extent}, rows_adjoin=True)
    if row and col and col.dst == row.written * cell and is_narrow(row.written, col):
        return _Matrix(cells, {row: row.extent}, cols_of([col], lanes), cols_adjoin=True)
    spans = [span for span in spans if span.extent > 1]
    rows = rows_of([span for span in spans if span is not col], lanes)
    others = [span for span in spans if span not in rows]
    return _Matrix(cells, rows, cols_of(others, lanes // ceil_div(_count(rows), cells)))


def _whole_lanes(by_stride: dict[int, Span], step: int, cells: int, lanes: int) -> dict[Span, int]:
    """As many whole lanes as the loops fill, or else as much of one."""
    takes = _chain(by_stride, step, lanes * cells)
    is_filled = lanes == 1 or _count(takes) == lanes * cells
    return takes if is_filled else _whole_lanes(by_stride, step, cells, lanes // 2)


def _chain(by_stride: dict[int, Span], step: int, wanted: int) -> dict[Span, int]:
    """Up to `wanted` places that are `step` apart on one side, from as few loops as it needs."""
    takes, count = {}, 1
    while count < wanted and (span := by_stride.get(count * step)):
        takes[span] = min(span.extent, wanted // count)
        if count > 1:
            takes[span] = floor_power_of_two(takes[span])
        count *= takes[span]
        if takes[span] != span.extent or count != floor_power_of_two(count):
            break
    return takes


def _count(takes: dict[Span, int]) -> int:
    return math.prod(takes.values())


def _offsets(takes: dict[Span, int], stride: Callable[[Span], int]) -> list[int]:
    steps = ((stride(span), take) for span, take in takes.items())
    return grid([index * step for index in range(take)] for step, take in steps)
