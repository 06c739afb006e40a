"""How far apart two arrays of one shape are. They are read in batches, whatever their size."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tilecast._buffers import Array
from tilecast_kernels.dtypes import DType

_BATCH = 1 << 15
_LEAST_RTOL, _LEAST_ATOL = 1e-5, 1e-8  # As in numpy.allclose.


class Tolerance(NamedTuple):
    rtol: float
    atol: float


def default_tolerance(*dtypes: DType) -> Tolerance:
    """One step of the coarser float, among normal values and among subnormal ones."""
    # One step of a scale would be a factor of two.
    formats = [dtype.component.floating for dtype in dtypes if dtype.component.kind == "float"]
    if not formats:
        return Tolerance(0.0, 0.0)
    return Tolerance(
        max(_LEAST_RTOL, *(2.0**-each.mantissa_bits for each in formats)),
        max(_LEAST_ATOL, *(2.0 ** (1 - each.bias - each.mantissa_bits) for each in formats)),
    )


class Measures(NamedTuple):
    """The errors and the cosine are over the places where both values are finite."""

    size: int
    mismatches: int
    max_abs_error: float
    max_rel_error: float  # Where the golden value is not zero.
    rms_error: float
    cosine_similarity: float | None  # None where either side is all zeros.
    nans: list[int]  # In actual, and in golden.
    infinities: list[int]
    worst: list[int]  # The flat places of the largest mismatches, the largest first.


def wide_dtype(*dtypes: np.dtype[Any]) -> type[np.generic]:
    if any(dtype.kind == "c" for dtype in dtypes):
        return np.complex128
    # float64 would make neighbours of 2^53 equal.
    long = any(dtype.kind in "iu" and dtype.itemsize == 8 for dtype in dtypes)
    return np.longdouble if long else np.float64


def distances(actual: Array, golden: Array, tolerance: Tolerance) -> tuple[Array, Array]:
    """For widened values, the absolute errors and which are too large. NaN matches only NaN."""
    with np.errstate(all="ignore"):
        error, size = np.abs(actual - golden), np.abs(golden)
        if not (usable := np.isfinite(error)).all():
            same = (actual == golden) | (np.isnan(actual) & np.isnan(golden))
            error = np.where(usable, error, np.where(same, 0, np.inf))
            size = np.where(usable, size, 0)
        return error, error > tolerance.atol + tolerance.rtol * size


def _batches(actual: Array, golden: Array) -> Iterator[tuple[int, Array, Array]]:
    wide = wide_dtype(actual.dtype, golden.dtype)
    actual, golden = actual.reshape(-1), golden.reshape(-1)
    for start in range(0, actual.size, _BATCH):
        part = slice(start, start + _BATCH)
        yield start, actual[part].astype(wide), golden[part].astype(wide)


class _Sums(NamedTuple):
    """Of one batch. Values are divided by their largest, so that squares cannot overflow."""

    scales: tuple[float, ...]  # Of actual, golden and the error.
    squares: tuple[float, ...]
    product: float


@np.errstate(all="ignore")
def measure(actual: Array, golden: Array, tolerance: Tolerance, worst: int = 0) -> Measures:
    mismatches, finite_count, max_rel = 0, 0, 0.0
    nans, infinities = np.zeros(2, np.int64), np.zeros(2, np.int64)
    largest: list[tuple[float, int]] = []
    sums = []
    for start, a, g in _batches(actual, golden):
        error, wrong = distances(a, g, tolerance)
        if count := int(np.count_nonzero(wrong)):
            mismatches += count
            floor = -largest[-1][0] if worst and len(largest) == worst else -1
            places = np.flatnonzero(wrong & (error > floor)) if worst else np.empty(0, int)
            places = places[np.argsort(-error[places], kind="stable")[:worst]]
            largest = sorted([*largest, *((-float(error[p]), start + int(p)) for p in places)])
            del largest[worst:]
        if not (finite := np.isfinite(a) & np.isfinite(g)).all():
            nans += [np.count_nonzero(np.isnan(side)) for side in (a, g)]
            infinities += [np.count_nonzero(np.isinf(side)) for side in (a, g)]
            a, g, error = a[finite], g[finite], error[finite]
        finite_count += a.size
        size = np.abs(g)
        max_rel = max(max_rel, float(np.max(error / size, where=size > 0, initial=0)))
        scales = tuple(float(values.max(initial=0)) for values in (np.abs(a), size, error))
        units = [values / (scale or 1) for values, scale in zip((a, g, error), scales, strict=True)]
        squares = tuple(_dot(unit, unit) for unit in units)
        sums.append(_Sums(scales, squares, _dot(units[0], units[1])))
    max_abs, error_norm, cosine = _combine(sums)
    rms = error_norm / math.sqrt(finite_count or 1)
    return Measures(
        actual.size, mismatches, max_abs, max_rel, rms, cosine,
        nans.tolist(), infinities.tolist(), [place for _, place in largest],
    )  # fmt: skip


def _dot(left: Array, right: Array) -> float:
    # numpy.dot would wake BLAS threads, which cost more than a batch does.
    return float(np.einsum("i,i", left.conj(), right).real)


def _combine(sums: list[_Sums]) -> tuple[float, float, float | None]:
    """The largest error, the norm of the errors, and the cosine."""
    scales = np.array([each.scales for each in sums]).reshape(-1, 3)
    top = scales.max(axis=0, initial=0)
    weights = scales / np.where(top > 0, top, 1)
    squares = (weights**2 * np.array([each.squares for each in sums]).reshape(-1, 3)).sum(axis=0)
    product = (weights[:, 0] * weights[:, 1] * [each.product for each in sums]).sum()
    norms = math.sqrt(squares[0] * squares[1])
    cosine = min(1.0, max(-1.0, float(product / norms))) if norms > 0 else None
    error_norm = float(top[2] * math.sqrt(squares[2])) if math.isfinite(top[2]) else math.inf
    return float(top[2]), error_norm, cosine
