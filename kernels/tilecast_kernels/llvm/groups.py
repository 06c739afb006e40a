"""The tile that finds the scales of some groups, and the walks of it for a step with a rule."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tilecast_kernels.arithmetic import floor_power_of_two
from tilecast_kernels.casts.expr import Expr
from tilecast_kernels.casts.policy import Cast, Term
from tilecast_kernels.casts.scales import ScaleRule, finding
from tilecast_kernels.cutting import Box, data_boxes
from tilecast_kernels.llvm.records import SRC_STREAM
from tilecast_kernels.llvm.tile_code import VECTOR_BYTES
from tilecast_kernels.llvm.tile_writer import TileWriter
from tilecast_kernels.llvm.vector_ir import Spread, Vector, splat, unspread
from tilecast_kernels.llvm.walks import Choice, Cover, Span, grid
from tilecast_kernels.nest import Bound, Loop, Nest, simplify
from tilecast_kernels.program import Step

_MAX_CHUNKS = 2048  # Of a group that one tile reads whole.
_CHUNKS_OF_A_PART = 128
_GROUPS = 32
_LONG_GROUPS = 8  # Each keeps a register while its chunks are read.


@dataclass(frozen=True)
class Find:
    """Reads `groups` groups in chunks of `length` contiguous elements, and stores their scales.

    The offsets table has an entry for each group, and then for each chunk within a group. A tile
    that reads only a `part` of its groups raises their extremes, which are then its operands.
    """

    rule: ScaleRule
    groups: int
    length: int
    groups_adjoin: bool  # The chunks of neighbouring groups follow each other in the source.
    part: bool

    def write(self, writer: TileWriter) -> None:
        extremes = self._extremes(writer)
        if self.part:
            for number, found in enumerate(extremes):
                values, picks = writer.operand(number, range(self.groups))
                so_far = writer.shuffle(picks, values)
                writer.store_operand(number, self._greater(writer, number, so_far, found))
            return
        if self.rule.extremes == 2:
            extremes[1] = writer.intrinsic("usub.sat", extremes[1], _sign(writer, extremes[1]))

        def leaf(node: Expr) -> Spread:
            if node.op == "input":
                return unspread(extremes[int(node.value)])
            return writer.operand(int(node.value), range(self.groups))

        nodes, results = finding(self.rule, writer.cast, writer.codec)
        value_of = writer.evaluate(nodes, leaf, self.groups)
        for number, node in results:
            writer.store_operand(number, value_of(node))

    def _greater(self, writer: TileWriter, extreme: int, a: Vector, b: Vector) -> Vector:
        """As signed integers, the greatest bits are those of the greatest positive value; as
        unsigned ones, they are those of the negative value that is furthest from zero."""
        return writer.intrinsic("umax" if extreme else "smax", a, b)

    def _extremes(self, writer: TileWriter) -> list[Vector]:
        single = writer.cast.src.single or writer.cast.src
        per_group = self.length * writer.cast.src.itemsize // single.itemsize
        per_vector = min(self.groups, VECTOR_BYTES // (per_group * single.itemsize))
        firsts = range(0, self.groups, per_vector)
        kinds = range(self.rule.extremes)

        def fold(so_far: Sequence[Vector], chunk: str) -> list[Vector]:
            loaded = [self._load(writer, range(at, at + per_vector), chunk) for at in firsts]
            pairs = [(extreme, bits) for extreme in kinds for bits in loaded]
            return [
                self._greater(writer, extreme, greatest, bits)
                for greatest, (extreme, bits) in zip(so_far, pairs, strict=True)
            ]

        zeros = splat(0, single.raw, per_vector * per_group)
        folded = writer.fold_offsets(self.groups, [zeros] * len(firsts) * len(kinds), fold)
        return [
            self._narrow(writer, extreme, folded[extreme * len(firsts) :][: len(firsts)], per_group)
            for extreme in kinds
        ]

    def _load(self, writer: TileWriter, groups: range, chunk: str) -> Vector:
        """One chunk of each group, with pairs taken apart, and for one extreme with no signs."""
        if self.groups_adjoin:
            places = range(groups.start * self.length, groups.stop * self.length)
            bits = writer.load(None, places, shift=chunk)
        else:
            bits = writer.join([writer.load(at, range(self.length), shift=chunk) for at in groups])
        single = writer.cast.src.single or writer.cast.src
        bits = writer.bitcast(bits, single.raw)
        if self.rule.extremes == 2:
            return bits
        mask = splat(single.sign_bit - 1, single.raw, bits.length)
        return bits._replace(name=writer.emit(f"and {bits}, {mask.name}"))

    def _narrow(
        self, writer: TileWriter, extreme: int, vectors: Sequence[Vector], per_group: int
    ) -> Vector:
        """Fold each group's upper half onto its lower until one value is left. Two vectors are
        folded into one while there are several, so that no operation is half empty."""
        while per_group > 1:
            half, several = per_group // 2, len(vectors) > 1
            sources = [vectors[at : at + 2] for at in range(0, len(vectors), 2)]
            places = range(vectors[0].length * (2 if several else 1))
            lower = [place for place in places if place % per_group < half]
            upper = [place + half for place in lower]
            vectors = [
                self._greater(
                    writer, extreme, writer.shuffle(lower, *both), writer.shuffle(upper, *both)
                )
                for both in sources
            ]
            per_group = half
        return writer.join(vectors)


def _sign(writer: TileWriter, like: Vector) -> Vector:
    single = writer.cast.src.single or writer.cast.src
    return splat(single.sign_bit, single.raw, like.length)


def scale_number(cast: Cast) -> int:
    return [term.role for term in cast.terms].index("dst_scale")


def is_inside_groups(loop: Loop, cast: Cast) -> bool:
    return not loop.operand_strides[scale_number(cast)]


def _as_read(nest: Nest) -> Nest:
    """With the loops that only the result's layout had split joined again."""
    loops = tuple(loop._replace(dst_stride=abs(loop.src_stride)) for loop in nest.loops)
    bounds = tuple(Bound(bound.valid, bound.valid) for bound in nest.bounds)
    return simplify(nest._replace(loops=loops, bounds=bounds))


def reads_whole_groups(nest: Nest, cast: Cast) -> bool:
    """Whether each group lies in one box, and is small enough for one tile."""
    nest = _as_read(nest)
    inside = [loop for loop in nest.loops if is_inside_groups(loop, cast)]
    for loop in inside:
        digits = (other.unit for other in nest.loops if other.bound == loop.bound)
        if loop.bound is not None and loop.unit > min(digits):
            return False
    inside = [loop for loop in inside if loop.src_stride]
    per_chunk = _chunk_length(inside[-1].extent, inside[-1].src_stride, cast) if inside else 1
    return math.prod(loop.extent for loop in inside) <= _MAX_CHUNKS * per_chunk


def _chunk_length(extent: int, src_stride: int, cast: Cast) -> int:
    if abs(src_stride) != 1:
        return 1
    return min(floor_power_of_two(extent), VECTOR_BYTES // cast.src.itemsize)


def finding_covers(nest: Nest, cast: Cast, rule: ScaleRule, part: bool = False) -> Iterator[Cover]:
    """Unless each tile reads only a `part` of its groups, the nest `reads_whole_groups`."""
    nest = _as_read(nest)
    for box in data_boxes(nest):
        yield _cover(nest, box, cast, rule, part)


def _cover(nest: Nest, box: Box, cast: Cast, rule: ScaleRule, part: bool) -> Cover:
    start = [nest.src_offset + box.offset(nest.src_strides), 0]
    start += [box.offset(nest.operand_strides(number)) for number in range(len(cast.terms))]
    across, inside = [], []
    for loop, extent in zip(reversed(nest.loops), reversed(box.extents), strict=True):
        if not is_inside_groups(loop, cast):
            across.append(Span(extent, extent, loop.src_stride, 0, loop.operand_strides))
        elif extent > 1 and loop.src_stride:
            # The order within a group is of no account, so it is read forward.
            start[SRC_STREAM] += (extent - 1) * min(0, loop.src_stride)
            inside.append(Span(extent, extent, abs(loop.src_stride), 0, loop.operand_strides))

    length = _chunk_length(inside[0].extent, inside[0].src, cast) if inside else 1
    chunks, takes = [0], {}
    for span in inside:
        unit = length if span is inside[0] else 1
        most = unit * max(1, _CHUNKS_OF_A_PART // len(chunks))
        takes[span] = take = min(span.extent, most) if part else span.extent
        firsts = [*range(0, take - unit, unit), take - unit]
        chunks = grid([chunks, [first * span.src for first in firsts]])

    is_long = len(chunks) > 1 and length > 1
    groups = _groups_of_a_tile(across, _LONG_GROUPS if is_long else _GROUPS)
    places = grid([index * span.src for index in range(take)] for span, take in groups.items())
    adjoin = places == list(range(0, len(places) * length, length))
    offsets = [place * cast.src.itemsize for place in (*places, *chunks)]
    shape = Find(rule, len(places), length, adjoin, part)
    choice = Choice(shape, {**groups, **takes}, offsets, updates_operands=part)
    return Cover(cast, across + inside, start, choice)


def _groups_of_a_tile(across: Sequence[Span], wanted: int) -> dict[Span, int]:
    """A power of two of them, as near each other in the source as can be."""
    takes = {}
    for span in across:
        takes[span] = min(floor_power_of_two(span.extent), wanted)
        wanted //= takes[span]
    return {span: take for span, take in takes.items() if take > 1}


class Parts(NamedTuple):
    """How scales are found where no tile can read a whole group: in two steps.

    The `first` raises one thread's `group_count` extremes of each kind, which are its operands.
    The `second` takes the extremes of all threads, one array after another, for the groups' data.
    """

    first: Step
    second: Step
    group_count: int


def in_parts(step: Step, rule: ScaleRule, threads: int) -> Parts:
    nest, cast = step.nest, step.cast
    single = cast.src.single or cast.src
    strides = nest.operand_strides(scale_number(cast))
    group_count = 1 + max(box.reach(strides)[1] for box in data_boxes(nest))

    first_loops = tuple(
        loop._replace(operand_strides=(stride,) * rule.extremes)
        for loop, stride in zip(nest.loops, strides, strict=True)
    )
    first_cast = cast._replace(terms=(Term("dst_scale", single),) * rule.extremes)
    first = Step(nest._replace(loops=first_loops), first_cast, dst=None, rule=rule)

    arrays = Loop(threads * rule.extremes, group_count, 0, operand_strides=(0,) * len(cast.terms))
    second_loops = (
        loop._replace(src_stride=stride)
        for loop, stride in zip(nest.loops, strides, strict=True)
        if stride
    )
    second_nest = Nest((arrays, *second_loops), nest.bounds, arrays.extent * group_count, 0)
    second = Step(second_nest, cast._replace(src=single), dst=None, rule=rule)
    return Parts(first, second, group_count)
