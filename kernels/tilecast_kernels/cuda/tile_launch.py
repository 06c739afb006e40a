"""The constants and arguments of tiles.cu."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from tilecast_kernels.arithmetic import ceil_div, round_up
from tilecast_kernels.cuda.banks import SharedLayout, choose_layout, skewed
from tilecast_kernels.cuda.digits import DigitTypes, ends_type, template
from tilecast_kernels.cuda.launch import (
    CHUNK,
    SECTOR,
    WARP,
    Axis,
    Kernel,
    Launch,
    Task,
    all_multiples,
    define,
    grid_words,
    idle_axis,
    unsigned,
)
from tilecast_kernels.cuda.tile import FAR, Cut, Tiling

_LINE_LANES = 8  # Chunks in a cache line.
_SAMPLED_WARPS, _SAMPLED_READS = 3, 4
# Each warp pays for locating its tile, so a block has as few as still fill a multiprocessor.
_BLOCK_SIZES, _SHARED_BYTES_PER_THREAD = (64, 128, 256), 200
_DECLARED_BYTES = 47 << 10  # A kernel can declare 48 KiB, of which some is not the tile's.
# About how many instructions it takes to find a row, to copy a chunk, and to gather a value.
_ROW_COST, _COPY_COST, _VALUE_COST = 16, 3, 4
_UNROLLED_CHUNKS, _UNROLLED_VALUES = 8, 64  # Keep compiles short.
# A tile looks its bytes up if that takes one cast for this many of them, or less.
_LOOKUPS_PER_CAST, _BYTE_VALUES = 8, 256


def plan(tiling: Tiling, task: Task, src_phase: int, dst_phase: int, most_bytes: int) -> Launch:
    """A block may have `most_bytes` of shared memory, which must hold the tile."""
    return _Plan(tiling, task, src_phase, dst_phase).launch(most_bytes)


class _Plan:
    def __init__(self, tiling: Tiling, task: Task, src_phase: int, dst_phase: int) -> None:
        self.tiling, self.src, self.dst = tiling, tiling.src, tiling.dst
        self.task, self.dst_phase = task, dst_phase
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
        wastes_few = self.chunks % _LINE_LANES == 0 or self.chunks > WARP
        self.lanes = _LINE_LANES if splits and wastes_few else max(self.chunks, 1)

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

    def _piece(self, members: Sequence[Cut]) -> int:
        """How many neighbours in a group are one aligned load, and all data or all not."""
        if not members or members[0].src_stride != 1:
            return 1
        first = members[0]
        others = [cut for cut in self.tiling.inside if cut != first]
        counts = [self.point_unit, first.loaded, *(cut.src_stride for cut in others)]
        for index, (weight, limit) in enumerate(
            zip(first.weights, self.tiling.limits, strict=True)
        ):
            if weight:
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

    def _sample(self, strides: dict[Cut, int]) -> NDArray[np.int64]:
        return self._reads(strides, _SAMPLED_WARPS)[:, :_SAMPLED_READS]

    def _has_one_pattern(self, layout: SharedLayout) -> bool:
        """Whether each chunk's reads lie at the same distances from its first."""
        if not self.dst_aligned or (layout.skew and not self.src_aligned):
            return False
        items = round_up(self.chunks, self.lanes) * self.dst.height
        reads = skewed(self._reads(layout.strides, ceil_div(items, WARP)), layout.skew)
        return bool((reads - reads[:, :1] == reads[:1, :, :1]).all())

    def launch(self, most_bytes: int) -> Launch:
        tiling, step = self.tiling, self.tiling.step
        declares = tiling.shared_nbytes <= _DECLARED_BYTES
        tables = tiling.table_nbytes + self._lookup_nbytes()
        room = (_DECLARED_BYTES if declares else most_bytes) - tables
        width = self.grain * self.src_size
        layout = choose_layout(tiling, self.src_aligned, room, width, self._sample)
        fewest = (layout.nbytes + tables) / _SHARED_BYTES_PER_THREAD
        threads = next((size for size in _BLOCK_SIZES if size >= fewest), _BLOCK_SIZES[-1])
        axes = self.axes or [idle_axis(step, len(tiling.limits))]
        row_loops = max(len(self.src.across), len(self.dst.across), len(tiling.entries), 1)
        types = DigitTypes(tiling, layout)
        constants = {
            "AXES": len(axes),
            "ROW_LOOPS": row_loops,
            "SKEW": layout.skew,
            "SHARED_BYTES": layout.nbytes,
            "SHARED_WITH_LAUNCH": not declares,
        }
        definitions = define(
            constants,
            f"using Offset = {'i32' if self._reach() < 1 << 31 else 'i64'};",
            self._limits(),
            self._loading(types, threads),
            self._table(types, threads),
            self._storing(types, layout, threads),
        )
        with_launch = 0 if declares else layout.nbytes
        kernel = Kernel("tiles", self.task, step.cast, step.rule, threads, definitions, with_launch)
        words = grid_words(axes, self.src_start, tiling.limits, 32)
        words += *self._safe_origins(), step.src_nbytes
        by_operand = (
            [cut.operand_steps[k] for cut in tiling.entries]
            for k in range(len(step.cast.terms) + 1)
        )
        for strides in (self.src_strides, self.dst_strides, *by_operand):
            words += strides[::-1] + [0] * (row_loops - len(strides))
        return Launch(kernel, math.prod(axis.extent for axis in axes), unsigned(words))

    def _reach(self) -> int:
        """No offset in any buffer, and no position, is this large, even where a tile overshoots."""
        tiling = self.tiling
        starts = abs(self.src_start), tiling.step.src_nbytes, *(b.written for b in tiling.limits)
        reach = max(starts) + _BLOCK_SIZES[-1] * SECTOR
        for cut in tiling.cuts:
            steps = abs(cut.src_stride) * self.src_size, cut.dst_stride * self.dst_size
            reach += cut.tiles * cut.size * max(*steps, *cut.operand_steps, *cut.weights)
        return reach

    def _safe_origins(self) -> tuple[int, int]:
        """A tile whose first row starts in this range copies no chunk from outside the source."""
        rows = zip(self.src.across, self.src_strides, strict=True)
        moves = [(cut.loaded - 1) * stride for cut, stride in rows]
        overhang = 0 if self.src_aligned else CHUNK
        before = overhang - sum(min(move, 0) for move in moves)
        after = overhang + sum(max(move, 0) for move in moves) + self.src.length * self.src_size
        return before, self.tiling.step.src_nbytes - after

    def _limits(self) -> str:
        tiling = self.tiling
        shortened = [cut for cut in tiling.inside if cut.loaded < cut.size]
        constants = {
            "FAR": FAR,
            "LIMITS": len(tiling.limits),
            "PADDED_LIMITS": _mask(limit.valid < limit.written for limit in tiling.limits),
            "UNLOADED_LIMITS": _limits_of(shortened) | _mask(not b.valid for b in tiling.limits),
        }
        return define(
            constants,
            f"using FixedValid = {template('Constants', (b.valid for b in tiling.fixed))};",
            f"using FixedWritten = {template('Constants', (b.written for b in tiling.fixed))};",
        )

    def _loading(self, types: DigitTypes, threads: int) -> str:
        rows = self.src
        # Counted from the start of a sector.
        chunks = ceil_div(rows.length * self.src_size + SECTOR - self.src_unit, CHUNK)

        def cost(lanes: int) -> int:
            rounds = ceil_div(rows.height * lanes, threads)
            return rounds * (_ROW_COST + _COPY_COST * ceil_div(chunks, lanes))

        powers = (1 << power for power in range(threads.bit_length()))
        lanes = min((*(n for n in powers if n >= _LINE_LANES), chunks)[::-1], key=cost)
        constants = {
            "SRC_ALIGNED": self.src_aligned,
            "SRC_ON_SECTORS": self.src_unit == SECTOR,
            "SRC_ROWS": rows.height,
            "SRC_LANES": lanes,
            "SRC_STEPS": ceil_div(chunks, lanes),
            "LEAD_IN": self.lead_in,
        }
        return define(
            constants,
            f"using SrcRows = {types.counting(rows.across, loaded=True)};",
            f"using SrcEnds = {ends_type(rows)};",
        )

    def _table(self, types: DigitTypes, threads: int) -> str:
        tiling = self.tiling
        entries = math.prod(cut.loaded for cut in tiling.entries)
        members = [cut for cut in tiling.inside if tiling.step.rule and cut not in tiling.entries]
        members.sort(key=lambda cut: abs(cut.src_stride) or FAR)
        piece = self._piece(members)
        pieces = math.prod(cut.loaded for cut in members) // piece
        team = 1 << (max(min(threads // entries, pieces), 1).bit_length() - 1)
        constants = {
            "ENTRIES": entries,
            "LOOKS_UP": self._lookup_nbytes() > 0,
            "GROUP_LIMITS": _limits_of(members),
            "TEAM": team,
            "PIECE": piece,
            "PIECES": pieces,
            "PIECE_STEPS": ceil_div(pieces, team),
        }
        return define(
            constants,
            f"using Entries = {types.counting(tiling.entries, loaded=True)};",
            f"using Pieces = {types.pieces(members, piece)};",
        )

    def _lookup_nbytes(self) -> int:
        """With only two bytes of traffic for each element, there is no time for its arithmetic."""
        tiling = self.tiling
        nbytes = math.prod(cut.loaded for cut in tiling.entries) * _BYTE_VALUES
        looks_up = (
            tiling.step.cast.terms
            and self.src_size == self.dst_size == 1
            and nbytes * _LOOKUPS_PER_CAST <= math.prod(cut.loaded for cut in tiling.inside)
            and nbytes + tiling.shared_nbytes <= _DECLARED_BYTES
        )
        return nbytes if looks_up else 0

    def _storing(self, types: DigitTypes, layout: SharedLayout, threads: int) -> str:
        rows, cast = self.dst, self.tiling.step.cast
        one_pattern = self._has_one_pattern(layout)
        values = CHUNK // self.dst_size * (2 if cast.dst.single else 1)
        most_parts = ceil_div(max(self.chunks, 1), self.lanes)

        def cost(parts: int) -> int:
            rounds = ceil_div(parts * rows.height * self.lanes, threads)
            return rounds * (_ROW_COST + _VALUE_COST * values * ceil_div(most_parts, parts))

        parts = min(range(1, most_parts + 1), key=cost)
        is_short = one_pattern and not cast.terms
        constants = {
            "DST_ALIGNED": self.dst_aligned,
            "DST_ROWS": rows.height,
            "DST_LANES": self.lanes,
            "DST_PARTS": parts,
            "DST_STEPS": ceil_div(most_parts, parts),
            "DST_UNROLL": _UNROLLED_CHUNKS
            if is_short
            else min(_UNROLLED_VALUES // values, _UNROLLED_CHUNKS),
            "GRAIN": self.grain,
            "ONE_PATTERN": one_pattern,
        }
        return define(
            constants,
            f"using DstRows = {types.counting(rows.across, loaded=False)};",
            f"using DstEnds = {ends_type(rows)};",
            f"using Columns = {types.columns(rows.along)};",
        )


def _mask(flags: Iterable[bool]) -> int:
    return sum(flag << index for index, flag in enumerate(flags))


def _limits_of(cuts: Sequence[Cut]) -> int:
    """A bit for each limit that one of these loops advances."""
    return _mask(map(any, zip(*(cut.weights for cut in cuts), strict=True)))
