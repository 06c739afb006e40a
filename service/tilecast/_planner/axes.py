"""How the logical axes of two layouts correspond."""

import functools
from typing import NamedTuple

from tilecast._errors import TilecastError, invalid_parameter
from tilecast._layouts.catalogue import COMMON_ORDERS, LISTED_NAMES
from tilecast._layouts.model import Layout
from tilecast._layouts.parse import parse_format
from tilecast._shapes import UNKNOWN, Shape, product, shape_mismatch
from tilecast_kernels.arithmetic import round_up


class Side(NamedTuple):
    """How one layout's logical axes derive from the axes that both sides share."""

    layout: Layout
    # The logical axis that each shared axis is, where they are not in the same order.
    order: tuple[int, ...] | None = None
    # The layout's G and N are together the shared N.
    splits_groups: bool = False

    @property
    def shared_rank(self) -> int | None:
        return None if self.layout.positional else len(self.layout.axes) - self.splits_groups

    def to_shared(self, logical: Shape) -> Shape:
        if self.splits_groups:
            return join_groups(logical)
        return logical if self.order is None else tuple(logical[axis] for axis in self.order)

    def to_logical(self, shared: Shape) -> Shape:
        if self.splits_groups:
            return split_groups(shared, self.layout.groups or 1)
        if self.order is None:
            return shared
        return tuple(shared[self.order.index(axis)] for axis in range(len(shared)))


def join_groups(logical: Shape) -> Shape:
    return (product(logical[:2]), *logical[2:])


def split_groups(shape: Shape, groups: int) -> Shape:
    n, *rest = shape
    if n != UNKNOWN and n % groups:
        raise shape_mismatch(
            f"N is {n}, which {groups} groups do not divide.",
            (round_up(n, groups), *rest),
            shape,
            "N counts the output channels of all groups.",
        )
    return (groups, UNKNOWN if n == UNKNOWN else n // groups, *rest)


@functools.lru_cache(maxsize=1024)
def match_axes(src: Layout, dst: Layout) -> tuple[Side, Side]:
    if sides := _match(src, dst):
        return sides
    for layout, other, parameter in ((src, dst, "src_format"), (dst, src, "dst_format")):
        if layout.has_group_axis and other.named and layout.axes == "g" + other.axes:
            raise invalid_parameter(
                parameter,
                f"{layout.name} has a group axis and {other.name} has none.",
                f"Give the number of groups, as in {layout.name}:groups=2.",
            )
    alternatives = [name for name in LISTED_NAMES if _match(src, parse_format(name))]
    sources = [name for name in COMMON_ORDERS if _match(parse_format(name), dst)]
    way = f"{dst.name} takes a source such as {sources[0]}. " if sources and dst.blocked else ""
    raise TilecastError(
        "unsupported_transfer",
        f"{src.name} has the axes {_spell(src)}, but {dst.name} has {_spell(dst)}.",
        hint=way + "Name the same axes at both ends. src_shape may add or drop extents of 1.",
        alternatives=alternatives,
    )


def _spell(layout: Layout) -> str:
    return ", ".join(layout.axis_names(len(layout.axes)))


def _match(src: Layout, dst: Layout) -> tuple[Side, Side] | None:
    sides = _side(src, dst), _side(dst, src)
    if src.positional or dst.positional:
        return sides
    if src.named and dst.named:
        src_axes, dst_axes = (side.layout.axes[side.splits_groups :] for side in sides)
        return sides if src_axes == dst_axes else None
    return sides if sides[0].shared_rank == sides[1].shared_rank else None


def _side(layout: Layout, other: Layout) -> Side:
    if other.positional and not layout.positional and not layout.blocked:
        return Side(layout, order=layout.stored_order)
    other_has_groups = other.has_group_axis or (
        not other.named and not other.positional and len(other.axes) == len(layout.axes)
    )
    grouped = layout.has_group_axis and layout.groups is not None and "n" in layout.axes
    return Side(layout, splits_groups=grouped and not other_has_groups)
