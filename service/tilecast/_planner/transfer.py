"""A request with everything resolved: layouts, dtypes, cast and shapes."""

import dataclasses
import math
from dataclasses import dataclass

from tilecast._dtypes import packed_nbytes
from tilecast._errors import invalid_parameter
from tilecast._layouts.parse import parse_format, with_default_c0
from tilecast._layouts.stages import stored_shape
from tilecast._planner.axes import Side, join_groups, match_axes
from tilecast._planner.extents import GivenShapes, resolve_shared_shape, with_stored_c0
from tilecast._planner.request import Request, describing, read_dtypes, read_layouts
from tilecast._shapes import UNKNOWN, Shape, check_size
from tilecast_kernels.casts.policy import Cast, move, settle
from tilecast_kernels.dtypes import DType
from tilecast_kernels.lazy import cached_property


@dataclass(frozen=True)
class Descriptor:
    """One end of a plan. An unknown extent is -1, and the sizes are then None."""

    format: str
    dtype: str
    shape: Shape
    logical_shape: Shape
    nbytes: int | None  # As raw bytes, where 4-bit values go two to a byte.
    ascend_nbytes: int | None


@dataclass(frozen=True)
class Transfer:
    src_side: Side
    dst_side: Side
    src_dtype: DType
    dst_dtype: DType
    shared_shape: Shape
    cast: Cast
    checks_range: bool

    @cached_property
    def src(self) -> Descriptor:
        return _describe(self.src_side, self.src_dtype, self.shared_shape, "the source")

    @cached_property
    def dst(self) -> Descriptor:
        return _describe(self.dst_side, self.dst_dtype, self.shared_shape, "the result")


def _describe(side: Side, dtype: DType, shared: Shape, what: str) -> Descriptor:
    layout, logical = side.layout, side.to_logical(shared)
    shape = stored_shape(layout, logical)
    check_size(shape, dtype.itemsize, what)
    if layout.groups and layout.axes.startswith("gn"):
        logical = join_groups(logical)
    nbytes = None if UNKNOWN in shape + logical else packed_nbytes(dtype, math.prod(shape))
    ascend_nbytes = None if nbytes is None else (nbytes + 63) // 32 * 32
    return Descriptor(layout.text, dtype.name, shape, logical, nbytes, ascend_nbytes)


def resolve(request: Request) -> Transfer:
    with describing(request):
        src, dst = read_layouts(request)
        src_dtype, dst_dtype = read_dtypes(request)
        if src_dtype is None or dst_dtype is None:
            raise invalid_parameter(
                "src_dtype", "The source's dtype is not given.", "Give src_dtype, such as float32."
            )
        src = with_default_c0(with_stored_c0(src, request.src_shape), src_dtype, "src_format")
        dst = src if dst is None else with_default_c0(dst, dst_dtype, "dst_format")
        src_side, dst_side = match_axes(src, dst)
        given = GivenShapes(request.src_shape, request.dst_shape, request.logical_shape)
        shared = resolve_shared_shape(src_side, dst_side, given)
        overflow = request.overflow or "default"
        cast = settle(src_dtype.component, dst_dtype.component, request.rounding, overflow)
        checks_range = overflow == "error" and not cast.is_move
        transfer = Transfer(src_side, dst_side, src_dtype, dst_dtype, shared, cast, checks_range)
        _ = transfer.src, transfer.dst  # Their size checks belong to planning.
        return transfer


def unpacking(transfer: Transfer) -> Transfer:
    """The move of the same source to a plain tensor in the order of its logical shape."""
    side = transfer.src_side
    logical = side.to_logical(transfer.shared_shape)
    dtype = transfer.src_dtype
    return dataclasses.replace(
        transfer,
        src_side=Side(side.layout),
        dst_side=Side(parse_format("ND")),
        dst_dtype=dtype,
        shared_shape=logical,
        cast=move(dtype.component),
        checks_range=False,
    )
