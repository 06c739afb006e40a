"""Where each element of a tensor lies in a buffer: the one map from an index to an offset."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from tilecast._layouts.model import Skip, Stage
from tilecast._shapes import Shape
from tilecast_kernels.arithmetic import round_up


class Axis(NamedTuple):
    extent: int
    padded: int
    # (unit, stride) of each digit, from unit 1 upwards.
    digits: tuple[tuple[int, int], ...]
    # Added to a position before it is split into digits. A reversed, ragged axis has one,
    # and so has one that skips places.
    phase: int = 0

    def stride_at(self, unit: int) -> int:
        for digit_unit, stride in reversed(self.digits):
            if digit_unit <= unit:
                return stride * (unit // digit_unit)
        return 0

    def offset(self, position: Any) -> Any:
        """Of one position, or of an array of them."""
        rest, offset = position + self.phase, 0
        for unit, stride in reversed(self.digits):
            offset, rest = offset + rest // unit * stride, rest % unit
        return offset

    def unpadded(self) -> "Axis":
        """Without the padding, and the digits that only the padding steps."""
        if self.extent == self.padded and len(self.digits) == 1:
            return self
        reach = max(self.extent + self.phase, 2)
        digits = tuple(digit for digit in self.digits if digit[0] < reach)
        return Axis(self.extent, self.extent, digits, self.phase)


# What a tensor has in place of a leading axis that it lacks.
NO_AXIS = Axis(1, 1, ((1, 0),))


class Placement(NamedTuple):
    """Strides and offsets count elements."""

    axes: tuple[Axis, ...]
    size: int  # From the first element of the buffer to the last.
    stored_shape: Shape
    stored_strides: Shape
    origin: int = 0  # The offset to which the axes add.

    @property
    def shape(self) -> Shape:
        return tuple(axis.extent for axis in self.axes)

    @property
    def has_holes(self) -> bool:
        """Whether some stored elements are neither data nor the padding of an axis."""
        return math.prod(axis.padded for axis in self.axes) < math.prod(self.stored_shape)

    def offsets(self, index: Sequence[Any]) -> Any:
        """`index` has a position for each axis, or an array of them for many elements."""
        return sum(map(Axis.offset, self.axes, index), self.origin)

    def permuted(self, order: Sequence[int] | None) -> "Placement":
        if order is None:
            return self
        return self._replace(axes=tuple(self.axes[axis] for axis in order))

    def flipped(self, numbers: Iterable[int]) -> "Placement":
        """With these axes reversed. Their padding is left out."""
        axes, origin = list(self.axes), self.origin
        for number in numbers:
            axis = axes[number].unpadded()
            reach = axis.extent + axis.phase
            # Counting down from the end of whole blocks reverses each digit on its own.
            end = round_up(reach, axis.digits[-1][0])
            origin += axis.offset(end - 1 - axis.phase)
            digits = tuple((unit, -stride) for unit, stride in axis.digits)
            axes[number] = axis._replace(digits=digits, phase=end - reach)
        return self._replace(axes=tuple(axes), origin=origin)

    def split_first(self, groups: int | None) -> "Placement | None":
        """The first axis as `groups` equal parts, where it is neither blocked nor padded."""
        if groups is None:
            return self
        first, *rest = self.axes
        if len(first.digits) > 1 or first.padded != first.extent:
            return None
        each, stride = first.extent // groups, first.digits[0][1]
        parts = Axis(groups, groups, ((1, stride * each),)), Axis(each, each, first.digits)
        return self._replace(axes=(*parts, *rest))

    def spread(self, shape: Shape, blocks: Shape) -> "Placement":
        """This tensor as seen from a larger one, whose every block shares one of its elements."""
        axes = []
        for axis, extent, block in zip(self.axes, shape, blocks, strict=True):
            digits = {unit * block: stride for unit, stride in axis.digits if axis.extent > 1}
            axes.append(Axis(extent, extent, _without_seams(digits)).unpadded())
        return self._replace(axes=tuple(axes))


def c_strides(shape: Shape) -> Shape:
    return tuple([math.prod(shape[axis + 1 :]) for axis in range(len(shape))])


def place(stage: Stage, strides: Shape | None = None) -> Placement:
    """`strides` are those of the stored extents, for a buffer that is not C-contiguous."""
    shape, stored = stage.shape, stage.stored_shape
    strides = c_strides(stored) if strides is None else strides
    by_unit: list[dict[int, int]] = [{} for _ in shape]
    padded, skipping = list(shape), []
    for digits, stride in zip(stage.dimensions, strides, strict=True):
        for digit in reversed(digits):
            extent = digit.extent(shape)
            if digit.modulus is None:
                padded[digit.axis] = extent * digit.unit
            if extent > 1:
                known = by_unit[digit.axis]
                known[digit.unit] = known.get(digit.unit, 0) + stride
            if digit.skip:
                skipping.append((digit.axis, digit.skip))
            stride *= extent
    axes = list(map(Axis, shape, padded, map(_without_seams, by_unit)))
    origin, size = origin_and_size(stored, strides)
    for number, skip in skipping:
        axes[number] = _skipping(axes[number], skip)
        origin -= axes[number].offset(0)
    return Placement(tuple(axes), size, stored, strides, origin)


def _skipping(axis: Axis, skip: Skip) -> Axis:
    """As the end of one padded block and the start of the next."""
    block, stride = axis.extent, axis.stride_at(1)
    digits = (1, stride), (block, (block + skip.length) * stride)
    return Axis(block, block, digits, phase=block - skip.start)


def origin_and_size(shape: Shape, strides: Shape) -> tuple[int, int]:
    """How far a view's first element is from its lowest, and how many elements it spans."""
    origin, size = 0, 1
    for extent, stride in zip(shape, strides, strict=True):
        size += (extent - 1) * abs(stride)
        if stride < 0:
            origin -= (extent - 1) * stride
    return origin, size


def _without_seams(strides: dict[int, int]) -> tuple[tuple[int, int], ...]:
    """Drop each digit that only continues the one below it."""
    digits = [(1, strides.pop(1, 0))]
    for unit, stride in sorted(strides.items()):
        if stride * digits[-1][0] != digits[-1][1] * unit:
            digits.append((unit, stride))
    return tuple(digits)
