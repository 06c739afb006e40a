"""Find a tensor's scales, and scale, pack and lay out its values with them."""

import functools
from typing import Any

import numpy as np

from tilecast._arrays import Arrays, arrays_like
from tilecast._dispatch import BACKEND_CHOICES, BackendChoice, Outcome
from tilecast._dtypes import stored_dtype
from tilecast._engine.buffers import as_source
from tilecast._engine.conversion import Conversion
from tilecast._engine.run import execute, out_of_memory, transform_tensor, using_threads
from tilecast._engine.values import Operands, Value, Values, ValuesLike, read_value
from tilecast._errors import doing, invalid_parameter
from tilecast._executable import Executable
from tilecast._layouts.parse import parse_format
from tilecast._planner.parameters import check_choice
from tilecast._planner.request import Request
from tilecast._planner.steps import Access, lower_finding
from tilecast._planner.transfer import Transfer
from tilecast._quantization import planning
from tilecast._quantization.quantized import Quantized
from tilecast._quantization.schemes import Scheme, parse_scheme
from tilecast._shapes import Shape
from tilecast._tracing import uncompiled
from tilecast._warnings import warn_caller
from tilecast_kernels.casts.policy import Role
from tilecast_kernels.casts.scales import ScaleRule
from tilecast_kernels.dtypes import DTYPES, DType

_LARGEST_MAGNITUDE = ScaleRule("ratio", 1.0, empty=0.0)


@uncompiled
def quantize(
    array: Any,
    scheme: str,
    *,
    dst_format: str | None = None,
    scale_format: str | None = None,
    global_scale: ValuesLike = None,
    backend: BackendChoice = "auto",
    threads: int | None = None,
) -> Quantized:
    """Quantise a matrix [N, K], or a batch of them, in groups that run along K.

    `scheme` is a name with any options, such as `nvfp4` or `int4_group:group=64`. The arrays of
    the result are of the input's library, on its device, and 4-bit values come two to a byte.
    `global_scale` replaces the one that NVFP4 would find, so that tensors can share it.
    """
    with doing("quantize"), using_threads(threads):
        parsed = parse_scheme(scheme)
        check_choice("backend", backend, BACKEND_CHOICES)
        backend = backend or "auto"
        for parameter, text in (("dst_format", dst_format), ("scale_format", scale_format)):
            if text is not None:  # Before they are keys of a cache.
                parse_format(text, parameter)
        arrays = arrays_like(array)
        with arrays.current():
            return _quantize(array, parsed, dst_format, scale_format, global_scale, backend, arrays)


def _quantize(
    tensor: Any,
    scheme: Scheme,
    dst_format: str | None,
    scale_format: str | None,
    global_scale: ValuesLike,
    backend: str,
    arrays: Arrays,
) -> Quantized:
    tensor, dtype = _as_weights(tensor, backend, arrays)
    array = arrays.view(tensor, "array")
    conversion, groups = planning.quantizing(scheme, array.shape, dtype, dst_format, scale_format)
    warn_caller(conversion.warnings)
    given = given_global_scale(global_scale, scheme)
    results: dict[Role, Any] = {}
    values: dict[Role, Value] = {}
    for role, term_dtype in conversion.transfer.cast.terms:
        results[role], values[role] = _allocate(groups.shape_of(role), term_dtype, arrays)
    packed, _ = quantize_into(conversion, scheme, tensor, None, values, given, backend, arrays)
    overall = scheme.global_scale
    return Quantized(
        packed,
        results["dst_scale"],
        scheme.text,
        zero_point=results.get("early_zero_point"),
        global_scale=results[overall.role] if overall else None,
        logical_shape=array.shape,
        format=planning.format_of(conversion, dst_format),
        scale_format=groups.format,
    )


def quantize_into(
    conversion: Conversion,
    scheme: Scheme,
    tensor: Any,
    out: Any,
    scales: Values,
    global_scale: Any,
    backend: str,
    arrays: Arrays,
) -> tuple[Any, Outcome]:
    """As `execute`, for a conversion from `planning.quantizing`. It also fills `scales`."""
    array = arrays.view(tensor, "array")
    for scale in () if array.size else scales.values():
        scale.bits.fill(0)
    if overall := scheme.global_scale:
        if global_scale is not None:
            scales[overall.role].bits[...] = arrays.module.asarray(global_scale)
        elif array.size:
            dtype = conversion.transfer.src_dtype
            _find_one_scale(overall.rule, array, dtype, scales[overall.role], backend, arrays)
    return execute(conversion, tensor, out, backend, arrays, operands=Operands(scales))


def weights_dtype(dtype: DType, parameter: str) -> DType:
    """The one in which scales are found from values of `dtype`."""
    if dtype.kind != "float":
        raise invalid_parameter(
            parameter,
            f"The array is {dtype.name}, and only floats are quantised.",
            "If it is quantised already, dequantise it first.",
        )
    return dtype if dtype.name in planning.WEIGHT_DTYPES else DTYPES["float32"]


def _as_weights(tensor: Any, backend: str, arrays: Arrays) -> tuple[Any, DType]:
    own = stored_dtype(arrays.dtype_of(tensor, arrays.view(tensor, "array")), None, "array")
    dtype = weights_dtype(own, "array")
    if dtype != own:
        tensor, _ = transform_tensor(Request(dst_dtype=dtype.name), {}, tensor, None, backend)
    return tensor, dtype


def given_global_scale(given: ValuesLike, scheme: Scheme) -> Any:
    """The bits of one float32, on the host."""
    if given is None:
        return None
    if scheme.global_scale is None:
        raise invalid_parameter(
            "global_scale",
            f"{scheme.name} has no global scale.",
            "Leave it out. To quantise with scales of your own, give transform a dst_scale.",
        )
    value = read_value(given, "global_scale")
    bits = value.bits.get() if value.on_gpu else value.bits
    with np.errstate(over="ignore"):
        numbers = bits.view(value.dtype.numpy).astype(np.float32)
    if numbers.size != 1 or not 0 < numbers.item() < np.inf:
        raise invalid_parameter(
            "global_scale", "global_scale must be one positive, finite float32."
        )
    return numbers.reshape(()).view(np.uint32)


def _allocate(shape: Shape, dtype: DType, arrays: Arrays) -> tuple[Any, Value]:
    try:
        result = arrays.empty(shape, dtype)
    except MemoryError as error:
        raise out_of_memory(shape) from error
    return result, Value(arrays.view(result, "scale").view(dtype.raw), dtype)


def _find_one_scale(
    rule: ScaleRule, array: Any, dtype: DType, scale: Value, backend: str, arrays: Arrays
) -> None:
    transfer = planning.finding_one_scale(rule, array.shape, dtype)
    source = as_source(array, "elements", transfer, None, arrays)
    buffers = {"src": source.array, "dst_scale": scale.bits}
    _finder(transfer, source.access).run(buffers, backend, arrays.on_gpu)


@functools.lru_cache(maxsize=64)
def _finder(transfer: Transfer, access: Access) -> Executable:
    return Executable(lower_finding(transfer, access), transfer.src.nbytes or 0)


def largest_magnitude(array: Any, dtype: DType, backend: str) -> float:
    """Of a host array that holds one of the WEIGHT_DTYPES; NaN if any value is not finite."""
    return one_scale(_LARGEST_MAGNITUDE, array, dtype, backend)


def one_scale(rule: ScaleRule, array: Any, dtype: DType, backend: str) -> float:
    """The float32 that a rule finds for the whole of such an array."""
    found = np.zeros((), np.float32)
    if array.size:
        scale = Value(found.view(np.uint32), planning.GLOBAL_SCALE_DTYPE)
        _find_one_scale(rule, array, dtype, scale, backend, arrays_like(array))
    return float(found)
