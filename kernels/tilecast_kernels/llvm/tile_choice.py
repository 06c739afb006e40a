"""Choose the register tile for each box of a nest."""

import functools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from tilecast_kernels.arithmetic import ceil_div, floor_power_of_two
from tilecast_kernels.casts.policy import Cast, move
from tilecast_kernels.casts.recipes import CACHED_RECIPES, recipe
from tilecast_kernels.cutting import Box, data_boxes
from tilecast_kernels.llvm.tile_code import LANE_BYTES, VECTOR_BYTES, Fill, Runs, Transpose
from tilecast_kernels.llvm.walks import Choice, Cover, Span, grid
from tilecast_kernels.nest import Nest

_LANES = 2  # Four are no faster, even where a register holds them.
_MAX_ADJOINING = 12
_MAX_GATHERED = 8
_MAX_STEP = 4  # Elements this far apart are still loaded together, with all that lies between.
_MAX_TILE_BYTES = 512
# Operations for a vector of the narrower type.
_LIGHT_CAST = 8
_HEAVY_CAST = 80


class _Matrix(NamedTuple):
    """The loops that make up the rows and columns of a transpose with `cells` to a lane."""

    cells: int
    rows: dict[Span, int]
    cols: dict[Span, int]
    rows_adjoin: bool = False
    cols_adjoin: bool = False


def data_covers(nest: Nest, cast: Cast, dst_strides: Sequence[int]) -> Iterator[Cover]:
    """With the result, or the stage that stands for it, laid out by `dst_strides`."""
    for box in data_boxes(nest):
        spans = [span for span in _spans(nest, box, dst_strides) if span.written > 1]
        spans.sort(key=lambda span: span.dst)
        _, last_read = box.reach(nest.src_strides)
        choice = _choose(spans, cast, nest.src_size - 1 - nest.src_offset - last_read)
        start = [nest.src_offset + box.offset(nest.src_strides), box.offset(dst_strides)]
        start += [box.offset(nest.operand_strides(number)) for number in range(len(cast.terms))]
        for span in choice.backward:
            moves = ((span.extent - 1) * stride for stride in span.strides)
            start = list(map(operator.add, start, moves))
            span.reverse()
        yield Cover(cast, spans, start, choice)


def zero_cover(box: Box, dst_strides: Sequence[int], cast: Cast) -> Cover:
    spans: list[Span] = []
    for stride, extent in sorted(zip(dst_strides, box.extents, strict=True)):
        if spans and stride == spans[-1].dst * spans[-1].extent:
            below = spans.pop()
            stride, extent = below.dst, below.extent * extent
        if extent > 1:
            spans.append(Span(extent, extent, 0, stride))
    choice = Choice(Fill(1), {})
    if spans and (run := spans[0]).dst == 1:
        length = min(floor_power_of_two(run.extent), VECTOR_BYTES // cast.dst.itemsize)
        choice = Choice(Fill(length), {run: length})
    return Cover(move(cast.dst), spans, (0, box.offset(dst_strides)), choice)


def _spans(nest: Nest, box: Box, dst_strides: Sequence[int]) -> Iterator[Span]:
    for loop, extent, dst in zip(nest.loops, box.extents, dst_strides, strict=True):
        written = extent
        if loop.bound is not None and loop.unit == 1 and extent < loop.extent:
            start = box.offset(nest.units(loop.bound))
            written = min(loop.extent, nest.bounds[loop.bound].written - start)
        yield Span(extent, written, loop.src_stride, dst, loop.operand_strides)


def _narrow_itemsize(cast: Cast) -> int:
    return min(cast.src.itemsize, cast.dst.itemsize)


@functools.lru_cache(maxsize=CACHED_RECIPES)
def _cost(cast: Cast) -> int:
    widest = max(node.type.itemsize for node in recipe(cast))
    operations = sum(bool(node.args) for node in recipe(cast))
    return operations * widest // _narrow_itemsize(cast)


def _choose(spans: list[Span], cast: Cast, read_slack: int) -> Choice:
    """`read_slack` is how many elements may be read past the last one of the box."""
    if not spans or spans[0].dst != 1 or not _is_read_in_runs(spans[0], spans):
        return _transpose(spans, None, cast, read_slack)
    run, *outer = spans
    is_cell = abs(run.src) == 1 and run.written == floor_power_of_two(run.extent)
    if outer and (neighbours := _neighbouring_runs(run, outer[0], is_cell, cast)):
        return neighbours
    if is_cell and run.extent * _narrow_itemsize(cast) < LANE_BYTES:
        return _transpose(outer, run, cast, read_slack)
    length = min(floor_power_of_two(run.extent), VECTOR_BYTES // _narrow_itemsize(cast))
    return _gathered_runs(run, length, outer, cast) or Choice(Runs(length, run.src), {run: length})


def _is_read_in_runs(span: Span, spans: Sequence[Span]) -> bool:
    """Whether the loop's source elements lie close together, and those of no other loop closer."""
    step = abs(span.src)
    return step <= _MAX_STEP and not any(0 < abs(other.src) < step for other in spans)


def _neighbouring_runs(run: Span, across: Span, is_cell: bool, cast: Cast) -> Choice | None:
    """Short runs that follow each other in the result, and lie near each other in the source."""
    narrow = _narrow_itemsize(cast)
    pitch = max(abs(across.src), run.written)
    if across.dst != run.written or across.extent == 1:
        return None
    if is_cell:  # A transpose does better where the runs have others between them.
        is_near = pitch * narrow <= (VECTOR_BYTES // 2 if pitch == run.extent else LANE_BYTES)
    else:
        is_near = run.extent * narrow < LANE_BYTES and pitch * narrow <= VECTOR_BYTES
    if not is_near:
        return None
    fits = _MAX_TILE_BYTES // max(
        abs(across.src) * cast.src.itemsize, run.written * cast.dst.itemsize
    )
    count = floor_power_of_two(min(VECTOR_BYTES // (narrow * run.extent), fits, across.extent))
    shape = Runs(run.extent, run.src, count, across.src, across.dst)
    return Choice(shape, {run: run.extent, across: count})


def _gathered_runs(run: Span, length: int, outer: list[Span], cast: Cast) -> Choice | None:
    """Several runs, each too short to fill the vector that a long cast works on."""
    wanted = min(_MAX_GATHERED, VECTOR_BYTES // (length * _narrow_itemsize(cast)))
    across = max(outer, key=lambda span: min(floor_power_of_two(span.extent), wanted), default=None)
    if not across or min(across.extent, wanted) < 2 or _cost(cast) <= _LIGHT_CAST:
        return None
    count = min(floor_power_of_two(across.extent), wanted)
    sides = (across.src * cast.src.itemsize, across.dst * cast.dst.itemsize)
    offsets = [index * stride for stride in sides for index in range(count)]
    shape = Runs(length, run.src, count, None, length if across.dst == length else None)
    return Choice(shape, {run: length, across: count}, offsets)


def _chain(
    spans: Iterable[Span], stride: Callable[[Span], int], step: int, wanted: int
) -> dict[Span, int]:
    """Up to `wanted` places that are `step` apart on one side, from as few loops as it needs."""
    by_stride = {stride(span): span for span in spans if span.extent > 1}
    takes, count = {}, 1
    while count < wanted and (span := by_stride.pop(count * step, None)):
        takes[span] = min(span.extent, wanted // count)
        if count > 1:
            takes[span] = floor_power_of_two(takes[span])
        count *= takes[span]
        if takes[span] != span.extent or count != floor_power_of_two(count):
            break
    return takes


def _count(takes: dict[Span, int]) -> int:
    return math.prod(takes.values())


def _transpose(spans: list[Span], run: Span | None, cast: Cast, read_slack: int) -> Choice:
    cell = run.extent if run else 1
    src_size, dst_size = cast.src.itemsize, cast.dst.itemsize
    row = next((span for span in spans if span.dst == cell), None)
    steps = (abs(span.src) for span in spans if span is not row and span.extent > 1)
    col_step = min((step for step in steps if cell <= step <= _MAX_STEP * cell), default=cell)

    def matrix_of(itemsize: int, lanes: int) -> _Matrix:
        return _matrix(spans, row, cell, col_step, LANE_BYTES // itemsize // cell, lanes)

    # A long cast fills the registers from one lane, and would be slow to compile for two.
    matrix = matrix_of(_narrow_itemsize(cast), 1 if _cost(cast) > _HEAVY_CAST else _LANES)
    casts_first = dst_size < src_size
    # Casting a lane that is half empty, or one from very wide values, costs more than it saves.
    wasteful = not matrix.rows_adjoin and 2 * _count(matrix.cols) <= matrix.cells
    is_mostly_padding = not casts_first and row and 2 * row.extent <= min(row.written, matrix.cells)
    if casts_first and (wasteful or src_size > 4 * dst_size) and 2 * cell * src_size <= LANE_BYTES:
        matrix, casts_first = matrix_of(src_size, _LANES), False
    elif is_mostly_padding and _cost(cast) > _LIGHT_CAST and 2 * cell * dst_size <= LANE_BYTES:
        matrix, casts_first = matrix_of(dst_size, _LANES), True

    rows, cols = _count(matrix.rows), _count(matrix.cols)
    written_rows = rows
    if row and row.extent == rows and not matrix.rows_adjoin:
        in_a_lane = max(rows, min(row.written, matrix.cells))
        written_rows = row.written if matrix.cols_adjoin else in_a_lane

    # Columns that the offsets table places can be stored in any order, so they are read forward.
    backward = [span for span in matrix.cols if span.src < 0 and not matrix.cols_adjoin]
    if matrix.cols_adjoin:
        (col_step,) = (span.src for span in matrix.cols)
    has_room = read_slack >= matrix.cells * col_step and not matrix.rows_adjoin
    widens = has_room and cols != floor_power_of_two(cols)
    shape = Transpose(
        casts_first=casts_first,
        cell=cell,
        rows=rows,
        cols=cols,
        readable_cols=matrix.cells if widens else cols,
        written_rows=written_rows,
        element_step=run.src if run else 1,
        col_step=col_step,
        row_step=row.src if row and matrix.rows_adjoin else None,
        cols_adjoin=matrix.cols_adjoin,
    )
    offsets = _offsets(matrix.rows, lambda span: span.src * src_size)
    offsets += _offsets(
        matrix.cols, lambda span: span.dst * dst_size * (-1 if span in backward else 1)
    )
    takes = {**({run: cell} if run else {}), **matrix.cols, **matrix.rows}
    return Choice(shape, takes, offsets, backward)


def _offsets(takes: dict[Span, int], stride: Callable[[Span], int]) -> list[int]:
    steps = ((stride(span), take) for span, take in takes.items())
    return grid([index * step for index in range(take)] for step, take in steps)


def _matrix(
    spans: list[Span], row: Span | None, cell: int, col_step: int, cells: int, lanes: int
) -> _Matrix:
    others = [span for span in spans if span is not row and span.extent > 1]
    col = next((span for span in others if abs(span.src) == col_step), None)

    def is_narrow(count: int, along: Span) -> bool:
        return count % cells != 0 and count < max(cells, _MAX_ADJOINING) and along.extent >= cells

    def whole_lanes(
        among: list[Span], stride: Callable[[Span], int], step: int, lanes: int
    ) -> dict[Span, int]:
        """As many whole lanes as the loops fill, or else as much of one."""
        takes = _chain(among, stride, step, lanes * cells)
        is_filled = lanes == 1 or _count(takes) == lanes * cells
        return takes if is_filled else whole_lanes(among, stride, step, lanes // 2)

    def rows_of(among: list[Span], lanes: int) -> dict[Span, int]:
        return whole_lanes(among, lambda span: span.dst, cell, lanes)

    def cols_of(among: list[Span], lanes: int) -> dict[Span, int]:
        return whole_lanes(among, lambda span: abs(span.src), col_step, lanes)

    if row and col and col_step == cell and is_narrow(col.extent, row):
        # Short rows with a little between them, as RGB has in RGBA, are still read as one.
        most_apart = max(col.extent, min(_MAX_STEP * col.extent, cells // 2))
        if col.extent * cell <= abs(row.src) <= most_apart * cell:
            return _Matrix(cells, rows_of([row], lanes), {col: col.extent}, rows_adjoin=True)
    if row and col and col.dst == row.written * cell and is_narrow(row.written, col):
        return _Matrix(cells, {row: row.extent}, cols_of([col], lanes), cols_adjoin=True)
    rows = rows_of([span for span in spans if span is not col], lanes)
    others = [span for span in others if span not in rows]
    return _Matrix(cells, rows, cols_of(others, lanes // ceil_div(_count(rows), cells)))
