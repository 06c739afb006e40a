"""A layout, and the notation in which every format is written down.

A pattern lists the stored axes from outermost to innermost. `c` is a whole axis, `c/16` its
block count, `c%16` the place within a block, and `c%128/32` a digit between the two. `C0` stands
for the block size option. Parentheses join digits that the vendor reports as one extent. A digit
that appears twice lies on a diagonal. A leading `...` makes the layout positional: it stands for
any number of batch axes, and the letters name the last ones.
"""

import functools
import math
import re
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from tilecast._shapes import UNKNOWN, Shape, product
from tilecast_kernels.arithmetic import ceil_div
from tilecast_kernels.lazy import cached_property

NAMED_AXES = "gncdhw"
GENERIC_AXES = "abcdefghijkl"
MAX_BLOCK = 1 << 16

_DIGIT = re.compile(r"([a-z])(?:%(\d+))?(?:/(\d+))?")
_DIMENSION = re.compile(r"\([^)]*\)|\S+")


class Skip(NamedTuple):
    """Padding in the middle of an axis: positions from `start` on lie `length` places later."""

    start: int
    length: int


class Digit(NamedTuple):
    """`index % modulus // unit` on a logical axis; the top digit has no modulus."""

    axis: int
    unit: int = 1
    modulus: int | None = None
    skip: Skip | None = None  # Only on a whole axis.

    def extent(self, logical: Shape) -> int:
        if self.modulus is not None:
            return self.modulus // self.unit
        length = logical[self.axis]
        if length == UNKNOWN:
            return UNKNOWN
        return length + self.skip.length if self.skip else ceil_div(length, self.unit)

    def of(self, position: Any) -> Any:
        """Its value at one position, or at an array of them."""
        if self.skip:
            return position + self.skip.length * (position >= self.skip.start)
        return (position if self.modulus is None else position % self.modulus) // self.unit

    def least_position(self, value: Any) -> Any:
        """The reverse of `of`."""
        if self.skip:
            return value - self.skip.length * (value >= self.skip.start + self.skip.length)
        return value * self.unit


Dimensions = tuple[tuple[Digit, ...], ...]


class Stage(NamedTuple):
    """Digits bound to the shape that they lay out."""

    shape: Shape
    dimensions: Dimensions

    @property
    def stored_shape(self) -> Shape:
        shape = self.shape
        extents = [
            product([d.extent(shape) for d in digits]) if digits[1:] else digits[0].extent(shape)
            for digits in self.dimensions
        ]
        return tuple(extents)

    @property
    def size(self) -> int:
        return math.prod(self.stored_shape)


def dense(shape: Shape) -> Stage:
    return Stage(shape, tuple((Digit(axis),) for axis in range(len(shape))))


class Gaps(NamedTuple):
    """The options that leave room after rows and planes; storage.py applies them."""

    pitch: int | None = None
    align: int | None = None
    w_stride: int | None = None
    plane_align: int | None = None


NO_GAPS = Gaps()


@dataclass(frozen=True)
class Layout:
    name: str
    pattern: str
    # Where C0 comes from when nothing states it: the Ascend rule, 64 bytes of values or of
    # four-channel pixels, or nowhere.
    c0_default: Literal["ascend", "row", "pixels", None] = "ascend"
    # What the pattern alone cannot say, and stages.py does.
    fold: Literal["groups", "c04", "image", "gates", None] = None
    c0: int | None = None
    groups: int | None = None
    input_size: int | None = None
    hidden_size: int | None = None
    transposed: bool = False  # A matrix format's rows are the matrix's columns.
    gaps: Gaps = NO_GAPS

    def __hash__(self) -> int:
        return hash(self.text)

    @cached_property
    def text(self) -> str:
        """The name with every resolved option, which parses back to this layout."""
        options = {
            "c0": self.c0,
            "groups": self.groups,
            "input_size": self.input_size,
            "hidden_size": self.hidden_size,
            "transposed": int(self.transposed),
        }
        options |= self.gaps._asdict()
        return self.name + "".join(f":{key}={value}" for key, value in options.items() if value)

    @cached_property
    def positional(self) -> bool:
        return self.pattern.startswith("...")

    @cached_property
    def axes(self) -> str:
        """The letters of the logical axes, in order; a positional layout's batch has none."""
        letters = set(re.findall("[a-z]", self.pattern))
        alphabet = GENERIC_AXES if "a" in letters else NAMED_AXES
        return "".join(letter for letter in alphabet if letter in letters)

    @cached_property
    def named(self) -> bool:
        return not self.positional and "a" not in self.axes

    @cached_property
    def blocked(self) -> bool:
        return "%" in self.pattern

    @cached_property
    def has_group_axis(self) -> bool:
        return self.named and "g" in self.axes

    @cached_property
    def row_dimension(self) -> int | None:
        """Which stored extent is H, where H has one to itself."""
        dimensions = _DIMENSION.findall(self.pattern)
        return dimensions.index("h") if self.named and "h" in dimensions else None

    @property
    def has_rows(self) -> bool:
        """Without H, the rows of a plain tensor are the runs along its last stored axis."""
        return self.row_dimension is not None or not self.blocked

    @cached_property
    def options(self) -> tuple[str, ...]:
        """Those that change where elements lie. A layout that has rows also takes gaps."""
        takes = {
            "c0": "C0" in self.pattern,
            "groups": self.fold == "groups" or self.has_group_axis,
            "input_size": self.fold == "gates" and self.axes == "ab",
            "hidden_size": self.fold == "gates",
            "transposed": self.positional and self.axes == "ab",
        }
        return tuple(option for option, taken in takes.items() if taken)

    def axis_names(self, rank: int) -> list[str]:
        if self.positional:
            last = ["rows", "columns"][2 - min(rank, len(self.axes)) :]
            return [f"axis {axis}" for axis in range(rank - len(last))] + last
        return list(self.axes.upper() if self.named else self.axes)

    def dimensions(self, rank: int) -> Dimensions:
        axes = self.axes[::-1] if self.transposed else self.axes
        return parse_pattern(self.pattern.replace("C0", str(self.c0)), axes, rank)

    @cached_property
    def stored_order(self) -> tuple[int, ...]:
        """The logical axis at each stored position, for a plain layout with lettered axes."""
        return tuple(self.axes.index(letter) for letter in self.pattern.split())

    @cached_property
    def stored_rank(self) -> int:
        """The least, for a positional layout."""
        return len(_DIMENSION.findall(self.pattern.removeprefix("...")))

    def logical_rank(self, stored_rank: int) -> int:
        """The rank behind a stored shape; below `len(axes)` where there is none."""
        if not self.positional:
            return len(self.axes)
        return stored_rank - self.stored_rank + len(self.axes)


@functools.lru_cache(maxsize=1024)
def parse_pattern(pattern: str, axes: str, rank: int) -> Dimensions:
    batch = rank - len(axes)
    lettered = tuple(
        tuple(
            Digit(batch + axes.index(letter), int(unit or 1), int(modulus) if modulus else None)
            for letter, modulus, unit in _DIGIT.findall(dimension)
        )
        for dimension in _DIMENSION.findall(pattern.removeprefix("..."))
    )
    return tuple((Digit(axis),) for axis in range(batch)) + lettered
