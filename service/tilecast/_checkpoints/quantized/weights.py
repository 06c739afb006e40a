"""A weight as a checkpoint holds it: one plain tensor, or codes with their side tensors."""

import contextlib
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from tilecast._buffers import Array
from tilecast._checkpoints.quantized.config import FLOATS
from tilecast._checkpoints.quantized.conventions import WHOLE, Convention, Packing
from tilecast._checkpoints.quantized.refusals import inconsistent, not_understood
from tilecast._errors import TilecastError, quote, with_context
from tilecast._files.reading import FileReader, Scratch
from tilecast._formats.record import Tensor
from tilecast._shapes import Shape, show_shape
from tilecast_kernels.arithmetic import ceil_div
from tilecast_kernels.dtypes import DTYPES

_INDEXES = ("int32", "int64")


class Stored(NamedTuple):
    """A tensor, in whichever shard."""

    data: FileReader
    tensor: Tensor

    @property
    def name(self) -> str:
        return self.tensor.name

    @property
    def dtype(self) -> str:
        return self.tensor.dtype or ""

    @property
    def shape(self) -> Shape:
        return self.tensor.shape or ()

    @property
    def is_packed(self) -> bool:
        """By `tilecast pack`, into another layout."""
        return self.tensor.format != self.tensor.original.format

    def read(self, start: int = 0, count: int | None = None, into: Scratch | None = None) -> Array:
        """Flat elements, of the dtype's carrier."""
        dtype = DTYPES[self.dtype]
        nbytes = self.tensor.nbytes if count is None else count * dtype.itemsize
        found = self.data.read(self.tensor.start + start * dtype.itemsize, nbytes, into)
        return found.view(dtype.carrier)

    @contextlib.contextmanager
    def blamed(self) -> Iterator[None]:
        """Say in any refusal which tensor it is about."""
        try:
            yield
        except TilecastError as error:
            self.blame(error)
            raise

    def blame(self, error: TilecastError) -> TilecastError:
        path = str(self.data.path)
        return with_context(error, tensor=self.name, index=self.tensor.index, path=path)


class Sides(NamedTuple):
    convention: Convention
    block: tuple[int, int]  # No larger than the matrix.
    scale: Stored
    zero_point: Stored | None
    global_scale: Stored | None
    group_index: Stored | None
    shape: Stored | None

    @property
    def has_zero_points(self) -> bool:
        """Older tools store zeros beside float codes, and these say nothing."""
        is_whole = self.zero_point is not None and self.zero_point.dtype in ("int8", "int32")
        return is_whole and DTYPES[self.convention.dtype].format is None

    @property
    def tensors(self) -> list[Stored]:
        found = self.scale, self.zero_point, self.global_scale, self.group_index, self.shape
        return [stored for stored in found if stored]


@dataclass(frozen=True)
class Weight:
    name: str
    shape: Shape  # Of its real values.
    stored: Stored  # Its values, or its codes.
    sides: Sides | None = None

    @property
    def is_quantized(self) -> bool:
        return self.sides is not None

    @property
    def stored_as(self) -> str:
        return str(self.sides.convention) if self.sides else self.stored.dtype

    @property
    def path(self) -> Path:
        return self.stored.data.path

    @property
    def tensor(self) -> Tensor:
        return self.stored.tensor

    @property
    def parts(self) -> list[Stored]:
        return [self.stored, *(self.sides.tensors if self.sides else ())]

    @property
    def inputs(self) -> list[FileReader]:
        return [part.data for part in self.parts]

    @property
    def recipe(self) -> str:
        """All that decides its values, besides the files' bytes."""
        places = [(part.data.path.name, part.name) for part in self.parts]
        return repr((places, self.sides and self.sides.convention))


def bind(codes: Stored, convention: Convention, tensors: Mapping[str, Stored]) -> Weight:
    """Find the side tensors. Each must have the dtype and shape that the config implies."""
    if not codes.name.endswith(convention.codes):
        raise _misfit(codes, "looks quantised, but is not named as the config's method names codes")
    stem = codes.name.removesuffix(convention.codes)

    def side(ending: str | None, *, is_needed: bool) -> Stored | None:
        found = tensors.get(stem + ending) if ending else None
        if ending and is_needed and found is None:
            raise inconsistent(
                f"{quote(codes.name)} is quantised, but there is no {quote(stem + ending)}.",
                "If IN is one shard of several, name their folder.",
                place="tensors",
            )
        return found

    _check(codes, [convention.stored_as])
    scale = side(convention.scale, is_needed=True)
    assert scale
    shape = side(convention.shape, is_needed=True)
    *batch, rows, columns = _matrix_shape(codes, convention, shape)
    block = _within(convention.block[0], rows), _within(convention.block[1], columns)
    sides = Sides(
        convention,
        block,
        scale,
        side(convention.zero_point, is_needed=convention.needs_zero_point),
        side(convention.global_scale, is_needed=True),
        side(convention.group_index, is_needed=convention.is_shuffled),
        shape,
    )
    if not (convention.is_symmetric or sides.zero_point):
        raise not_understood(f"tilecast does not read {convention} with zero points.")
    _check_sides(sides, tuple(batch), rows, columns)
    _check_values(sides, columns)
    matrix = (columns, rows) if convention.transposes else (rows, columns)
    return Weight(stem + convention.result, (*batch, *matrix), codes, sides)


def _within(extent: int, whole: int) -> int:
    return max(1, whole if extent == WHOLE else min(extent, whole))


def codes_per_element(convention: Convention) -> int:
    return DTYPES[convention.stored_as].bits // DTYPES[convention.dtype].bits


def _matrix_shape(codes: Stored, convention: Convention, recorded: Stored | None) -> Shape:
    shape, each = codes.shape, codes_per_element(convention)
    match convention.packing, shape:
        case Packing.ROWS, [*batch, rows, elements] if recorded is None:
            return (*batch, rows, elements * each)
        case Packing.ROWS, [*batch, rows, elements] if recorded is not None:
            _check(recorded, _INDEXES, (len(shape),))
            *leading, columns = true_shape = tuple(map(int, recorded.read()))
            if leading != [*batch, rows] or columns < 0 or ceil_div(columns, each) != elements:
                held = f"{quote(codes.name)} is {show_shape(shape)}"
                raise _misfit(recorded, f"says {quote(true_shape)}, but {held}")
            return true_shape
        case Packing.ROW_BLOCKS, [*batch, rows, groups, 16]:
            return (*batch, rows, groups * 32)
        case Packing.WORDS_ALONG_K, [words, rows]:
            return rows, words * each
        case Packing.WORDS_ALONG_N, [columns, words]:
            return words * each, columns
    raise _misfit(codes, f"has the shape {show_shape(shape)}, which is not that of its method")


def _check_sides(sides: Sides, batch: Shape, rows: int, columns: int) -> None:
    convention, each = sides.convention, codes_per_element(sides.convention)
    bands, groups = ceil_div(rows, sides.block[0]), ceil_div(columns, sides.block[1])
    if convention.is_in_columns:
        _check(sides.scale, convention.scale_dtypes, (groups, rows))
        _check(sides.zero_point, ["int32"], (groups, ceil_div(rows, each)))
    else:
        grids: list[Shape] = [(*batch, bands, groups)]
        if groups == 1:
            grids.append((*batch, bands))
        if bands == groups == 1:
            grids += [batch, (), (1,), (1, 1)]
        _check(sides.scale, convention.scale_dtypes, *grids)
        if is_in_words(sides.zero_point, convention):
            _check(sides.zero_point, ["int32"], (*batch, ceil_div(bands, each), groups))
        else:
            _check(sides.zero_point, ["int8", "int32", "float8_e4m3fn", *FLOATS], *grids)
    _check(sides.global_scale, FLOATS, (), (1,))
    _check(sides.group_index, _INDEXES, (columns,))


def _check_values(sides: Sides, columns: int) -> None:
    """Those of the small side tensors on which the reading of the others depends."""
    if sides.zero_point and not sides.has_zero_points and sides.zero_point.read().view("u1").any():
        fault = f"{quote(sides.zero_point.name)} is not zero, though the codes or it are floats."
        raise sides.zero_point.blame(not_understood(fault))
    if sides.global_scale and not _is_positive(sides.global_scale):
        raise _misfit(sides.global_scale, "is not a finite number above zero")
    if sides.group_index and (index := sides.group_index.read()).size:
        groups = ceil_div(columns, sides.block[1])
        is_unset = (index == -1).all() and not sides.convention.is_shuffled
        if not is_unset and not 0 <= index.min() <= index.max() < groups:
            raise _misfit(sides.group_index, f"names a group that is not one of the {groups}")


def _is_positive(stored: Stored) -> bool:
    dtype = DTYPES[stored.dtype]
    return 0 < int(stored.read().view(dtype.raw)[0]) <= dtype.floating.largest


def has_doubtful_zero_points(weight: Weight) -> bool:
    """GPTQ stores each less 1, so all ones is either 0 or past the greatest code."""
    sides = weight.sides
    if not (sides and sides.zero_point and sides.convention.packing is Packing.WORDS_ALONG_K):
        return False
    convention, stored = sides.convention, sides.zero_point.read().view("u1")
    codes = DTYPES[convention.dtype]
    points = (stored & 0x0F, stored >> 4) if codes.bits == 4 else (stored,)
    if convention.is_symmetric:
        return any((each != codes.sign_bit - convention.zero_point_offset).any() for each in points)
    ones = codes.integer_range[1]
    return bool(convention.zero_point_offset) and any((each == ones).any() for each in points)


def is_in_words(zero_point: Stored | None, convention: Convention) -> bool:
    return zero_point is not None and zero_point.dtype == convention.stored_as == "int32"


def _check(stored: Stored | None, dtypes: Collection[str], *shapes: Shape) -> None:
    if stored is None:
        return
    if stored.is_packed:
        raise _misfit(stored, f"has been packed to {stored.tensor.format}", "Unpack it first.")
    if stored.dtype not in dtypes:
        raise _misfit(stored, f"is {stored.dtype}, where the config implies {' or '.join(dtypes)}")
    if shapes and stored.shape not in shapes:
        raise _misfit(
            stored,
            f"has the shape {show_shape(stored.shape)}, where the config implies "
            f"{show_shape(shapes[0])}",
            "Check that config.json belongs to these weights. A block size is never guessed.",
        )


def _misfit(stored: Stored, fault: str, hint: str | None = None) -> TilecastError:
    return stored.blame(inconsistent(f"{quote(stored.name)} {fault}.", hint, place="tensors"))
