"""The transfers that quantise and dequantise a tensor. No data is looked at."""

import dataclasses
import functools
from typing import NamedTuple

from tilecast._engine.conversion import Conversion, conversion_for
from tilecast._errors import invalid_parameter
from tilecast._layouts.model import GENERIC_AXES, Layout
from tilecast._layouts.parse import parse_format, with_default_c0
from tilecast._layouts.stages import stored_shape
from tilecast._planner.operands import Operand
from tilecast._planner.request import Request, value_dtype
from tilecast._planner.transfer import Transfer
from tilecast._quantization.schemes import Scheme
from tilecast._shapes import MAX_RANK, UNKNOWN, Shape, shape_mismatch, show_shape
from tilecast_kernels.arithmetic import ceil_div
from tilecast_kernels.casts.policy import Role, Term, settle
from tilecast_kernels.casts.scales import ScaleRule
from tilecast_kernels.dtypes import DTYPES, PACKED, DType

ZERO_POINT_DTYPE = DTYPES["int8"]
GLOBAL_SCALE_DTYPE = DTYPES["float32"]
# What scales are found from. Any other float is converted to float32 first.
WEIGHT_DTYPES = ("float16", "bfloat16", "float32")
_CACHED = 128


class Groups(NamedTuple):
    """How a tensor is divided among its scales, and how those are stored."""

    counts: Shape  # Of the tensor's rank.
    blocks: Shape
    layout: Layout | None
    stored_shape: Shape

    @property
    def format(self) -> str:
        return self.layout.text if self.layout else "ND"

    def shape_of(self, role: Role) -> Shape:
        return () if role.startswith("global") else self.stored_shape

    def operand(self, role: Role, dtype: DType) -> Operand:
        return Operand(role, dtype, self.counts, self.blocks, self.layout)


def values_dtype(scheme: Scheme) -> DType:
    return PACKED.get(f"{scheme.dtype.name}_x2", scheme.dtype)


def groups_of(block: Shape, shape: Shape, scale_format: str | None, dtype: DType) -> Groups:
    """`block` is a scheme's, and `dtype` that of its scales."""
    rank = len(shape)
    extents = ((1,) * rank + block)[-rank:] if block else (UNKNOWN,) * rank
    blocks = tuple(max(n, 1) if b == UNKNOWN else b for b, n in zip(extents, shape, strict=True))
    counts = tuple(
        1 if b == UNKNOWN else ceil_div(n, b) for b, n in zip(extents, shape, strict=True)
    )
    layout = parse_format("ND" if scale_format is None else scale_format, "scale_format")
    if layout.text == "ND":
        return Groups(counts, blocks, None, counts if block else ())
    if any(layout.gaps) or layout.fold or not (layout.positional or len(layout.axes) == rank):
        raise invalid_parameter(
            "scale_format",
            f"Scales of the shape {show_shape(counts)} cannot be stored as {layout.text}.",
            f"Use a matrix format such as SCALE_128x4, or a tag of {rank} axes, with no gaps.",
        )
    layout = with_default_c0(layout, dtype, "scale_format")
    return Groups(counts, blocks, layout, stored_shape(layout, counts))


def check_rank(shape: Shape, least: int) -> None:
    if not least <= len(shape) <= MAX_RANK:
        raise shape_mismatch(
            f"The tensor has the shape {show_shape(shape)}, but a scheme is for a matrix or a "
            "batch of them.",
            (UNKNOWN, UNKNOWN),
            shape,
            "Reshape it so that the groups run along its last axis, as to (1, -1) for one row.",
        )


def with_named_axes(format_: str | None, rank: int, parameter: str) -> str:
    """Against ND, a plain order such as `ba` would be ignored."""
    if format_ is None or parse_format(format_, parameter).text == "ND":
        return GENERIC_AXES[:rank]
    return format_


def format_of(conversion: Conversion, dst_format: str | None) -> str:
    """What a `Quantized` calls the layout of its values."""
    return "ND" if dst_format in (None, "ND") else conversion.dst.format


def _with_operands(
    transfer: Transfer, operands: list[Operand], rule: ScaleRule | None = None
) -> Transfer:
    ends = value_dtype(transfer.src_dtype), value_dtype(transfer.dst_dtype)
    cast = settle(*ends, None, "default", tuple(operand.term for operand in operands))
    return dataclasses.replace(transfer, cast=cast, operands=tuple(operands), rule=rule)


@functools.lru_cache(maxsize=_CACHED)
def quantizing(
    scheme: Scheme, shape: Shape, dtype: DType, dst_format: str | None, scale_format: str | None
) -> tuple[Conversion, Groups]:
    """For one of the WEIGHT_DTYPES. Any global scale is an input, and the others are results."""
    check_rank(shape, 2)
    plain, dst = (with_named_axes(text, len(shape), "dst_format") for text in (None, dst_format))
    request = Request(plain, dst, dtype.name, values_dtype(scheme).name, shape)
    groups = groups_of(scheme.block, shape, scale_format, scheme.scale_dtype)
    operands = [groups.operand("dst_scale", scheme.scale_dtype)]
    if scheme.has_zero_point:
        operands.append(groups.operand("early_zero_point", ZERO_POINT_DTYPE))
    if scheme.global_scale:
        operands.append(_for_all(shape, scheme.global_scale.role, GLOBAL_SCALE_DTYPE))
    transfer = _with_operands(conversion_for(request).transfer, operands, scheme.rule)
    if scheme.global_scale:  # As both of NVFP4's reference tools do.
        cast = transfer.cast._replace(drops_negative_zero=True)
        transfer = dataclasses.replace(transfer, cast=cast)
    return Conversion(request, transfer), groups


@functools.lru_cache(maxsize=_CACHED)
def finding_one_scale(rule: ScaleRule, shape: Shape, dtype: DType) -> Transfer:
    request = Request(src_dtype=dtype.name, dst_dtype="float8_e4m3fn", src_shape=shape)
    operand = _for_all(shape, "dst_scale", GLOBAL_SCALE_DTYPE)
    return _with_operands(conversion_for(request).transfer, [operand], rule)


@functools.lru_cache(maxsize=_CACHED)
def dequantizing(base: Conversion, groups: Groups, terms: tuple[Term, ...]) -> Conversion:
    """`base` converts the values alone."""
    transfer, shape = base.transfer, base.transfer.frame.shape
    operands = [
        _for_all(shape, role, dtype) if role.startswith("global") else groups.operand(role, dtype)
        for role, dtype in terms
    ]
    # The logical shape is known, so even a matrix format such as FRACTAL_NZ honours `ba`.
    src, dst = (side._replace(order=None) for side in (transfer.src_side, transfer.dst_side))
    transfer = dataclasses.replace(transfer, src_side=src, dst_side=dst, shared_shape=shape)
    return Conversion(base.request, _with_operands(transfer, operands))


def _for_all(shape: Shape, role: Role, dtype: DType) -> Operand:
    return groups_of((), shape, None, dtype).operand(role, dtype)
