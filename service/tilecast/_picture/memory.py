"""One side of a transfer as a map between logical indices and offsets, in both directions."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tilecast._layouts.model import Digit, Stage
from tilecast._layouts.placement import Placement, c_strides, place
from tilecast._layouts.stages import stages
from tilecast._picture.gaps import Spacing
from tilecast._planner.axes import Side
from tilecast._shapes import Shape

Integers = np.ndarray[Any, np.dtype[np.int64]]
Flags = np.ndarray[Any, np.dtype[np.bool_]]
# One entry for each axis: an integer, or an array of them for many elements at once.
Index = Sequence[Any]


def offset_terms(placement: Placement) -> Iterator[tuple[Digit, int]]:
    """The digits whose multiples add up to an offset, each with its stride."""
    for number, axis in enumerate(placement.axes):
        moduli = [*(unit for unit, _ in axis.digits[1:]), None]
        for (unit, stride), modulus in zip(axis.digits, moduli, strict=True):
            if stride:
                yield Digit(number, unit, modulus), stride


def stored_digits(stage: Stage) -> list[tuple[Digit, int]]:
    """Every digit in stored order with its stride; one on a diagonal comes twice."""
    digits = [digit for dimension in stage.dimensions for digit in dimension]
    strides = c_strides(tuple(digit.extent(stage.shape) for digit in digits))
    return list(zip(digits, strides, strict=True))


def combinations(positions: Sequence[Integers], strides: Shape) -> Integers:
    """The offset of every choice of one position on each axis, in rising order."""
    offsets = np.zeros(1, np.int64)
    for chosen, stride in zip(positions, strides, strict=True):
        offsets = np.add.outer(offsets, chosen * stride).ravel()
    return offsets


def _unravel(offsets: Integers, shape: Shape) -> list[Integers]:
    return [offsets // step % extent for extent, step in zip(shape, c_strides(shape), strict=True)]


class Memory:
    """Indices are the source's, on the axes that both sides share. Offsets count values, and
    count the gaps too. Nothing here grows with the tensor."""

    def __init__(self, side: Side, shared: Shape, spacing: Spacing, flips: Shape = ()) -> None:
        self.side, self.shared, self.spacing, self.flips = side, shared, spacing, flips
        self.stages = stages(side.layout, side.to_logical(shared))
        *folds, last = self.stages
        self.placements = [*map(place, folds), place(last, spacing.strides)]

    @property
    def group_size(self) -> int:
        return self.shared[0] // (self.side.layout.groups or 1)

    def flipped(self, index: Index) -> list[Any]:
        """From the source's index of an element to this side's, and back."""
        return [
            self.shared[axis] - 1 - position if axis in self.flips else position
            for axis, position in enumerate(index)
        ]

    def own_axes(self, index: Index, zero: Any) -> list[Any]:
        """In the layout's order of axes, with `zero` for the one row that a vector is."""
        own = index if self.side.order is None else self.side.to_logical(tuple(index))
        return [zero] * (len(self.stages[0].shape) - len(own)) + list(own)

    def shared_axis(self, own_axis: int) -> int | None:
        """None for a vector's one row, and for a group axis that only this side has."""
        shared: list[int | None] = self.own_axes(range(len(self.shared)), None)
        return shared[own_axis]

    def _own_index(self, index: Index, zero: Any) -> list[Any]:
        index = self.flipped(index)
        if self.side.splits_groups:
            index = [*divmod(index[0], self.group_size), *index[1:]]
        return self.own_axes(index, zero)

    def offsets(self, index: Integers) -> Integers:
        """`index` has a row for each axis and a column for each element."""
        zero = np.zeros(index.shape[1], np.int64)
        first, *later = self.placements
        offsets: Integers = zero + first.offsets(self._own_index([*index], zero))
        for placement in later:
            offsets = zero + placement.offsets(_unravel(offsets, placement.shape))
        return offsets

    def elements(self, offsets: Integers) -> tuple[Integers, Flags]:
        """The index at each offset, and whether it holds an element, not padding or a gap."""
        inner, _ = self.spacing.without_gaps(offsets)
        for stage in reversed(self.stages):
            own = np.zeros((len(stage.shape), offsets.size), np.int64)
            for digit, stride in dict(stored_digits(stage)).items():
                own[digit.axis] += digit.least_position(inner // stride % digit.extent(stage.shape))
            # Padding is read as some element, which then turns out to lie elsewhere.
            own = np.clip(own, 0, np.array(stage.shape, np.int64)[:, None] - 1)
            inner = np.array(c_strides(stage.shape), np.int64) @ own
        if self.side.splits_groups:
            own = np.vstack([own[0] * self.group_size + own[1], own[2:]])
        index = own[len(own) - len(self.shared) :]
        if self.side.order is not None:
            index = index[list(self.side.order)]
        index = np.array(self.flipped([*index]), np.int64).reshape(index.shape)
        return index, self.offsets(index) == offsets

    def around(self, box: Sequence[range], reach: int, most: int) -> list[Integers] | None:
        """The positions on each drawn axis that hold the box, or None if over `most` in all.

        Where the box meets the end of an axis, padding joins it, up to a multiple of `reach`,
        and so do up to `reach` places of a gap.
        """
        axes = [np.arange(span.start, span.stop, dtype=np.int64) for span in box]
        own = self._own_index(axes, np.zeros(1, np.int64))
        stored: list[Integers] = []
        for number, stage in enumerate(self.stages):
            if number:
                offsets = combinations(stored, c_strides(self.stages[number - 1].stored_shape))
                own = _unravel(offsets, stage.shape)
            for axis, placed in enumerate(self.placements[number].axes):
                if own[axis].max() == placed.extent - 1:
                    count = min(placed.padded - placed.extent, -placed.extent % reach)
                    own[axis] = np.concatenate([own[axis], placed.extent + np.arange(count)])
            digits = {d: _digit_values(d, own[d.axis]) for d, _ in stored_digits(stage)}
            if math.prod(digits[d].size for group in stage.dimensions for d in group) > most:
                return None
            stored = [
                combinations(
                    [digits[digit] for digit in dimension],
                    c_strides(tuple(digit.extent(stage.shape) for digit in dimension)),
                )
                for dimension in stage.dimensions
            ]
        drawn = self._with_gaps(stored, reach, most)
        return drawn if math.prod(axis.size for axis in drawn) <= most else None

    def _with_gaps(self, stored: list[Integers], reach: int, most: int) -> list[Integers]:
        drawn = []
        for axis in self.spacing.drawn_axes:
            positions = combinations([stored[k] for k in axis.stored], axis.strides)
            if len(axis.stored) > 1 and positions[-1] - positions[0] < most:
                between = np.arange(positions[0], positions[-1])
                _, in_gap = self.spacing.without_gaps(between * axis.step)
                positions = np.union1d(positions, between[in_gap])
            if positions[-1] == axis.used - 1:
                gap = np.arange(axis.used, min(axis.extent, axis.used + reach))
                positions = np.concatenate([positions, gap])
            drawn.append(positions)
        return drawn


def _digit_values(digit: Digit, positions: Integers) -> Integers:
    """In rising order, with any places that the digit skips between them."""
    values = np.unique(digit.of(positions))
    return np.arange(values[0], values[-1] + 1) if digit.skip else values
