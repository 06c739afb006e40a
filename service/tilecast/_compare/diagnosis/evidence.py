"""What a diagnosis has to go on, and the test that it has to pass."""

import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tilecast._buffers import Array
from tilecast._compare.measures import Measures, measure
from tilecast._compare.standard import Standard
from tilecast._compare.subject import Subject
from tilecast._compare.values import Values
from tilecast._files.reading import Scratch
from tilecast._layouts.parse import parse_format
from tilecast._planner.transfer import Descriptor

# How much of the error may be left once a fault is allowed for, with a match and without one.
_LEFT_OF_A_MATCH, LEFT_OF_A_NEAR_MATCH = 1 / 3, 0.15
_SAMPLE_RUNS, _RUN = 16, 4096


class Verdict(NamedTuple):
    within_tolerance: bool
    cosine_similarity: float | None
    rms_error: float

    @property
    def verb(self) -> str:
        return "match" if self.within_tolerance else "nearly match"


def verify(actual: Values, golden: Values, standard: Standard, error: float) -> Verdict | None:
    """Of the values with a fault allowed for. None unless most of `error` has gone."""
    found = measure(actual, golden, standard.tolerance)
    matches = not standard.failures(found)
    left = _LEFT_OF_A_MATCH if matches else LEFT_OF_A_NEAR_MATCH
    if found.non_finite_mismatches or not found.finite or not found.rms_error < left * error:
        return None
    return Verdict(matches, found.cosine_similarity, found.rms_error)


def sample(values: Values) -> Array:
    """Runs from all over a tensor, at places that depend only on its size."""
    size = values.size
    if size <= _SAMPLE_RUNS * _RUN:
        return values.whole().reshape(-1)
    starts = np.linspace(0, size - _RUN, _SAMPLE_RUNS).astype(int).tolist()
    return np.concatenate([values.band(start, start + _RUN, Scratch()) for start in starts])


def spread_of(sampled: Array) -> float:
    """How far the finite values lie from their mean, and so the error of a blind guess."""
    wide = sampled.astype(np.complex128 if sampled.dtype.kind == "c" else np.float64)
    finite = wide[np.isfinite(wide)]
    return float(finite.std()) if finite.size else 0.0


@dataclass(frozen=True)
class Evidence:
    """Two tensors that do not match."""

    actual: Subject
    golden: Subject
    stored: Descriptor  # ACTUAL as it is stored.
    frame: Descriptor  # The plain layout that the values are in.
    actual_values: Values
    golden_values: Values
    standard: Standard
    found: Measures

    @functools.cached_property
    def samples(self) -> tuple[Array, Array]:
        return sample(self.actual_values), sample(self.golden_values)

    @functools.cached_property
    def spread(self) -> float:
        golden = self.samples[1]
        return spread_of(golden) if golden.any() else self.found.golden_rms

    @property
    def error(self) -> float:
        """What a diagnosis has to account for. A NaN is as wrong as a blind guess."""
        found = self.found
        share = found.non_finite_mismatches / found.size
        return math.hypot(found.rms_error, math.sqrt(share) * found.golden_rms)

    @property
    def is_real(self) -> bool:
        return "c" not in (self.actual_values.dtype.kind, self.golden_values.dtype.kind)

    @property
    def axis_names(self) -> list[str]:
        """In the order of the values' own axes."""
        layout, rank = parse_format(self.frame.format), len(self.frame.shape)
        if not layout.named:
            return [f"axis {axis}" for axis in range(rank)]
        return [layout.axis_names(rank)[axis] for axis in layout.stored_order]


def show_indexes(indexes: list[int], most: int = 8) -> str:
    """In the given order, with runs as `16..18`."""
    runs: list[list[int]] = []
    for index in indexes:
        if runs and runs[-1][-1] == index - 1:
            runs[-1].append(index)
        else:
            runs.append([index])
    words = [f"{run[0]}..{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs[:most]]
    more = sum(map(len, runs[most:]))
    return ", ".join(words) + (f" and {more} more" if more else "")
