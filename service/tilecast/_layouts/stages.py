"""A layout bound to a shape.

Most layouts are one stage. Some of Ascend's weight formats first fold their axes into a larger
plain tensor, which a second stage then blocks: each stage lays out the result of the last.
"""

import math

from tilecast._layouts.model import Digit, Dimensions, Layout, Skip, Stage, dense, parse_pattern
from tilecast._shapes import UNKNOWN, Shape, product, shape_mismatch
from tilecast_kernels.arithmetic import ceil_div, round_up

_C04_CHANNELS = 4
_TILE_ROWS = 16
_IMAGE_CHANNELS = (1, 3, 4)


def stages(layout: Layout, logical: Shape) -> tuple[Stage, ...]:
    if layout.fold == "c04":
        return _fold_c04(layout, logical)
    if layout.fold == "groups" and layout.groups:
        return _fold_groups(layout, layout.groups, logical)
    if layout.fold == "image":
        return (_image(layout, logical),)
    # A vector in a matrix layout is one row.
    shape = (1,) * (len(layout.axes) - len(logical)) + logical
    if layout.fold == "gates":
        return _fold_gates(layout, shape)
    return (Stage(shape, layout.dimensions(len(shape))),)


def stored_shape(layout: Layout, logical: Shape) -> Shape:
    return stages(layout, logical)[-1].stored_shape


def _fold_c04(layout: Layout, logical: Shape) -> tuple[Stage, ...]:
    n, c, h, w = logical
    if c > _C04_CHANNELS:
        raise shape_mismatch(
            f"{layout.name} holds at most {_C04_CHANNELS} channels, and C is {c}.",
            (n, _C04_CHANNELS, h, w),
            logical,
            "Use FRACTAL_Z for more.",
        )
    # With no channels there is no block of four to fill, and the tensor stays empty.
    folded = (n, product((h, w, _C04_CHANNELS if c else 0)), 1, 1)
    channels_last = parse_pattern(f"n h w (c/{_C04_CHANNELS} c%{_C04_CHANNELS})", "nchw", 4)
    return Stage(logical, channels_last), Stage(folded, layout.dimensions(4))


def _fold_groups(layout: Layout, groups: int, logical: Shape) -> tuple[Stage, ...]:
    """Groups share a block-diagonal matrix, as many at a time as fill whole tiles."""
    n, c, *space = logical
    pattern = layout.pattern.replace("(", "(g ").replace("C0", str(layout.c0))
    tiles = parse_pattern(pattern, "g" + layout.axes, len(logical) + 1)
    if 0 in (n, c) or (n != UNKNOWN and n % groups):
        raise shape_mismatch(
            f"{layout.text} needs a positive C and an N that is a positive multiple of {groups}, "
            f"but N is {n} and C is {c}.",
            (max(1, ceil_div(n, groups)) * groups, c or 1, *space),
            logical,
            "N counts all output channels, and C the input channels of one group.",
        )
    if UNKNOWN in (n, c):
        return (Stage((UNKNOWN, UNKNOWN, UNKNOWN, *space), tiles),)
    c0, outputs = layout.c0 or 1, n // groups
    whole_tiles = math.lcm(c0 // math.gcd(c, c0), _TILE_ROWS // math.gcd(outputs, _TILE_ROWS))
    shared = min(groups, whole_tiles)
    group = Digit(0, outputs, outputs * shared)
    diagonal = Stage(
        logical,
        (
            (Digit(0, outputs * shared),),
            (group, Digit(0, 1, outputs)),
            (group, Digit(1)),
            *dense(logical).dimensions[2:],
        ),
    )
    return diagonal, Stage(diagonal.stored_shape, tiles)


def image_dimensions(layout: Layout, channels: int) -> Dimensions:
    """Grey pixels are not padded, so four times as many fill a block of a row."""
    if channels != 1:
        return layout.dimensions(4)
    block = 4 * (layout.c0 or 1)
    return parse_pattern(f"n h (w/{block} w%{block}) c", "nchw", 4)


def _image(layout: Layout, logical: Shape) -> Stage:
    n, c, h, w = logical
    if c == UNKNOWN:
        return Stage((n, c, h, UNKNOWN), layout.dimensions(4))
    if c not in _IMAGE_CHANNELS:
        raise shape_mismatch(
            f"{layout.name} holds 1, 3 or 4 channels, and C is {c}.",
            (n, 4, h, w),
            logical,
            "Check that the source's format names its axes in the right order.",
        )
    return Stage(logical, image_dimensions(layout, c))


def _fold_gates(layout: Layout, shape: Shape) -> tuple[Stage, ...]:
    """Each gate's columns start a new tile, and so do the rows that weigh the hidden state."""
    hidden, batch = layout.hidden_size or 1, len(shape) - len(layout.axes)
    *rows, columns = sorted(range(batch, len(shape)), reverse=layout.transposed)
    if shape[columns] != UNKNOWN and shape[columns] % hidden:
        raise shape_mismatch(
            f"{layout.text} has {hidden} values for each gate, which does not divide "
            f"{shape[columns]}.",
            _with_extent(shape, columns, round_up(shape[columns], hidden)),
            shape,
            _gates_hint(layout),
        )
    dimensions = (
        *dense(shape).dimensions[:batch],
        *((_weight_rows(layout, shape, axis),) for axis in rows),
        (Digit(columns, hidden),),
        (Digit(columns, 1, hidden),),
    )
    split = Stage(shape, dimensions)
    pattern, axes = ("a/16 (b c/16) c%16 a%16", "abc") if rows else ("(a b/16 b%16)", "ab")
    return split, Stage(split.stored_shape, parse_pattern(pattern, axes, len(dimensions)))


def _weight_rows(layout: Layout, shape: Shape, axis: int) -> Digit:
    inputs, hidden = layout.input_size or 1, layout.hidden_size or 1
    if shape[axis] not in (UNKNOWN, inputs + hidden, inputs, hidden):
        raise shape_mismatch(
            f"{layout.text} weighs {inputs} inputs, {hidden} hidden values or both, "
            f"but not {shape[axis]}.",
            _with_extent(shape, axis, inputs + hidden),
            shape,
            _gates_hint(layout),
        )
    padding = -inputs % _TILE_ROWS if shape[axis] == inputs + hidden else 0
    return Digit(axis, skip=Skip(inputs, padding) if padding else None)


def _gates_hint(layout: Layout) -> str:
    if "transposed" not in layout.options:
        return "The last axis holds one gate after another."
    return "The matrix has the gates along its columns, or with :transposed=1 along its rows."


def _with_extent(shape: Shape, axis: int, extent: int) -> Shape:
    return (*shape[:axis], extent, *shape[axis + 1 :])
