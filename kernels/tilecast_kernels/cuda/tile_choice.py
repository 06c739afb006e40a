"""Choose a tile whose rows are long in the source and in the target alike."""

import math
from typing import NamedTuple

from tilecast_kernels.arithmetic import round_up
from tilecast_kernels.casts.scales import FOUND
from tilecast_kernels.cuda.launch import SECTOR, scale_index
from tilecast_kernels.cuda.tile import LONGEST_CONSTANT, Tiling
from tilecast_kernels.program import Step

# Leaves room for eight blocks or more on a multiprocessor, with all their loads in flight.
_USUAL_BYTES = 24 << 10
# A row that starts within a sector wastes one, so such a tile may grow until its rows are long.
_LARGEST_BYTES = 42 << 10
_LONG_ROW_BYTES = 512
_SIZES_PER_OCTAVE = 8


class _Side(NamedTuple):
    order: list[int]  # Of the loops, by stride.
    strides: list[int]  # In bytes, without their signs.
    phase: int


def choose_tiling(step: Step, src_phase: int, dst_phase: int) -> Tiling:
    return _grown(step, src_phase, dst_phase, [1] * len(step.nest.loops))


def tiling_of_groups(step: Step, src_phase: int, dst_phase: int, most_bytes: int) -> Tiling | None:
    """A tile of whole groups, unless it would be too large or have rows shorter than a sector."""
    scale = scale_index(step)
    sizes = [
        1 if loop.operand_strides[scale] else _holding(loop.extent) for loop in step.nest.loops
    ]
    if Tiling(step, sizes).shared_nbytes > most_bytes or _given_operands_vary(step):
        return None
    tiling = _grown(step, src_phase, dst_phase, sizes)
    rows = [tiling.src.length * step.cast.src.itemsize]
    rows += [tiling.dst.length * step.cast.dst.itemsize] if step.dst else []
    return tiling if min(rows) >= SECTOR else None


def _given_operands_vary(step: Step) -> bool:
    """A tile loads the operands that its rule does not find just once."""
    terms = enumerate(step.cast.terms)
    return any(any(step.nest.operand_strides(k)) for k, term in terms if term.role not in FOUND)


def _holding(extent: int) -> int:
    """A size that takes a loop whole. Long loops share a few."""
    if extent <= LONGEST_CONSTANT:
        return extent
    return round_up(extent, (1 << (extent.bit_length() - 1)) // _SIZES_PER_OCTAVE)


def _grown(step: Step, src_phase: int, dst_phase: int, sizes: list[int]) -> Tiling:
    """Keep doubling the rows of whichever side has the shorter ones."""
    nest, cast = step.nest, step.cast
    sides = [_side(nest.dst_strides, cast.dst.itemsize, dst_phase)] if step.dst else []
    if nest.holds_data:
        start = src_phase + nest.src_offset * cast.src.itemsize
        sides.append(_side(nest.src_strides, cast.src.itemsize, start))
    while grown := _grow(step, sides, sizes):
        sizes = grown
    return Tiling(step, sizes)


def _side(strides: tuple[int, ...], itemsize: int, phase: int) -> _Side:
    steps = [abs(stride) * itemsize for stride in strides]
    order = sorted((i for i, step in enumerate(steps) if step), key=steps.__getitem__)
    return _Side(order, steps, phase)


def _grow(step: Step, sides: list[_Side], sizes: list[int]) -> list[int] | None:
    loops, options = step.nest.loops, []
    for order, strides, phase in sides:
        run = strides[order[0]]
        for place, index in enumerate(order):
            run *= min(sizes[index], loops[index].extent)
            if sizes[index] < loops[index].extent:
                ragged = math.gcd(phase, *(strides[i] for i in order[place + 1 :])) % SECTOR != 0
                roomy = ragged and run < _LONG_ROW_BYTES
                options.append((run / 3 if ragged else run, index, roomy))
                break
    for _, index, roomy in sorted(options):
        size, extent = sizes[index], loops[index].extent
        whole = [extent] if extent <= min(3 * size, LONGEST_CONSTANT) else []
        for larger in (*whole, 2 * size):
            grown = [*sizes[:index], larger, *sizes[index + 1 :]]
            if _footprint(Tiling(step, grown)) <= (_LARGEST_BYTES if roomy else _USUAL_BYTES):
                return grown
    return None


def _footprint(tiling: Tiling) -> int:
    """Bytes of shared memory, or of target where that is the greater load on a block."""
    step, rows = tiling.step, tiling.dst
    written = rows.height * rows.length * step.cast.dst.itemsize if step.dst else 0
    return max(tiling.shared_nbytes, written)
