"""One tensor as a file describes it."""

import dataclasses
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

from tilecast._engine.conversion import Conversion
from tilecast._errors import TilecastError
from tilecast._formats import npy
from tilecast._shapes import Shape


class Original(NamedTuple):
    """What a tensor was before it was packed. A dump may record only a part of it."""

    format: str | None = None
    dtype: str | None = None
    shape: Shape | None = None


@dataclass(frozen=True)
class Tensor:
    """What the file does not say is None. A format or dtype may be one that we cannot convert."""

    name: str
    index: int | None  # Its place in a file of many.
    start: int
    nbytes: int
    dtype: str | None = None
    shape: Shape | None = None
    _: KW_ONLY
    format: str | None = None
    logical_shape: Shape | None = None
    original: Original = dataclasses.field(default_factory=Original)

    def after(self, conversion: Conversion) -> "Tensor":
        """The result of the conversion, which remembers the source as its original."""
        src, dst = conversion.src, conversion.dst
        return Tensor(
            self.name,
            self.index,
            start=0,
            nbytes=dst.nbytes or 0,
            dtype=dst.dtype,
            shape=dst.shape,
            format=dst.format,
            logical_shape=dst.logical_shape,
            original=Original(src.format, src.dtype, src.shape),
        )

    def as_its_own_original(self) -> "Tensor":
        return dataclasses.replace(self, original=Original(self.format, self.dtype, self.shape))


@dataclass(frozen=True, kw_only=True)
class NpyTensor(Tensor):
    """It may be in Fortran order or big-endian, and a 4-bit value takes a whole byte."""

    header: npy.Header

    @classmethod
    def of(cls, name: str, index: int | None, start: int, header: npy.Header) -> "NpyTensor":
        dtype = None if header.dtype.kind == "V" else header.dtype.name
        return cls(name, index, start, header.nbytes, dtype, header.shape, header=header)


@dataclass(frozen=True, kw_only=True)
class UnreadableTensor(Tensor):
    """It is listed with the file's other tensors, and refused only if it is used."""

    error: TilecastError
