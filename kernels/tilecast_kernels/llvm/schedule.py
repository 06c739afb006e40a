"""The tables that driver.ll walks: for each kind of block, its strips, reads and writes."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from tilecast_kernels.llvm.blocking import LINE_BYTES, block_extents, cut, stage_strides
from tilecast_kernels.llvm.tiles import Tile
from tilecast_kernels.llvm.tiling import Cover, Span, Table, cover, grid
from tilecast_kernels.nest import Bound, Box, Nest, Step, data_boxes

READ_PIECE_BYTES = 1024
WRITE_PIECE_BYTES = 1024
_FIRST, _LAST = 1, 2


class Schedule(NamedTuple):
    blocks: Table
    stage_nbytes: int
    tables: list[Table]  # What `blocks` points into.

    @property
    def block_count(self) -> int:
        return len(self.blocks) - 1


def address(table: Table) -> int:
    return table.ctypes.data


def make_schedule(step: Step, tile_address: Callable[[Tile], int]) -> Schedule:
    nest, cast = step
    takes = block_extents(step)
    strides, stage_size = stage_strides(step, takes)
    blocks = cut(nest, takes)

    tables = []
    kinds = np.zeros((len(blocks.kinds) + 1, 7), np.int64)  # The last is the idle kind.
    for index, kind in enumerate(blocks.kinds):
        readable = nest.src_size - int(blocks.src_offsets[blocks.kind_indices == index].max())
        boxes = list(data_boxes(kind))
        covers = [_cover_box(Step(kind, cast), box, strides, readable) for box in boxes]
        strips = _stack(7, (_strip_records(each, tile_address(each.tile)) for each in covers))
        written = kind._replace(bounds=tuple(Bound(b.written, b.written) for b in kind.bounds))
        reads = _reads(kind, boxes, cast.src.itemsize)
        writes = _writes(written, strides, cast.dst.itemsize)
        lists = (strips, reads, writes)
        kinds[index] = *(n for t in lists for n in (address(t), len(t))), kind.writes_zeros
        tables += [*lists, *(each.offsets for each in covers)]

    table = np.zeros((blocks.kind_indices.size + 1, 3), np.int64)
    table[:-1, 0] = blocks.src_offsets * cast.src.itemsize
    table[:-1, 1] = blocks.dst_offsets * cast.dst.itemsize
    table[:, 2] = address(kinds) + np.append(blocks.kind_indices, len(kinds) - 1) * kinds.strides[0]
    return Schedule(table, stage_size * cast.dst.itemsize, [kinds, *tables])


def _stack(width: int, parts: Iterable[Table]) -> Table:
    return np.concatenate([np.empty((0, width), np.int64), *parts])


def _cover_box(step: Step, box: Box, stage_strides: Sequence[int], readable: int) -> Cover:
    (loops, bounds, *_), cast = step
    spans = []
    for loop, extent, stage in zip(loops, box.extents, stage_strides, strict=True):
        written = extent
        if loop.bound is not None and loop.unit == 1 and extent < loop.extent:
            start = box.offset(other.unit * (other.bound == loop.bound) for other in loops)
            written = min(loop.extent, bounds[loop.bound].written - start)
        spans.append(Span(extent, written, loop.src_stride, stage))
    src_offset = box.offset(loop.src_stride for loop in loops)
    end = src_offset + 1 + sum((span.extent - 1) * span.src for span in spans)
    covered = cover(spans, cast, readable - end)
    covered.strips[:, 0] += src_offset * cast.src.itemsize
    covered.strips[:, 1] += box.offset(stage_strides) * cast.dst.itemsize
    return covered


def _strip_records(covered: Cover, function: int) -> Table:
    records = np.empty((len(covered.strips), 7), np.int64)
    records[:, :2] = function, address(covered.offsets)
    records[:, 2:] = covered.strips
    return records


def _runs(box: Box, strides: Sequence[int], mirror: Sequence[int], gap: int) -> Table:
    """Start, start under the `mirror` strides, and length of each run, bridging up to `gap`."""
    length, outer = 1, []
    for stride, mirrored, extent in sorted(zip(strides, mirror, box.extents, strict=True)):
        if stride <= length + gap and mirrored == stride:
            length += (extent - 1) * stride
        elif extent > 1:
            outer.append((stride, mirrored, np.arange(extent)))
    starts = box.offset(strides) + grid(stride * at for stride, _, at in reversed(outer))
    mirrored_starts = box.offset(mirror) + grid(stride * at for _, stride, at in reversed(outer))
    return np.column_stack([starts, mirrored_starts, np.full(starts.size, length)])


def _merge(runs: Table, gap: int) -> Table:
    """Join the runs of different boxes that continue each other on both sides."""
    if len(runs) < 2:
        return runs
    starts, mirrored, lengths = runs[np.argsort(runs[:, 0])].T
    ends = np.maximum.accumulate(starts + lengths)
    apart = (starts[1:] > ends[:-1] + gap) | (np.diff(starts) != np.diff(mirrored))
    firsts = np.flatnonzero(np.append(True, apart))
    last_ends = ends[np.append(firsts[1:], len(runs)) - 1]
    return np.column_stack([starts[firsts], mirrored[firsts], last_ends - starts[firsts]])


def _pieces(runs: Table, size: int) -> Table:
    """Runs cut to about `size` bytes, with a fourth column that marks their first and last."""
    counts = np.maximum(1, (runs[:, 2] + size // 2) // size)
    starts, mirrored, lengths = np.repeat(runs, counts, axis=0).T
    numbers = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    is_last = numbers == np.repeat(counts, counts) - 1
    skip = numbers * size
    ends = _FIRST * (numbers == 0) + _LAST * is_last
    lengths = np.where(is_last, lengths - skip, size)
    return np.column_stack([starts + skip, mirrored + skip, lengths, ends])


def _reads(kind: Nest, boxes: Iterable[Box], itemsize: int) -> Table:
    strides = [loop.src_stride for loop in kind.loops]
    gap = LINE_BYTES // itemsize - 1
    runs = _merge(_stack(3, (_runs(box, strides, strides, gap) for box in boxes)), gap)
    return np.ascontiguousarray(_pieces(runs * itemsize, READ_PIECE_BYTES)[:, [0, 2]])


def _writes(kind: Nest, stage_strides: Sequence[int], itemsize: int) -> Table:
    strides = [loop.dst_stride for loop in kind.loops]
    runs = _merge(_stack(3, (_runs(box, strides, stage_strides, 0) for box in data_boxes(kind))), 0)
    return np.ascontiguousarray(_pieces(runs * itemsize, WRITE_PIECE_BYTES)[:, [1, 0, 2, 3]])
