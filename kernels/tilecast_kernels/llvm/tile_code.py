"""The register tiles. Each reads source elements, casts them, and writes them.

Transposes shuffle only within 16-byte lanes, which is one instruction on x86 and Arm alike, and
work on two lanes at once. They do so before or after the cast, mostly at its narrower end.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from tilecast_kernels.arithmetic import ceil_div, ceil_power_of_two, floor_power_of_two
from tilecast_kernels.casts.policy import Cast
from tilecast_kernels.llvm.records import LINE_BYTES
from tilecast_kernels.llvm.tile_writer import TileWriter
from tilecast_kernels.llvm.vector_ir import PADDING, Vector

LANE_BYTES = 16
VECTOR_BYTES = 64


def _zeros(length: int, itemsize: int) -> Vector:
    return Vector("zeroinitializer", f"i{8 * itemsize}", (PADDING,) * length)


@dataclass(frozen=True)
class Fill:
    """`length` zeros."""

    length: int

    def write(self, writer: TileWriter) -> None:
        writer.store(_zeros(self.length, writer.cast.dst.itemsize), None)


@dataclass(frozen=True)
class Runs:
    """`count` runs of `length` elements, each contiguous in the result, cast as one vector.

    With a pitch, the runs lie that many elements apart on that side, and in the result padding
    fills the rest of the pitch. Without one, the offsets table places them: it has an entry for
    each run in the source, and then for each in the result.
    """

    length: int
    step: int = 1  # From one element to the next in the source.
    count: int = 1
    src_pitch: int | None = 0
    dst_pitch: int | None = 0

    def prefetches(self, cast: Cast) -> bool:
        """A tile that loads most of a line at once does, more evenly than the pipeline could."""
        if self.src_pitch is None:
            return False
        loaded = max(self.length * abs(self.step), self.count * abs(self.src_pitch))
        return 2 * loaded * cast.src.itemsize > LINE_BYTES

    def write(self, writer: TileWriter) -> None:
        runs, length = range(self.count), self.length
        places = [index * self.step for index in range(length)]
        if self.src_pitch is None:
            loaded = writer.join([writer.load(run, places) for run in runs])
        else:
            places = [run * self.src_pitch + place for run in runs for place in places]
            if self.prefetches(writer.cast):
                writer.prefetch(places)
            loaded = writer.load(None, places)
        result = writer.converted(loaded._replace(holds=tuple(range(loaded.length))))
        if self.dst_pitch is None:
            for run in runs:
                writer.store(writer.slice(result, run * length, length), self.count + run)
            return
        picks = [
            run * length + index if index < length else PADDING
            for run in runs
            for index in range(max(length, self.dst_pitch))
        ]
        writer.store(writer.padded(picks, result), None)


@dataclass(frozen=True)
class Transpose:
    """`rows` by `cols` cells, each of `cell` elements that stay together.

    A row lies together in the source, and a column in the result. The offsets table has an entry
    for each row and then for each column. The longer side may be two lanes long.
    """

    casts_first: bool
    cell: int
    rows: int
    cols: int
    readable_cols: int  # Reading past `cols` is safe this far, and makes for simpler loads.
    written_rows: int  # Past `rows` a column is padding.
    element_step: int  # In the source, within a cell: 1 or -1.
    col_step: int  # In the source.
    row_step: int | None  # Where each row adjoins the last in the source, as with C = 3.
    cols_adjoin: bool  # Each column follows the last in the result.

    def write(self, writer: TileWriter) -> None:
        _TransposeWriter(self, writer).write()


class _TransposeWriter:
    """A lane's cells are a row-major matrix. Interleaving its two halves doubles each cell's
    index, modulo the size less one, so log2(rows) such rounds transpose it; undoing log2(cols)
    rounds does the same."""

    def __init__(self, tile: Transpose, writer: TileWriter) -> None:
        self._tile, self._writer = tile, writer
        self._itemsize = (writer.cast.dst if tile.casts_first else writer.cast.src).itemsize
        self._lane = LANE_BYTES // self._itemsize
        self._cells = cells = self._lane // tile.cell
        self._rows_adjoin = tile.row_step is not None
        self._first_rows = range(0, 1 if tile.cols_adjoin else tile.rows, cells)
        self._first_cols = range(0, 1 if self._rows_adjoin else tile.cols, cells)
        # The first row and column of each lane's matrix.
        self._origins = [(row, col) for col in self._first_cols for row in self._first_rows]
        self._cols = tile.cols if self._rows_adjoin else cells
        self._rows = tile.written_rows
        if not tile.cols_adjoin:
            self._rows = min(cells, ceil_power_of_two(tile.written_rows))

    def write(self) -> None:
        count = self._rows * self._cols // self._cells
        with_data = count if self._rows_adjoin else min(count, self._tile.rows)
        vectors = [self._load(index) for index in range(with_data)]
        if self._tile.casts_first:
            vectors = self._converted(vectors)
        vectors += [_zeros(vectors[0].length, self._itemsize)] * (count - with_data)
        if self._rows == floor_power_of_two(self._rows):
            for _ in range(self._rows.bit_length() - 1):
                vectors = self._zip(vectors)
        else:
            for _ in range(self._cols.bit_length() - 1):
                vectors = self._unzip(vectors)
        vectors = vectors[: ceil_div(self._rows * self._tile.cols, self._cells)]
        if not self._tile.casts_first:
            vectors = self._converted(vectors)
        for index, vector in enumerate(vectors):
            self._store(index, vector)

    def _converted(self, vectors: list[Vector]) -> list[Vector]:
        """A cast that works on narrow values takes several vectors at once, to fill a register."""
        writer, length = self._writer, vectors[0].length
        most = max(1, VECTOR_BYTES // (length * writer.narrowest_itemsize))
        results: list[Vector] = []
        while left := len(vectors) - len(results):
            # Only a power of two: LLVM 20 aborts on some vectors that are three registers long.
            batch = vectors[len(results) :][: floor_power_of_two(min(most, left))]
            result = writer.converted(writer.join(batch))
            results += [writer.slice(result, at * length, length) for at in range(len(batch))]
        return results

    def _load(self, index: int) -> Vector:
        """Vector `index` of the row-major matrix in each lane."""
        tile, writer = self._tile, self._writer
        lanes = []
        for row, col in self._origins:
            if self._rows_adjoin:
                numbers = range(index * self._cells, (index + 1) * self._cells)
                lanes.append(self._load_cells(row, [divmod(each, tile.cols) for each in numbers]))
            else:
                cols = range(col, col + min(self._cells, tile.readable_cols))
                lanes.append(self._load_cells(row + index, [(0, each) for each in cols]))
        return writer.join(lanes)

    def _load_cells(self, first_row: int, cells: list[tuple[int, int]]) -> Vector:
        """One lane, of cells given by their column and by their row from `first_row` on."""
        tile = self._tile
        places, holds = [], []
        for row, col in cells:
            start = row * (tile.row_step or 0) + col * tile.col_step
            number = ((first_row + row) * tile.cols + col) * tile.cell
            for element in range(tile.cell):
                places.append(start + element * tile.element_step)
                holds.append(number + element if col < tile.cols else None)
        return self._writer.slice(self._writer.load(first_row, places, holds), 0, self._lane)

    def _store(self, index: int, vector: Vector) -> None:
        tile, writer = self._tile, self._writer
        height = len(self._first_rows) * self._lane
        for number, first_col in enumerate(self._first_cols):
            start = number * height
            if height > self._lane:
                writer.store(writer.slice(vector, start, height), tile.rows + first_col + index)
                continue
            if tile.cols_adjoin:
                piece = writer.slice(vector, start, self._lane)
                writer.store(piece, tile.rows + first_col, index * self._lane)
                continue
            per_lane = self._cells // self._rows
            for col in range(index * per_lane, min((index + 1) * per_lane, tile.cols)):
                skip = col % per_lane * self._rows * tile.cell
                piece = writer.slice(vector, start + skip, tile.written_rows * tile.cell)
                writer.store(piece, tile.rows + first_col + col)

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
