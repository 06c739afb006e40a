"""Cut a nest into tiles whose rows are long in the source and in the target alike."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from tilecast_kernels.arithmetic import ceil_div, round_up
from tilecast_kernels.cuda.launch import CHUNK, NO_BOUND, SECTOR, all_multiples
from tilecast_kernels.nest import Bound
from tilecast_kernels.program import Step

# Positions within a tile have 32 bits. With units up to MAX_UNIT they stay below FAR.
FAR = 1 << 30
MAX_UNIT = 1 << 14
# Leaves room for eight blocks or more on a multiprocessor, with all their loads in flight.
_USUAL_BYTES = 24 << 10
# A row that starts within a sector wastes one, so such a tile may grow until its rows are long.
_LARGEST_BYTES = 42 << 10
_LONG_ROW_BYTES = 512
# Longer loops get a power of two, so that their extent stays out of the kernel's source.
_LONGEST_WHOLE_LOOP = 256


class Cut(NamedTuple):
    """A loop of the nest, of which a tile takes `size` steps. Strides count elements."""

    size: int
    extent: int
    src_stride: int
    dst_stride: int
    weights: tuple[int, ...]  # How far a step advances each limit.

    @property
    def tiles(self) -> int:
        return ceil_div(self.extent, self.size)


class End(NamedTuple):
    """How a limit ends a row; see digits.cuh."""

    weight: int = 0
    period: int = 0
    span: int = 0


class Rows(NamedTuple):
    """A tile as one side stores it. Both lists of loops start with the innermost."""

    along: list[Cut]
    across: list[Cut]
    length: int
    ends: list[End]

    @property
    def height(self) -> int:
        return math.prod(cut.size for cut in self.across)


class Tiling:
    """The limits are the nest's bounds, and the end of each loop that its tiles overshoot."""

    def __init__(self, step: Step, sizes: Sequence[int]) -> None:
        loops, limits = step.nest.loops, list(step.nest.bounds)
        weights = [{loop.bound: loop.unit} for loop in loops]
        for loop, size, weight in zip(loops, sizes, weights, strict=True):
            bounded = loop.bound is not None and (
                limits[loop.bound].written <= loop.extent * loop.unit
            )
            if loop.extent % size and not bounded:
                weight[len(limits)] = 1
                limits.append(Bound(loop.extent, loop.extent))
        self.step = step
        self.limits = limits or [NO_BOUND]
        self.cuts = [
            Cut(size, *loop[:3], tuple(weight.get(index, 0) for index in range(len(self.limits))))
            for loop, size, weight in zip(loops, sizes, weights, strict=True)
        ][::-1]

    @functools.cached_property
    def src(self) -> Rows:
        """A source row may have short gaps and overlaps, since reading more does no harm."""
        gap = SECTOR // self.step.cast.src.itemsize
        along: list[Cut] = []
        length, ends = 1, [End()] * len(self.limits)
        for cut in sorted(self._inside(), key=lambda cut: cut.src_stride):
            if cut.src_stride >= length + gap:
                break
            if cut.src_stride:
                ends = [End(w, cut.src_stride, length) if w else End() for w in cut.weights]
            along.append(cut)
            length += (cut.size - 1) * cut.src_stride
        return Rows(along, [cut for cut in self._inside() if cut not in along], length, ends)

    @functools.cached_property
    def dst(self) -> Rows:
        """A target row is exact: what it writes is one unbroken run from its start."""
        inside = self._inside()
        along: list[Cut] = []
        length, ends = 1, dict[int, End]()
        for cut in inside:
            stride = cut.dst_stride
            if stride == self._fixed_length(ends, along):
                ends = {}
            elif stride != length or any(
                cut.weights[index] != along[-1].weights[index] * along[-1].size for index in ends
            ):
                break
            for index, weight in enumerate(cut.weights):
                if weight and self._ends_within(cut, index):
                    ends.setdefault(index, End(weight, stride, stride))
            along.append(cut)
            length = cut.size * stride
        across = sorted(inside[len(along) :], key=lambda cut: cut.src_stride)
        return Rows(along, across, length, [ends.get(i, End()) for i in range(len(self.limits))])

    def _inside(self) -> list[Cut]:
        return [cut for cut in self.cuts if cut.size > 1]

    def _ends_within(self, cut: Cut, index: int) -> bool:
        """Whether a limit can let a tile write some steps of this loop and not the others."""
        written, weight = self.limits[index].written, cut.weights[index]
        last = sum((other.tiles * other.size - 1) * other.weights[index] for other in self.cuts)
        above = [other.weights[index] for other in self.cuts if other.weights[index] > weight]
        return last >= written and not all_multiples([written, *above], cut.size * weight)

    def _fixed_length(self, ends: dict[int, End], along: list[Cut]) -> int | None:
        """Where a ragged axis lies wholly within the row, the next loop can follow its end."""
        if len(ends) != 1:
            return None
        ((index, end),) = ends.items()
        if any(cut.weights[index] and (cut not in along or cut.tiles > 1) for cut in self.cuts):
            return None
        return ceil_div(self.limits[index].written, end.weight) * end.period

    def shared_strides(self, aligned: bool, pad: int = 0) -> tuple[dict[Cut, int], int]:
        """In bytes, with the size of the whole. No two misaligned rows share a chunk."""
        itemsize = self.step.cast.src.itemsize
        strides = {cut: cut.src_stride * itemsize for cut in self.src.along}
        span = self.src.length * itemsize + (0 if aligned else CHUNK - itemsize) + pad
        for cut in self.src.across:
            strides[cut] = span + (cut.src_stride * itemsize - span) % CHUNK
            span = cut.size * strides[cut]
        return strides, round_up(span, CHUNK)

    @property
    def footprint(self) -> int:
        """Bytes of shared memory, or of target where that is the greater load on a block."""
        _, shared = self.shared_strides(aligned=False)
        return max(shared, self.dst.height * self.dst.length * self.step.cast.dst.itemsize)


class _Side(NamedTuple):
    order: list[int]  # Of the loops, by stride.
    strides: list[int]  # In bytes.
    phase: int


def choose_tiling(step: Step, src_phase: int, dst_phase: int) -> Tiling:
    """Keep doubling the rows of whichever side has the shorter ones."""
    loops, cast = step.nest.loops, step.cast
    sides = []
    for strides, phase in (
        ([loop.dst_stride * cast.dst.itemsize for loop in loops], dst_phase),
        ([loop.src_stride * cast.src.itemsize for loop in loops], src_phase),
    ):
        order = sorted((i for i in range(len(loops)) if strides[i]), key=strides.__getitem__)
        sides.append(_Side(order, strides, phase))
    sizes = [1] * len(loops)
    while grown := _grow(step, sides, sizes):
        sizes = grown
    return Tiling(step, sizes)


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
        whole = [extent] if extent <= min(3 * size, _LONGEST_WHOLE_LOOP) else []
        for larger in (*whole, 2 * size):
            grown = [*sizes[:index], larger, *sizes[index + 1 :]]
            if Tiling(step, grown).footprint <= (_LARGEST_BYTES if roomy else _USUAL_BYTES):
                return grown
    return None
