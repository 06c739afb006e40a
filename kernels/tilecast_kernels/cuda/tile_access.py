"""How a tile's rows lie in memory, and so how wide each access to them can be."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tilecast_kernels.arithmetic import ceil_div, round_up
from tilecast_kernels.cuda.banks import SharedLayout, skewed
from tilecast_kernels.cuda.launch import CHUNK, SECTOR, WARP, Axis, all_multiples
from tilecast_kernels.cuda.tile import Cut, Tiling

LINE_LANES = 8  # Chunks in a cache line.
_SAMPLED_WARPS, _SAMPLED_READS = 3, 4
_IDLE_LANES_BYTES = 8 << 10  # How far past a row its idle lanes may work out an address.


class Access:
    """Strides and offsets count bytes. The phases are the two pointers modulo a sector."""

    def __init__(self, tiling: Tiling, src_phase: int, dst_phase: int) -> None:
        self.tiling, self.src, self.dst = tiling, tiling.src, tiling.dst
        self.dst_phase = dst_phase
        step = tiling.step
        self.src_size, self.dst_size = step.cast.src.itemsize, step.cast.dst.itemsize
        self.axes = [self._axis(cut) for cut in tiling.cuts if cut.tiles > 1]
        self.src_strides = [cut.src_stride * self.src_size for cut in self.src.across]
        self.dst_strides = [cut.dst_stride * self.dst_size for cut in self.dst.across]
        self.lead_in = self.src.lead_in * self.src_size
        self.src_start = step.nest.src_offset * self.src_size - self.lead_in

        # Every row starts at a multiple of this many bytes.
        src_steps = *self.src_strides, *(axis.src_step for axis in self.axes)
        self.src_unit = math.gcd(SECTOR, src_phase + self.src_start, *src_steps)
        dst_unit = math.gcd(dst_phase, *self.dst_strides, *(axis.dst_step for axis in self.axes))
        self.src_aligned = all_multiples((self.src_unit, step.src_nbytes), CHUNK)
        self.dst_aligned = all_multiples((dst_unit, self._length_unit() * self.dst_size), CHUNK)
        # And its first point at a multiple of this many elements.
        self.point_unit = math.gcd(CHUNK, self.src_unit, self.lead_in) // self.src_size
        self.grain = self._grain(dst_unit // self.dst_size)

        row_bytes = self.dst.length * self.dst_size
        self.chunks = row_bytes // CHUNK if self.dst_aligned else row_bytes // SECTOR * 2
        # A warp that spans several rows reads more banks, but each piece must start a sector.
        splits = not self.dst_aligned or dst_unit % SECTOR == 0
        wastes_few = self.chunks % LINE_LANES == 0 or self.chunks > WARP
        self.lanes = LINE_LANES if splits and wastes_few else max(self.chunks, 1)

    def _axis(self, cut: Cut) -> Axis:
        return Axis(
            cut.tiles,
            cut.size * cut.src_stride * self.src_size,
            cut.size * cut.dst_stride * self.dst_size,
            tuple(cut.size * step for step in cut.operand_steps),
            tuple(cut.size * weight for weight in cut.weights),
        )

    def _steps_to_limit(self, index: int, room: int, weight: int, others: Sequence[Cut]) -> int:
        """A loop of this weight always meets the limit after a multiple of this many steps."""
        moves = *(cut.weights[index] for cut in others), *(a.advance[index] for a in self.axes)
        unit = math.gcd(room, *moves)
        return 1 if unit % weight else unit // weight

    def _length_unit(self) -> int:
        """Every target row's length is a multiple of this many elements."""
        lengths = [self.dst.length]
        for index, (end, limit) in enumerate(zip(self.dst.ends, self.tiling.limits, strict=True)):
            if end.weight:
                steps = self._steps_to_limit(index, limit.written, end.weight, self.dst.across)
                lengths.append(end.period * steps)
        return math.gcd(*lengths)

    def _grain(self, dst_unit: int) -> int:
        """How many neighbours in a target row are also one aligned piece of a source row."""
        if not self.dst.along or self.dst.along[0].src_stride != 1:
            return 1
        _, *outer = self.dst.along
        return math.gcd(
            CHUNK // max(self.src_size, self.dst_size),
            self.point_unit,
            dst_unit,
            *(cut.dst_stride for cut in outer),
            *(cut.src_stride for cut in (*outer, *self.dst.across)),
        )

    def piece(self, members: Sequence[Cut]) -> int:
        """How many neighbours in a group are one aligned load, and all data or all not."""
        if not members or members[0].src_stride != 1:
            return 1
        first = members[0]
        others = [cut for cut in self.tiling.inside if cut != first]
        counts = [self.point_unit, first.loaded, *(cut.src_stride for cut in others)]
        for index, limit in enumerate(self.tiling.limits):
            if weight := first.weights[index]:
                counts.append(self._steps_to_limit(index, limit.valid, weight, others))
        return math.gcd(*counts)

    def _reads(self, strides: dict[Cut, int], warps: int) -> NDArray[np.int64]:
        """Where `gather` reads, by warp, read and lane."""
        item = np.arange(warps * WARP).reshape(-1, 1, WARP)
        row, chunk = item // self.lanes % self.dst.height, item // (self.lanes * self.dst.height)
        chunk = (chunk * self.lanes + item % self.lanes) % max(self.chunks, 1)
        offsets, address = np.full_like(item, self.lead_in), np.full_like(item, self.dst_phase)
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

    def sample(self, strides: dict[Cut, int]) -> NDArray[np.int64]:
        return self._reads(strides, _SAMPLED_WARPS)[:, :_SAMPLED_READS]

    def has_one_pattern(self, layout: SharedLayout) -> bool:
        """Whether each chunk's reads lie at the same distances from its first."""
        if not self.dst_aligned or (layout.skew and not self.src_aligned):
            return False
        items = round_up(self.chunks, self.lanes) * self.dst.height
        reads = skewed(self._reads(layout.strides, ceil_div(items, WARP)), layout.skew)
        return bool((reads - reads[:, :1] == reads[:1, :, :1]).all())

    def reach(self) -> int:
        """No offset in any buffer, and no position, is this large, even where a tile overshoots."""
        tiling = self.tiling
        starts = abs(self.src_start), tiling.step.src_nbytes, *(b.written for b in tiling.limits)
        reach = max(starts) + _IDLE_LANES_BYTES
        for cut in tiling.cuts:
            steps = abs(cut.src_stride) * self.src_size, cut.dst_stride * self.dst_size
            reach += cut.tiles * cut.size * max(*steps, *cut.operand_steps, *cut.weights)
        return reach

    def safe_origins(self) -> tuple[int, int]:
        """A tile whose first row starts in this range copies no chunk from outside the source."""
        rows = zip(self.src.across, self.src_strides, strict=True)
        moves = [(cut.loaded - 1) * stride for cut, stride in rows]
        overhang = 0 if self.src_aligned else CHUNK
        before = overhang - sum(min(move, 0) for move in moves)
        after = overhang + sum(max(move, 0) for move in moves) + self.src.length * self.src_size
        return before, self.tiling.step.src_nbytes - after
