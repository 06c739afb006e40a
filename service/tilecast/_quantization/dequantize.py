"""Turn a quantised tensor back into its real values."""

import math
from typing import Any

import numpy as np

from tilecast._arrays import arrays_like
from tilecast._dispatch import BackendChoice
from tilecast._dtypes import DTypeLike, dtype_spelling
from tilecast._engine.conversion import Conversion, conversion_for, conversion_for_array
from tilecast._engine.run import execute, using_threads
from tilecast._engine.values import Operands, Value, check_zero_point, read_value, value_of_array
from tilecast._errors import doing, invalid_parameter, quote
from tilecast._planner.request import Request, value_dtype
from tilecast._quantization import planning
from tilecast._quantization.planning import Groups
from tilecast._quantization.quantized import Quantized, held_dtype, shape_and_dtype
from tilecast._quantization.schemes import Scheme, parse_scheme
from tilecast._shapes import shape_mismatch, show_shape, squeezed
from tilecast._tracing import uncompiled
from tilecast._warnings import TilecastWarning, warn_caller
from tilecast_kernels.casts.policy import Role, Term

_OFFSET_WORDS = TilecastWarning(
    "offset_nibbles",
    "These int4 values are in 32-bit words, and are read in two's complement, but "
    "compressed-tensors, GPTQ and AWQ store such words unsigned.",
    "For compressed-tensors' words, use transform with src_dtype=uint4_x2 and src_zero_point=8. "
    "If yours are in two's complement, view them as uint8.",
)


@uncompiled
def dequantize(
    q: Quantized,
    *,
    dst_dtype: DTypeLike,
    dst_format: str | None = None,
    out: Any = None,
    backend: BackendChoice = "auto",
    threads: int | None = None,
) -> Any:
    """The real values, each rounded once; plain, unless `dst_format` says otherwise."""
    with doing("dequantize"), using_threads(threads):
        conversion, operands = plan_dequantize(q, dst_dtype, dst_format)
        warn_caller((*operands.warnings, *check_codes(q, conversion, operands)))
        return execute(conversion, q.values, out, backend, operands=operands)[0]


def check_codes(q: Quantized, conversion: Conversion, operands: Operands) -> list[TilecastWarning]:
    """What only the data of another tool's arrays shows. That on a GPU is not looked at."""
    dtype, arrays = value_dtype(conversion.transfer.src_dtype), arrays_like(q.values)
    if dtype.name == "int8" and parse_scheme(q.scheme).dtype.bits == 4 and not arrays.on_gpu:
        codes = arrays.view(q.values, "values")
        # Up to 15, since unsigned codes come out right with their own zero points.
        if codes.size and (codes.min() < -8 or codes.max() > 15):
            raise invalid_parameter(
                "values",
                "values is int8, which is read as one int4 to a byte, but some do not fit in one.",
                "If there are two to a byte, low nibble first, view the array as uint8.",
            )
    point = operands.values.get("src_zero_point")
    return [] if point is None or point.on_gpu else check_zero_point(point, "zero_point", dtype)


def plan_dequantize(
    q: Quantized, dst_dtype: DTypeLike, dst_format: str | None
) -> tuple[Conversion, Operands]:
    """What `execute` needs, besides `q.values`. Only shapes and dtypes are looked at."""
    if not isinstance(q, Quantized):
        raise invalid_parameter(
            "q",
            f"q is a {quote(type(q).__name__)}, not a Quantized.",
            "Build one: tilecast.Quantized(values=..., scale=..., scheme=...).",
        )
    scheme, shape = parse_scheme(q.scheme), q.logical_shape or ()
    planning.check_rank(shape, 1)
    held_shape, own = shape_and_dtype(q.values)
    src_format = planning.with_named_axes(q.format, len(shape), "format")
    src_dtype = held_dtype(scheme, own).name
    # The values' stored shape is the one that the logical shape packs to.
    plain = planning.with_named_axes(None, len(shape), "format")
    stored = conversion_for(Request(plain, src_format, src_dtype, src_shape=shape)).dst
    request = Request(
        stored.format,
        planning.with_named_axes(dst_format, len(shape), "dst_format"),
        src_dtype,
        dtype_spelling(dst_dtype, "dst_dtype"),
        stored.shape,
        logical_shape=shape,
    )
    base = conversion_for_array(request, held_shape, own)
    if value_dtype(base.transfer.dst_dtype).format is None:
        raise invalid_parameter(
            "dst_dtype",
            f"dst_dtype is {base.dst.dtype}, but real values are floats.",
            "Give a float dtype. To go on to another scheme, quantize the result.",
        )
    groups = planning.groups_of(scheme.block, shape, q.scale_format, scheme.scale_dtype)
    values = _values(q, scheme, groups)
    terms = tuple(Term(role, value.dtype) for role, value in values.items())
    warnings = (_OFFSET_WORDS,) if src_dtype == "int4_x2" and own.itemsize == 4 else ()
    return planning.dequantizing(base, groups, terms), Operands(values, warnings)


def _values(q: Quantized, scheme: Scheme, groups: Groups) -> dict[Role, Value]:
    takes_zero_point = scheme.dtype.format is None
    _check_presence(q.scale, "scale", scheme, needed=True, allowed=True)
    _check_presence(q.zero_point, "zero_point", scheme, scheme.has_zero_point, takes_zero_point)
    has_global = scheme.global_scale is not None
    _check_presence(q.global_scale, "global_scale", scheme, has_global, has_global)
    values: dict[Role, Value] = {"src_scale": _scale(q.scale, scheme)}
    _check_shape(values["src_scale"], "scale", q, groups)
    if q.zero_point is not None:
        values["src_zero_point"] = _read(q.zero_point, "zero_point")
        _check_shape(values["src_zero_point"], "zero_point", q, groups)
    if scheme.global_scale:
        value = values[scheme.global_scale.role] = _read(q.global_scale, "global_scale")
        if value.bits.size != 1:
            detail = f"global_scale has {value.bits.size} values, and {scheme.name} has one."
            raise shape_mismatch(detail, (), value.bits.shape)
    return values


def _check_presence(array: Any, name: str, scheme: Scheme, needed: bool, allowed: bool) -> None:
    if array is None and needed:
        raise invalid_parameter(name, f"{scheme.text} has a {name}, and none is given.")
    if array is not None and not allowed:
        raise invalid_parameter(
            name, f"{name} is given, but {scheme.text} has none.", "Check the scheme."
        )


def _scale(scale: Any, scheme: Scheme) -> Value:
    """Tools and libraries that lack the 8-bit floats hold such scales as bytes."""
    is_bytes = str(getattr(scale, "dtype", "")).endswith(("uint8", "V1"))
    if is_bytes and scheme.scale_dtype.itemsize == 1:
        return value_of_array(scale, "scale", scheme.scale_dtype)
    value = _read(scale, "scale")
    is_numbers = not hasattr(scale, "dtype")
    if is_numbers and scheme.scale_dtype.kind == "exponent" and np.asarray(scale).dtype.kind == "i":
        raise invalid_parameter(
            "scale",
            f"scale is whole numbers, which may be the bytes of {scheme.scale_dtype.name} or the "
            "scales themselves.",
            "Give bytes as a uint8 array, and scales as floats.",
        )
    return value


def _read(given: Any, name: str) -> Value:
    """Python's numbers, and other 64-bit ones, become the float32 that a file of them holds."""
    value = read_value(given, name)
    if value.dtype.itemsize < 8 or value.on_gpu:
        return value
    single = planning.GLOBAL_SCALE_DTYPE
    with np.errstate(over="ignore"):
        return Value(value.numbers.astype(single.numpy).view(single.raw), single)


def _check_shape(value: Value, name: str, q: Quantized, groups: Groups) -> None:
    shape, wanted = value.bits.shape, groups.stored_shape
    # Tools give swizzled scales all sorts of shapes, so a flat array is never taken for plain ones.
    is_swizzled = groups.layout is not None and groups.layout.blocked
    if shape == wanted or (is_swizzled and value.bits.size == math.prod(wanted)):
        return
    # With the same rank, a 1 in another place means another axis: [1, K] is not [N, 1].
    if len(shape) != len(wanted) and squeezed(shape) == squeezed(wanted):
        return
    raise shape_mismatch(
        f"{name} has the shape {show_shape(shape)}, but {q.scheme} gives a tensor of the shape "
        f"{show_shape(q.logical_shape or ())} one of {show_shape(wanted)} as {groups.format}.",
        wanted,
        shape,
        "Check the scheme's group or block, and scale_format. Values that lie two to a byte count "
        "twice; where the last byte or word of a row is not full, give logical_shape.",
    )
