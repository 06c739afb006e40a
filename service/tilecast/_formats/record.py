"""One tensor as a file describes it."""

import dataclasses
from dataclasses import dataclass

from tilecast._engine.conversion import Conversion
from tilecast._formats import npy
from tilecast._shapes import Shape


@dataclass(frozen=True)
class Tensor:
    """What the file does not say is None. A format or dtype may be one that we cannot convert."""

    name: str
    index: int | None  # Its place in a file of many.
    start: int
    nbytes: int
    dtype: str | None = None
    shape: Shape | None = None
    format: str | None = None
    logical_shape: Shape | None = None
    original_format: str | None = None
    original_dtype: str | None = None
    original_shape: Shape | None = None
    npy_header: npy.Header | None = None
    padded: bool = False  # The bytes may run on past the values, as in a dump.

    def after(self, conversion: Conversion) -> "Tensor":
        """The result of `plan`, which remembers the source as its original."""
        src, dst = conversion.src, conversion.dst
        return Tensor(
            self.name, self.index, 0, dst.nbytes or 0, dst.dtype, dst.shape, dst.format,
            dst.logical_shape, src.format, src.dtype, src.shape,
        )  # fmt: skip

    def with_original_of(self, other: "Tensor") -> "Tensor":
        fields = ("original_format", "original_dtype", "original_shape")
        return dataclasses.replace(self, **{field: getattr(other, field) for field in fields})

    def as_its_own_original(self) -> "Tensor":
        return dataclasses.replace(
            self, original_format=self.format, original_dtype=self.dtype, original_shape=self.shape
        )
