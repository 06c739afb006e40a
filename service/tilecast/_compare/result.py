"""What one comparison finds. Its fields are those of the command's `--json`."""

import dataclasses
from dataclasses import dataclass
from typing import Any, Literal, NotRequired, TypedDict

from tilecast._compare.standard import Failure
from tilecast._shapes import Shape, show_shape
from tilecast._warnings import TilecastWarning, warning_document


class Compared(TypedDict):
    """How one of the two tensors was read."""

    path: str | None
    tensor: str | None
    format: str
    dtype: str
    shape: Shape
    nan_count: int
    inf_count: int


class Mismatch(TypedDict):
    index: list[int]  # In logical order.
    actual: Any
    golden: Any
    abs_error: float


class Diagnosis(TypedDict):
    kind: Literal["constant", "scale", "layout", "row_stride", "swapped", "confined"]
    summary: str
    # With the fault allowed for: whether the two match, and how well.
    within_tolerance: bool
    cosine_similarity: float | None
    flags: str  # What to add so that the comparison allows for it, or nothing.
    side: NotRequired[str]
    format: NotRequired[str]
    pitch: NotRequired[int]
    scale: NotRequired[float]
    zero_point: NotRequired[float]
    axis: NotRequired[str]
    order: NotRequired[list[int]]  # For each index of ACTUAL, the index of GOLDEN that it holds.
    places: NotRequired[dict[str, list[int]]]  # The indexes that have the errors, by axis.
    block: NotRequired[int]


def explain(diagnosis: Diagnosis) -> str:
    flags = diagnosis["flags"]
    return f"{diagnosis['summary']}: give {flags}" if flags else diagnosis["summary"]


@dataclass(frozen=True, repr=False)
class Comparison:
    """Made by `tilecast.compare`. It is true if the two match, and prints as a report."""

    match: bool
    failures: list[Failure]
    rtol: float
    atol: float
    elementwise: bool  # Whether a value outside rtol and atol is a failure.
    min_cosine: float | None
    max_relative_error: float | None
    actual: Compared
    golden: Compared
    axes: list[str] | None
    logical_shape: Shape
    count: int
    mismatches: int
    non_finite_mismatches: int  # Where a NaN or an infinity is not met by its like.
    golden_rms: float
    max_abs_error: float
    max_rel_error: float
    cosine_similarity: float | None
    relative_error: float | None
    sqnr_db: float | None
    worst: list[Mismatch]
    matches_if: Diagnosis | None  # The diagnosis, if it is a layout or a row stride.
    diagnosis: Diagnosis | None
    advice: str | None
    warnings: list[TilecastWarning]

    def __bool__(self) -> bool:
        return self.match

    def __repr__(self) -> str:
        """One line, since that is what pytest shows of an operand."""
        parts = [verdict(self)]
        if self.diagnosis:
            parts.append(explain(self.diagnosis))
        elif self.worst and not self.match:
            worst = self.worst[0]
            place, values = show_shape(tuple(worst["index"])), (worst["actual"], worst["golden"])
            parts.append("worst at {}: {} for {}".format(place, *map(show_value, values)))
        return f"<Comparison {'; '.join(parts)}>"

    def __str__(self) -> str:
        return "\n".join((*measure_lines(self), *map(_worst_line, self.worst), *conclusion(self)))


def document(result: Comparison) -> dict[str, Any]:
    fields = {field.name: getattr(result, field.name) for field in dataclasses.fields(result)}
    return {**fields, "warnings": list(map(warning_document, result.warnings))}


def show_value(value: complex) -> str:
    return str(value) if isinstance(value, int) else f"{value:.8g}"


def show_measure(value: float | None, format: str) -> str:
    return "undefined" if value is None else f"{value:{format}}"


def measure_lines(result: Comparison) -> list[str]:
    actual, golden = result.actual, result.golden
    rows = {
        "largest absolute error": f"{result.max_abs_error:.6g}",
        "largest relative error": f"{result.max_rel_error:.6g}",
        "cosine similarity": show_measure(result.cosine_similarity, ".6f"),
        "relative error (L2)": show_measure(result.relative_error, ".6g"),
        "SQNR in dB": show_measure(result.sqnr_db, ".1f"),
        "NaN": f"{actual['nan_count']} in ACTUAL, {golden['nan_count']} in GOLDEN",
        "infinity": f"{actual['inf_count']} in ACTUAL, {golden['inf_count']} in GOLDEN",
    }
    return [f"{label:<24}{text}" for label, text in rows.items()]


def _worst_line(worst: Mismatch) -> str:
    label = f"at {show_shape(tuple(worst['index']))} "
    return f"{label:<24}{show_value(worst['actual'])} for {show_value(worst['golden'])}"


def verdict(result: Comparison) -> str:
    return f"{'match' if result.match else 'mismatch'}: {reasons(result)}"


def reasons(result: Comparison) -> str:
    """The tests that failed or, for a match, all that were applied."""
    values = f"{result.count} value{'s' * (result.count != 1)}"
    tolerance = f"rtol {result.rtol:.3g}, atol {result.atol:.3g}"
    cosine = f"cosine {show_measure(result.cosine_similarity, '.8g')}"
    error = f"relative error {show_measure(result.relative_error, '.4g')}"
    least, most = result.min_cosine, result.max_relative_error
    if result.match:
        passed = (
            f"{values} within {tolerance}" if result.elementwise else values,
            least is not None and f"{cosine} for at least {least}",
            most is not None and f"{error} for at most {most}",
        )
        return ", ".join(part for part in passed if part)
    failed = {
        "tolerance": f"{result.mismatches} of {values} outside {tolerance}",
        "non_finite": "a NaN or an infinity where the other has none",
        "min_cosine": f"{cosine}, below {least}",
        "max_relative_error": f"{error}, above {most}",
    }
    return "; ".join(failed[failure] for failure in result.failures)


def conclusion(result: Comparison) -> list[str]:
    found = [explain(result.diagnosis)] if result.diagnosis else []
    return [verdict(result), *found, *([f"hint: {result.advice}"] if result.advice else [])]
