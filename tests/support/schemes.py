"""Each quantisation scheme in plain NumPy, group by group. It shares no code with tilecast."""

import itertools
from typing import NamedTuple

import ml_dtypes
import numpy as np

from tests.support import casts

F = np.float32
_NAN = F("nan")
_MX = {"mxfp8": ("float8_e4m3fn", 8, 1.75, 1.9375), "mxfp4": ("float4_e2m1fn", 2, 1.5, 1.75)}


class Expected(NamedTuple):
    codes: np.ndarray  # One to an element.
    scale: np.ndarray
    zero_point: np.ndarray | None
    global_scale: np.ndarray | None
    real: np.ndarray  # float32.


def _encode(values, dtype):
    rounding = "nearest" if dtype in casts.INTEGERS else None
    return casts.cast(np.array(values, F), dtype, rounding, "saturate").values


def _stored(scale, dtype, empty):
    rounded = casts.cast(np.array(scale, F), dtype).values.astype(F)[()]
    return _NAN if not np.isfinite(rounded) else rounded or F(empty)


def _block(name, options, shape):
    rows, columns = shape[-2:]
    if name == "fp8_tensor":
        return shape
    if name.endswith("channel"):
        matrix = (1, columns)
    elif name == "fp8_block":
        matrix = tuple(map(int, options.get("block", "128x128").split("x")))
    else:
        matrix = (1, {"nvfp4": 16, "int4_group": int(options.get("group", 128))}.get(name, 32))
    return (*[1] * (len(shape) - 2), min(matrix[0], rows), matrix[1])


def _mx_scale(amax, name, rule):
    _, top_exponent, clips_above, rounds_up_from = _MX[name]
    if amax < 2.0**-126:
        return F(2.0**-127)
    mantissa, exponent = np.frexp(amax)
    doubled = {"up": 2 * mantissa > clips_above, "even": 2 * mantissa >= rounds_up_from}
    return F(2.0 ** max(-127, int(exponent) - 1 - top_exponent + int(doubled.get(rule, False))))


def _group(x, name, options, dtype, scale_dtype, overall):
    """The stored scale, the zero point, and the scale in effect."""
    amax = np.abs(x).max()
    if not np.isfinite(amax):
        return _NAN, F(0), _NAN
    if name in _MX:
        scale = _mx_scale(amax, name, options.get("rule", "floor"))
    elif name == "nvfp4" and options.get("rule") == "compressed_tensors":
        scale = _encode(amax / F(6) * overall, scale_dtype).astype(F)[()] or F(0.125)
        return scale, F(0), scale / overall
    elif name == "nvfp4":
        ratio = amax / (F(6) * overall)
        scale = _encode(max(ratio, F(2**-9)) if ratio else 1, scale_dtype).astype(F)[()]
        return scale, F(0), scale * overall
    elif name != "int4_group":
        top = 127 if dtype == "int8" else ml_dtypes.finfo(dtype).max
        scale = _stored(amax / F(top), scale_dtype, 1)
    elif options.get("asymmetric") == "1":
        low, high = min(x.min(), F(0)), max(x.max(), F(0))
        scale = _stored((high - low) / F(15), scale_dtype, ml_dtypes.finfo(scale_dtype).eps)
        point = np.clip(np.rint(F(-8) - low / scale), -8, 7) if high > low else F(0)
        return scale, point, scale
    else:
        scale = _stored(amax / F(7.5), scale_dtype, ml_dtypes.finfo(scale_dtype).eps)
    return scale, F(0), scale


def _global_scale(x, options):
    amax = np.abs(x).max()
    if not np.isfinite(amax):
        return _NAN
    if options.get("rule") == "compressed_tensors":
        inverse = F(1) / amax * F(2688)
        return inverse if np.isfinite(inverse) else F(1)
    return amax / F(2688) or F(1)


@np.errstate(all="ignore")
def quantized(array, scheme, global_scale=None):
    name, *spelt = scheme.split(":")
    options, x = dict(option.split("=") for option in spelt), array.astype(F)
    dtype = {"int8_channel": "int8", "int4_group": "int4", "nvfp4": "float4_e2m1fn"}.get(name)
    dtype = dtype or (_MX[name][0] if name in _MX else options.get("dtype", "float8_e4m3fn"))
    scale_dtype = "float8_e8m0fnu" if name in _MX else options.get("scale_dtype", "float32")
    overall = None
    if name == "nvfp4":
        overall = _global_scale(x, options) if global_scale is None else F(global_scale)
        scale_dtype = "float8_e4m3fn"
    block = _block(name, options, x.shape)
    counts = [-(-n // b) for n, b in zip(x.shape, block, strict=True)]
    scales, points = np.empty(counts, F), np.empty(counts, F)
    factors, offsets = np.empty_like(x), np.empty_like(x)
    for index in itertools.product(*map(range, counts)):
        part = tuple(slice(i * b, (i + 1) * b) for i, b in zip(index, block, strict=True))
        found = _group(x[part], name, options, dtype, scale_dtype, overall)
        scales[index], points[index], factors[part] = found
        offsets[part] = points[index]
    has_points = options.get("asymmetric") == "1"
    quotients = x / factors + offsets if has_points or name == "nvfp4" else x / factors
    codes = _encode(quotients, dtype)
    scale = scales.astype(casts.numpy_dtype(scale_dtype))
    return Expected(
        codes,
        scale.reshape(()) if name == "fp8_tensor" else scale,
        points.astype(np.int8) if has_points else None,
        None if overall is None else np.array(overall, F),
        (codes.astype(F) - offsets) * factors,
    )
