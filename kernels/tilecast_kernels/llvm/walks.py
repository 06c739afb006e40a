"""Cover a box of a nest with strips of one tile."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tilecast_kernels.arithmetic import ceil_div
from tilecast_kernels.casts.policy import Cast
from tilecast_kernels.llvm.records import DST_STREAM, SRC_STREAM, Level, Tables, Walk
from tilecast_kernels.llvm.tile_writer import Access, Shape, Tile

_STRIP_BYTES = 8192  # Read plus written. A longer strip would hold up the pipeline's other turns.
_RUN_BYTES = 512
ALIASING_BYTES = 512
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

    def reverse(self) -> None:
        self.src, self.dst = -self.src, -self.dst
        self.operands = tuple(-stride for stride in self.operands)


class Choice(NamedTuple):
    """A tile for a box."""

    shape: Shape
    takes: Mapping[Span, int]  # How much of each loop one tile holds, the fastest first.
    offsets: Sequence[int] = ()  # In bytes.
    backward: Collection[Span] = ()  # The loops that must be turned round for it.
    padded: Mapping[Span, int] = {}  # How far it writes a loop that it fills up with zeros.
    updates_operands: bool = False


class Cover(NamedTuple):
    """A box, which starts so many elements into each stream, and its tile."""

    cast: Cast
    spans: Sequence[Span]
    start: Sequence[int]
    choice: Choice

    @property
    def written_size(self) -> int:
        return math.prod(self.choice.padded.get(span, span.extent) for span in self.spans)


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
    spans = [span for span in cover.spans if span.extent > 1]
    spans.sort(key=lambda span: abs(span.src or span.dst))
    while len(spans) < 2:  # A strip has two loops.
        spans.append(Span(1, 1, 0, 0, (0,) * len(cast.terms)))

    def fitness(span: Span) -> tuple[int, bool]:
        """Stores that are a large power of two apart would fight over a few sets of the cache."""
        steps = span.extent // choice.takes.get(span, 1)
        return min(steps, _LONG_STRIP), span.dst * sizes[DST_STREAM] % ALIASING_BYTES != 0

    along = max(spans, key=fitness)
    levels, across = _levels(spans, choice.takes, along, sizes)
    has_rows = levels[across].take > levels[across].tile_take
    tile, operand_offsets = _tile(cast, choice, along, across if has_rows else None)
    return Walk(
        tile=compile_tile(tile),
        offsets=tables.numbers(choice.offsets),
        offset_count=len(choice.offsets),
        operand_offsets=tables.numbers(operand_offsets),
        start=_in_bytes(cover.start, sizes),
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

    across = min((span for span in spans if span is not along), key=shortest_step)
    # Where each row of tiles continues the short runs of the last, enough rows make long ones.
    wanted = 1 if across in takes else math.ceil(_RUN_BYTES / shortest_step(across))
    rows = max(1, min(wanted, across.extent))
    row_bytes = lengthen(along, tile_bytes * rows) // rows
    lengthen(across, row_bytes)

    levels = {}
    for span in sorted(spans, key=shortest_step):
        tile_take, take = takes.get(span, 1), strip_takes.get(span, 1)
        count = ceil_div(span.extent, take)
        if count > 1 or span in (along, across):
            levels[span] = Level(
                extent=span.extent,
                tile_take=tile_take,
                take=take,
                # A strip of several tiles can stop short. One tile overlaps the one before.
                last=(count - 1) * take if take > tile_take else span.extent - take,
                count=count,
                stride=_in_bytes(span.strides, sizes),
            )
    return levels, across


def _tile(cast: Cast, choice: Choice, along: Span, across: Span | None) -> tuple[Tile, list[int]]:
    """The tile, and the offsets of its operands' rows. A strip of one row has no `across`."""
    takes = dict(choice.takes)
    while takes and not any(next(reversed(takes)).operands):
        takes.popitem()  # So that more shapes share a tile.
    accesses, offsets = [], list[int]()
    for number, term in enumerate(cast.terms):
        slot_steps, row_length, rows = operand_slots(takes, number)
        accesses.append(
            Access(
                slot_steps=slot_steps,
                row_length=row_length,
                first_entry=len(offsets) if len(rows) > 1 else None,
                moves_along=choice.updates_operands or along.operands[number] != 0,
                moves_across=across is not None and across.operands[number] != 0,
            )
        )
        offsets += [row * term.dtype.itemsize for row in rows]
    has_rows = across is not None
    return Tile(choice.shape, cast, tuple(takes.values()), tuple(accesses), has_rows), offsets


def operand_slots(takes: Mapping[Span, int], number: int) -> tuple[tuple[int, ...], int, list[int]]:
    """An operand's `slot_steps` and `row_length` in a tile, and where each row starts."""
    varying = [span for span, take in takes.items() if take > 1 and span.operands[number]]
    slot_steps, row_length, rows = {}, 1, [0]
    for span in sorted(varying, key=lambda span: abs(span.operands[number])):
        stride, take = span.operands[number], takes[span]
        slot_steps[span] = row_length * len(rows)
        if stride == row_length and len(rows) == 1:
            row_length *= take
        else:
            rows = grid([rows, range(0, take * stride, stride)])
    return tuple(slot_steps.get(span, 0) for span in takes), row_length, rows
