"""Colours that follow scales or blocks. An element has the same one on both sides."""

import functools
import string
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tilecast._picture.memory import Integers, Memory, stored_digits
from tilecast._picture.sharing import Sharing
from tilecast._picture.window import Window

INK = "#14181d"  # Legible on every hue below, as each hue is on a light or a dark page.
_HUES = ("5fa8f5", "f7a440", "4fc99b", "f2808f", "b296f5", "e3d04b", "56cbdc", "c9a182")
_PALEST = 0.55  # The share of white in the first line of a block.
_SHADES = 16


class Key(NamedTuple):
    """Elements differ in colour where they differ in `position // unit`."""

    axis: int
    unit: int
    shown: range  # The values of that in the window.
    last: int | None = None  # Of an axis whose blocks are counted from its end.

    def position(self, index: Sequence[Any] | Integers) -> Any:
        return index[self.axis] if self.last is None else self.last - index[self.axis]


class Colouring(NamedTuple):
    keys: tuple[Key, ...]  # From the most significant to the least.
    meaning: str  # What one colour marks.
    shaded: Key | None = None
    sharing: Sharing | None = None  # The operand whose groups the colours are.

    def paint(self, index: Integers) -> tuple[list[str], list[str]]:
        """The colour and the letter of each element."""
        hue = part = shade = np.zeros(index.shape[1], np.int64)
        for key in self.keys:
            block, shown = key.position(index) // key.unit, key.shown
            # Letters start at A in every window; hues move with it, and differ from neighbours.
            part = part * len(shown) + block - shown.start
            hue = (hue * min(len(shown), 3) + block) % len(_HUES)
        if self.shaded:
            unit = self.shaded.unit
            shade = (self.shaded.position(index) % unit / unit * _SHADES).astype(np.int64)
        else:
            shade = shade + _SHADES * 2 // 3
        letters = [string.ascii_uppercase[number] for number in (part % 26).tolist()]
        return list(map(_colour, hue.tolist(), shade.tolist())), letters


@functools.cache
def _colour(hue: int, shade: int) -> str:
    white = _PALEST * (1 - shade / _SHADES)
    return "#" + bytes(round(c + (255 - c) * white) for c in bytes.fromhex(_HUES[hue])).hex()


def choose_colouring(
    memories: Sequence[Memory], sharings: Sequence[Sharing], names: Sequence[str], window: Window
) -> Colouring:
    """By scale, group, block or one axis: the first that shows more than one colour."""
    spans, shape = window.spans, memories[0].shared

    def key(axis: int, unit: int, flips: Sequence[int] = ()) -> Key:
        last = shape[axis] - 1 if axis in flips else None
        span = window.box[axis]
        ends = [(p if last is None else last - p) // unit for p in (span[0], span[-1])]
        return Key(axis, unit, range(min(ends), max(ends) + 1), last)

    for sharing in sharings:
        keys = tuple(key(axis, unit, sharing.flips) for axis, unit in enumerate(sharing.blocks))
        if any(len(each.shown) > 1 for each in keys):
            return Colouring(keys, f"the elements that share one {sharing.role}", None, sharing)
    for memory in reversed(memories):
        layout, flips = memory.side.layout, memory.flips
        grouped = memory.side.splits_groups or (layout.fold == "groups" and layout.groups)
        if grouped and spans[0] > memory.group_size:
            return Colouring((key(0, memory.group_size),), "one group")
        if grouped:
            continue
        for digits in _block_digits(memory):
            if any(spans[axis] > unit for axis, unit in digits):
                keys = tuple(key(axis, unit, flips) for axis, unit in digits)
                sizes = " by ".join(str(unit) for _, unit in sorted(digits))
                axes = " and ".join(names[axis] for axis, _ in sorted(digits))
                shaded = key(*min(digits), flips)
                return Colouring(keys, f"one block of {sizes} along {axes}", shaded)
    varying = [axis for axis, span in enumerate(spans) if span > 1]
    if not varying:
        return Colouring((), "")
    # A flip shows only in colours that differ along its axis.
    telling = [axis for axis in varying if axis in memories[-1].flips]
    telling += [axis for axis in varying if names[axis] == "c"]
    axis = (telling or varying[-2:])[0]
    return Colouring((key(axis, 1),), f"one value of {names[axis]}")


def _block_digits(memory: Memory) -> list[list[tuple[int, int]]]:
    """The axis and size of the blocks, in stored order, and then of the blocks within those."""
    outer: dict[int, int] = {}
    inner: dict[int, int] = {}
    for digit, _ in stored_digits(memory.stages[0]):
        if digit.unit > 1 and (axis := memory.shared_axis(digit.axis)) is not None:
            (inner if digit.modulus else outer).setdefault(axis, digit.unit)
    return [[*outer.items()], [*inner.items()]]
