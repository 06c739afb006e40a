"""Which source values a cast cannot hold. Integer comparisons only, on NumPy or CuPy arrays."""

import functools
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from tilecast_kernels.casts.policy import Cast
from tilecast_kernels.dtypes import DType
from tilecast_kernels.threads import allowed_threads, run_together

_HOST_CHUNK = 1 << 16  # Stays in cache.
_CHUNKS_AT_A_GLANCE = 4  # So that threads seldom wait for the GIL.
_BYTES_PER_THREAD = 4 << 20
_DEVICE_CHUNK = 1 << 26  # Repays the launches.


class _Limits(NamedTuple):
    """The largest magnitude that fits, for each sign: a value, or for a float source a code."""

    positive: int
    negative: int


def float_value(dtype: DType, code: int) -> Fraction:
    form = dtype.floating
    if dtype.kind == "exponent":
        return Fraction(2) ** (code - form.bias)
    exponent, mantissa = divmod(code, 1 << form.mantissa_bits)
    if exponent:
        mantissa += 1 << form.mantissa_bits
    return mantissa * Fraction(2) ** (max(exponent, 1) - form.bias - form.mantissa_bits)


def _fits(value: Fraction, cast: Cast) -> bool:
    dst = cast.dst
    if dst.format is None:
        low, high = dst.integer_range
        return low <= (round(value) if cast.nearest else int(value)) <= high
    largest = float_value(dst, dst.format.largest)
    if dst.kind == "exponent":
        return 0 <= value <= largest
    halfway = (largest + float_value(dst, dst.format.largest + 1)) / 2
    return abs(value) < halfway or (abs(value) == halfway and dst.format.largest % 2 == 0)


def _largest_fitting(cast: Cast, sign: int, top: int) -> int:
    low = 0
    while low < top:
        middle = (low + top + 1) // 2
        value = float_value(cast.src, middle) if cast.src.format else Fraction(middle)
        low, top = (middle, top) if _fits(sign * value, cast) else (low, middle - 1)
    return low


@functools.cache
def _limits(cast: Cast) -> _Limits:
    form = cast.src.format
    low, high = (-form.largest, form.largest) if form else cast.src.integer_range
    return _Limits(_largest_fitting(cast, 1, high), _largest_fitting(cast, -1, -low))


def _misfits(bits: Any, cast: Cast) -> Any:
    src, limits = cast.src, _limits(cast)
    if src.bits == 4:
        bits = bits & 0xF
    if src.kind == "uint":
        return bits > limits.positive
    if src.kind == "int":
        return (bits > limits.positive) & (bits <= (1 << src.bits) - 1 - limits.negative)
    form, target = src.floating, cast.dst.format
    if src.kind == "exponent":
        magnitude, misfits = bits, bits > limits.positive
    else:
        magnitude = bits & (src.sign_bit - 1)
        misfits = (bits > limits.positive) & (bits < src.sign_bit)
        misfits |= bits > src.sign_bit + limits.negative
    if form.nan == src.sign_bit:
        is_nan = bits == form.nan
    else:
        is_nan = magnitude > (form.infinity or form.largest)
    misfits = misfits & ~is_nan if target and target.nan else misfits | is_nan
    if form.infinity and target and target.infinity:
        misfits &= magnitude != form.infinity
    return misfits


def _surely_fits(bits: Any, cast: Cast) -> bool:
    """One or two reductions settle the usual case of a wide source."""
    src, limits = cast.src, _limits(cast)
    if src.kind in ("int", "uint") and src.bits >= 8:
        if int(bits.max()) <= limits.positive:
            return True
        values = bits.view(src.name)
        return -limits.negative <= int(values.min()) and int(values.max()) <= limits.positive
    return (
        src.kind == "float"
        and src.bits >= 16
        and int(bits.view(f"i{src.itemsize}").max()) <= limits.positive
        and int(bits.max()) <= src.sign_bit + limits.negative
    )


def _doubtful_starts(bits: Any, cast: Cast, chunk: int) -> list[int]:
    """Of the chunks that need a closer look. On the host, threads share the first look."""
    is_host, doubtful = isinstance(bits, np.ndarray), list[int]()
    stretch = chunk * _CHUNKS_AT_A_GLANCE if is_host else chunk
    stretches = iter(range(0, bits.size, stretch))

    def look() -> None:
        for start in stretches:
            if not _surely_fits(bits[start : start + stretch], cast):
                doubtful.extend(range(start, min(start + stretch, bits.size), chunk))

    threads = min(allowed_threads(), bits.nbytes // _BYTES_PER_THREAD) if is_host else 1
    run_together(look, max(1, threads))
    return sorted(doubtful)


def find_misfits(bits: Any, cast: Cast, halves: int = 1) -> tuple[int, int | None]:
    """Among flat `cast.src.raw` bits, how many values the cast cannot hold, and the first's place.

    A complex value is two `halves`.
    """
    chunk = _HOST_CHUNK if isinstance(bits, np.ndarray) else _DEVICE_CHUNK
    count, first = 0, None
    if cast.is_move or "bool" in (cast.src.kind, cast.dst.kind):
        return count, first
    for start in _doubtful_starts(bits, cast, chunk):
        misfits = _misfits(bits[start : start + chunk], cast)
        if halves == 2:
            misfits = misfits[::2] | misfits[1::2]
        if misfits.any():
            count += int(misfits.sum())
            first = start // halves + int(misfits.argmax()) if first is None else first
    return count, first


def find_wide_nibbles(bits: Any, signed: bool) -> tuple[int, int | None]:
    """As `find_misfits`, for bytes whose high nibble is neither zero nor a sign extension."""
    if not bits.size or int(bits.max()) <= 0xF:
        return 0, None
    wide = (bits > 0xF) & (bits < 0xF8) if signed else bits > 0xF
    count = int(wide.sum())
    return count, int(wide.argmax()) if count else None
