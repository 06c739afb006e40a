"""Cut a nest into blocks that fit in cache and are long runs of memory on both sides."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilecast_kernels.arithmetic import ceil_div, round_up
from tilecast_kernels.llvm.groups import is_inside_groups, reads_whole_groups
from tilecast_kernels.llvm.records import LINE_BYTES, SRC_STREAM
from tilecast_kernels.llvm.walks import ALIASING_BYTES
from tilecast_kernels.nest import Bound, Loop, Nest
from tilecast_kernels.program import Step

Table = NDArray[np.int64]
# Bytes read plus written. Blocks are as small as long runs allow, to stay near the first cache.
SMALL_BLOCK_BYTES = 16 << 10
SMALL_SCALED_BLOCK_BYTES = 24 << 10  # Each block loads its operands anew.
LARGE_BLOCK_BYTES = 256 << 10
_MAX_BLOCK_BYTES = 1 << 20  # Only whole groups or cells make a block so large.
# Blocks follow each other in source order, so a short read run is soon continued.
READ_RUN_BYTES = 256
WRITE_RUN_BYTES = 1024
_TILE_MULTIPLE = 32


class Blocks(NamedTuple):
    takes: tuple[int, ...]  # How much of each loop one block holds.
    stage_strides: tuple[int, ...]
    stage_size: int
    cell: int  # A sparse nest's result is written in whole cells of so many elements.


class Parts(NamedTuple):
    """Where each part of a nest starts, in elements, and which of the distinct `kinds` it is."""

    starts: Table  # A row for each part, and a column for each stream.
    kind_indices: Table
    kinds: list[Nest]

    def last_src_offsets(self) -> list[int]:
        offsets = self.starts[:, SRC_STREAM]
        return [int(offsets[self.kind_indices == kind].max()) for kind in range(len(self.kinds))]


def _run(strides: Sequence[int], loops: Sequence[Loop], takes: Sequence[int]) -> tuple[int, int]:
    """A block's contiguous length on one side, and the loop to take more of, or -1."""
    length = 1
    open_loops = [index for index, loop in enumerate(loops) if takes[index] < loop.extent]
    for index in sorted(range(len(loops)), key=strides.__getitem__):
        # A gap of less than a line's worth of elements still shares lines with the data.
        if strides[index] < length + _TILE_MULTIPLE:
            length += (takes[index] - 1) * strides[index]
        if index in open_loops and strides[index]:
            return length, index
    return length, -1


def plan_blocks(step: Step) -> Blocks | None:
    """None where blocks would do more harm than good."""
    nest, cast = step.nest, step.cast
    if step.rule and (nest.sparse or not reads_whole_groups(nest, cast)):
        return None
    cell = _cell(nest) if nest.sparse else 1
    if cell is None:
        return None
    written = step._replace(nest=in_cells(nest, cell))
    # A block holds whole groups, and whole cells.
    least = [
        loop.extent if loop.dst_stride < cell or (step.rule and is_inside_groups(loop, cast)) else 1
        for loop in written.nest.loops
    ]
    takes = _block_extents(written, least)
    read_run, write_run = _run_nbytes(written, takes)
    is_scattered = write_run < LINE_BYTES or (step.rule and read_run < LINE_BYTES)
    if is_scattered or _traffic(step, takes) > _MAX_BLOCK_BYTES:
        return None
    strides, stage_size = _stage_strides(written, takes)
    if cell > 1:
        inside = [loop for loop in nest.loops if loop.dst_stride < cell]
        takes = (*takes[:-1], *(loop.extent for loop in inside))
        strides = (*strides[:-1], *(loop.dst_stride for loop in inside))
    return Blocks(takes, strides, stage_size, cell)


def _cell(nest: Nest) -> int | None:
    """The size of the cells that a sparse nest's outer loops pack its result with, if they do."""
    cell = nest.dst_size
    for number, loop in enumerate(nest.loops):
        if loop.extent * loop.dst_stride != cell:
            reach = sum((inner.extent - 1) * inner.dst_stride for inner in nest.loops[number:])
            return cell if reach < cell else None
        cell = loop.dst_stride
    return cell


def in_cells(nest: Nest, cell: int) -> Nest:
    """For a sparse nest, one that writes all of its cells. Any other stays as it is."""
    if not nest.sparse:
        return nest
    outer = [loop._replace(bound=None) for loop in nest.loops if loop.dst_stride >= cell]
    inner = [Loop(cell, 0, 1)] if cell > 1 else []
    return nest._replace(loops=(*outer, *inner), bounds=(), sparse=False)


def _block_extents(step: Step, least: Sequence[int]) -> tuple[int, ...]:
    """Keep doubling the shorter run, until both are long or the block is as large as it may be."""
    loops, cast, takes = step.nest.loops, step.cast, list(least)
    reads, writes = [abs(stride) for stride in step.nest.src_strides], step.nest.dst_strides
    small = SMALL_SCALED_BLOCK_BYTES if cast.terms else SMALL_BLOCK_BYTES
    while True:
        read_run, read_loop = _run(reads, loops, takes)
        write_run, write_loop = _run(writes, loops, takes)
        read_share = read_run * cast.src.itemsize / READ_RUN_BYTES if read_loop >= 0 else math.inf
        write_share = write_run * cast.dst.itemsize / WRITE_RUN_BYTES
        limit = small if min(read_share, write_share) >= 1 else LARGE_BLOCK_BYTES
        if write_loop < 0 or _traffic(step, takes) * 1.5 > limit:
            # Finishing a loop that is more than half taken joins its runs into one.
            if write_loop >= 0 and loops[write_loop].extent < 2 * takes[write_loop]:
                takes[write_loop] = loops[write_loop].extent
            return tuple(_even_take(loop.extent, t) for loop, t in zip(loops, takes, strict=True))
        grown = read_loop if read_share < write_share else write_loop
        takes[grown] = min(2 * takes[grown], loops[grown].extent)


def _traffic(step: Step, takes: Sequence[int]) -> int:
    """The bytes that a block reads and writes."""
    return math.prod(takes) * (step.cast.src.itemsize + step.cast.dst.itemsize)


def _run_nbytes(step: Step, takes: Sequence[int]) -> tuple[int, int]:
    """The length of a block's runs in the source, and in the result."""
    loops, reads = step.nest.loops, [abs(stride) for stride in step.nest.src_strides]
    read_run, _ = _run(reads, loops, takes)
    write_run = 1
    for loop, take in zip(reversed(loops), reversed(takes), strict=True):
        if loop.dst_stride <= write_run:
            write_run += (take - 1) * loop.dst_stride
    return read_run * step.cast.src.itemsize, write_run * step.cast.dst.itemsize


def claim_extents(nest: Nest, blocks: Blocks, size: int) -> tuple[int, ...]:
    """Whole blocks that follow each other, up to about `size` elements."""
    takes, extents = blocks.takes, list(blocks.takes)
    # A cell is more elements than points.
    size = (
        size
        * math.prod(loop.extent for loop in nest.loops if loop.dst_stride < blocks.cell)
        // blocks.cell
    )
    for index in reversed(_source_order(nest)):
        times = max(1, size // math.prod(extents))
        extents[index] = min(takes[index] * times, nest.loops[index].extent)
    return tuple(extents)


def _source_order(nest: Nest) -> list[int]:
    """The outermost first. A loop that only repeats the source counts as the outermost."""
    strides = [abs(stride) for stride in nest.src_strides]
    return sorted(range(len(nest.loops)), key=lambda index: -(strides[index] or math.inf))


def _even_take(extent: int, take: int) -> int:
    """About `take`, such that the last block is no sliver, which would need a tile of its own."""
    if extent <= take * 5 // 4:
        return extent
    if take < 2 * _TILE_MULTIPLE:
        return take
    candidates = range(take, take // 2 - 1, -_TILE_MULTIPLE)
    return next((t for t in candidates if not 0 < extent % t < _TILE_MULTIPLE), take)


def _stage_strides(step: Step, takes: Sequence[int]) -> tuple[tuple[int, ...], int]:
    """The staging buffer's strides and size, in elements. Runs lie in it as in the result."""
    itemsize = step.cast.dst.itemsize
    line = LINE_BYTES // itemsize
    strides, size, in_run = [], 1, True
    for loop, take in zip(reversed(step.nest.loops), reversed(takes), strict=True):
        stride = loop.dst_stride
        if take > 1:
            # Many rows a large power of two apart would fight over a few sets of the cache.
            aliases = stride >= size and stride * itemsize % (4 * ALIASING_BYTES) == 0
            if not in_run or stride > size or aliases:
                stride = round_up(size, line) + line if in_run else size
                stride += line * (stride * itemsize % ALIASING_BYTES == 0)
                in_run = False
            size += (take - 1) * stride
            size = size if in_run else take * stride
        strides.append(stride)
    return tuple(reversed(strides)), round_up(size, line)


def cut(nest: Nest, takes: Sequence[int], operand_count: int) -> Parts:
    """Parts differ only at the ends of loops and at bounds, so there are few kinds of them."""
    loops = nest.loops
    takes = [min(take, loop.extent) for take, loop in zip(takes, loops, strict=True)]
    order = _source_order(nest)
    counts = [ceil_div(loops[index].extent, takes[index]) for index in order]
    # A row for each part, with the index at which it starts in each loop.
    firsts = np.empty((math.prod(counts), len(loops)), np.int64)
    firsts[:, order] = np.indices(counts).reshape(len(loops), len(firsts)).T
    firsts *= np.array(takes, np.int64)

    # What sets a part apart: each loop's extent in it, then each bound's two limits.
    traits = [np.minimum(takes, [loop.extent for loop in loops] - firsts)]
    for number, bound in enumerate(nest.bounds):
        units = nest.units(number)
        reach = 1 + sum((take - 1) * unit for take, unit in zip(takes, units, strict=True))
        position = firsts @ np.array(units, np.int64)
        traits.append(np.clip(np.array(bound) - position[:, None], 0, reach))
    numbers: dict[tuple[int, ...], int] = {}
    rows = np.hstack(traits).astype(np.int64).tolist()
    kind_indices = np.array([numbers.setdefault(tuple(row), len(numbers)) for row in rows])

    kinds = []
    for row in numbers:
        extents, limits = row[: len(loops)], row[len(loops) :]
        shortened = (loop._replace(extent=n) for loop, n in zip(loops, extents, strict=True))
        bounds = tuple(map(Bound, limits[::2], limits[1::2]))
        kinds.append(nest._replace(loops=tuple(shortened), bounds=bounds))
    strides = [nest.src_strides, nest.dst_strides, *map(nest.operand_strides, range(operand_count))]
    return Parts(firsts @ np.array(strides, np.int64).T, kind_indices, kinds)
