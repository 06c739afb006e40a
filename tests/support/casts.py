"""Every cast in exact integer arithmetic, from the rules alone. It shares no code with tilecast.

A value is held as a sign and `significand * 2**exponent`, and no float operation touches it.
"""

from typing import NamedTuple

import ml_dtypes
import numpy as np


class Float(NamedTuple):
    """`largest`, `infinity` and `nan` are bit patterns."""

    bits: int
    mantissa: int
    bias: int
    largest: int
    infinity: int | None
    nan: int | None


E8M0 = "float8_e8m0fnu"
FLOATS = {
    "float4_e2m1fn": Float(4, 1, 1, 0b0111, None, None),
    "float8_e4m3fn": Float(8, 3, 7, 0x7E, None, 0x7F),
    "float8_e4m3fnuz": Float(8, 3, 8, 0x7F, None, 0x80),
    "float8_e5m2": Float(8, 2, 15, 0x7B, 0x7C, 0x7E),
    "float8_e5m2fnuz": Float(8, 2, 16, 0x7F, None, 0x80),
    E8M0: Float(8, 0, 127, 0xFE, None, 0xFF),
    "float16": Float(16, 10, 15, 0x7BFF, 0x7C00, 0x7E00),
    "bfloat16": Float(16, 7, 127, 0x7F7F, 0x7F80, 0x7FC0),
    "float32": Float(32, 23, 127, 0x7F7FFFFF, 0x7F800000, 0x7FC00000),
    "float64": Float(64, 52, 1023, (0x7FF << 52) - 1, 0x7FF << 52, 0x7FF8 << 48),
}
INTEGERS = {f"{kind}{bits}": bits for kind in ("int", "uint") for bits in (4, 8, 16, 32, 64)}
HALVES = {"complex64": "float32", "complex128": "float64"}
BITS = {
    "bool": 8,
    **INTEGERS,
    **{name: form.bits for name, form in FLOATS.items()},
    "complex64": 64,
    "complex128": 128,
}
REAL = tuple(name for name in BITS if name not in HALVES)
OVERFLOWS = ("default", "saturate", "ieee", "error")

_ONE = np.uint64(1)


def numpy_dtype(name):
    return np.dtype(getattr(ml_dtypes, name, name))


def bits_of(array):
    """A real array's bit patterns."""
    return array.view(f"u{array.itemsize}")


def from_bits(patterns, name):
    dtype = numpy_dtype(name)
    return np.asarray(patterns, np.uint64).astype(f"u{dtype.itemsize}").view(dtype)


def roundings(src, dst):
    """The choices of `rounding` that can make a difference to this cast."""
    return (None, "trunc", "nearest") if src in FLOATS and dst in INTEGERS else (None,)


def integer_range(name):
    bits = INTEGERS[name]
    return (0, 2**bits - 1) if name.startswith("u") else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


class Result(NamedTuple):
    values: np.ndarray  # Under overflow="error", right only outside the misfits.
    misfits: np.ndarray  # Which elements overflow="error" refuses.


def cast(array, dst, rounding=None, overflow="default"):
    src = array.dtype.name
    if src == dst:
        return Result(array.copy(), np.zeros(array.shape, bool))
    flat = np.ascontiguousarray(array).reshape(-1)
    if src in HALVES:
        values, misfits = cast(flat.view(HALVES[src]), HALVES[dst], rounding, overflow)
        values, misfits = values.view(dst), misfits.reshape(-1, 2).any(axis=1)
    else:
        patterns, misfits = _encode(_decode(flat), src, dst, rounding, overflow)
        values = from_bits(patterns, dst)
    return Result(values.reshape(array.shape), misfits.reshape(array.shape))


class _Exact(NamedTuple):
    negative: np.ndarray
    significand: np.ndarray
    exponent: np.ndarray
    infinite: np.ndarray
    nan: np.ndarray


def _decode(array):
    name, code = array.dtype.name, bits_of(array).astype(np.uint64)
    mask, sign = 2 ** BITS[name] - 1, 2 ** (BITS[name] - 1)
    code &= mask
    never, zero = np.zeros(code.shape, bool), np.zeros(code.shape, np.int64)
    if name == "bool":
        return _Exact(never, np.minimum(code, 1), zero, never, never)
    if name in INTEGERS:
        negative = never if name.startswith("u") else code >= sign
        return _Exact(negative, np.where(negative, -code & mask, code), zero, never, never)
    form = FLOATS[name]
    if name == E8M0:
        exponent = code.astype(np.int64) - form.bias
        return _Exact(never, np.ones_like(code), exponent, never, code == form.nan)
    magnitude = code % sign
    biased, fraction = np.divmod(magnitude, 2**form.mantissa)
    significand = np.where(biased > 0, fraction + 2**form.mantissa, fraction)
    exponent = np.maximum(biased, 1).astype(np.int64) - form.bias - form.mantissa
    infinite = magnitude == form.infinity if form.infinity else never
    nan = code == sign if name.endswith("uz") else (magnitude > form.largest) & ~infinite
    return _Exact(code >= sign, significand, exponent, infinite, nan)


def _leading_exponent(value):
    """floor(log2(magnitude)), for a value that is not zero."""
    rest, exponent = value.significand.copy(), value.exponent.copy()
    for step in (32, 16, 8, 4, 2, 1):
        longer = rest >= 2**step
        rest[longer] >>= step
        exponent[longer] += step
    return exponent


def _count_steps(value, step_exponent, nearest):
    """The magnitude in steps of 2**step_exponent, modulo 2**64. NumPy's long shifts give 0."""
    shift = step_exponent - value.exponent
    left, right = (np.clip(count, 0, 65).astype(np.uint64) for count in (-shift, shift))
    steps = value.significand >> right
    if nearest:
        rest, half = value.significand - (steps << right), _ONE << right - _ONE
        tie_to_even = (rest == half) & (steps % 2 == 1)
        steps += (half > 0) & ((rest > half) | tie_to_even)
    return steps << left


def _encode(value, src, dst, rounding, overflow):
    if dst == "bool":
        return (value.significand != 0) | value.nan, np.zeros(value.nan.shape, bool)
    if dst in INTEGERS:
        nearest = rounding == "nearest" or (rounding is None and BITS[dst] == 4)
        return _to_integer(value, dst, nearest, clamp=src in FLOATS or overflow == "saturate")
    return _to_e8m0(value, overflow) if dst == E8M0 else _to_float(value, dst, overflow)


def _to_integer(value, dst, nearest, clamp):
    low, high = integer_range(dst)
    whole = _count_steps(value, 0, nearest)
    limit = np.where(value.negative, np.uint64(-low), np.uint64(high))
    too_large = value.infinite | (whole > limit) | (_leading_exponent(value) >= 64)
    if clamp:
        whole = np.where(too_large, limit, whole)
    whole[value.nan] = 0
    return np.where(value.negative, -whole, whole) & 2 ** BITS[dst] - 1, too_large | value.nan


def _to_float(value, dst, overflow):
    form, least = FLOATS[dst], 1 - FLOATS[dst].bias
    exponent = np.where(value.significand == 0, least, np.maximum(_leading_exponent(value), least))
    steps = _count_steps(value, exponent - form.mantissa, nearest=True)
    code = ((exponent - least).astype(np.uint64) << form.mantissa) + steps
    too_large = (code > form.largest) & ~value.infinite & ~value.nan
    clamps = overflow == "saturate" or form.bits == 4 or (overflow == "default" and form.bits == 8)
    code[too_large | value.infinite] = form.largest if clamps else form.infinity or form.nan
    negative = value.negative & (code != 0) if dst.endswith("uz") else value.negative
    code[negative] |= 2 ** (form.bits - 1)
    code[value.nan] = form.nan or form.largest
    lost = (value.infinite & (form.infinity is None)) | (value.nan & (form.nan is None))
    return code, too_large | lost


def _to_e8m0(value, overflow):
    form, zero = FLOATS[E8M0], value.significand == 0
    below = _leading_exponent(value) + form.bias
    code = below + (value.significand & value.significand - _ONE != 0)
    too_large, too_small = value.infinite | (code > form.largest), zero | (below < 0)
    code[too_large] = form.nan if overflow == "ieee" else form.largest
    code[too_small] = form.nan if overflow == "ieee" else 0
    code[value.nan] = form.nan
    return code, (too_large | (value.negative & ~zero)) & ~value.nan
