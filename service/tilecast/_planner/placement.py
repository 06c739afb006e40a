"""Where each element of a tensor lies in a buffer, and the loop nest between two such maps."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from tilecast._layouts.model import Stage
from tilecast._shapes import Shape
from tilecast_kernels.arithmetic import ceil_div
from tilecast_kernels.nest import Bound, Loop, Nest


class Axis(NamedTuple):
    extent: int
    padded: int
    # (unit, stride) of each digit, from unit 1 upwards.
    digits: tuple[tuple[int, int], ...]

    def stride_at(self, unit: int) -> int:
        digit_unit, stride = max(digit for digit in self.digits if digit[0] <= unit)
        return stride * (unit // digit_unit)


class Placement(NamedTuple):
    axes: tuple[Axis, ...]
    size: int

    @property
    def shape(self) -> Shape:
        return tuple(axis.extent for axis in self.axes)

    def permuted(self, order: Sequence[int]) -> "Placement":
        return self._replace(axes=tuple(self.axes[axis] for axis in order))

    def split_first(self, groups: int | None) -> "Placement | None":
        """The first axis as `groups` equal parts, where it is neither blocked nor padded."""
        if groups is None:
            return self
        (extent, padded, digits), *rest = self.axes
        if len(digits) > 1 or padded != extent:
            return None
        each, stride = extent // groups, digits[0][1]
        parts = Axis(groups, groups, ((1, stride * each),)), Axis(each, each, digits)
        return self._replace(axes=(*parts, *rest))


def c_strides(shape: Shape) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def place(stage: Stage, strides: Shape | None = None) -> Placement:
    """`strides` are those of the stored extents, for a buffer that is not C-contiguous."""
    shape, stored = stage.shape, stage.stored_shape
    strides = c_strides(stored) if strides is None else strides
    by_unit: list[dict[int, int]] = [{} for _ in shape]
    padded = list(shape)
    for digits, stride in zip(stage.dimensions, strides, strict=True):
        for digit in reversed(digits):
            extent = digit.extent(shape)
            if digit.modulus is None:
                padded[digit.axis] = extent * digit.unit
            if extent > 1:
                known = by_unit[digit.axis]
                known[digit.unit] = known.get(digit.unit, 0) + stride
            stride *= extent
    axes = zip(shape, padded, map(_without_seams, by_unit), strict=True)
    span = 1 + sum((extent - 1) * stride for extent, stride in zip(stored, strides, strict=True))
    return Placement(tuple(itertools.starmap(Axis, axes)), span)


def _without_seams(strides: dict[int, int]) -> tuple[tuple[int, int], ...]:
    """Drop each digit that only continues the one below it."""
    digits = [(1, strides.get(1, 0))]
    for unit, stride in sorted(strides.items()):
        if stride * digits[-1][0] != digits[-1][1] * unit:
            digits.append((unit, stride))
    return tuple(digits)


def nest_between(src: Placement, dst: Placement) -> Nest | None:
    """None where the blocks of an axis do not divide each other, which strides cannot express."""
    loops, bounds = [], []
    # Aligned at the last axis: a matrix layout gives a vector a leading axis of extent 1.
    pairs = itertools.zip_longest(src.axes[::-1], dst.axes[::-1], fillvalue=Axis(1, 1, ((1, 0),)))
    for index, (read, write) in enumerate(pairs):
        # A source digit that starts past the data is never stepped.
        read = read._replace(digits=tuple(d for d in read.digits if d[0] < max(read.extent, 2)))
        units = sorted({unit for unit, _ in read.digits + write.digits})
        if any(upper % lower for lower, upper in itertools.pairwise(units)):
            return None
        for unit, upper in zip(units, [*units[1:], write.padded], strict=True):
            extent = ceil_div(upper, unit)
            loops.append(Loop(extent, read.stride_at(unit), write.stride_at(unit), index, unit))
        bounds.append(Bound(write.extent, write.padded))
    sparse = math.prod(axis.padded for axis in dst.axes) < dst.size
    return Nest(tuple(loops), tuple(bounds), src.size, dst.size, sparse)
