"""The constants and arguments of tiles.cu."""

import math
from collections.abc import Iterable, Sequence

from tilecast_kernels.arithmetic import ceil_div
from tilecast_kernels.cuda.banks import SharedLayout, choose_layout
from tilecast_kernels.cuda.digits import DigitTypes, ends_type, template
from tilecast_kernels.cuda.launch import (
    CHUNK,
    SECTOR,
    Axis,
    Kernel,
    Launch,
    Task,
    define,
    grid_words,
    idle_axis,
    unsigned,
)
from tilecast_kernels.cuda.tile import FAR, Cut, Tiling
from tilecast_kernels.cuda.tile_access import LINE_LANES, Access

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
    step, access = tiling.step, Access(tiling, src_phase, dst_phase)
    declares = tiling.shared_nbytes <= _DECLARED_BYTES
    tables = tiling.table_nbytes + _lookup_nbytes(access)
    room = (_DECLARED_BYTES if declares else most_bytes) - tables
    width = access.grain * access.src_size
    layout = choose_layout(tiling, access.src_aligned, room, width, access.sample)
    fewest = (layout.nbytes + tables) / _SHARED_BYTES_PER_THREAD
    threads = next((size for size in _BLOCK_SIZES if size >= fewest), _BLOCK_SIZES[-1])

    axes = access.axes or [idle_axis(step, len(tiling.limits))]
    row_loops = max(len(tiling.src.across), len(tiling.dst.across), len(tiling.entries), 1)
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
        f"using Offset = {'i32' if access.reach() < 1 << 31 else 'i64'};",
        _limits(tiling),
        _loading(access, types, threads),
        _table(access, types, threads),
        _storing(access, types, layout, threads),
    )
    with_launch = 0 if declares else layout.nbytes
    kernel = Kernel("tiles", task, step.cast, step.rule, threads, definitions, with_launch)
    blocks = math.prod(axis.extent for axis in axes)
    return Launch(kernel, blocks, _arguments(access, axes, row_loops))


def _arguments(access: Access, axes: Sequence[Axis], row_loops: int) -> tuple[int, ...]:
    tiling = access.tiling
    words = grid_words(axes, access.src_start, tiling.limits, 32)
    words += *access.safe_origins(), tiling.step.src_nbytes
    operands = range(len(tiling.step.cast.terms) + 1)
    by_operand = ([cut.operand_steps[k] for cut in tiling.entries] for k in operands)
    for strides in (access.src_strides, access.dst_strides, *by_operand):
        words += strides[::-1] + [0] * (row_loops - len(strides))
    return unsigned(words)


def _limits(tiling: Tiling) -> str:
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


def _loading(access: Access, types: DigitTypes, threads: int) -> str:
    rows = access.src
    # Counted from the start of a sector.
    chunks = ceil_div(rows.length * access.src_size + SECTOR - access.src_unit, CHUNK)

    def cost(lanes: int) -> int:
        rounds = ceil_div(rows.height * lanes, threads)
        return rounds * (_ROW_COST + _COPY_COST * ceil_div(chunks, lanes))

    powers = (1 << k for k in range(threads.bit_length())[::-1] if 1 << k >= LINE_LANES)
    lanes = min(chunks, *powers, key=cost)
    constants = {
        "SRC_ALIGNED": access.src_aligned,
        "SRC_ON_SECTORS": access.src_unit == SECTOR,
        "SRC_ROWS": rows.height,
        "SRC_LANES": lanes,
        "SRC_STEPS": ceil_div(chunks, lanes),
        "LEAD_IN": access.lead_in,
    }
    return define(
        constants,
        f"using SrcRows = {types.counting(rows.across, loaded=True)};",
        f"using SrcEnds = {ends_type(rows)};",
    )


def _table(access: Access, types: DigitTypes, threads: int) -> str:
    tiling = access.tiling
    entries = math.prod(cut.loaded for cut in tiling.entries)
    members = [cut for cut in tiling.inside if tiling.step.rule and cut not in tiling.entries]
    members.sort(key=lambda cut: abs(cut.src_stride) or FAR)
    piece = access.piece(members)
    pieces = math.prod(cut.loaded for cut in members) // piece
    team = 1 << (max(min(threads // entries, pieces), 1).bit_length() - 1)
    constants = {
        "ENTRIES": entries,
        "LOOKS_UP": _lookup_nbytes(access) > 0,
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


def _lookup_nbytes(access: Access) -> int:
    """With only two bytes of traffic for each element, there is no time for its arithmetic."""
    tiling = access.tiling
    nbytes = math.prod(cut.loaded for cut in tiling.entries) * _BYTE_VALUES
    looks_up = (
        tiling.step.cast.terms
        and access.src_size == access.dst_size == 1
        and nbytes * _LOOKUPS_PER_CAST <= math.prod(cut.loaded for cut in tiling.inside)
        and nbytes + tiling.shared_nbytes <= _DECLARED_BYTES
    )
    return nbytes if looks_up else 0


def _storing(access: Access, types: DigitTypes, layout: SharedLayout, threads: int) -> str:
    rows, cast = access.dst, access.tiling.step.cast
    one_pattern = access.has_one_pattern(layout)
    values = CHUNK // access.dst_size * (2 if cast.dst.single else 1)
    most_parts = ceil_div(max(access.chunks, 1), access.lanes)

    def cost(parts: int) -> int:
        rounds = ceil_div(parts * rows.height * access.lanes, threads)
        return rounds * (_ROW_COST + _VALUE_COST * values * ceil_div(most_parts, parts))

    parts = min(range(1, most_parts + 1), key=cost)
    unroll = _UNROLLED_CHUNKS
    if cast.terms or not one_pattern:
        unroll = min(unroll, _UNROLLED_VALUES // values)
    if not one_pattern and sum(b.valid < b.written for b in access.tiling.limits) > 1:
        # Each element then also keeps two positions in registers, which would spill.
        unroll = min(unroll, max(1, _UNROLLED_VALUES // (2 * values)))
    constants = {
        "DST_ALIGNED": access.dst_aligned,
        "DST_ROWS": rows.height,
        "DST_LANES": access.lanes,
        "DST_PARTS": parts,
        "DST_STEPS": ceil_div(most_parts, parts),
        "DST_UNROLL": unroll,
        "GRAIN": access.grain,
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
