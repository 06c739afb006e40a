"""Are the values right but for one factor and one offset?"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tilecast._buffers import Array
from tilecast._compare.diagnosis.evidence import Evidence, Verdict, sample, verify
from tilecast._compare.result import Diagnosis
from tilecast._compare.scaling import Scaling
from tilecast._compare.standard import Standard, one_step
from tilecast._compare.subject import Subject
from tilecast._compare.values import Values, widened

_LEAST_VALUES = 8  # Two numbers fit fewer by chance.
_AS_GOOD = 1.1  # A simpler fit is preferred if its error is within this factor.
_FLOAT32_STEP = 2.0**-23


class Fit(NamedTuple):
    """`real = (value - zero_point) * scale`."""

    scale: float
    zero_point: float

    def of(self, values: Values) -> Values:
        return Scaling.of(*self).apply(values, "ND")


class Scaled(NamedTuple):
    fit: Fit
    verdict: Verdict


def diagnose(evidence: Evidence) -> Diagnosis | None:
    subject, other = evidence.actual, evidence.golden
    values, wanted = evidence.actual_values, evidence.golden_values
    if other.lacks_a_scale(subject):
        subject, other, values, wanted = other, subject, wanted, values
    found = find_scale(subject, other, values, wanted, evidence.standard)
    if found is None:
        return None
    fit, verdict = found
    if subject.lacks_a_scale(other):
        summary = f"these {verdict.verb} if {subject.role} has {describe(fit)}"
    else:
        summary = f"ACTUAL is {_in_terms_of_golden(fit)}; if that is meant, they {verdict.verb}"
    whole = _with_the_given_scale(subject, fit)
    diagnosis = Diagnosis(
        kind="scale",
        summary=summary,
        within_tolerance=verdict.within_tolerance,
        cosine_similarity=verdict.cosine_similarity,
        flags="",
        side=subject.role.lower(),
    )
    if whole is not None:
        diagnosis["scale"], diagnosis["zero_point"] = whole
        diagnosis["flags"] = subject.spell(**parameters_for(subject, whole))
    return diagnosis


def describe(fit: Fit) -> str:
    return f"a scale of {fit.scale} and a zero point of {fit.zero_point}"


def _in_terms_of_golden(fit: Fit) -> str:
    factor = "" if fit.scale == 1 else f" times {1 / fit.scale:.5g}"
    sign = "plus" if fit.zero_point > 0 else "minus"
    return f"GOLDEN{factor}" + (f" {sign} {abs(fit.zero_point):.5g}" if fit.zero_point else "")


def parameters_for(subject: Subject, fit: Fit) -> dict[str, Any]:
    parameters = {subject.parameter("scale"): fit.scale}
    if fit.zero_point or subject.known.scaling is not None:
        parameters[subject.parameter("zero_point")] = fit.zero_point
    return parameters


def _with_the_given_scale(subject: Subject, fit: Fit) -> Fit | None:
    """What stands for the given scale and then the fit. None if that is more than one number."""
    scaling = subject.known.scaling
    if scaling is None:
        return fit
    if scaling.numbers is None:
        return None
    scale, zero_point = scaling.numbers
    zero_point += fit.zero_point / scale
    is_integer = subject.value_dtype.kind in ("int", "uint")
    if is_integer and abs(zero_point - round(zero_point)) > 0.25:
        return None
    zero_point = round(zero_point) if is_integer else _rounded(zero_point, 7)
    return Fit(_rounded(scale * fit.scale, 7), zero_point)


def find_scale(
    subject: Subject, other: Subject, values: Values, wanted: Values, standard: Standard
) -> Scaled | None:
    """The fit that makes `values` the `wanted` ones, found on a sample and then checked."""
    x, y = (widened(sample(side), np.float64) for side in (values, wanted))
    usable = np.isfinite(x) & np.isfinite(y)
    x, y = x[usable], y[usable]
    if x.size < _LEAST_VALUES or not x.std() or not y.std():
        return None
    is_integer = subject.lacks_a_scale(other)
    fit = _simplest(x, y, subject.value_dtype.integer_range if is_integer else None)
    if fit is None:
        return None
    before, after = np.abs(x - y), np.abs(_applied(fit, x) - y)
    # A fit can chase a few large values. A true one mends the ordinary ones too.
    ordinary = (x != 0) | (y != 0)
    if not np.median(after[ordinary]) < np.median(before[ordinary]) / 2:
        return None
    step = one_step(subject.value_dtype, fit.scale) if is_integer else subject.step
    standard = Standard.of(standard.limits, step, other.step)
    error = min(_rms(before), float(y.std()))
    if not _rms(after) < error / 2:
        return None
    pair = (fit.of(values), wanted) if subject.role == "ACTUAL" else (wanted, fit.of(values))
    verdict = verify(*pair, standard, error)
    return verdict and Scaled(fit, verdict)


def _simplest(x: Array, y: Array, limits: tuple[int, int] | None) -> Fit | None:
    """Of the fits that are about as good as any, the one that takes the least to write."""
    if limits is not None:
        unclipped = (limits[0] < x) & (x < limits[1])
        if np.count_nonzero(unclipped) >= _LEAST_VALUES and y[unclipped].std():
            x, y = x[unclipped], y[unclipped]
    fits = [fit for fit in _fits(x, y, whole=limits is not None) if fit.scale]
    errors = [_rms(_applied(fit, x) - y) for fit in fits]
    finite = [error for error in errors if math.isfinite(error)]
    if not finite:
        return None
    good = _AS_GOOD * min(finite) + _FLOAT32_STEP * _rms(y)
    fit = next(fit for fit, error in zip(fits, errors, strict=True) if error <= good)
    # A factor is likely a round number, but a quantiser's scale is only cut to what the fit knows.
    slack = 0.001 if limits is None else 5 / x.size
    good = (1 + slack) * _rms(_applied(fit, x) - y) + _FLOAT32_STEP * _rms(y) / 4
    for digits in range(2, 9):
        short = Fit(_rounded(fit.scale, digits), _rounded(fit.zero_point, digits))
        if _rms(_applied(short, x) - y) <= good:
            return short
    return fit


def _fits(x: Array, y: Array, *, whole: bool) -> Iterator[Fit]:
    """A factor, an offset, and both. The noise is in `x`, so it is `x` that is fitted to `y`."""

    def through(zero_point: float) -> Fit:
        return Fit(float(np.sum(y * y) / np.sum((x - zero_point) * y)), zero_point)

    yield through(0)
    offset = float(np.mean(x - y))
    yield Fit(1.0, round(offset) if whole and math.isfinite(offset) else offset)
    slope = float(np.mean((x - x.mean()) * (y - y.mean())) / y.var())
    zero_point = float(x.mean() - slope * y.mean())
    if slope and math.isfinite(zero_point):
        yield through(round(zero_point)) if whole else Fit(1 / slope, zero_point)


def _applied(fit: Fit, x: Array) -> Array:
    return (x - fit.zero_point) * fit.scale


def _rms(values: Array) -> float:
    return math.sqrt(np.mean(values * values))


def _rounded(number: float, digits: int) -> float:
    return number if isinstance(number, int) else float(f"{number:.{digits}g}")
