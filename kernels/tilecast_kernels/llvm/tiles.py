"""The register tiles. Each reads source elements, casts them, and writes them to the stage.

Transposes shuffle only within 16-byte lanes, which is one instruction on x86 and Arm alike, and
work on two lanes at once. They do so before or after the cast, mostly at its narrower end.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from tilecast_kernels.casts.policy import Cast
from tilecast_kernels.llvm.vector_ir import TileWriter, Vector

LANE_BYTES = 16


@dataclass(frozen=True)
class Copy:
    """`length` elements that are contiguous on both sides."""

    cast: Cast
    length: int

    def source(self) -> str:
        writer = TileWriter(self.cast)
        writer.store(writer.cast(writer.load(None, 0, self.length)), None)
        return writer.source()


@dataclass(frozen=True)
class Gather:
    """`count` runs of `length`, each too short to fill the vector that the cast works on.

    The offsets table has an entry for each run in the source, and then for each in the stage.
    """

    cast: Cast
    count: int
    length: int

    def source(self) -> str:
        writer = TileWriter(self.cast)
        runs = range(self.count)
        cast = writer.cast(writer.join([writer.load(run, 0, self.length) for run in runs]))
        for run in runs:
            writer.store(writer.slice(cast, run * self.length, self.length), self.count + run)
        return writer.source()


@dataclass(frozen=True)
class Repitch:
    """`count` short runs of `length`, moved from one pitch to another and padded with zeros."""

    cast: Cast
    count: int
    length: int
    src_pitch: int
    dst_pitch: int

    def source(self) -> str:
        writer = TileWriter(self.cast)
        loaded = writer.load(None, 0, (self.count - 1) * self.src_pitch + self.length)
        pitch = min(self.src_pitch, self.dst_pitch)  # Cast as few gaps as possible.
        gathered = writer.shuffle(self._picks(self.src_pitch, pitch, None), loaded)
        cast = writer.cast(gathered)
        zeros = writer.zeros(cast.length, self.cast.dst.itemsize)
        writer.store(
            writer.shuffle(self._picks(pitch, self.dst_pitch, cast.length), cast, zeros), None
        )
        return writer.source()

    def _picks(self, from_pitch: int, to_pitch: int, gap: int | None) -> list[int | None]:
        return [
            run * from_pitch + place if place < self.length else gap
            for run in range(self.count)
            for place in range(to_pitch)
        ]


@dataclass(frozen=True)
class Transpose:
    """`rows` by `cols` cells, each of `cell` elements that stay together.

    A row is contiguous in the source, and a column in the stage. The offsets table has an entry
    for each row and then for each column. The longer side may be two lanes long.
    """

    cast: Cast
    casts_first: bool
    cell: int
    rows: int
    cols: int
    readable_cols: int  # Reading past `cols` is safe this far, and makes for simpler loads.
    written_rows: int  # Past `rows` a column is padding.
    rows_adjoin: bool = False  # Each row follows the last in the source, as with C = 3.
    cols_adjoin: bool = False  # Each column follows the last in the stage.

    def source(self) -> str:
        return _TransposeWriter(self).source()


class _TransposeWriter:
    """A lane's cells are a row-major matrix. Interleaving its two halves doubles each cell's
    index, modulo the size less one, so log2(rows) such rounds transpose it; undoing log2(cols)
    rounds does the same."""

    def __init__(self, tile: Transpose) -> None:
        self._tile = tile
        self._writer = TileWriter(tile.cast)
        self._itemsize = (tile.cast.dst if tile.casts_first else tile.cast.src).itemsize
        self._lane = LANE_BYTES // self._itemsize
        self._cells = cells = self._lane // tile.cell
        self._origins = [(0, 0)]
        if tile.rows == 2 * cells and not tile.cols_adjoin:
            self._origins.append((cells, 0))
        elif tile.cols == 2 * cells and not tile.rows_adjoin:
            self._origins.append((0, cells))
        self._cols = tile.cols if tile.rows_adjoin else cells
        self._rows = tile.written_rows
        if not tile.cols_adjoin:
            self._rows = min(cells, 1 << (tile.written_rows - 1).bit_length())

    def source(self) -> str:
        vectors = [self._load(index) for index in range(self._rows * self._cols // self._cells)]
        if self._rows & self._rows - 1 == 0:
            for _ in range(self._rows.bit_length() - 1):
                vectors = self._zip(vectors)
        else:
            for _ in range(self._cols.bit_length() - 1):
                vectors = self._unzip(vectors)
        for index, vector in enumerate(vectors):
            self._store(index, vector)
        return self._writer.source()

    def _load(self, index: int) -> Vector:
        tile, writer = self._tile, self._writer
        if not tile.rows_adjoin and index >= tile.rows:
            return writer.zeros(len(self._origins) * self._lane, self._itemsize)
        if tile.rows_adjoin:
            lanes = [writer.load(row, index * self._lane, self._lane) for row, _ in self._origins]
        else:
            length = min(self._lane, tile.readable_cols * tile.cell)
            lanes = [
                writer.slice(writer.load(row + index, col * tile.cell, length), 0, self._lane)
                for row, col in self._origins
            ]
        return writer.cast(writer.join(lanes)) if tile.casts_first else writer.join(lanes)

    def _store(self, index: int, vector: Vector) -> None:
        tile, writer = self._tile, self._writer
        if index * self._cells >= self._rows * tile.cols:
            return
        if not tile.casts_first:
            vector = self._cast_keeping_zeros(index, vector)
        if len(self._origins) == 2 and self._origins[1][0]:
            writer.store(vector, tile.rows + index)
            return
        for lane, (_, first_col) in enumerate(self._origins):
            start = lane * self._lane
            if tile.cols_adjoin:
                piece = writer.slice(vector, start, self._lane)
                writer.store(piece, tile.rows + first_col, index * self._lane)
                continue
            per_lane = self._cells // self._rows
            for col in range(index * per_lane, min((index + 1) * per_lane, tile.cols)):
                skip = col % per_lane * self._rows * tile.cell
                piece = writer.slice(vector, start + skip, tile.written_rows * tile.cell)
                writer.store(piece, tile.rows + first_col + col)

    def _cast_keeping_zeros(self, index: int, vector: Vector) -> Vector:
        tile, cast = self._tile, self._writer.cast(vector)
        if tile.rows == tile.written_rows or "exponent" not in (
            tile.cast.src.kind,
            tile.cast.dst.kind,
        ):
            return cast
        # A scale has no zero, so the cast has turned the padding into something else.
        picks = [
            place
            if (index * self._lane + place % self._lane) // tile.cell % self._rows < tile.rows
            else cast.length
            for place in range(cast.length)
        ]
        zeros = self._writer.zeros(cast.length, tile.cast.dst.itemsize)
        return self._writer.shuffle(picks, cast, zeros)

    def _zip(self, vectors: list[Vector]) -> list[Vector]:
        half, count = self._cells // 2, len(vectors)
        zipped = []
        for low in range(count):
            high = low + count
            picks = [
                side * self._cells + which % 2 * half + cell
                for cell in range(half)
                for side, which in enumerate((low, high))
            ]
            zipped.append(self._pick_cells(picks, vectors[low // 2], vectors[high // 2]))
        return zipped

    def _unzip(self, vectors: list[Vector]) -> list[Vector]:
        count = len(vectors)
        unzipped = []
        for index in range(count):
            halves = (2 * index, 2 * index + 1)
            picks = [
                side * self._cells + cell
                for side, which in enumerate(halves)
                for cell in range(which // count, self._cells, 2)
            ]
            unzipped.append(self._pick_cells(picks, *(vectors[which % count] for which in halves)))
        return unzipped

    def _pick_cells(self, cells: Sequence[int], a: Vector, b: Vector) -> Vector:
        """The same choice of cells in each lane; those of `b` are numbered after those of `a`."""
        size = self._tile.cell
        picks = [
            cell // self._cells * a.length + lane + cell % self._cells * size + element
            for lane in range(0, a.length, self._lane)
            for cell in cells
            for element in range(size)
        ]
        return self._writer.shuffle(picks, a, b)


Tile = Copy | Gather | Repitch | Transpose
