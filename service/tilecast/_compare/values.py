"""A plain tensor that is read a band at a time, so that its size does not matter."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tilecast._arrays import CarrierArrays
from tilecast._buffers import Array
from tilecast._engine.conversion import conversion_for
from tilecast._engine.run import execute
from tilecast._files.reading import Scratch
from tilecast._planner.request import Request
from tilecast._shapes import Shape
from tilecast_kernels.dtypes import DTYPES, DType

_TUNED_CAST_SIZE = 1 << 16
# The flat values from a start to a stop. They may lie in the scratch, and are not written to.
Band = Callable[[int, int, Scratch], Array]


class Values(NamedTuple):
    """Dtypes that NumPy lacks stay bits until they are looked at: ml_dtypes is slow to load."""

    shape: Shape
    stored: DType
    bits: Band  # As the stored dtype's carrier.

    @classmethod
    def of(cls, array: Array, dtype: DType | None = None) -> "Values":
        dtype = dtype or DTYPES[array.dtype.name]
        flat = np.ascontiguousarray(array).reshape(-1).view(dtype.carrier)
        return cls(array.shape, dtype, lambda start, stop, _: flat[start:stop])

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        """Of the numbers that the methods give."""
        return _holder(self.stored).numpy

    def band(self, start: int, stop: int, scratch: Scratch) -> Array:
        return as_numbers(self.bits(start, stop, scratch), self.stored)

    def with_band(self, band: Band) -> "Values":
        return Values(self.shape, _holder(self.stored), band)

    def whole(self) -> Array:
        return self.band(0, self.size, Scratch()).reshape(self.shape)

    def at(self, place: int) -> Array:
        return self.band(place, place + 1, Scratch())


def _holder(dtype: DType) -> DType:
    if dtype.in_numpy:
        return dtype
    return DTYPES["int8" if dtype.kind in ("int", "uint") else "float32"]


def as_numbers(bits: Array, dtype: DType) -> Array:
    """In a dtype of NumPy's own, which holds them exactly."""
    return bits if dtype.in_numpy else _cast(bits, dtype.name, _holder(dtype).name)


def _cast(array: Array, src: str, dst: str) -> Array:
    conversion = conversion_for(Request(src_dtype=src, dst_dtype=dst, src_shape=(array.size,)))
    result: Array = execute(conversion, array.reshape(-1), arrays=CarrierArrays())[0]
    return result.reshape(array.shape)


def wide_dtype(*dtypes: np.dtype[Any]) -> type[np.generic]:
    """The type that holds any value of these exactly."""
    if any(dtype.kind == "c" for dtype in dtypes):
        return np.complex128
    # float64 would make neighbours of 2^53 equal.
    long = any(dtype.kind in "iu" and dtype.itemsize == 8 for dtype in dtypes)
    return np.longdouble if long else np.float64


def fits_float32(dtype: np.dtype[Any]) -> bool:
    return dtype.itemsize <= 2 or dtype == np.float32


def widened(array: Array, dtype: type[np.generic]) -> Array:
    """`astype` to a float, but by our own cast where NumPy's is slow."""
    if array.dtype == np.float16 and array.size >= _TUNED_CAST_SIZE:
        return _cast(array, "float16", dtype.__name__)
    return array.astype(dtype, copy=False)


class Slab(NamedTuple):
    """A box of a tensor that is also one run of its flat values."""

    start: int
    corner: Shape
    shape: Shape


def slabs(shape: Shape, limit: int) -> Iterator[Slab]:
    """The boxes of at most `limit` values that make up a tensor of rank 1 or more, in order."""
    axis = next(axis for axis in range(len(shape)) if math.prod(shape[axis + 1 :]) <= limit)
    inner = shape[axis + 1 :]
    step, start = limit // math.prod(inner), 0
    for outer in np.ndindex(*shape[:axis]):
        for first in range(0, shape[axis], step):
            extents = (*[1] * axis, min(step, shape[axis] - first), *inner)
            yield Slab(start, (*outer, first, *[0] * len(inner)), extents)
            start += math.prod(extents)
