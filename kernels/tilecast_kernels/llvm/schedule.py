"""The tables that the pipeline follows: claims, blocks, and each kind's walks, reads and writes."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from tilecast_kernels.cutting import Box, data_boxes, written_boxes
from tilecast_kernels.llvm.blocking import Blocks, Table, claim_extents, cut, in_cells
from tilecast_kernels.llvm.groups import finding_covers
from tilecast_kernels.llvm.pipeline_driver import READ_PIECE_BYTES, WRITE_PIECE_BYTES
from tilecast_kernels.llvm.records import (
    FIRST_PIECE,
    LAST_PIECE,
    LINE_BYTES,
    SRC_STREAM,
    Block,
    Claim,
    Kind,
    PipelineJob,
    Read,
    Tables,
    Write,
)
from tilecast_kernels.llvm.tile_choice import data_covers
from tilecast_kernels.llvm.tile_code import Runs
from tilecast_kernels.llvm.tile_writer import Tile
from tilecast_kernels.llvm.walks import Cover, itemsizes, make_walk
from tilecast_kernels.nest import Nest
from tilecast_kernels.program import Step


def make_schedule(
    step: Step,
    blocks: Blocks,
    claim_size: int,
    tables: Tables,
    compile_tile: Callable[[Tile], int],
) -> PipelineJob:
    """Threads claim parts of about `claim_size` elements, and work through their blocks in order.

    Equal claims share a table of blocks, so a schedule stays small however large the tensor is.
    """
    nest, sizes, operand_count = step.nest, itemsizes(step.cast), len(step.cast.terms)
    claims = cut(nest, claim_extents(nest, blocks, claim_size), operand_count)
    claims.starts[:, SRC_STREAM] += nest.src_offset
    claims_blocks = [cut(kind, blocks.takes, operand_count) for kind in claims.kinds]

    furthest: dict[Nest, int] = {}  # The last source offset at which each kind of block starts.
    for claim_start, parts in zip(claims.last_src_offsets(), claims_blocks, strict=True):
        for kind, start in zip(parts.kinds, parts.last_src_offsets(), strict=True):
            furthest[kind] = max(furthest.get(kind, 0), claim_start + start)
    addresses = {}
    for kind, start in furthest.items():
        block = step._replace(nest=kind._replace(src_size=nest.src_size - start, src_offset=0))
        addresses[kind] = tables.records([_kind(block, blocks, tables, compile_tile)])

    block_tables = []
    for parts in claims_blocks:
        kinds = np.array([addresses[kind] for kind in parts.kinds])[parts.kind_indices]
        table = tables.columns(Block, len(kinds), start=parts.starts * sizes, kind=kinds)
        block_tables.append((table, len(kinds)))
    idle = tables.records([Kind()])
    block_tables.append((tables.records([Block(kind=idle)]), 1))
    addresses_and_counts = np.array(block_tables)[[*claims.kind_indices, -1]]
    claim_table = tables.columns(
        Claim,
        len(addresses_and_counts),
        start=np.vstack([claims.starts * sizes, np.zeros(len(sizes), np.int64)]),
        blocks=addresses_and_counts[:, 0],
        block_count=addresses_and_counts[:, 1],
    )
    # Each stage comes after a free line, to which the end of its first run can be carried.
    stage_nbytes = LINE_BYTES + blocks.stage_size * step.cast.dst.itemsize
    return PipelineJob(
        claims=claim_table, claim_count=len(claims.starts), idle=idle, stage_nbytes=stage_nbytes
    )


def _kind(block: Step, blocks: Blocks, tables: Tables, compile_tile: Callable[[Tile], int]) -> Kind:
    nest, cast = block.nest, block.cast
    finding = list(finding_covers(nest, cast, block.rule)) if block.rule else []
    casting = list(data_covers(nest, cast, blocks.stage_strides))
    walks = [make_walk(cover, tables, compile_tile) for cover in finding + casting]
    reads = _read_runs(nest, casting, cast.src.itemsize)
    read_offsets, _, read_lengths, _ = _pieces(reads, READ_PIECE_BYTES).T
    written = _written_runs(nest, blocks, cast.dst.itemsize)
    dst_offsets, stage_offsets, lengths, ends = _pieces(written, WRITE_PIECE_BYTES).T
    return Kind(
        walks=tables.records(walks),
        strip_count=sum(walk.strip_count for walk in walks),
        reads=tables.columns(Read, len(read_offsets), offset=read_offsets, length=read_lengths),
        read_count=len(read_offsets),
        writes=tables.columns(
            Write,
            len(lengths),
            stage_offset=stage_offsets,
            dst_offset=dst_offsets,
            length=lengths,
            ends=ends,
        ),
        write_count=len(lengths),
        has_padding=nest.writes_zeros,
        carry=_carry(written),
    )


def _read_runs(nest: Nest, covers: Sequence[Cover], itemsize: int) -> Table:
    """What the pipeline prefetches: the boxes whose tiles do not do so themselves."""
    boxes = [
        box
        for box, cover in zip(data_boxes(nest), covers, strict=True)
        if not (isinstance(cover.choice.shape, Runs) and cover.choice.shape.prefetches(cover.cast))
    ]
    gap = LINE_BYTES // itemsize - 1
    return _runs(boxes, nest.src_strides, nest.src_strides, gap) * itemsize


def _written_runs(nest: Nest, blocks: Blocks, itemsize: int) -> Table:
    written, stage_strides = in_cells(nest, blocks.cell), blocks.stage_strides
    if blocks.cell > 1:
        stage_strides = (*stage_strides[: len(written.loops) - 1], 1)
    return _runs(written_boxes(written), written.dst_strides, stage_strides, 0) * itemsize


def _carry(runs: Table) -> int:
    """The runs' length if they are alike and each has a free line before it, and else 0."""
    _, stage_offsets, lengths = runs.T
    length = int(lengths.max(initial=0))
    alike = length >= LINE_BYTES and (lengths == length).all()
    apart = (np.diff(np.sort(stage_offsets)) >= length + LINE_BYTES).all()
    return length if alike and apart else 0


def _runs(boxes: Iterable[Box], strides: Sequence[int], mirror: Sequence[int], gap: int) -> Table:
    """Start, start under the `mirror` strides, and length of each run, bridging up to `gap`."""
    runs = [np.empty((0, 3), np.int64)]
    for box in boxes:
        length, starts = 1, np.array([[box.reach(strides)[0], box.reach(mirror)[0]]], np.int64)
        loops = zip(map(abs, strides), map(abs, mirror), box.extents, strict=True)
        for stride, mirrored, extent in sorted(loops):
            if stride <= length + gap and mirrored == stride:
                length += (extent - 1) * stride
            elif extent > 1:
                steps = np.arange(extent)[:, None, None] * (stride, mirrored)
                starts = (steps + starts).reshape(-1, 2)
        runs.append(np.column_stack([starts, np.full(len(starts), length)]))
    return _merge(np.concatenate(runs), gap)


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
    ends = FIRST_PIECE * (numbers == 0) + LAST_PIECE * is_last
    lengths = np.where(is_last, lengths - skip, size)
    return np.column_stack([starts + skip, mirrored + skip, lengths, ends])
