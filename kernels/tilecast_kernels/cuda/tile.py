"""A tile: the part of a nest that one block takes, as rows of the source and of the target."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from tilecast_kernels.arithmetic import ceil_div, round_up
from tilecast_kernels.cuda.casts import terms_nbytes
from tilecast_kernels.cuda.launch import CHUNK, NO_BOUND, SECTOR, all_multiples, operand_steps
from tilecast_kernels.lazy import cached_property
from tilecast_kernels.nest import Bound
from tilecast_kernels.program import Step

# Positions within a tile have 32 bits. With units up to MAX_UNIT they stay below FAR.
FAR = 1 << 30
MAX_UNIT = 1 << 14
# A longer extent stays out of a kernel's source, so that a new one compiles nothing.
LONGEST_CONSTANT = 256


class Cut(NamedTuple):
    """A loop of the nest, of which a tile takes `size` steps. Strides count elements."""

    size: int
    loaded: int  # Fewer than `size` where the rest is padding in every tile.
    extent: int
    src_stride: int
    dst_stride: int
    operand_steps: tuple[int, ...]  # In bytes.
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
    height: int
    ends: list[End]
    lead_in: int = 0  # Elements before the row's first point: some, where a loop is reversed.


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
        cuts = [
            Cut(
                size=size,
                loaded=size,
                extent=loop.extent,
                src_stride=loop.src_stride,
                dst_stride=loop.dst_stride,
                operand_steps=operand_steps(step, loop),
                weights=tuple(weight.get(index, 0) for index in range(len(self.limits))),
            )
            for loop, size, weight in zip(loops, sizes, weights, strict=True)
        ]
        # For each limit, the room that every tile has, or FAR where that is not a constant.
        self.fixed = [_fixed(limit, index, cuts) for index, limit in enumerate(self.limits)]
        self.cuts = [cut._replace(loaded=self._loaded(cut)) for cut in reversed(cuts)]
        self.inside = [cut for cut in self.cuts if cut.size > 1]

    def _loaded(self, cut: Cut) -> int:
        """Leaving padding out costs the gather a test, so it has to save half the loop."""
        for limit, fixed, weight in zip(self.limits, self.fixed, cut.weights, strict=True):
            if weight and fixed.valid < limit.written:
                steps = max(ceil_div(fixed.valid, weight), 1)
                if 2 * steps <= cut.size:
                    return steps
        return cut.size

    @cached_property
    def src(self) -> Rows:
        """A source row may have short gaps and overlaps, since reading more does no harm."""
        gap = SECTOR // self.step.cast.src.itemsize
        along: list[Cut] = []
        length, lead_in, ends = 1, 0, [End()] * len(self.limits)
        # The same for the loops so far, without the steps by which their tile overshoots them.
        inner_length, inner_lead_in = 1, 0
        for cut in sorted(self.inside, key=lambda cut: abs(cut.src_stride)):
            stride, steps = cut.src_stride, min(cut.loaded, cut.extent) - 1
            if abs(stride) >= inner_length + gap:
                break
            if stride:  # A limit on a reversed loop would cut the row's start, so that is read too.
                weights = cut.weights if stride > 0 else [0] * len(ends)
                ends = [End(w, stride, inner_length) if w else End() for w in weights]
            along.append(cut)
            length = inner_length + (cut.loaded - 1) * abs(stride)
            lead_in = inner_lead_in + (cut.loaded - 1) * max(-stride, 0)
            inner_length += steps * abs(stride)
            inner_lead_in += steps * max(-stride, 0)
        across = [cut for cut in self.inside if cut not in along]
        return Rows(along, across, length, math.prod(cut.loaded for cut in across), ends, lead_in)

    @property
    def entries(self) -> list[Cut]:
        """The loops of the table of terms."""
        return [cut for cut in self.inside if any(cut.operand_steps)]

    @property
    def table_nbytes(self) -> int:
        return math.prod(cut.loaded for cut in self.entries) * terms_nbytes(self.step.cast)

    @cached_property
    def dst(self) -> Rows:
        """A target row is exact: what it writes is one unbroken run from its start."""
        along: list[Cut] = []
        length, ends = 1, dict[int, End]()
        for cut in self.inside:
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
        across = sorted(self.inside[len(along) :], key=lambda cut: abs(cut.src_stride))
        every_end = [ends.get(index, End()) for index in range(len(self.limits))]
        return Rows(along, across, length, math.prod(cut.size for cut in across), every_end)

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
            span = cut.loaded * strides[cut]
        return strides, round_up(span, CHUNK)

    @property
    def shared_nbytes(self) -> int:
        """Before the rows are spread over the banks."""
        return self.shared_strides(aligned=False)[1] + self.table_nbytes


def _fixed(limit: Bound, index: int, cuts: Sequence[Cut]) -> Bound:
    moves = any(cut.weights[index] and cut.tiles > 1 for cut in cuts)
    return Bound(*(FAR if room and (moves or room > LONGEST_CONSTANT) else room for room in limit))
