"""A plain shape comes with no axis names. These are the ways in which it fits a packed tensor."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from tilecast._dtypes import parse_dtype
from tilecast._errors import TilecastError
from tilecast._formats.record import Tensor
from tilecast._layouts.model import Layout
from tilecast._layouts.parse import parse_format, with_default_c0
from tilecast._layouts.stages import stored_shape
from tilecast._planner.extents import with_stored_c0
from tilecast._planner.request import Request
from tilecast._shapes import Shape, shapes_agree, show_shape

# The usual orders for each set of axes, and those that are tried only if none of them fits.
_ACTIVATION_ORDERS = {
    "nchw": (("NCHW", "NHWC"), ("HWCN", "CHWN")),
    "ncdhw": (("NCDHW", "NDHWC"), ("DHWCN", "DHWNC")),
}
_WEIGHT_ORDERS = {
    "nchw": (("NCHW", "NHWC", "HWCN"), ("CHWN",)),
    "ncdhw": (("NCDHW", "NDHWC", "DHWCN"), ("DHWNC",)),
}


class Reading(NamedTuple):
    format: str  # A plain one.
    shape: Shape  # In that format; a short shape has gained extents of 1.
    logical_shape: Shape


def readings(source: Request, plain: Shape, order: str | None = None) -> list[Reading]:
    """`source` has a blocked format, a dtype and a stored shape. `order`, if it fits, is right."""
    layout, stored = parse_format(source.src_format or "ND"), source.src_shape
    dtype = parse_dtype(source.src_dtype)
    layout = with_default_c0(with_stored_c0(layout, stored), dtype, "src_format")
    for candidates in _candidates(layout, plain, order):
        found: dict[object, Reading] = {}
        for format, shape in candidates:
            logical = shape if format == "ND" else _in_logical_order(layout, format, shape)
            if source.logical_shape in (None, logical) and _packs_to(layout, logical, stored):
                # Orders that differ only in where their extents of 1 lie give the same result.
                moved = tuple(axis for axis, n in zip(format, shape, strict=False) if n != 1)
                found.setdefault((logical, moved), Reading(format, shape, logical))
        if found:
            return list(found.values())
    return []


def _in_logical_order(layout: Layout, format: str, shape: Shape) -> Shape:
    return tuple(shape[format.index(axis)] for axis in layout.axes.upper())


def _packs_to(layout: Layout, logical: Shape, stored: Shape | None) -> bool:
    if not layout.positional and len(logical) != len(layout.axes):
        return False
    try:
        packed = stored_shape(layout, logical)
    except TilecastError:  # Some layouts take only certain counts of channels, groups or gates.
        return False
    return stored is None or shapes_agree(packed, stored) or stored == (math.prod(packed),)


def dump_readings(tensor: Tensor, request: Request) -> list[Reading]:
    if tensor.original.shape is None or (request.src_dtype or tensor.dtype) is None:
        return []
    source = Request(
        request.src_format,
        src_dtype=request.src_dtype or tensor.dtype,
        src_shape=tensor.shape if request.src_shape is None else request.src_shape,
        logical_shape=request.logical_shape,
    )
    return readings(source, tensor.original.shape, tensor.original.format)


def _candidates(
    layout: Layout, plain: Shape, order: str | None
) -> Iterator[list[tuple[str, Shape]]]:
    """In tiers, of which the first that has a fit counts."""
    if not layout.named or layout.axes not in _ACTIVATION_ORDERS:
        yield [("ND", plain)]
        if len(plain) == 1:  # Later Ascend software packs a vector as a column.
            yield [("ND", (*plain, 1))]
        return
    is_weight = layout.name.startswith(("FRACTAL", "C1HWN"))
    tiers: tuple[tuple[str, ...], ...]
    tiers = (_WEIGHT_ORDERS if is_weight else _ACTIVATION_ORDERS)[layout.axes]
    rank = len(layout.axes)
    shapes = [
        tuple(plain[places.index(axis)] if axis in places else 1 for axis in range(rank))
        for places in itertools.combinations(range(rank), len(plain))
    ]
    if order and sorted(order.lower()) == sorted(layout.axes):
        tiers = ((order,), *tiers)
    # GraphEngine packs a matrix as (C, N), whatever order is recorded beside it.
    is_matrix = layout.name == "FRACTAL_Z" and len(plain) == 2
    matrix = [("HWCN", (1, 1, *plain))] if is_matrix else []
    for orders in tiers:
        yield [*matrix, *itertools.product(orders, shapes)]


def ambiguity(what: str, plain: Shape, found: list[Reading], hint: str) -> TilecastError:
    ways = "; ".join(f"as {r.format} it is {show_shape(r.logical_shape)}" for r in found)
    return TilecastError(
        "unresolved_shape",
        f"{what} {show_shape(plain)} fits the stored shape in more than one axis order. "
        f"In logical order, {ways}.",
        hint=hint,
        ranges={},
        alternatives=[{"format": r.format, "logical_shape": list(r.logical_shape)} for r in found],
    )
