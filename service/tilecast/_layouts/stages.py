"""A layout bound to a shape.

Most layouts are one stage. Two Ascend weight formats first fold their axes into a larger plain
tensor, which a second stage then blocks: each stage lays out the result of the one before.
"""

import math

from tilecast._layouts.model import Digit, Layout, Stage, parse_pattern
from tilecast._shapes import UNKNOWN, Shape, product, shape_mismatch
from tilecast_kernels.arithmetic import ceil_div

_C04_CHANNELS = 4
_TILE_ROWS = 16


def stages(layout: Layout, logical: Shape) -> tuple[Stage, ...]:
    if layout.fold == "c04":
        return _fold_c04(layout, logical)
    if layout.fold == "groups" and layout.groups:
        return _fold_groups(layout, layout.groups, logical)
    # A vector in a matrix layout is one row.
    shape = (1,) * (len(layout.axes) - len(logical)) + logical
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
    n, c, h, w = logical
    tiles = parse_pattern(f"(g c/{layout.c0} h w) n/16 n%16 c%{layout.c0}", "gnchw", 5)
    if 0 in (n, c) or (n != UNKNOWN and n % groups):
        raise shape_mismatch(
            f"{layout.text} needs a positive C and an N that is a positive multiple of {groups}, "
            f"but N is {n} and C is {c}.",
            (max(1, ceil_div(n, groups)) * groups, c or 1, h, w),
            logical,
            "N counts all output channels, and C the input channels of one group.",
        )
    if UNKNOWN in (n, c):
        return (Stage((UNKNOWN, UNKNOWN, UNKNOWN, h, w), tiles),)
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
            (Digit(2),),
            (Digit(3),),
        ),
    )
    return diagonal, Stage(diagonal.stored_shape, tiles)
