"""The transfers that are legal but almost surely not what was meant."""

import functools

from tilecast._layouts.model import Layout
from tilecast._planner.request import Request
from tilecast._planner.transfer import Transfer
from tilecast._warnings import TilecastWarning


def warnings_for(transfer: Transfer, request: Request) -> tuple[TilecastWarning, ...]:
    src, dst = transfer.src_side, transfer.dst_side
    found = order_warnings(src.layout, dst.layout) if src.order or dst.order else ()
    return found + _last_axis_warnings(transfer, request)


def _last_axis_warnings(transfer: Transfer, request: Request) -> tuple[TilecastWarning, ...]:
    """To a NumPy user, the last axis is the array's, and not the logical shape's."""
    src = transfer.src_side.layout
    if not (request.flip or request.values) or not _reorders(src):
        return ()
    names = src.axis_names(0)
    last, last_stored = names[-1], names[src.stored_order[-1]]
    if last == last_stored or not (fact := _use_of_last_axis(transfer, request)):
        return ()
    return (
        TilecastWarning(
            "axis_order",
            f"{fact} {last}: axes are counted in the order {', '.join(names)}, not as {src.name} "
            "stores them.",
            f"Name the axis by its letter, with any scales as a flat list: {last_stored} for the "
            f"last stored axis, or {last} to keep this meaning.",
        ),
    )


def _use_of_last_axis(transfer: Transfer, request: Request) -> str | None:
    if -1 in (request.flip or ()):
        return "In flip, -1 is"
    if request.scale_axis == -1:
        return "In scale_axis, -1 is"
    # The other uses are refused, unless the two last axes happen to be equally long.
    *leading, extent = transfer.frame.shape
    if not transfer.src_side.layout.named or extent == 1 or extent != transfer.src.shape[-1]:
        return None
    if request.scale_axis == len(leading):
        return f"In scale_axis, {len(leading)} is"
    along_last = (*[1] * len(leading), extent)
    for value in request.values:
        if value.shape == along_last and value.role not in ("mean", "std"):
            return f"{value.role} runs along"
    return None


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
