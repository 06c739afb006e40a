"""Work out the unpadded shape from the shapes that a request gives, and check them all."""

import dataclasses
import math
from typing import NamedTuple

from tilecast._errors import TilecastError, invalid_parameter
from tilecast._layouts.catalogue import FRACTAL_Z_OF_MATRIX
from tilecast._layouts.model import MAX_BLOCK, Layout
from tilecast._layouts.stages import image_dimensions, stages, stored_shape
from tilecast._planner.axes import Side, split_groups
from tilecast._shapes import (
    MAX_RANK,
    UNKNOWN,
    Shape,
    merge_shapes,
    product,
    shape_mismatch,
    shapes_agree,
    show_shape,
)

_EVERY_AXIS = "Give an extent for every axis; a short shape is never extended."


class GivenShapes(NamedTuple):
    src: Shape | None
    dst: Shape | None
    logical: Shape | None


def is_flat(layout: Layout, stored: Shape | None) -> bool:
    """A blocked source may come as one run of elements; no blocked shape has a single extent."""
    return stored is not None and len(stored) == 1 and layout.blocked


def with_stored_c0(layout: Layout, stored: Shape | None) -> Layout:
    """A source's C0 is the last extent of its stored shape, unless an option has named it."""
    if stored is None or is_flat(layout, stored) or "c0" not in layout.options:
        return layout
    _check_stored_rank(layout, stored, "src_shape")
    if not layout.pattern.endswith("%C0") or stored[-1] in (UNKNOWN, layout.c0):
        return layout
    if layout.c0 is not None:
        raise shape_mismatch(
            f"{layout.text} disagrees with src_shape {show_shape(stored)}, whose last extent is "
            "the block size.",
            (*stored[:-1], layout.c0),
            stored,
            "Leave :c0 out to take it from the stored shape.",
        )
    if not 1 <= stored[-1] <= MAX_BLOCK:
        raise shape_mismatch(
            f"The last extent of {layout.name} is its block size, from 1 to {MAX_BLOCK}; "
            f"src_shape {show_shape(stored)} has {stored[-1]}.",
            (*stored[:-1], UNKNOWN),
            stored,
        )
    return dataclasses.replace(layout, c0=stored[-1])


def for_matrix(src: Layout, dst: Layout, given: GivenShapes) -> tuple[Layout, Layout]:
    """The same layouts, unless FRACTAL_Z meets a matrix whose axes have no names."""
    if "FRACTAL_Z" not in (src.name, dst.name):
        return src, dst
    plain = [
        shape for side, shape in ((src, given.src), (dst, given.dst)) if not side.blocked and shape
    ]
    if len(given.logical or next(iter(plain), ())) != 2:
        return src, dst
    source, target = (
        dataclasses.replace(side, pattern=FRACTAL_Z_OF_MATRIX, fold=None)
        if side.name == "FRACTAL_Z" and not side.groups
        else side
        for side in (src, dst)
    )
    return (source, target) if source.positional and target.positional else (src, dst)


def resolve_shared_shape(src: Side, dst: Side, given: GivenShapes) -> Shape:
    """The extents of the axes that both sides share."""
    stored = None if is_flat(src.layout, given.src) else given.src
    if stored is not None:
        _check_stored_rank(src.layout, stored, "src_shape")
    statements = []
    if stored is not None and not src.layout.blocked:
        statements.append(("src_shape", src, _plain_logical(src.layout, stored), stored))
    if given.logical is not None:
        logical = _read_logical(src.layout, given.logical)
        statements.append(("logical_shape", src, logical, given.logical))
    if given.dst is not None and not dst.layout.blocked:
        _check_stored_rank(dst.layout, given.dst, "dst_shape")
        statements.append(("dst_shape", dst, _plain_logical(dst.layout, given.dst), given.dst))
    if not statements:
        raise _unresolved(src.layout, dst.layout, stored)
    if stored is None and given.logical is not None and len(statements) == 1:
        _refuse_unchecked_order(src, dst)

    first, side, logical, as_given = statements[0]
    shared = side.to_shared(logical)
    _check_shared_rank(shared, src, dst, first, as_given)
    if given.dst is given.logical is None and not (src.layout.groups or dst.layout.groups):
        return shared  # A plain source's own shape has nothing to disagree with.
    for parameter, side, logical, as_given in statements:
        _check_groups(side.layout, logical, parameter)
        if not shapes_agree(side.to_shared(logical), shared):
            expected = side.to_logical(shared)
            if parameter == "dst_shape":
                expected = stored_shape(side.layout, expected)
            raise shape_mismatch(
                f"{parameter} is {show_shape(as_given)}, but {first} makes it "
                f"{show_shape(expected)}.",
                expected,
                as_given,
                _order_hint(src.layout, len(shared)) if given.logical is not None else None,
            )
        shared = merge_shapes(shared, side.to_shared(logical))
    for side in (src, dst):
        _check_groups(side.layout, side.to_logical(shared), "the shape")
    _check_source(src.layout, src.to_logical(shared), given)
    if stored is not None:
        shared = src.to_shared(_fill_unsplit(src.layout, src.to_logical(shared), stored))
    if given.dst is not None:
        _check_destination(dst.layout, dst.to_logical(shared), given.dst)
        shared = dst.to_shared(_fill_unsplit(dst.layout, dst.to_logical(shared), given.dst))
        _check_source(src.layout, src.to_logical(shared), given)  # With what dst_shape added.
    return shared


def _check_destination(layout: Layout, logical: Shape, given: Shape) -> None:
    expected = stored_shape(layout, logical)
    if not shapes_agree(expected, given):
        raise shape_mismatch(
            f"dst_shape is {show_shape(given)}, but the result as {layout.text} has the shape "
            f"{show_shape(expected)}.",
            expected,
            given,
            "Leave dst_shape out" + (", or choose the block size with :c0=." if layout.c0 else "."),
        )


def _check_stored_rank(layout: Layout, stored: Shape, parameter: str) -> None:
    rank = layout.stored_rank
    if len(stored) < rank or (len(stored) > rank and not layout.positional):
        raise shape_mismatch(
            f"{layout.name} is stored with {'at least ' * layout.positional}{rank} extents, but "
            f"{parameter} {show_shape(stored)} has {len(stored)}.",
            (UNKNOWN,) * rank,
            stored,
            _rank_hint(layout, stored, parameter),
        )


def _rank_hint(layout: Layout, stored: Shape, parameter: str) -> str:
    if layout.blocked:
        return "src_shape is the packed shape; give the unpadded one as logical_shape."
    if len(stored) > len(layout.axes):
        return f"If the tensor is not plain {layout.name}, name its format."
    if len(stored) == 1 and parameter == "src_shape":
        return f"For flat data, give src_shape, in the order of {layout.name}."
    if len(stored) == len(layout.axes) - 1 and layout.pattern.startswith("n "):
        return f"For a batch of one, give {parameter} as {show_shape((1, *stored))}. {_EVERY_AXIS}"
    return _EVERY_AXIS


def _check_shared_rank(shared: Shape, src: Side, dst: Side, parameter: str, given: Shape) -> None:
    if len(shared) > MAX_RANK:
        raise invalid_parameter(
            parameter, f"{parameter} has {len(shared)} axes; the limit is {MAX_RANK}."
        )
    for side in (src, dst):
        if side.shared_rank not in (None, len(shared)):
            raise shape_mismatch(
                f"{side.layout.text} has {side.shared_rank} axes, but {parameter} "
                f"{show_shape(given)} has {len(shared)}.",
                (UNKNOWN,) * (side.shared_rank or 0),
                given,
                "With :groups, G and N count as one axis; leave it out to give them apart."
                if side.splits_groups
                else _EVERY_AXIS,
            )


def _check_groups(layout: Layout, logical: Shape, parameter: str) -> None:
    if layout.has_group_axis and layout.groups and logical[0] not in (UNKNOWN, layout.groups):
        raise shape_mismatch(
            f"{layout.text} disagrees with {parameter}, which has {logical[0]} groups.",
            (layout.groups, *logical[1:]),
            logical,
        )


def _plain_logical(layout: Layout, stored: Shape) -> Shape:
    if layout.positional:
        return stored
    return tuple(stored[layout.stored_order.index(axis)] for axis in range(len(stored)))


def _read_logical(layout: Layout, logical: Shape) -> Shape:
    rank = len(layout.axes)
    if layout.has_group_axis and layout.groups and len(logical) == rank - 1 > 0:
        return split_groups(logical, layout.groups)
    if not layout.positional and len(logical) != rank:
        raise shape_mismatch(
            f"{layout.name} has {rank} axes, but logical_shape {show_shape(logical)} has "
            f"{len(logical)}.",
            (UNKNOWN,) * rank,
            logical,
            _order_hint(layout, rank),
        )
    return logical


def _order_hint(layout: Layout, rank: int) -> str:
    return f"logical_shape is in the order {', '.join(layout.axis_names(rank))}."


def _refuse_unchecked_order(src: Side, dst: Side) -> None:
    for side, parameter in ((dst, "dst_shape"), (src, "src_shape")):
        layout = side.layout
        if layout.blocked or layout.positional or src.layout.positional:
            continue
        if list(layout.stored_order) != sorted(layout.stored_order):
            raise TilecastError(
                "unresolved_shape",
                f"logical_shape is read in the order "
                f"{', '.join(src.layout.axis_names(0))}, which is not the order of {layout.name}, "
                "and there is no stored shape to check it against.",
                hint=f"Give {parameter}, in the order of {layout.name}.",
                ranges={},
            )


def _check_source(layout: Layout, logical: Shape, given: GivenShapes) -> None:
    if given.src is None:
        return
    expected, actual = stored_shape(layout, logical), given.src
    if shapes_agree((product(expected),) if is_flat(layout, actual) else expected, actual):
        return
    raise shape_mismatch(
        f"The source has the shape {show_shape(actual)}, but the unpadded shape "
        f"{show_shape(logical)} packs to {show_shape(expected)} as {layout.text}.",
        expected,
        actual,
        _order_hint(layout, len(logical))
        if given.logical is not None
        else "dst_shape is the unpadded shape, in the order of dst_format.",
    )


def _fill_unsplit(layout: Layout, logical: Shape, stored: Shape) -> Shape:
    """An unknown extent is known after all where a stored shape has that axis as it is."""
    bound = stages(layout, logical)
    if len(bound) > 1 or bound[0].shape != logical:
        return logical
    extents = list(logical)
    for (digit, *others), extent in zip(bound[0].dimensions, stored, strict=True):
        if not others and (digit.unit, digit.modulus) == (1, None) and extent != UNKNOWN:
            extents[digit.axis] = extent
    return tuple(extents)


def _unresolved(src: Layout, dst: Layout, stored: Shape | None) -> TilecastError:
    if not src.blocked:
        return TilecastError(
            "unresolved_shape",
            "The source's shape is not given.",
            hint="Give src_shape.",
            ranges={},
        )
    ranges = _lost_ranges(src, stored) if stored is not None else {}
    spans = [f"{axis} may be {low}..{high}" for axis, (low, high) in ranges.items()]
    rank = src.logical_rank(len(stored) if stored is not None else src.stored_rank)
    order = "" if dst.positional else f", in the order of {dst.name},"
    ways = "" if dst.blocked else f"dst_shape{order} or "
    return TilecastError(
        "unresolved_shape",
        f"{src.name} does not record the unpadded shape{': ' * bool(spans)}{', '.join(spans)}.",
        hint=f"Give {ways}logical_shape, in the order {', '.join(src.axis_names(rank))}.",
        ranges=ranges,
    )


def _lost_ranges(layout: Layout, stored: Shape) -> dict[str, list[int]]:
    if layout.fold == "gates":  # Its options allow a few shapes, which are no range.
        return {}
    rank = layout.logical_rank(len(stored))
    names, ranges = layout.axis_names(rank), {}
    is_image = layout.fold == "image"
    dimensions = image_dimensions(layout, stored[-1]) if is_image else layout.dimensions(rank)
    for digits, extent in zip(dimensions, stored, strict=True):
        tops = [digit for digit in digits if digit.modulus is None]
        count = extent // math.prod(digit.extent(()) for digit in digits if digit.modulus)
        for digit in tops:
            high = count * digit.unit
            low = high - digit.unit + 1 if len(tops) == 1 else 1
            if digit.axis == 0 and layout.fold == "groups" and layout.groups:
                low, high = layout.groups, high * layout.groups
            if digit.axis == 1 and is_image and high == 4:
                low = 3
            if digit.axis == 1 and layout.fold == "c04":
                high = 4
            if digit.axis > 1 and layout.fold == "c04":
                high = count * (layout.c0 or 1) // 4
            if count > 0 and (low < high or digit.unit > 1):
                ranges[digit.axis] = [low, high]
    return {names[axis]: ranges[axis] for axis in sorted(ranges)}
