"""The tables that driver.ll walks: for each kind of block, its strips, reads and writes."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from tilecast_kernels.cutting import Box, data_boxes
from tilecast_kernels.llvm.blocking import (
    LINE_BYTES,
    Parts,
    block_extents,
    claim_extents,
    cut,
    stage_strides,
)
from tilecast_kernels.llvm.tiles import Tile
from tilecast_kernels.llvm.tiling import Cover, Span, Table, cover, grid
from tilecast_kernels.nest import Bound, Nest
from tilecast_kernels.program import Step

# The turns of the pipeline. A longer burst of prefetches would wait for free miss buffers.
# driver.ll unrolls by 256 bytes, and needs written pieces to be a multiple of that.
READ_PIECE_BYTES = 256
WRITE_PIECE_BYTES = 1024
_FIRST, _LAST = 1, 2


class Schedule(NamedTuple):
    claims: Table
    stage_nbytes: int
    tables: list[Table]  # What `claims` points into.

    @property
    def claim_count(self) -> int:
        return len(self.claims) - 1


def address(table: Table) -> int:
    return table.ctypes.data


def make_schedule(step: Step, claim_size: int, tile_address: Callable[[Tile], int]) -> Schedule:
    """Threads claim parts of about `claim_size` elements, and work through their blocks in order.

    Equal claims share a table of blocks, so a schedule stays small however large the tensor is.
    """
    nest, cast = step.nest, step.cast
    takes = block_extents(step)
    strides, stage_size = stage_strides(step, takes)
    claims = cut(nest, claim_extents(nest, takes, claim_size))
    blocks = [cut(kind, takes) for kind in claims.kinds]

    furthest: dict[Nest, int] = {}  # The last source offset at which each kind of block starts.
    for claim_start, parts in zip(claims.last_src_offsets(), blocks, strict=True):
        for kind, start in zip(parts.kinds, parts.last_src_offsets(), strict=True):
            furthest[kind] = max(furthest.get(kind, 0), claim_start + start)

    tables = []
    records: dict[Nest, int] = {}
    for kind, start in furthest.items():
        own = _kind_tables(Step(kind, cast), strides, nest.src_size - start, tile_address)
        records[kind] = address(own[0])
        tables += own

    def link(parts: Parts, fields: Sequence[Sequence[int]]) -> Table:
        offsets = parts.src_offsets * cast.src.itemsize, parts.dst_offsets * cast.dst.itemsize
        return np.column_stack([*offsets, np.array(fields, np.int64)[parts.kind_indices]])

    block_tables = [link(parts, [[records[kind]] for kind in parts.kinds]) for parts in blocks]
    claim_table = link(claims, [[address(table), len(table)] for table in block_tables])
    return Schedule(
        np.vstack([claim_table, [0, 0, address(_IDLE_BLOCK), 1]]),
        stage_size * cast.dst.itemsize + LINE_BYTES,
        tables + block_tables,
    )


_IDLE_KIND = np.zeros(8, np.int64)
_IDLE_BLOCK = np.array([0, 0, address(_IDLE_KIND)], np.int64)


def _kind_tables(
    block: Step, strides: Sequence[int], readable: int, tile_address: Callable[[Tile], int]
) -> list[Table]:
    """The record of a kind of block, and then the tables that it points to."""
    kind, cast = block.nest, block.cast
    boxes = list(data_boxes(kind))
    covers = [_cover_box(block, box, strides, readable) for box in boxes]
    strips = _stack(7, (_strip_records(each, tile_address(each.tile)) for each in covers))
    reads = _reads(kind, boxes, cast.src.itemsize)
    written = kind._replace(bounds=tuple(Bound(b.written, b.written) for b in kind.bounds))
    writes, carry = _writes(written, strides, cast.dst.itemsize)
    lists = [strips, reads, writes]
    fields = [number for table in lists for number in (address(table), len(table))]
    record = np.array([*fields, kind.writes_zeros, carry], np.int64)
    return [record, *lists, *(each.offsets for each in covers)]


def _stack(width: int, parts: Iterable[Table]) -> Table:
    return np.concatenate([np.empty((0, width), np.int64), *parts])


def _cover_box(step: Step, box: Box, stage_strides: Sequence[int], readable: int) -> Cover:
    loops, bounds, cast = step.nest.loops, step.nest.bounds, step.cast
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
    covered.strips[:, 1] += box.offset(stage_strides) * cast.dst.itemsize + LINE_BYTES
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


def _writes(kind: Nest, stage_strides: Sequence[int], itemsize: int) -> tuple[Table, int]:
    """The pieces, and the runs' length if they are alike and each has a free line before it."""
    strides = [loop.dst_stride for loop in kind.loops]
    runs = _merge(_stack(3, (_runs(box, strides, stage_strides, 0) for box in data_boxes(kind))), 0)
    runs = runs * itemsize + (0, LINE_BYTES, 0)
    length = int(runs[:, 2].max(initial=0))
    alike = length >= LINE_BYTES and (runs[:, 2] == length).all()
    apart = (np.diff(np.sort(runs[:, 1])) >= length + LINE_BYTES).all()
    pieces = np.ascontiguousarray(_pieces(runs, WRITE_PIECE_BYTES)[:, [1, 0, 2, 3]])
    return pieces, length if alike and apart else 0
