"""One whole comparison: align the two tensors, measure, judge and explain."""

import numpy as np

from tilecast._compare import align
from tilecast._compare.advice import advice_for
from tilecast._compare.diagnosis.evidence import Evidence
from tilecast._compare.diagnosis.layouts import Plain, diagnose_misfit
from tilecast._compare.diagnosis.search import diagnose
from tilecast._compare.measures import Measures, Tolerance, distances, measure
from tilecast._compare.parameters import Parameters
from tilecast._compare.result import Compared, Comparison, Mismatch, explain
from tilecast._compare.sources import Source
from tilecast._compare.standard import Standard, one_step
from tilecast._compare.subject import Subject
from tilecast._compare.values import Values, wide_dtype
from tilecast._engine.conversion import Conversion
from tilecast._errors import TilecastError, reissued, with_context
from tilecast._layouts.parse import parse_format
from tilecast._planner.transfer import Descriptor
from tilecast._planner.warnings import order_warnings
from tilecast._warnings import TilecastWarning


def compare_pair(
    sources: tuple[Source, Source], parameters: Parameters, worst: int, *, diagnoses: bool = True
) -> Comparison:
    actual, golden = align.described(
        Subject("ACTUAL", sources[0], parameters.actual),
        Subject("GOLDEN", sources[1], parameters.golden),
    )
    standard = Standard.of(parameters.limits, actual.step, golden.step)
    plans = _plan(actual, golden, standard, diagnoses)
    frame = plans[1].dst
    (a, of_actual), (g, of_golden) = actual.real_values(plans[0]), golden.real_values(plans[1])
    found = measure(a, g, standard.tolerance, worst)
    if closer := _in_own_steps(actual, golden, (a, g), frame.format, standard, worst):
        found = found._replace(mismatches=closer.mismatches, worst=closer.worst)
    failures = standard.failures(found)
    diagnosis = None
    if failures and diagnoses:
        evidence = Evidence(actual, golden, plans[0].src, frame, a, g, standard, found)
        diagnosis = diagnose(evidence)
    layout = parse_format(frame.format)
    rank = len(frame.shape)
    order = range(rank) if layout.positional else layout.stored_order
    is_about_layout = diagnosis is not None and diagnosis["kind"] in ("layout", "row_stride")
    return Comparison(
        match=not failures,
        failures=failures,
        rtol=standard.tolerance.rtol,
        atol=standard.tolerance.atol,
        elementwise=standard.elementwise,
        min_cosine=parameters.limits.min_cosine,
        max_relative_error=parameters.limits.max_relative_error,
        actual=_compared(actual, plans[0].src, found, 0),
        golden=_compared(golden, plans[1].src, found, 1),
        axes=layout.axis_names(rank) if layout.named else None,
        logical_shape=frame.logical_shape,
        count=found.size,
        mismatches=found.mismatches,
        non_finite_mismatches=found.non_finite_mismatches,
        golden_rms=found.golden_rms,
        max_abs_error=found.max_abs_error,
        max_rel_error=found.max_rel_error,
        cosine_similarity=found.cosine_similarity,
        relative_error=found.relative_error,
        sqnr_db=found.sqnr_db,
        worst=[_mismatch(a, g, place, list(order)) for place in found.worst],
        matches_if=diagnosis if is_about_layout else None,
        diagnosis=diagnosis,
        advice=None if diagnosis or not failures else advice_for(actual, golden, standard, found),
        warnings=[
            *_about_the_formats(parameters),
            *of_actual,
            *of_golden,
            *standard.warnings(found),
        ],
    )


def _plan(
    actual: Subject, golden: Subject, standard: Standard, diagnoses: bool
) -> tuple[Conversion, Conversion]:
    """ACTUAL's and GOLDEN's conversions to the same plain layout."""
    lead, follower = align.lead_and_follower(actual, golden)
    first = align.plan_lead(lead, follower)
    try:
        second = align.plan_follower(follower, first.dst, lead)
    except TilecastError as error:
        if not diagnoses or error.code not in ("shape_mismatch", "size_mismatch"):
            raise
        plain = Plain(lead, lead.real_values(first)[0], first.dst.format)
        if (found := diagnose_misfit(follower, plain, standard)) is None:
            raise
        raise with_context(reissued(error, f"But {explain(found)}."), matches_if=found) from error
    return (first, second) if lead is actual else (second, first)


def _in_own_steps(
    actual: Subject,
    golden: Subject,
    values: tuple[Values, Values],
    format: str,
    standard: Standard,
    worst: int,
) -> Measures | None:
    """One step of the largest of many scales would let a small channel be wholly wrong."""
    scaled = [(side, side.known.scaling) for side in (actual, golden) if side.known.scaling]
    if len(scaled) != 1 or standard.limits.atol is not None or not standard.elementwise:
        return None
    ((subject, scaling),) = scaled
    if not scaling.has_uneven_steps or any(side.dtype.kind == "c" for side in values):
        return None
    tolerance = standard.tolerance._replace(atol=one_step(subject.value_dtype, 1.0).atol)
    a, g = (scaling.in_steps(side, format) for side in values)
    return measure(a, g, tolerance, worst)


def _about_the_formats(parameters: Parameters) -> tuple[TilecastWarning, ...]:
    """What the planner would say of a transfer from ACTUAL to GOLDEN, if the user named both."""
    src, dst = parameters.actual.format, parameters.golden.format
    return order_warnings(parse_format(src), parse_format(dst)) if src and dst else ()


def _compared(subject: Subject, stored: Descriptor, found: Measures, place: int) -> Compared:
    path, tensor = subject.source.path, subject.tensor
    return Compared(
        path=None if path is None else str(path),
        tensor=None if tensor.index is None else tensor.name,
        format=stored.format,
        dtype=stored.dtype,
        shape=stored.shape,
        nan_count=found.nans[place],
        inf_count=found.infinities[place],
    )


def _mismatch(actual: Values, golden: Values, place: int, order: list[int]) -> Mismatch:
    index = np.unravel_index(place, actual.shape)
    a, g = actual.at(place), golden.at(place)
    wide = wide_dtype(a.dtype, g.dtype)
    error, _ = distances(a.astype(wide), g.astype(wide), Tolerance(0, 0))
    return Mismatch(
        index=[int(index[order.index(axis)]) for axis in range(len(order))],
        actual=a.item(),
        golden=g.item(),
        abs_error=float(error[0]),
    )
