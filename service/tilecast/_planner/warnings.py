"""The transfers that are legal but almost surely not what was meant."""

import functools

from tilecast._layouts.model import Layout
from tilecast._planner.request import Request
from tilecast._planner.transfer import Transfer
from tilecast._warnings import TilecastWarning


def warnings_for(transfer: Transfer, request: Request) -> tuple[TilecastWarning, ...]:
    src, dst = transfer.src_side.layout, transfer.dst_side.layout
    return order_warnings(src, dst) + _last_axis_warnings(src, request)


def _last_axis_warnings(src: Layout, request: Request) -> tuple[TilecastWarning, ...]:
    """To a NumPy user, -1 is the array's last axis."""
    if request.flip is None and request.scale_axis is None:
        return ()
    named = {"flip": request.flip or (), "scale_axis": (request.scale_axis,)}
    parameter = next((name for name, axes in named.items() if -1 in axes), None)
    if parameter is None or not _reorders(src) or src.stored_order[-1] == len(src.axes) - 1:
        return ()
    names = src.axis_names(0)
    return (
        TilecastWarning(
            "axis_order",
            f"In {parameter}, -1 is {names[-1]}: indexes count the axes in the order "
            f"{', '.join(names)}, not as {src.name} stores them.",
            f"Give the letter: {names[src.stored_order[-1]]} for the last stored axis, or "
            f"{names[-1]} to keep this meaning.",
        ),
    )


@functools.lru_cache(maxsize=1024)
def order_warnings(src: Layout, dst: Layout) -> tuple[TilecastWarning, ...]:
    if _reorders(src) and _ignores_order(dst, src):
        return (_order_ignored("src_format", src, dst),)
    if (_reorders(dst) or dst.named) and _ignores_order(src, dst):
        return (_order_ignored("dst_format", dst, src),)
    return ()


def _reorders(layout: Layout) -> bool:
    if layout.positional or layout.blocked:
        return False
    return list(layout.stored_order) != sorted(layout.stored_order)


def _ignores_order(other: Layout, plain: Layout) -> bool:
    # GraphEngine pairs NCHW and NHWC with the matrix formats, and takes the axes as stored too.
    return other.positional and not plain.blocked and not (plain.named and other.blocked)


def _order_ignored(parameter: str, plain: Layout, other: Layout) -> TilecastWarning:
    if other.blocked:
        way = f"To transpose the matrix, pair ND with {other.name}:transposed=1."
    else:
        example = "NCHW and NHWC" if plain.named else "ab and ba"
        way = f"To reorder the axes, name them on both sides, as with {example}."
    return TilecastWarning(
        "order_ignored",
        f"{parameter} {plain.name} names an order of axes, but {other.name} takes the axes as "
        "they are stored, so nothing is transposed.",
        f"{way} To keep the order, write ND for {plain.name}.",
    )
