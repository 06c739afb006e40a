"""The transfers that are legal but almost surely not what was meant."""

from tilecast._layouts.model import Layout
from tilecast._planner.transfer import Transfer
from tilecast._warnings import TilecastWarning


def warnings_for(transfer: Transfer) -> tuple[TilecastWarning, ...]:
    src, dst = transfer.src_side.layout, transfer.dst_side.layout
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
