"""Every layout in which a run of stored values could hold a plain tensor, by its size alone."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tilecast._buffers import Array
from tilecast._dtypes import packed_nbytes
from tilecast._layouts.catalogue import CATALOGUE, COMMON_ORDERS, LISTED_NAMES
from tilecast._layouts.model import GENERIC_AXES, Layout
from tilecast._layouts.parse import parse_format, with_default_c0
from tilecast._layouts.placement import place
from tilecast._layouts.stages import stages, stored_shape
from tilecast._layouts.storage import Storage, storage_of
from tilecast._shapes import Shape
from tilecast_kernels.arithmetic import round_up
from tilecast_kernels.dtypes import DType

_MAX_PERMUTED_RANK = 5
_BLOCK_SIZES = (16, 32, 8, 4, 64, 2)
_ALIGNMENTS = (16, 32, 64, 128, 256, 512, 1024, 4096)
_LONGEST_GAP = 64  # In values. Longer ones are tried only where they align the rows.
_LONGEST_SURPLUS = 4096  # Bytes of a header, or of padding after the values.
# These need a layer's sizes, or only pad their rows, which a pitch says more plainly.
_NOT_TRIED = ("FRACTAL_ZN_RNN", "ND_RNN_BIAS", "DLA_LINEAR", "DLA_HWC4")


class Guess(NamedTuple):
    layout: Layout
    order: Layout  # The plain tensor's.
    logical_shape: Shape
    dtype: DType
    offset: int | None = None  # In bytes, if more is stored than the tensor.

    @property
    def shape(self) -> Shape:
        return stored_shape(self.layout, self.logical_shape)

    @property
    def storage(self) -> Storage:
        return storage_of(self.layout, self.dtype, self.shape, "src_format")

    @property
    def start(self) -> int:
        """In values."""
        return (self.offset or 0) * 8 // self.dtype.bits

    def with_option(self, option: str) -> "Guess":
        return self._replace(layout=parse_format(f"{self.layout.text}:{option}"))

    def places(self, index: tuple[Array, ...]) -> Array:
        """Where the values that have these indexes in the plain tensor are stored."""
        if not self.order.positional and not self.layout.positional:
            index = tuple(index[self.order.stored_order.index(axis)] for axis in range(len(index)))
        places = np.ravel_multi_index(index, self.logical_shape)
        *folds, last = stages(self.layout, self.logical_shape)
        for stage in folds:
            places = place(stage).offsets(np.unravel_index(places, stage.shape))
        places = place(last, self.storage.pitches).offsets(np.unravel_index(places, last.shape))
        return np.asarray(self.start + places)


def guess_for(layout: Layout, order: Layout, dtype: DType, shape: Shape) -> Guess | None:
    """None where the layout cannot hold a plain tensor of this order and shape."""
    if layout.positional:
        return Guess(layout, order, shape, dtype)
    if layout.axes != order.axes:
        return None
    logical = tuple(shape[order.stored_order.index(axis)] for axis in range(len(shape)))
    return None if layout.fold == "c04" and logical[1] > 4 else Guess(layout, order, logical, dtype)


def guesses(
    count: int, dtype: DType, shape: Shape, format: str, *, is_raw: bool
) -> Iterator[Guess]:
    """For `count` stored values, and a plain tensor of this shape. The likeliest come first."""
    dense = [(guess, math.prod(guess.shape)) for guess in _dense(dtype, shape, format)]
    nbytes = packed_nbytes(dtype, count)
    yield from (guess for guess, size in dense if packed_nbytes(dtype, size) == nbytes)
    for guess, size in dense:
        surplus = nbytes - packed_nbytes(dtype, size)
        if is_raw and 0 < surplus <= _LONGEST_SURPLUS:
            yield guess._replace(offset=0)
            yield guess._replace(offset=surplus)
        if surplus > 0 and guess.layout.name in LISTED_NAMES:
            yield from _with_gaps(guess, count)


def cut_short(read_as: Guess) -> Iterator[Guess]:
    """The values have the dense size, but may be the start of a buffer with longer rows."""
    if (row := _row_size(read_as)) is None:
        return
    itemsize = read_as.dtype.itemsize
    pitches = {(row + gap) * itemsize for gap in range(1, _LONGEST_GAP + 1)}
    pitches |= {round_up(row * itemsize, alignment) for alignment in _ALIGNMENTS}
    for pitch in sorted(pitches - {row * itemsize}):
        yield read_as.with_option(f"pitch={pitch}")


def _dense(dtype: DType, shape: Shape, format: str) -> Iterator[Guess]:
    seen = set()  # Vendors have many names for one layout.
    for layout, order in _pairs(dtype, len(shape), format):
        if (guess := guess_for(layout, order, dtype, shape)) is None:
            continue
        key = layout.dimensions(max(len(shape), len(layout.axes))), layout.fold == "c04", order
        if key not in seen:
            seen.add(key)
            yield guess


def _pairs(dtype: DType, rank: int, format: str) -> Iterator[tuple[Layout, Layout]]:
    """A plain tensor with no axis names may be in any usual order."""
    common = [parse_format(name) for name in COMMON_ORDERS if len(name) == rank and "O" not in name]
    given = parse_format(format)
    named = common if given.positional else [given]
    yield from ((layout, order) for order in named for layout in common)
    yield parse_format("ND"), given
    for layout in _blocked(dtype):
        yield from ((layout, order) for order in ([given] if layout.positional else named))
    if 1 < rank <= _MAX_PERMUTED_RANK:
        base = named[0] if named else parse_format(GENERIC_AXES[:rank])
        letters = base.axes.upper() if base.named else base.axes
        yield from ((parse_format("".join(each)), base) for each in itertools.permutations(letters))


def _blocked(dtype: DType) -> Iterator[Layout]:
    layouts = [entry.layout for entry in CATALOGUE if entry.layout.blocked]
    layouts = [layout for layout in layouts if layout.name not in _NOT_TRIED]
    for layout in layouts:
        if "c0" not in layout.options or layout.c0_default:
            yield with_default_c0(layout, dtype, "src_format")
            if "transposed" in layout.options:
                yield with_default_c0(
                    parse_format(f"{layout.name}:transposed=1"), dtype, "src_format"
                )
    for c0, layout in itertools.product(_BLOCK_SIZES, layouts):
        if "c0" in layout.options:
            yield parse_format(f"{layout.name}:c0={c0}")


def _row_size(guess: Guess) -> int | None:
    """In values. None for a tensor that cannot have gaps."""
    layout, shape = guess.layout, guess.shape
    if not layout.has_rows or len(shape) < 2 or guess.dtype.bits < 8 or any(layout.gaps):
        return None
    rows = len(shape) - 2 if layout.row_dimension is None else layout.row_dimension
    return math.prod(shape[rows + 1 :])


def _with_gaps(dense: Guess, count: int) -> Iterator[Guess]:
    """After its rows or its planes. The last gap may be missing."""
    row = _row_size(dense)
    if row is None or (rows := math.prod(dense.shape) // row) < 2:
        return
    pitches = {count // rows, (count - row) // (rows - 1)} - {row}
    options = [f"pitch={pitch * dense.dtype.itemsize}" for pitch in sorted(pitches)]
    if not dense.layout.blocked and count < 2 * rows * row:
        options += [f"plane_align={alignment}" for alignment in _ALIGNMENTS]
    for guess in map(dense.with_option, options):
        storage = guess.storage
        if count in (storage.size, storage.span):
            yield guess
