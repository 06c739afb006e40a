"""The order in which faults are looked for."""

import numpy as np

from tilecast._compare.diagnosis import confined, layouts, scales, swaps
from tilecast._compare.diagnosis.evidence import Evidence
from tilecast._compare.measures import Measures, Tolerance, measure
from tilecast._compare.result import Diagnosis, show_value

_LARGE = 1 << 22  # Values, from which the searches are worth sparing.


def diagnose(evidence: Evidence) -> Diagnosis | None:
    """The first that fits. A fault of the whole tensor comes before one of a part."""
    searches = [_constant, scales.diagnose, layouts.diagnose, swaps.diagnose, confined.diagnose]
    if not evidence.is_real:
        searches = [_constant, layouts.diagnose]
    elif _is_large_and_evenly_off(evidence.found):
        searches = [scales.diagnose]
    with np.errstate(all="ignore"):
        return next(filter(None, (search(evidence) for search in searches)), None)


def _is_large_and_evenly_off(found: Measures) -> bool:
    """Small errors all over, with none that stands out, are neither misplaced nor confined."""
    is_small = not found.non_finite_mismatches and (found.relative_error or 0) < 0.15
    is_even = found.mismatches > found.size / 2 and found.max_abs_error < 20 * found.rms_error
    return found.size >= _LARGE and is_small and is_even


def _constant(evidence: Evidence) -> Diagnosis | None:
    """A buffer that was never written, or one that a single NaN has flooded."""
    sampled = evidence.samples[0]
    first = sampled[:1]
    if sampled.size < 2 or sampled.tobytes() != first.tobytes() * sampled.size:
        return None
    actual = evidence.actual_values
    filled = actual.with_band(lambda start, stop, _: first.repeat(stop - start))
    if measure(actual, filled, Tolerance(0, 0)).mismatches:
        return None
    return Diagnosis(
        kind="constant",
        summary=f"every value of ACTUAL is {show_value(first.item())}",
        within_tolerance=False,
        cosine_similarity=None,
        flags="",
    )
