"""Which elements share each scale, zero point, mean and std, and which axes are flipped.

Callers count axes in the source's logical shape, here called the frame.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from tilecast._errors import TilecastError, invalid_parameter
from tilecast._layouts.model import Layout
from tilecast._layouts.tags import WEIGHT_LETTERS
from tilecast._planner.axes import Side
from tilecast._planner.parameters import AxisName, as_text
from tilecast._planner.request import GivenValue, Request
from tilecast._shapes import (
    UNKNOWN,
    Shape,
    product,
    shape_mismatch,
    shapes_agree,
    show_shape,
    squeezed,
)
from tilecast_kernels.arithmetic import ceil_div
from tilecast_kernels.casts.policy import Role, Term
from tilecast_kernels.dtypes import DTYPES, DType

# Up to this many host values are converted to the working dtype, so that they share kernels.
_FEW_VALUES = 4096
# Flipping an axis whose last block of scales is short multiplies the steps by up to four.
_MOST_RAGGED_FLIPS = 5


class Operand(NamedTuple):
    role: Role
    dtype: DType
    shape: Shape  # Of the frame's rank.
    blocks: Shape  # How many positions of each axis share one value.
    layout: Layout | None = None  # Where its values are not stored in C order.

    @property
    def term(self) -> Term:
        return Term(self.role, self.dtype)

    @property
    def follows_source(self) -> bool:
        """Whether it is flipped with the source. The others are in the result's order."""
        return self.role in ("src_scale", "src_zero_point")


class Frame(NamedTuple):
    src: Side
    dst: Side
    shared_shape: Shape

    @property
    def shape(self) -> Shape:
        return self.src.to_logical(self.shared_shape) if self.src.order else self.shared_shape

    def shared_axis(self, axis: int) -> int:
        return self.src.order.index(axis) if self.src.order else axis

    def letters(self, *, named: bool) -> str:
        """Those of the frame's axes, from the first side that has letters of this kind."""
        for side in (self.src, self.dst):
            layout = side.layout
            if layout.positional or layout.named != named:
                continue
            if side is self.dst and side.order:  # The source is positional, so they lie as stored.
                return "".join(layout.axes[k] for k in side.order)
            return layout.axes.removeprefix("g") if side.splits_groups else layout.axes
        return ""

    @property
    def shown_letters(self) -> str:
        return self.letters(named=True).upper() or self.letters(named=False)

    def axis(self, name: AxisName, parameter: str) -> int:
        rank = len(self.shared_shape)
        named, generic = self.letters(named=True), self.letters(named=False)
        if isinstance(name, int):
            if self.src.layout.groups and named.startswith("gn") and not self.src.splits_groups:
                raise invalid_parameter(
                    parameter,
                    f"{parameter} is the index {name}, but {self.src.layout.text} can count G "
                    "and N as one axis or as two.",
                    f"Give one of the letters {', '.join(self.shown_letters)}.",
                )
            if -rank <= name < rank:
                return name % rank
        elif name in generic:
            if name in named and named.index(name) != generic.index(name):
                raise invalid_parameter(
                    parameter,
                    f"In {parameter}, {name} may be the tag's axis {name} or the other format's "
                    f"{name.upper()}, which is another axis.",
                    f"Give {name.upper()}, or for the tag's axis the index {generic.index(name)}.",
                )
            return generic.index(name)
        elif (letter := name.lower().translate(WEIGHT_LETTERS)) in named:
            return named.index(letter)
        indexes = f"an index from 0 to {rank - 1}" if rank else "no axis at all"
        letters = ", ".join(self.shown_letters)
        raise invalid_parameter(
            parameter,
            f"{parameter} is {name}, but the logical shape {show_shape(self.shape)} has no such "
            "axis.",
            f"Give one of {letters}, or {indexes}."
            if letters
            else f"Give {indexes}, or name the axes in src_format, as NCHW and OIHW do.",
        )

    def describe(self) -> str:
        order = f", in the order {', '.join(self.shown_letters)}" if self.shown_letters else ""
        return f"the logical shape {show_shape(self.shape)}{order}"


def resolve_flips(request: Request, frame: Frame, operands: Sequence[Operand]) -> tuple[int, ...]:
    axes = [frame.axis(name, "flip") for name in request.flip or ()]
    if len(set(axes)) < len(axes):
        raise invalid_parameter("flip", f"flip {as_text(request.flip)} names an axis twice.")
    ragged = {
        axis
        for operand in operands
        for axis in axes
        if operand.shape[axis] > 1 and frame.shape[axis] % operand.blocks[axis]
    }
    if len(ragged) > _MOST_RAGGED_FLIPS:
        raise TilecastError(
            "too_large",
            f"flip reverses {len(ragged)} axes that each end in a short block of scales; the "
            f"limit is {_MOST_RAGGED_FLIPS}.",
            hint="Scale in one call, and flip in another.",
            limit=_MOST_RAGGED_FLIPS,
        )
    return tuple(sorted(axes))


def resolve_operands(request: Request, frame: Frame, working: DType) -> tuple[Operand, ...]:
    name = request.scale_axis
    axis = None if name is None else frame.axis(name, "scale_axis")
    if len(request.scale_block or ()) > len(frame.shape):
        raise invalid_parameter(
            "scale_block",
            f"scale_block {as_text(request.scale_block)} has more extents than {frame.describe()}.",
        )
    operands = []
    for value in request.values:
        if value.role in ("mean", "std"):
            shape, blocks = _for_each_channel(value, frame, axis)
        else:
            shape, blocks = _for_each_group(value, frame, axis, request.scale_block)
        operands.append(Operand(value.role, _term_dtype(value, working), shape, blocks))
    return tuple(operands)


def _term_dtype(value: GivenValue, working: DType) -> DType:
    dtype = DTYPES[value.dtype]
    is_cheap = dtype.itemsize >= 4 or math.prod(value.shape) <= _FEW_VALUES
    return working if dtype.in_numpy and is_cheap and not value.on_gpu else dtype


def _each_or_all(shape: Shape, frame: Frame) -> tuple[Shape, Shape]:
    """For a shape whose every extent is 1 or full."""
    blocks = (max(n, 1) if count == 1 else 1 for count, n in zip(shape, frame.shape, strict=True))
    return shape, tuple(blocks)


def _along(value: GivenValue, frame: Frame, axis: int | None, what: str) -> tuple[Shape, Shape]:
    count = math.prod(value.shape)
    if axis is not None and count != 1 and frame.shape[axis] not in (count, UNKNOWN):
        extent = frame.shape[axis]
        other_axes = _axes_that_fit(count, frame) if what == "scale_axis" else ""
        raise shape_mismatch(
            f"{value.role} has {count} values, but {what} has {extent} in {frame.describe()}.",
            (extent,),
            value.shape,
            f"That count fits {other_axes}."
            if other_axes
            else f"Give one number, or {extent} of them.",
        )
    return _each_or_all(tuple(count if k == axis else 1 for k in range(len(frame.shape))), frame)


def _for_each_channel(value: GivenValue, frame: Frame, axis: int | None) -> tuple[Shape, Shape]:
    count = math.prod(value.shape)
    if count == 1:
        return _along(value, frame, None, "")
    if count not in value.shape:
        raise invalid_parameter(
            value.role,
            f"{value.role} has the shape {show_shape(value.shape)}.",
            "Give one number, or a list with one for each C.",
        )
    if "c" in (letters := frame.letters(named=True)):
        return _along(value, frame, letters.index("c"), "C")
    if axis is None:
        raise invalid_parameter(
            value.role,
            f"{value.role} has {count} values, one for each C, but no format says which axis is C.",
            "Name the axes in src_format, as NHWC does, or give the axis as scale_axis.",
        )
    return _along(value, frame, axis, "scale_axis")


def _for_each_group(
    value: GivenValue, frame: Frame, axis: int | None, block: Shape | None
) -> tuple[Shape, Shape]:
    rank, given = len(frame.shape), value.shape
    if not given or (math.prod(given) == 1 and (block is None or len(given) != rank)):
        return _along(value, frame, None, "")
    if len(given) == 1 and axis is not None and (block is None or given[0] == frame.shape[axis]):
        return _along(value, frame, axis, "scale_axis")
    if block is not None:
        return _in_blocks(value, frame, block, axis)
    if len(given) == 1 and rank > 1:
        raise _which_axis(value, frame)
    fitting = zip(given, frame.shape, strict=False)
    if len(given) != rank or any(n not in (count, UNKNOWN) and count != 1 for count, n in fitting):
        raise _neither_each_nor_all(value, frame)
    return _each_or_all(given, frame)


def _in_blocks(
    value: GivenValue, frame: Frame, block: Shape, axis: int | None
) -> tuple[Shape, Shape]:
    given, leading = value.shape, len(frame.shape) - len(block)
    hint = (
        "scale_block has an extent for each of the last axes: 1 for a scale at every index, and "
        "-1 for one that the whole axis shares."
    )
    if len(block) == 1 and axis is not None and axis < leading:  # As ONNX's axis and block_size.
        along = as_text((*block, *[1] * (leading - axis)))
        hint = f"scale_axis does not move blocks. For blocks along it, give scale_block={along}."
    if len(given) == len(frame.shape):  # An axis that the block leaves out may share its scales.
        block = (*(UNKNOWN if count == 1 else 1 for count in given[:leading]), *block)
    else:
        block = (1,) * leading + block
    expected = tuple(map(_block_count, frame.shape, block))
    is_flat_list = len(given) == 1 and product(expected) in (given[0], UNKNOWN)
    if not is_flat_list and not shapes_agree(expected, given):
        raise shape_mismatch(
            f"{value.role} has the shape {show_shape(given)}, but blocks of {show_shape(block)} in "
            f"{frame.describe()} take {show_shape(expected)}.",
            expected,
            given,
            hint,
        )
    blocks = (max(n, 1) if b == UNKNOWN else b for b, n in zip(block, frame.shape, strict=True))
    return expected, tuple(blocks)


def _block_count(extent: int, block: int) -> int:
    if block == UNKNOWN:
        return 1
    return UNKNOWN if extent == UNKNOWN else ceil_div(extent, block)


def _axes_that_fit(count: int, frame: Frame) -> str:
    names = zip(frame.shown_letters or range(len(frame.shape)), frame.shape, strict=True)
    return " or ".join(f"scale_axis={name}" for name, extent in names if extent == count)


def _which_axis(value: GivenValue, frame: Frame) -> TilecastError:
    count = value.shape[0]
    ways = _axes_that_fit(count, frame)
    return invalid_parameter(
        "scale_axis",
        f"{value.role} has {count} values, and the axis that they run along is never guessed.",
        f"In {frame.describe()}, that count fits {ways}."
        if ways
        else f"No axis of {frame.describe()} has that extent. Give scale_axis and a value for "
        "each of its indexes, or scale_block and a value for each block.",
    )


def _neither_each_nor_all(value: GivenValue, frame: Frame) -> TilecastError:
    counts = value.shape if len(value.shape) == len(frame.shape) else frame.shape
    expected = tuple(1 if count == 1 else n for count, n in zip(counts, frame.shape, strict=True))
    hint = f"Each extent must be 1 or full, as in {show_shape(expected)}."
    if len(extents := squeezed(value.shape)) == 1 and (ways := _axes_that_fit(extents[0], frame)):
        hint = f"For one at each index of an axis, give a flat list with {ways}."
    return shape_mismatch(
        f"{value.role} has the shape {show_shape(value.shape)}, which does not fit "
        f"{frame.describe()}.",
        expected,
        value.shape,
        f"{hint} If blocks share a scale, give their extents as scale_block; they are never "
        "worked out from the shapes.",
    )
