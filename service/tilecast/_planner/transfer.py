"""A request with everything resolved: layouts, dtypes, cast and shapes."""

import dataclasses
from dataclasses import dataclass

from tilecast._dtypes import packed_nbytes, parse_dtype
from tilecast._errors import invalid_parameter
from tilecast._layouts.parse import parse_format, with_default_c0
from tilecast._layouts.stages import stored_shape
from tilecast._layouts.storage import Storage, storage_of
from tilecast._planner.axes import Side, join_groups, match_axes
from tilecast._planner.extents import GivenShapes, for_matrix, resolve_shared_shape, with_stored_c0
from tilecast._planner.operands import Frame, Operand, resolve_flips, resolve_operands
from tilecast._planner.request import Request, describing, read_dtypes, read_layouts, value_dtype
from tilecast._shapes import UNKNOWN, Shape, check_size
from tilecast_kernels.casts.policy import Cast, settle, working_dtype
from tilecast_kernels.casts.scales import ScaleRule
from tilecast_kernels.dtypes import DType
from tilecast_kernels.lazy import cached_property


@dataclass(frozen=True)
class Descriptor:
    """One end of a plan. An unknown extent is -1, and the sizes are then None."""

    format: str
    dtype: str
    shape: Shape
    logical_shape: Shape
    nbytes: int | None  # As raw bytes: with any gaps, and with 4-bit values two to a byte.
    ascend_nbytes: int | None

    @property
    def strides(self) -> Shape | None:
        """In bytes, with any gaps. Along the last axis of packed pairs, from byte to byte."""
        if self.nbytes is None:
            return None
        storage = storage_of(parse_format(self.format), parse_dtype(self.dtype), self.shape, "")
        return tuple(stride * storage.dtype.itemsize for stride in storage.strides)


@dataclass(frozen=True)
class Transfer:
    src_side: Side
    dst_side: Side
    src_dtype: DType
    dst_dtype: DType
    shared_shape: Shape
    cast: Cast
    checks_range: bool
    operands: tuple[Operand, ...] = ()  # One for each term of the cast.
    flips: tuple[int, ...] = ()  # Axes of the frame.
    rule: ScaleRule | None = None  # With one, the scale and any zero point are results.

    @property
    def frame(self) -> Frame:
        return Frame(self.src_side, self.dst_side, self.shared_shape)

    @property
    def src_logical(self) -> Shape:
        return self.src_side.to_logical(self.shared_shape)

    @cached_property
    def _src(self) -> tuple[Descriptor, Storage]:
        return _describe(self.src_side, self.src_dtype, self.shared_shape, "src_format")

    @cached_property
    def _dst(self) -> tuple[Descriptor, Storage]:
        return _describe(self.dst_side, self.dst_dtype, self.shared_shape, "dst_format")

    @property
    def src(self) -> Descriptor:
        return self._src[0]

    @property
    def dst(self) -> Descriptor:
        return self._dst[0]

    @cached_property
    def src_storage(self) -> Storage:
        return self._src[1]

    @cached_property
    def dst_storage(self) -> Storage:
        return self._dst[1]


def _describe(
    side: Side, dtype: DType, shared: Shape, parameter: str
) -> tuple[Descriptor, Storage]:
    layout, logical = side.layout, side.to_logical(shared)
    shape = stored_shape(layout, logical)
    check_size(shape, dtype.itemsize, "the source" if parameter == "src_format" else "the result")
    storage = storage_of(layout, dtype, shape, parameter)
    if layout.groups and layout.axes.startswith("gn"):
        logical = join_groups(logical)
    if UNKNOWN in shape + logical:
        return Descriptor(layout.text, dtype.name, shape, logical, None, None), storage
    nbytes = packed_nbytes(storage.dtype, storage.size)
    ascend_nbytes = (nbytes + 63) // 32 * 32
    return Descriptor(layout.text, dtype.name, shape, logical, nbytes, ascend_nbytes), storage


def resolve(request: Request) -> Transfer:
    with describing(request):
        src, dst = read_layouts(request)
        src_dtype, dst_dtype = read_dtypes(request)
        if src_dtype is None or dst_dtype is None:
            raise invalid_parameter(
                "src_dtype", "The source's dtype is not given.", "Give src_dtype, such as float32."
            )
        src = with_default_c0(with_stored_c0(src, request.src_shape), src_dtype, "src_format")
        if dst is None and any(src.gaps) and dst_dtype.itemsize != src_dtype.itemsize:
            raise invalid_parameter(
                "dst_format",
                f"The gaps of {src.text} are for {src_dtype.name}, not for {dst_dtype.name}.",
                f"Give dst_format; {src.name} is the same layout with no gaps.",
            )
        dst = src if dst is None else with_default_c0(dst, dst_dtype, "dst_format")
        given = GivenShapes(request.src_shape, request.dst_shape, request.logical_shape)
        src_side, dst_side = match_axes(*for_matrix(src, dst, given))
        frame = Frame(src_side, dst_side, resolve_shared_shape(src_side, dst_side, given))
        ends = value_dtype(src_dtype), value_dtype(dst_dtype)
        operands = resolve_operands(request, frame, working_dtype(*ends)) if request.values else ()
        overflow = request.overflow or "default"
        cast = settle(*ends, request.rounding, overflow, tuple(each.term for each in operands))
        transfer = Transfer(
            src_side,
            dst_side,
            src_dtype,
            dst_dtype,
            frame.shared_shape,
            cast,
            checks_range=overflow == "error" and not cast.is_move,
            operands=operands,
            flips=resolve_flips(request, frame, operands) if request.flip else (),
        )
        _ = transfer.src, transfer.dst  # Their size checks belong to planning.
        return transfer


def unpacking(transfer: Transfer, dtype: DType, cast: Cast) -> Transfer:
    """From the same source, by another cast, to a plain tensor in the order of the frame."""
    return dataclasses.replace(
        transfer,
        dst_side=Side(parse_format("ND"), transfer.src_side.order),
        dst_dtype=dtype,
        cast=cast,
        checks_range=False,
        operands=transfer.operands if cast.terms else (),
        flips=transfer.flips if cast.terms else (),
    )
