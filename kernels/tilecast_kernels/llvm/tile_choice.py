"""Choose the register tile for each box of a nest."""

import operator
from collections.abc import Iterator, Sequence

from tilecast_kernels.arithmetic import ceil_div, floor_power_of_two
from tilecast_kernels.casts.policy import Cast, move
from tilecast_kernels.cutting import Box, data_boxes, written_boxes
from tilecast_kernels.llvm.records import LINE_BYTES
from tilecast_kernels.llvm.tile_code import LANE_BYTES, VECTOR_BYTES, Fill, Runs
from tilecast_kernels.llvm.transpose_choice import (
    LIGHT_CAST,
    MAX_STEP,
    choose_transpose,
    cost,
    narrow_itemsize,
)
from tilecast_kernels.llvm.walks import Choice, Cover, Span
from tilecast_kernels.nest import Nest

_MAX_GATHERED = 8
_MAX_TILE_BYTES = 512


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


def zero_covers(nest: Nest, cast: Cast, data: Sequence[Cover]) -> Iterator[Cover]:
    """All the padding, and maybe more, unless the tiles of the `data` write all of it."""
    boxes = list(written_boxes(nest))
    if sum(box.size for box in boxes) == sum(cover.written_size for cover in data):
        return
    if nest.holds_data:
        padded = [number for number, bound in enumerate(nest.bounds) if bound.valid < bound.written]
        boxes = [_from_padding_on(nest, box, number) for number in padded for box in boxes]
    yield from (_zero_cover(box, nest.dst_strides, cast) for box in boxes if box.size)


def _from_padding_on(nest: Nest, box: Box, bound: int) -> Box:
    """Without the first steps of the bound's top digit, which hold only data."""
    units = nest.units(bound)
    top = units.index(max(units))
    if nest.loops[top].dst_stride < LINE_BYTES:  # One long run is zeroed sooner than many slivers.
        return box
    steps_past_data = ceil_div(box.reach(units)[1] + 1 - nest.bounds[bound].valid, units[top])
    starts, extents = list(box.starts), list(box.extents)
    extents[top] = max(0, min(extents[top], steps_past_data))
    starts[top] += box.extents[top] - extents[top]
    return Box(tuple(starts), tuple(extents))


def _zero_cover(box: Box, dst_strides: Sequence[int], cast: Cast) -> Cover:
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


def _choose(spans: list[Span], cast: Cast, read_slack: int) -> Choice:
    """`read_slack` is how many elements may be read past the last one of the box."""
    if not spans or spans[0].dst != 1 or not _is_read_in_runs(spans[0], spans):
        return choose_transpose(spans, None, cast, read_slack)
    run, *outer = spans
    is_cell = abs(run.src) == 1 and run.written == floor_power_of_two(run.extent)
    if outer and (neighbours := _neighbouring_runs(run, outer[0], is_cell, cast)):
        return neighbours
    if is_cell and run.extent * narrow_itemsize(cast) < LANE_BYTES:
        return choose_transpose(outer, run, cast, read_slack)
    length = min(floor_power_of_two(run.extent), VECTOR_BYTES // narrow_itemsize(cast))
    return _gathered_runs(run, length, outer, cast) or Choice(Runs(length, run.src), {run: length})


def _is_read_in_runs(span: Span, spans: Sequence[Span]) -> bool:
    """Whether the loop's source elements lie close together, and those of no other loop closer."""
    step = abs(span.src)
    return step <= MAX_STEP and not any(0 < abs(other.src) < step for other in spans)


def _neighbouring_runs(run: Span, across: Span, is_cell: bool, cast: Cast) -> Choice | None:
    """Short runs that follow each other in the result, and lie near each other in the source."""
    narrow = narrow_itemsize(cast)
    pitch = max(abs(across.src), run.written)
    if across.dst != run.written or across.extent == 1:
        return None
    if is_cell:  # A transpose does better where the runs have others between them.
        is_near = pitch * narrow <= (VECTOR_BYTES // 2 if pitch == run.extent else LANE_BYTES)
    else:
        is_near = run.extent * narrow < LANE_BYTES and pitch * narrow <= VECTOR_BYTES
    if not is_near:
        return None
    pitch_bytes = max(abs(across.src) * cast.src.itemsize, run.written * cast.dst.itemsize)
    most = min(VECTOR_BYTES // (narrow * run.extent), _MAX_TILE_BYTES // pitch_bytes)
    count = floor_power_of_two(min(most, across.extent))
    shape = Runs(run.extent, run.src, count, across.src, across.dst)
    return Choice(shape, {run: run.extent, across: count}, padded={run: run.written})


def _gathered_runs(run: Span, length: int, outer: list[Span], cast: Cast) -> Choice | None:
    """Several runs, each too short to fill the vector that a long cast works on."""
    wanted = min(_MAX_GATHERED, VECTOR_BYTES // (length * narrow_itemsize(cast)))
    across = max(outer, key=lambda span: min(floor_power_of_two(span.extent), wanted), default=None)
    if not across or min(across.extent, wanted) < 2 or cost(cast) <= LIGHT_CAST:
        return None
    count = min(floor_power_of_two(across.extent), wanted)
    sides = (across.src * cast.src.itemsize, across.dst * cast.dst.itemsize)
    offsets = [index * stride for stride in sides for index in range(count)]
    shape = Runs(length, run.src, count, None, length if across.dst == length else None)
    return Choice(shape, {run: length, across: count}, offsets)
