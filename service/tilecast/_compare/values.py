"""A plain tensor that is read a band at a time, so that its size does not matter."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tilecast._buffers import Array
from tilecast._engine.conversion import conversion_for
from tilecast._engine.run import execute
from tilecast._files.reading import Scratch
from tilecast._planner.request import Request
from tilecast._shapes import Shape

_TUNED_CAST_SIZE = 1 << 16


class Values(NamedTuple):
    shape: Shape
    dtype: np.dtype[Any]
    # The flat values from a start to a stop. They may lie in the scratch, and are not written to.
    band: Callable[[int, int, Scratch], Array]

    @classmethod
    def of(cls, array: Array) -> "Values":
        flat = np.ascontiguousarray(array).reshape(-1)
        return cls(array.shape, array.dtype, lambda start, stop, _: flat[start:stop])

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def whole(self) -> Array:
        return self.band(0, self.size, Scratch()).reshape(self.shape)

    def at(self, place: int) -> Array:
        return self.band(place, place + 1, Scratch())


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
    """`astype`, but by our own casts where NumPy's are slow."""
    slow = array.dtype.kind not in "biu" and array.itemsize <= 2
    if not slow or array.size < _TUNED_CAST_SIZE or dtype not in (np.float32, np.float64):
        return array.astype(dtype, copy=False)
    request = Request(src_dtype=array.dtype.name, dst_dtype=dtype.__name__, src_shape=(array.size,))
    result: Array = execute(conversion_for(request), array.reshape(-1))[0]
    return result.reshape(array.shape)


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
