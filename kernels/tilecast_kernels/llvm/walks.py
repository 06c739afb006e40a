"""Cover a box of a nest with strips of one tile."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tilecast_kernels.arithmetic import ceil_div
from tilecast_kernels.casts.policy import Cast
from tilecast_kernels.llvm.records import DST_STREAM, SRC_STREAM, Level, Tables, Walk
from tilecast_kernels.llvm.tile_writer import Access, Shape, Tile

_STRIP_BYTES = 4096  # Read plus written. A longer strip would hold up the pipeline's other turns.
_LONG_STRIP = 4  # Tiles.


@dataclass(eq=False, slots=True)
class Span:
    """A loop of a box. Strides count elements; from `extent` to `written` it is padding."""

    extent: int
    written: int
    src: int
    dst: int
    operands: tuple[int, ...] = ()

    @property
    def strides(self) -> tuple[int, ...]:
        return (self.src, self.dst, *self.operands)

    def reversed(self) -> "Span":
        operands = tuple(-stride for stride in self.operands)
        return Span(self.extent, self.written, -self.src, -self.dst, operands)


class Choice(NamedTuple):
    """A tile for a box."""

    shape: Shape
    takes: Mapping[Span, int]  # How much of each loop one tile holds, the fastest first.
    offsets: Sequence[int] = ()  # In bytes.
    backward: Collection[Span] = ()  # The loops that it runs from their end.
    updates_operands: bool = False


class Cover(NamedTuple):
    """A box, which starts so many elements into each stream, and its tile."""

    cast: Cast
    spans: Sequence[Span]
    start: Sequence[int]
    choice: Choice


def grid(steps: Iterable[Iterable[int]]) -> list[int]:
    """Every sum of one value from each list, with the first list varying fastest."""
    sums = [0]
    for values in steps:
        sums = [value + below for value in values for below in sums]
    return sums


def itemsizes(cast: Cast) -> tuple[int, ...]:
    """Of each stream."""
    return (cast.src.itemsize, cast.dst.itemsize, *(term.dtype.itemsize for term in cast.terms))


def make_walk(cover: Cover, tables: Tables, compile_tile: Callable[[Tile], int]) -> Walk:
    cast, choice, sizes = cover.cast, cover.choice, itemsizes(cover.cast)
    start, takes = cover.start, dict(choice.takes)
    spans = [span for span in cover.spans if span.extent > 1] or [
        Span(1, 1, 0, 0, (0,) * len(cast.terms))
    ]
    if choice.backward:
        for span in choice.backward:
            start = [
                at + (span.extent - 1) * step for at, step in zip(start, span.strides, strict=True)
            ]
        turned = {span: span.reversed() for span in choice.backward}
        spans = [turned.get(span, span) for span in spans]
        takes = {turned.get(span, span): take for span, take in takes.items()}

    spans.sort(key=lambda span: abs(span.src or span.dst))
    along = max(spans, key=lambda span: min(span.extent // takes.get(span, 1), _LONG_STRIP))
    levels, across = _levels(spans, takes, along, sizes)

    tile, operand_offsets = Tile(choice.shape, cast), list[int]()
    if cast.terms:
        numbered = dict(takes)
        while numbered and not any(next(reversed(numbered)).operands):
            numbered.popitem()  # So that more shapes share a tile.
        accesses = tuple(
            _access(
                number, numbered, cast, operand_offsets, choice.updates_operands or bool(stride)
            )
            for number, stride in enumerate(along.operands)
        )
        tile = Tile(choice.shape, cast, tuple(numbered.values()), accesses)
    return Walk(
        tile=compile_tile(tile),
        offsets=tables.numbers(choice.offsets),
        offset_count=len(choice.offsets),
        operand_offsets=tables.numbers(operand_offsets),
        start=_in_bytes(start, sizes),
        levels=tables.records(levels.values()),
        level_count=len(levels),
        strip_count=math.prod(level.count for level in levels.values()),
        along=list(levels).index(along),
        across=list(levels).index(across),
    )


def _in_bytes(counts: Iterable[int], sizes: Sequence[int]) -> tuple[int, ...]:
    return tuple(count * size for count, size in zip(counts, sizes, strict=True))


def _levels(
    spans: Sequence[Span], takes: Mapping[Span, int], along: Span, sizes: Sequence[int]
) -> tuple[dict[Span, Level], Span]:
    """The levels in their order, and the loop across which a strip holds several rows of tiles."""
    tile_bytes = math.prod(takes.values()) * (sizes[SRC_STREAM] + sizes[DST_STREAM])
    strip_takes = dict(takes)

    def lengthen(span: Span, nbytes: int) -> int:
        """Give a strip so many steps of `nbytes` as make it about the size that it should be."""
        steps = ceil_div(span.extent, takes.get(span, 1))
        in_a_strip = ceil_div(steps, max(1, round(steps * nbytes / _STRIP_BYTES)))
        strip_takes[span] = takes.get(span, 1) * in_a_strip
        return nbytes * in_a_strip

    def shortest_step(span: Span) -> float:
        """Short steps, on either side, come first: they stay within the lines that are cached."""
        take = strip_takes.get(span, 1)
        steps = (abs(span.src) * sizes[SRC_STREAM], abs(span.dst) * sizes[DST_STREAM])
        return take * min(step or math.inf for step in steps) if take < span.extent else math.inf

    row_bytes = lengthen(along, tile_bytes)
    across = min((span for span in spans if span is not along), key=shortest_step, default=along)
    if across is along:
        across = Span(1, 1, 0, 0, (0,) * len(along.operands))
        spans = [along, across]
    lengthen(across, row_bytes)

    levels = {}
    for span in sorted(spans, key=shortest_step):
        tile_take, take = takes.get(span, 1), strip_takes.get(span, 1)
        count, is_in_strip = ceil_div(span.extent, take), span in (along, across)
        if count > 1 or is_in_strip:
            levels[span] = Level(
                extent=span.extent,
                tile_take=tile_take,
                take=take,
                # A strip's own loops can stop short. Another ends with a step that overlaps.
                last=(count - 1) * take if is_in_strip else span.extent - take,
                count=count,
                stride=_in_bytes(span.strides, sizes),
            )
    return levels, across


def _access(
    number: int, takes: Mapping[Span, int], cast: Cast, offsets: list[int], moves: bool
) -> Access:
    """Adds the offsets of the operand's rows to `offsets`, if it has more than one row."""
    varying = [span for span, take in takes.items() if take > 1 and span.operands[number]]
    slot_steps, slot_count, row_length = {}, 1, 1
    row_steps: list[range] = []
    for span in sorted(varying, key=lambda span: abs(span.operands[number])):
        stride, take = span.operands[number], takes[span]
        if stride == row_length and not row_steps:
            row_length *= take
        else:
            stride *= cast.terms[number].dtype.itemsize
            row_steps.append(range(0, take * stride, stride))
        slot_steps[span] = slot_count
        slot_count *= take
    first_entry = len(offsets) if row_steps else None
    offsets += grid(row_steps) if row_steps else []
    return Access(tuple(slot_steps.get(span, 0) for span in takes), row_length, first_entry, moves)
