"""Where a buffer has room that is no part of its tensor: after a row, or after a plane."""

import functools
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from tilecast._layouts.placement import c_strides
from tilecast._layouts.storage import Storage
from tilecast._shapes import Shape
from tilecast_kernels.dtypes import DType


class DrawnAxis(NamedTuple):
    """A stored extent with the gap after it, or several where the gap is no whole number of steps.

    Rows of 5 pixels of 3 channels in a pitch of 16 are one axis, of which 15 places are used.
    """

    stored: range
    strides: Shape  # Of those stored extents, in places of this axis.
    step: int  # From one place to the next.
    used: int
    extent: int


@dataclass(frozen=True)
class Spacing:
    """Everything counts values, so a byte of 4-bit pairs is two."""

    shape: Shape
    strides: Shape
    size: int

    @functools.cached_property
    def drawn_axes(self) -> list[DrawnAxis]:
        """Their extents multiply to `size`. The last is for a gap after every element."""
        axes, first = [], 0
        outer_strides = (self.size, *self.strides)
        for last, step in enumerate((*self.strides, 1)):
            if all(stride % step == 0 for stride in outer_strides[: last + 1]):
                stored = range(first, min(last + 1, len(self.shape)))
                strides = tuple(self.strides[k] // step for k in stored)
                used = 1 + sum((self.shape[k] - 1) * self.strides[k] // step for k in stored)
                axes.append(DrawnAxis(stored, strides, step, used, outer_strides[first] // step))
                first = last + 1
        return axes

    @property
    def drawn_shape(self) -> Shape:
        return tuple(axis.extent for axis in self.drawn_axes)

    @property
    def gaps(self) -> int:
        return self.size - math.prod(self.shape)

    @property
    def first_gap(self) -> int:
        """Its offset; the size where there is none."""
        run = 1
        for extent, stride in zip(self.shape[::-1], self.strides[::-1], strict=True):
            if stride != run:
                break
            run *= extent
        return run

    def without_gaps(self, offsets: Any) -> tuple[Any, Any]:
        """Each offset as it would be with no gaps, and whether it is itself in one."""
        rest, dense, in_gap = offsets, offsets * 0, offsets < 0
        for extent, stride, step in zip(
            self.shape, self.strides, c_strides(self.shape), strict=True
        ):
            position, rest = divmod(rest, stride)
            dense, in_gap = dense + position * step, in_gap | (position >= extent)
        return dense, in_gap | (rest > 0)


def spacing_of(shape: Shape, storage: Storage, dtype: DType) -> Spacing:
    if dtype.single and shape:
        strides = (*(2 * stride for stride in storage.strides[:-1]), 1)
        return Spacing(shape, strides, 2 * storage.size)
    return Spacing(shape, storage.strides, storage.size)
