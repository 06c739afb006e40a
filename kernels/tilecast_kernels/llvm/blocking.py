"""Cut a nest into blocks that fit in cache and are long runs of memory on both sides."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tilecast_kernels.arithmetic import round_up
from tilecast_kernels.llvm.tiling import Table
from tilecast_kernels.nest import Bound, Loop, Nest
from tilecast_kernels.program import Step

LINE_BYTES = 64
# Bytes read plus written. Blocks are as small as long runs allow, to stay near the first cache.
SMALL_BLOCK_BYTES = 16 << 10
LARGE_BLOCK_BYTES = 256 << 10
# Blocks follow each other in source order, so a short read run is soon continued.
READ_RUN_BYTES = 256
WRITE_RUN_BYTES = 1024
_TILE_MULTIPLE = 32
_ALIASING_BYTES = 512


class Parts(NamedTuple):
    """Where each part of a nest starts, in elements, and which of the distinct `kinds` it is."""

    src_offsets: Table
    dst_offsets: Table
    kind_indices: Table
    kinds: list[Nest]

    def last_src_offsets(self) -> list[int]:
        return [int(self.src_offsets[self.kind_indices == k].max()) for k in range(len(self.kinds))]


def _run(strides: Sequence[int], loops: Sequence[Loop], takes: Sequence[int]) -> tuple[int, int]:
    """A block's contiguous length on one side, and the loop to take more of, or -1."""
    length = 1
    open_loops = [index for index, loop in enumerate(loops) if takes[index] < loop.extent]
    for index in sorted(range(len(loops)), key=strides.__getitem__):
        # A gap of less than a line's worth of elements still shares lines with the data.
        if strides[index] < length + _TILE_MULTIPLE:
            length += (takes[index] - 1) * strides[index]
        if index in open_loops:
            return length, index
    return length, -1


def block_extents(step: Step) -> tuple[int, ...]:
    """Keep doubling the shorter run, until both are long or the block is as large as it may be."""
    loops, cast = step.nest.loops, step.cast
    reads, writes = [loop.src_stride for loop in loops], [loop.dst_stride for loop in loops]
    takes = [1] * len(loops)
    while True:
        read_run, read_loop = _run(reads, loops, takes)
        write_run, write_loop = _run(writes, loops, takes)
        read_share = read_run * cast.src.itemsize / READ_RUN_BYTES
        write_share = write_run * cast.dst.itemsize / WRITE_RUN_BYTES
        limit = SMALL_BLOCK_BYTES if min(read_share, write_share) >= 1 else LARGE_BLOCK_BYTES
        traffic = math.prod(takes) * (cast.src.itemsize + cast.dst.itemsize)
        if read_loop < 0 or traffic * 1.5 > limit:
            # Finishing a loop that is more than half taken joins its runs into one.
            if write_loop >= 0 and loops[write_loop].extent < 2 * takes[write_loop]:
                takes[write_loop] = loops[write_loop].extent
            return tuple(_even_take(loop.extent, t) for loop, t in zip(loops, takes, strict=True))
        grown = read_loop if read_share < write_share else write_loop
        takes[grown] = min(2 * takes[grown], loops[grown].extent)


def claim_extents(nest: Nest, takes: Sequence[int], size: int) -> tuple[int, ...]:
    """Whole blocks that follow each other, up to about `size` elements."""
    extents = list(takes)
    for index in reversed(_source_order(nest)):
        times = max(1, size // math.prod(extents))
        extents[index] = min(takes[index] * times, nest.loops[index].extent)
    return tuple(extents)


def _source_order(nest: Nest) -> list[int]:
    return sorted(range(len(nest.loops)), key=lambda index: -nest.loops[index].src_stride)


def _even_take(extent: int, take: int) -> int:
    """About `take`, such that the last block is no sliver, which would need a tile of its own."""
    if extent <= take * 5 // 4:
        return extent
    if take < 2 * _TILE_MULTIPLE:
        return take
    candidates = range(take, take // 2 - 1, -_TILE_MULTIPLE)
    return next((t for t in candidates if not 0 < extent % t < _TILE_MULTIPLE), take)


def stage_strides(step: Step, takes: Sequence[int]) -> tuple[tuple[int, ...], int]:
    """The staging buffer's strides and size, in elements. Runs lie in it as in the result."""
    itemsize = step.cast.dst.itemsize
    line = LINE_BYTES // itemsize
    strides, size, in_run = [], 1, True
    for loop, take in zip(reversed(step.nest.loops), reversed(takes), strict=True):
        stride = loop.dst_stride
        if take > 1:
            # Many rows a large power of two apart would fight over a few sets of the cache.
            aliases = stride >= size and stride * itemsize % (4 * _ALIASING_BYTES) == 0
            if not in_run or stride > size or aliases:
                stride = round_up(size, line) + line if in_run else size
                stride += line * (stride * itemsize % _ALIASING_BYTES == 0)
                in_run = False
            size += (take - 1) * stride
            size = size if in_run else take * stride
        strides.append(stride)
    return tuple(reversed(strides)), round_up(size, line)


def cut(nest: Nest, takes: Sequence[int]) -> Parts:
    """Parts differ only at the ends of loops and at bounds, so there are few kinds of them."""
    loops = nest.loops
    takes = [min(take, loop.extent) for take, loop in zip(takes, loops, strict=True)]
    cuts = [index for index in _source_order(nest) if takes[index] < loops[index].extent]
    meshed = np.ix_(*(np.arange(0, loops[index].extent, takes[index]) for index in cuts))
    starts = dict(zip(cuts, meshed, strict=True))
    shape = tuple(axis.size for axis in meshed)

    def position(weights: Sequence[int]) -> Table:
        return sum((starts[i] * weights[i] for i in cuts if weights[i]), np.zeros((), np.int64))

    # What sets a block apart: each loop's extent in it, then each bound's two limits.
    traits = [
        np.minimum(take, loop.extent - starts.get(index, np.zeros((), np.int64)))
        for index, (loop, take) in enumerate(zip(loops, takes, strict=True))
    ]
    for number, bound in enumerate(nest.bounds):
        units = [loop.unit if loop.bound == number else 0 for loop in loops]
        reach = 1 + sum((take - 1) * unit for take, unit in zip(takes, units, strict=True))
        traits += [np.clip(limit - position(units), 0, reach) for limit in bound]

    key = np.zeros(shape, np.int64)
    for trait in traits:
        if trait.ndim and trait.min() < trait.max():
            values, ranks = np.unique(trait, return_inverse=True)
            key = key * values.size + ranks.reshape(trait.shape)
    _, examples, kind_indices = np.unique(key.ravel(), return_index=True, return_inverse=True)
    kinds = []
    for example in examples:
        at = np.unravel_index(example, shape)
        numbers = [int(np.broadcast_to(trait, shape)[at]) for trait in traits]
        limits = numbers[len(loops) :]
        kinds.append(
            nest._replace(
                loops=tuple(
                    loop._replace(extent=n) for loop, n in zip(loops, numbers, strict=False)
                ),
                bounds=tuple(map(Bound, limits[::2], limits[1::2])),
            )
        )
    src, dst = (
        np.broadcast_to(position(strides), shape).ravel()
        for strides in ([loop.src_stride for loop in loops], [loop.dst_stride for loop in loops])
    )
    return Parts(src, dst, kind_indices, kinds)
