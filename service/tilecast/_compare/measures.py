"""How far apart two tensors of one shape are."""

import math
import threading
from typing import NamedTuple

import numpy as np

from tilecast._buffers import Array
from tilecast._compare.values import Values, as_numbers, fits_float32, wide_dtype
from tilecast._dispatch import unavailable_reason
from tilecast._files.reading import Scratch
from tilecast_kernels.dtypes import DType
from tilecast_kernels.lazy import no_fork
from tilecast_kernels.threads import allowed_threads, run_together

_LEAST_BAND, _MOST_BAND = 1 << 18, 1 << 20  # Values that a thread reads at a time.
_NUMPY_BATCH = 1 << 14  # Values whose float64 temporaries stay in the cache.
_KERNEL_MIN_SIZE = 1 << 16  # A smaller tensor is not worth loading LLVM for.
_per_thread = threading.local()


class Tolerance(NamedTuple):
    rtol: float
    atol: float


class Measures(NamedTuple):
    """The errors, the sizes and the cosine are over the places where both values are finite."""

    size: int
    finite: int
    mismatches: int
    non_finite_mismatches: int  # Where a NaN or an infinity is not met by its like.
    max_abs_error: float
    max_rel_error: float  # Where the golden value is not zero.
    actual_rms: float
    golden_rms: float
    rms_error: float
    cosine_similarity: float | None  # None where either side is all zeros.
    nans: tuple[int, int]  # In actual, and in golden.
    infinities: tuple[int, int]
    worst: list[int]  # The flat places of the largest mismatches, the largest first.

    @property
    def relative_error(self) -> float | None:
        """Of the L2 norms. None where no two values are finite."""
        if not self.finite:
            return None
        if not self.golden_rms:
            return math.inf if self.rms_error else 0.0
        return self.rms_error / self.golden_rms

    @property
    def sqnr_db(self) -> float | None:
        error = self.relative_error
        if error is None:
            return None
        return 0.0 - 20 * math.log10(error) if error else math.inf


class _Tally(NamedTuple):
    """Of one run of values."""

    start: int
    finite: int
    mismatches: int
    max_abs_error: float
    max_rel_error: float
    # Actual, golden and the error are each divided by a unit, so that squares cannot overflow.
    units: tuple[float, ...]
    squares: tuple[float, ...]
    product: float
    non_finite_mismatches: int = 0
    nans: tuple[int, ...] = (0, 0)
    infinities: tuple[int, ...] = (0, 0)


def distances(actual: Array, golden: Array, tolerance: Tolerance) -> tuple[Array, Array]:
    """For widened values, the absolute errors and which are too large. NaN matches only NaN."""
    with np.errstate(all="ignore"):
        error, size = np.abs(actual - golden), np.abs(golden)
        if not (usable := np.isfinite(error)).all():
            same = (actual == golden) | (np.isnan(actual) & np.isnan(golden))
            error = np.where(usable, error, np.where(same, 0, np.inf))
            size = np.where(usable, size, 0)
        return error, error > tolerance.atol + tolerance.rtol * size


def measure(actual: Values, golden: Values, tolerance: Tolerance, worst: int = 0) -> Measures:
    """Threads share the bands. The result does not depend on which took which."""
    size = actual.size
    narrow = fits_float32(actual.dtype) and fits_float32(golden.dtype)
    tuned = narrow and size >= _KERNEL_MIN_SIZE and unavailable_reason("llvm") is None
    band = _MOST_BAND if size >= 8 * _MOST_BAND else _LEAST_BAND
    pending = list(reversed(range(0, size, band)))
    counters: list[_Counter] = []

    def work() -> None:
        counters.append(counter := _Counter((actual.stored, golden.stored), tolerance, worst))
        count = counter.add_by_kernel if tuned else counter.add
        scratches = vars(_per_thread).setdefault("scratches", (Scratch(), Scratch()))
        try:
            while (start := _take(pending)) is not None:
                stop = min(size, start + band)
                a = actual.bits(start, stop, scratches[0])
                with np.errstate(all="ignore"):
                    count(start, a, golden.bits(start, stop, scratches[1]))
        finally:
            pending.clear()  # After an error, the other threads need not go on.

    # NumPy's small steps hold the interpreter's lock too often to gain from threads.
    run_together(work, min(allowed_threads(), len(pending)) if tuned else 1)
    tallies = sorted(tally for counter in counters for tally in counter.tallies)
    largest = sorted(entry for counter in counters for entry in counter.largest)[:worst]
    return _combine(size, tallies, [place for _, place in largest])


def _take(pending: list[int]) -> int | None:
    try:
        return pending.pop()
    except IndexError:
        return None


class _Counter:
    """What one thread has seen. It is given bits."""

    def __init__(self, dtypes: tuple[DType, DType], tolerance: Tolerance, worst: int) -> None:
        self.tallies: list[_Tally] = []
        self.largest: list[tuple[float, int]] = []  # Each negated error, with its place.
        self._dtypes = dtypes
        self._tolerance = tolerance
        self._worst = worst

    def _could_be_worst(self, errors: Array) -> Array:
        """Where the largest errors above zero are, if they beat those seen. Ties go by place."""
        floor = -self.largest[-1][0] if len(self.largest) == self._worst else 0.0
        places = np.flatnonzero(errors > floor)
        if places.size > self._worst:
            least = np.partition(errors[places], -self._worst)[-self._worst]
            places = places[errors[places] >= least]
        return places[np.argsort(-errors[places], kind="stable")[: self._worst]]

    def _note_worst(self, errors: Array, places: Array) -> None:
        self.largest += zip((-errors).astype(float).tolist(), places.tolist(), strict=True)
        self.largest = sorted(self.largest)[: self._worst]

    def add(self, start: int, actual: Array, golden: Array) -> None:
        actual, golden = map(as_numbers, (actual, golden), self._dtypes)
        wide = wide_dtype(actual.dtype, golden.dtype)
        narrow = fits_float32(actual.dtype) and fits_float32(golden.dtype)
        for first in range(0, actual.size, _NUMPY_BATCH):
            a, g = (side[first : first + _NUMPY_BATCH].astype(wide) for side in (actual, golden))
            error, wrong = distances(a, g, self._tolerance)
            tally = _tally(start + first, a, g, error, wrong, may_overflow=not narrow)
            self.tallies.append(tally)
            if tally.mismatches and self._worst:
                places = self._could_be_worst(np.where(wrong, error, 0))
                self._note_worst(error[places], start + first + places)

    def add_by_kernel(self, start: int, actual: Array, golden: Array) -> None:
        with no_fork:
            from tilecast_kernels.llvm import distances as kernel

        size = actual.size - actual.size % kernel.BATCH
        if size:
            runs = [
                kernel.Run(bits[:size], dtype.name)
                if dtype.name in kernel.DTYPES
                else kernel.Run(as_numbers(bits[:size], dtype).astype("f4", copy=False), "float32")
                for bits, dtype in zip((actual, golden), self._dtypes, strict=True)
            ]
            found = kernel.distances(runs[0], runs[1], *self._tolerance)
            if not math.isfinite(sum(found.squares)):
                self.add(start, actual, golden)
                return
            tally = _Tally(
                start, size, found.outside, found.max_abs_error, found.max_rel_error,
                (1.0, 1.0, 1.0), found.squares, found.product,
            )  # fmt: skip
            self.tallies.append(tally)
            if found.outside and self._worst:
                self._note_peaks(start, actual[:size], golden[:size], found.peaks)
        if size < actual.size:
            self.add(start + size, actual[size:], golden[size:])

    def _note_peaks(self, start: int, actual: Array, golden: Array, peaks: Array) -> None:
        """Look again at just the batches that hold one of the worst."""
        batches = np.sort(self._could_be_worst(peaks))
        if not batches.size:
            return
        rows_of_bits = (side.reshape(peaks.size, -1)[batches] for side in (actual, golden))
        a, g = (side.astype(float) for side in map(as_numbers, rows_of_bits, self._dtypes))
        error, wrong = distances(a, g, self._tolerance)
        least = peaks[batches].min() if batches.size == self._worst else 0
        chosen = self._could_be_worst(np.where(wrong & (error >= least), error, 0).reshape(-1))
        rows, columns = np.divmod(chosen, a.shape[1])
        self._note_worst(error[rows, columns], start + batches[rows] * a.shape[1] + columns)


def _tally(
    start: int, a: Array, g: Array, error: Array, wrong: Array, may_overflow: bool
) -> _Tally:
    mismatches = finite_mismatches = int(np.count_nonzero(wrong))
    nans = infinities = (0, 0)
    if not (finite := np.isfinite(a) & np.isfinite(g)).all():
        nans = int(np.isnan(a).sum()), int(np.isnan(g).sum())
        infinities = int(np.isinf(a).sum()), int(np.isinf(g).sum())
        finite_mismatches = int(np.count_nonzero(wrong & finite))
        a, g, error = a[finite], g[finite], error[finite]
    size, max_abs = np.abs(g), float(error.max(initial=0))
    ratios = error / size
    max_rel = float(np.fmax.reduce(np.where(size > 0, ratios, 0), initial=0))
    units = 1.0, 1.0, 1.0
    if may_overflow:
        units = float(np.abs(a).max(initial=0)), float(size.max(initial=0)), max_abs
        a, g, error = a / (units[0] or 1), g / (units[1] or 1), error / (units[2] or 1)
    squares = _dot(a, a), _dot(g, g), _dot(error, error)
    product = _dot(a, g)
    return _Tally(
        start, a.size, mismatches, max_abs, max_rel, units, squares, product,
        mismatches - finite_mismatches, nans, infinities,
    )  # fmt: skip


def _dot(left: Array, right: Array) -> float:
    # numpy.dot would wake BLAS threads, which cost more than a batch does.
    return float(np.einsum("i,i", left.conj() if left.dtype.kind == "c" else left, right).real)


def _combine(size: int, tallies: list[_Tally], worst: list[int]) -> Measures:
    finite = sum(tally.finite for tally in tallies)
    tops = [max((tally.units[kind] for tally in tallies), default=0) or 1 for kind in range(3)]
    squares, product = [0.0, 0.0, 0.0], 0.0
    for tally in tallies:
        weights = [unit / top for unit, top in zip(tally.units, tops, strict=True)]
        for kind, weight in enumerate(weights):
            squares[kind] += weight**2 * tally.squares[kind]
        product += weights[0] * weights[1] * tally.product
    actual_rms, golden_rms, rms_error = (
        top * math.sqrt(total / (finite or 1)) if math.isfinite(top) else math.inf
        for top, total in zip(tops, squares, strict=True)
    )
    cosine = None
    if norms := math.sqrt(squares[0] * squares[1]):
        cosine = min(1.0, max(-1.0, product / norms)) if rms_error else 1.0
    return Measures(
        size=size,
        finite=finite,
        mismatches=sum(tally.mismatches for tally in tallies),
        non_finite_mismatches=sum(tally.non_finite_mismatches for tally in tallies),
        max_abs_error=max((tally.max_abs_error for tally in tallies), default=0.0),
        max_rel_error=max((tally.max_rel_error for tally in tallies), default=0.0),
        actual_rms=actual_rms,
        golden_rms=golden_rms,
        rms_error=rms_error,
        cosine_similarity=cosine,
        nans=(sum(t.nans[0] for t in tallies), sum(t.nans[1] for t in tallies)),
        infinities=(sum(t.infinities[0] for t in tallies), sum(t.infinities[1] for t in tallies)),
        worst=worst,
    )
