"""The constants and arguments of tiles.cu."""

import itertools
import math
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from tilecast_kernels.arithmetic import ceil_div, round_up
from tilecast_kernels.cuda.banks import WARP, Layout, choose_layout, skewed
from tilecast_kernels.cuda.launch import (
    CHUNK,
    SECTOR,
    Axis,
    Kernel,
    Launch,
    all_multiples,
    define,
    grid_words,
)
from tilecast_kernels.cuda.tile_shape import FAR, Cut, Rows, Tiling, choose_tiling
from tilecast_kernels.program import Step

_LINE_LANES = 8  # Chunks in a cache line.
_SAMPLED_WARPS, _SAMPLED_READS = 3, 4
# Each warp pays for locating its tile, so a block has as few as still fill a multiprocessor.
_SMALL_BLOCK, _LARGE_BLOCK, _SMALL_BLOCK_BYTES = 128, 256, 20 << 10


def plan(step: Step, src_phase: int, dst_phase: int) -> Launch:
    return _Plan(choose_tiling(step, src_phase, dst_phase), src_phase, dst_phase).launch()


class _Plan:
    def __init__(self, tiling: Tiling, src_phase: int, dst_phase: int) -> None:
        self.tiling, self.src, self.dst = tiling, tiling.src, tiling.dst
        self.dst_phase = dst_phase
        cast = tiling.step.cast
        self.src_size, self.dst_size = cast.src.itemsize, cast.dst.itemsize
        self.axes = [
            Axis(
                cut.tiles,
                cut.size * cut.src_stride * self.src_size,
                cut.size * cut.dst_stride * self.dst_size,
                tuple(cut.size * weight for weight in cut.weights),
            )
            for cut in tiling.cuts
            if cut.tiles > 1
        ]
        self.src_strides = [cut.src_stride * self.src_size for cut in self.src.across]
        self.dst_strides = [cut.dst_stride * self.dst_size for cut in self.dst.across]
        # Every row starts at a multiple of this many bytes.
        src_start = math.gcd(src_phase, *self.src_strides, *(a.src_step for a in self.axes))
        dst_start = math.gcd(dst_phase, *self.dst_strides, *(a.dst_step for a in self.axes))
        self.src_aligned = all_multiples((src_start, tiling.step.src_nbytes), CHUNK)
        self.dst_aligned = all_multiples((dst_start, self._length_unit() * self.dst_size), CHUNK)
        self.grain = self._grain(src_start // self.src_size, dst_start // self.dst_size)

        row_bytes = self.dst.length * self.dst_size
        self.chunks = row_bytes // CHUNK if self.dst_aligned else row_bytes // SECTOR * 2
        # A warp that spans several rows reads more banks, but each piece must start a sector.
        splits = not self.dst_aligned or dst_start % SECTOR == 0
        wastes_few = self.chunks % _LINE_LANES == 0 or self.chunks > WARP
        self.lanes = _LINE_LANES if splits and wastes_few else max(self.chunks, 1)

    def _length_unit(self) -> int:
        """Every target row's length is a multiple of this many elements."""
        lengths = [self.dst.length]
        for index, end in enumerate(self.dst.ends):
            if end.weight:
                room = math.gcd(
                    self.tiling.limits[index].written,
                    *(cut.weights[index] for cut in self.dst.across),
                    *(axis.advance[index] for axis in self.axes),
                )
                lengths.append(end.period * (1 if room % end.weight else room // end.weight))
        return math.gcd(*lengths)

    def _grain(self, src_start: int, dst_start: int) -> int:
        """How many neighbours in a target row are also one aligned piece of a source row."""
        if not self.dst.along or self.dst.along[0].src_stride != 1:
            return 1
        _, *outer = self.dst.along
        return math.gcd(
            CHUNK // max(self.src_size, self.dst_size),
            src_start,
            dst_start,
            *(cut.dst_stride for cut in outer),
            *(cut.src_stride for cut in (*outer, *self.dst.across)),
        )

    def _reads(self, strides: dict[Cut, int], warps: int) -> NDArray[np.int64]:
        """Where `store_bodies` reads, by warp, read and lane."""
        item = np.arange(warps * WARP).reshape(-1, 1, WARP)
        row, chunk = item // self.lanes % self.dst.height, item // (self.lanes * self.dst.height)
        chunk = (chunk * self.lanes + item % self.lanes) % max(self.chunks, 1)
        offsets, address = np.zeros_like(item), np.full_like(item, self.dst_phase)
        for cut, stride in zip(self.dst.across, self.dst_strides, strict=True):
            row, index = np.divmod(row, cut.size)
            offsets, address = offsets + index * strides[cut], address + index * stride
        head = 0 if self.dst_aligned else -address % SECTOR
        within = np.arange(0, CHUNK // self.dst_size, self.grain)[:, None]
        column = (head + chunk * CHUNK) // self.dst_size + within
        for cut in reversed(self.dst.along):
            index, column = np.divmod(column, cut.dst_stride)
            offsets = offsets + index * strides[cut]
        return offsets

    def _sample(self, strides: dict[Cut, int]) -> NDArray[np.int64]:
        return self._reads(strides, _SAMPLED_WARPS)[:, :_SAMPLED_READS]

    def _has_one_pattern(self, layout: Layout) -> bool:
        """Whether each chunk's reads lie at the same distances from its first."""
        if not (self.src_aligned and self.dst_aligned):
            return False
        items = round_up(self.chunks, self.lanes) * self.dst.height
        reads = skewed(self._reads(layout.strides, ceil_div(items, WARP)), layout.skew)
        return bool((reads - reads[:, :1] == reads[:1, :, :1]).all())

    def launch(self) -> Launch:
        tiling, src, dst = self.tiling, self.src, self.dst
        layout = choose_layout(tiling, self.src_aligned, self.grain * self.src_size, self._sample)
        rank, row_loops = max(len(self.axes), 1), max(len(src.across), len(dst.across), 1)
        src_bytes = src.length * self.src_size
        if not self.src_aligned:  # Counted from the start of a sector.
            src_bytes = round_up(src_bytes + SECTOR - self.src_size, SECTOR)
        constants = {
            "AXES": rank,
            "LIMITS": len(tiling.limits),
            "PADDED_LIMITS": sum((b.valid < b.written) << i for i, b in enumerate(tiling.limits)),
            "ROW_LOOPS": row_loops,
            "SRC_ALIGNED": self.src_aligned,
            "SRC_ROWS": src.height,
            "SRC_CHUNKS": ceil_div(src_bytes, CHUNK),
            "DST_ALIGNED": self.dst_aligned,
            "DST_ROWS": dst.height,
            "DST_CHUNKS": self.chunks,
            "LANES": self.lanes,
            "GRAIN": self.grain,
            "SKEW": layout.skew,
            "ONE_PATTERN": self._has_one_pattern(layout),
            "SHARED_BYTES": layout.nbytes,
        }
        definitions = define(
            constants,
            f"constexpr i64 FAR = {FAR};",
            f"using SrcRows = {_rows_type(src, layout)};",
            f"using SrcEnds = {_ends_type(src)};",
            f"using DstRows = {_rows_type(dst, layout)};",
            f"using DstEnds = {_ends_type(dst)};",
            f"using Columns = {_columns_type(dst.along, layout)};",
        )
        reach = (1 + sum((cut.size - 1) * cut.src_stride for cut in tiling.cuts)) * self.src_size
        words = grid_words(self.axes, rank, tiling.limits, 32)
        words += tiling.step.src_nbytes, reach + (0 if self.src_aligned else CHUNK)
        for strides in (self.src_strides, self.dst_strides):
            words += strides[::-1] + [0] * (row_loops - len(strides))
        blocks = math.prod(axis.extent for axis in self.axes)
        threads = _SMALL_BLOCK if layout.nbytes <= _SMALL_BLOCK_BYTES else _LARGE_BLOCK
        return Launch(Kernel("tiles", tiling.step.cast, threads, definitions), blocks, tuple(words))


def _template(name: str, arguments: Iterable[object]) -> str:
    return f"{name}<{', '.join(map(str, arguments))}>"


def _digits(name: str, digits: Sequence[Sequence[int]]) -> str:
    return _template(name, ["LIMITS", *(_template("Digit", digit) for digit in reversed(digits))])


def _rows_type(rows: Rows, layout: Layout) -> str:
    digits, period = [], 1
    for cut in rows.across:
        digits.append((period, layout.strides[cut], *cut.weights))
        period *= cut.size
    return _digits("Digits", digits)


def _ends_type(rows: Rows) -> str:
    return _template("Ends", [rows.length, *(_template("End", end) for end in rows.ends)])


def _columns_type(along: list[Cut], layout: Layout) -> str:
    digits = [[cut.dst_stride, layout.strides[cut], *cut.weights] for cut in along]
    if any(outer[0] % inner[0] for inner, outer in itertools.pairwise(digits)):
        return _digits("Digits", digits)
    # A step of the outer loop takes back all the steps of the inner one.
    carries = [
        [period, *(a - b * (period // below) for a, b in zip(outer, inner, strict=True))]
        for (below, *inner), (period, *outer) in itertools.pairwise(digits)
    ]
    return _digits("Carries", digits[:1] + carries)
