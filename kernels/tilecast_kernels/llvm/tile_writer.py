"""Writes the function that runs one strip of a tile: its loop, loads, cast and stores."""

import ctypes
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from tilecast_kernels.arithmetic import ceil_power_of_two, floor_power_of_two
from tilecast_kernels.casts.expr import Expr
from tilecast_kernels.casts.policy import Cast
from tilecast_kernels.casts.recipes import recipe
from tilecast_kernels.llvm.codec import codec_for
from tilecast_kernels.llvm.jit import Target
from tilecast_kernels.llvm.records import (
    DST_STREAM,
    FIRST_OPERAND_STREAM,
    LINE_BYTES,
    SRC_STREAM,
    Level,
    Strip,
    Walk,
    Word,
)
from tilecast_kernels.llvm.scalar_ir import PREFETCH_DECLARATION, prefetch
from tilecast_kernels.llvm.vector_ir import PADDING, Spread, Vector, VectorCode, unspread

_WORD_BYTES = ctypes.sizeof(Word)
# In both loops the last tile ends where the strip does, so it may overlap the one before.
_STRIP = """
declare i64 @llvm.smin.i64(i64, i64)
define void @kernel(
  ptr %walk, ptr %strip, ptr %along, i64 %along_length, ptr %across, i64 %across_length
) nounwind {{
entry:
  {lines[0]}
  %along_last = sub i64 %along_length, {along_take}
  %across_last = sub i64 %across_length, {across_take}
  br label %row
row:
  %rows_done = phi i64 [ 0, %entry ], [ %across_next, %row_end ]
  %across_index = call i64 @llvm.smin.i64(i64 %rows_done, i64 %across_last)
  {lines[1]}
  br label %tiles
tiles:
  %tiles_done = phi i64 [ 0, %row ], [ %along_next, %tiles_end ]
  %along_index = call i64 @llvm.smin.i64(i64 %tiles_done, i64 %along_last)
  {lines[2]}
  br label %tile
tile:
  %tile_index = phi i64 [ %along_index, %tiles ], [ %along_next, %tile_end ]
  {pointers}
  {lines[3]}
  br label %tile_end
tile_end:
  %along_next = add i64 %tile_index, {along_take}
  %another_fits = icmp sle i64 %along_next, %along_last
  br i1 %another_fits, label %tile, label %tiles_end
tiles_end:
  %has_rest = icmp slt i64 %along_next, %along_length
  br i1 %has_rest, label %tiles, label %row_end
row_end:
  %across_next = add i64 %across_index, {across_take}
  %more_rows = icmp slt i64 %across_next, %across_length
  br i1 {more_rows}, label %row, label %exit
exit:
  ret void
}}
"""
_ARGUMENTS = ("%walk", "%strip", "%along", "%along_length", "%across", "%across_length")


class Shape(Protocol):
    def write(self, writer: "TileWriter") -> None: ...


class Access(NamedTuple):
    """How a tile finds one operand's values. Each distinct one has a slot.

    Slots come in rows of `row_length` that are neighbours in memory. If there are several rows,
    their offsets are in the walk's `operand_offsets`, from `first_entry` on.
    """

    slot_steps: tuple[int, ...]  # For each of the tile's `takes`.
    row_length: int
    first_entry: int | None
    moves_along: bool  # Whether the strip's tiles differ in it. If not, it is prepared only once.
    moves_across: bool


class Tile(NamedTuple):
    """All that a strip's code depends on. Elements are numbered by `takes`, the first fastest."""

    shape: Shape
    cast: Cast
    takes: tuple[int, ...] = ()
    operands: tuple[Access, ...] = ()
    has_rows: bool = True  # Whether a strip may hold more than one row of tiles.

    def source(self, target: Target) -> str:
        writer = TileWriter(self, target)
        self.shape.write(writer)
        return writer.source()


class TileWriter(VectorCode):
    """An `entry` numbers one of the walk's `offsets`; None stands for the tile's own start."""

    def __init__(self, tile: Tile, target: Target) -> None:
        indices = {"%across_index": 1, "%along_index": 2, "%tile_index": 3}
        super().__init__({**dict.fromkeys(_ARGUMENTS, 0), **indices})
        self._pointers: dict[int, str] = {}  # Of the streams that move from tile to tile.
        self._tile = tile
        self.cast, self.codec = tile.cast, codec_for(target)

    def source(self) -> str:
        takes = {"along_take": self._take("%along"), "across_take": self._take("%across")}
        lines = ["\n".join(section) for section in self.lines]
        strip = _STRIP.format(
            lines=lines,
            pointers="\n".join(self._pointers.values()),
            more_rows="%more_rows" if self._tile.has_rows else "false",
            **takes,
        )
        return "\n".join([*sorted(self.declarations), strip])

    def _take(self, level: str) -> str:
        return self._word(level, Level.tile_take.offset)

    def _times_stride(self, count: str, level: str, stream: int) -> str:
        stride = self._word(level, Level.stride.offset + stream * _WORD_BYTES)
        return self.emit(f"mul i64 {count}, {stride}")

    def _plus(self, address: str, nbytes: int | str) -> str:
        return self.emit(f"getelementptr i8, ptr {address}, i64 {nbytes}") if nbytes else address

    def _word(self, address: str, nbytes: int | str, type_: str = "i64") -> str:
        return self.emit(f"load {type_}, ptr {self._plus(address, nbytes)}")

    def _stream(self, stream: int, along: bool = True, across: bool = True) -> str:
        """The address of the present tile in a stream that moves in these directions."""
        address = self._word("%strip", Strip.position.offset + stream * _WORD_BYTES, "ptr")
        if across and self._tile.has_rows:
            address = self._plus(address, self._times_stride("%across_index", "%across", stream))
        if not along:
            return address
        name = f"%stream{stream}"
        first = self._plus(address, self._times_stride("%along_index", "%along", stream))
        following = self._plus(name, self._times_stride(self._take("%along"), "%along", stream))
        self._pointers[stream] = f"{name} = phi ptr [ {first}, %tiles ], [ {following}, %tile_end ]"
        # Else LLVM would step a pointer of its own for every row, and run out of registers.
        return self.emit(f"freeze ptr {name}")

    def _at_entry(self, address: str, entry: int | None, table: int = Walk.offsets.offset) -> str:
        if entry is None:
            return address
        return self._plus(
            address, self._word(self._word("%walk", table, "ptr"), entry * _WORD_BYTES)
        )

    def _read(self, address: str, itemsize: int, start: int, length: int) -> Vector:
        whole = floor_power_of_two(length)
        if whole != length:  # Two overlapping loads beat the ladder of sizes that LLVM would use.
            ends = (
                self._read(address, itemsize, at, whole) for at in (start, start + length - whole)
            )
            return self.shuffle([*range(whole), *range(3 * whole - length, 2 * whole)], *ends)
        vector = Vector("", f"i{8 * itemsize}", (None,) * length)
        place = self._plus(address, start * itemsize)
        return vector._replace(name=self.emit(f"load {vector.type}, ptr {place}, align 1"))

    def _write(self, vector: Vector, address: str, itemsize: int, start: int) -> None:
        whole = floor_power_of_two(vector.length)
        if whole != vector.length:
            tail = ceil_power_of_two(vector.length - whole)
            for skip, length in ((0, whole), (vector.length - tail, tail)):
                self._write(self.slice(vector, skip, length), address, itemsize, start + skip)
            return
        self.body.append(f"store {vector}, ptr {self._plus(address, start * itemsize)}, align 1")

    def load(
        self,
        entry: int | None,
        places: Sequence[int],
        holds: Sequence[int | None] = (),
        shift: str | int = 0,
    ) -> Vector:
        """The source elements at `places`, which lie close together, `shift` bytes further on."""
        address = self._plus(self._at_entry(self._stream(SRC_STREAM), entry), shift)
        first = min(places)
        loaded = self._read(address, self.cast.src.itemsize, first, max(places) - first + 1)
        picked = self.shuffle([place - first for place in places], loaded)
        return picked._replace(holds=tuple(holds) or picked.holds)

    def prefetch(self, places: Sequence[int]) -> None:
        """What a later tile will load. The line in which that starts came with the tile before."""
        ahead = self._plus(self._stream(SRC_STREAM), self._word("%strip", Strip.ahead.offset))
        first, end = (place * self.cast.src.itemsize for place in (min(places), max(places) + 1))
        self.declarations.add(PREFETCH_DECLARATION)
        for byte in reversed(range(end - 1, first - 1, -LINE_BYTES)):
            self.body.append(prefetch(f"ptr {self._plus(ahead, byte)}"))

    def store(self, vector: Vector, entry: int | None, start: int = 0) -> None:
        address = self._at_entry(self._stream(DST_STREAM), entry)
        self._write(vector, address, self.cast.dst.itemsize, start)

    @property
    def narrowest_itemsize(self) -> int:
        """Of the values that the cast computes with; a mere change of width does not count."""
        nodes = recipe(self.cast, self.codec)
        computed = (node for node in nodes if node.args and node.op not in ("convert", "bitcast"))
        sizes = (node.type.itemsize for node in computed if node.type.kind != "b")
        return min(sizes, default=8)

    def converted(self, bits: Vector) -> Vector:
        """The cast of each element. Padding stays zero, whatever the cast would make of it."""
        if self.cast.is_move:
            return bits
        if set(bits.holds) <= {PADDING, None}:
            return Vector("zeroinitializer", f"i{8 * self.cast.dst.itemsize}", bits.holds)

        def leaf(node: Expr) -> Spread:
            if node.op == "input":
                return unspread(bits)
            return self.operand(int(node.value), bits.holds)

        nodes = recipe(self.cast, self.codec)
        result = self.evaluate(nodes, leaf, bits.length)(nodes[-1])._replace(holds=bits.holds)
        picks = [PADDING if held == PADDING else place for place, held in enumerate(bits.holds)]
        return self.padded(picks, result)

    def operand(self, number: int, elements: Sequence[int | None]) -> Spread:
        """An operand's bits for each of `elements`."""
        slots = [None if each in (None, PADDING) else self._slot(number, each) for each in elements]
        used = [slot for slot in slots if slot is not None]
        rows = sorted({row for row, _ in used})
        first = min(column for _, column in used)
        width = max(column for _, column in used) - first + 1
        itemsize = self.cast.terms[number].dtype.itemsize
        parts = [self._read(self._operand_row(number, row), itemsize, first, width) for row in rows]
        picks = (slot and rows.index(slot[0]) * width + slot[1] - first for slot in slots)
        values = self.join(parts)
        # LLVM would take a vector of an odd length apart.
        return Spread(self.slice(values, 0, ceil_power_of_two(values.length)), tuple(picks))

    def store_operand(self, number: int, values: Vector) -> None:
        """One value for each of the tile's elements, each of which has a slot to itself."""
        places = sorted(range(values.length), key=lambda element: self._slot(number, element))
        length = self._tile.operands[number].row_length
        itemsize = self.cast.terms[number].dtype.itemsize
        for row in range(values.length // length):
            picked = self.shuffle(places[row * length : (row + 1) * length], values)
            self._write(picked, self._operand_row(number, row), itemsize, 0)

    def _slot(self, number: int, element: int) -> tuple[int, int]:
        """Its row, and its place in that row."""
        access, slot = self._tile.operands[number], 0
        for take, step in zip(self._tile.takes, access.slot_steps, strict=True):
            element, index = divmod(element, take)
            slot += index * step
        return divmod(slot, access.row_length)

    def _operand_row(self, number: int, row: int) -> str:
        access = self._tile.operands[number]
        entry = None if access.first_entry is None else access.first_entry + row
        start = self._stream(FIRST_OPERAND_STREAM + number, access.moves_along, access.moves_across)
        return self._at_entry(start, entry, Walk.operand_offsets.offset)

    def fold_offsets(
        self,
        first_entry: int,
        initial: Sequence[Vector],
        fold: Callable[[Sequence[Vector], str], Sequence[Vector]],
    ) -> Sequence[Vector]:
        """A loop over the walk's offsets from `first_entry` on. A tile may have one, at its start.

        `fold` takes the vectors so far and an offset in bytes, and gives the next vectors.
        """
        so_far = [vector._replace(name=f"%fold{n}") for n, vector in enumerate(initial)]
        self.body += ["br label %fold", "fold:"]
        top = len(self.body)
        table = self._word("%walk", Walk.offsets.offset, "ptr")
        folded = fold(so_far, self._word(table, self.emit(f"mul i64 %entry_number, {_WORD_BYTES}")))
        following = self.emit("add i64 %entry_number, 1")
        self.body[top:top] = [
            f"%entry_number = phi i64 [ {first_entry}, %tile ], [ {following}, %fold ]",
            *(
                f"{now.name} = phi {now.type} [ {start.name}, %tile ], [ {then.name}, %fold ]"
                for now, start, then in zip(so_far, initial, folded, strict=True)
            ),
        ]
        count = self._word("%walk", Walk.offset_count.offset)
        more = self.emit(f"icmp slt i64 {following}, {count}")
        self.body += [f"br i1 {more}, label %fold, label %folded", "folded:"]
        return folded
