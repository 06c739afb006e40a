"""A whole comparison, as the document that `--json` prints."""

import contextlib
from typing import Any

import numpy as np

from tilecast._buffers import Array
from tilecast._compare import align
from tilecast._compare.align import Side
from tilecast._compare.layout_search import Finding, search
from tilecast._compare.measures import Tolerance, default_tolerance, distances, measure, wide_dtype
from tilecast._engine.conversion import Conversion
from tilecast._errors import TilecastError, with_context
from tilecast._layouts.parse import parse_format

_BADLY = 0.01  # The share of mismatches from which another layout is looked for.


def compare(
    actual: Side, golden: Side, rtol: float | None, atol: float | None, worst: int
) -> dict[str, Any]:
    align.describe(actual, golden)
    default = default_tolerance(actual.dtype, golden.dtype)
    tolerance = Tolerance(
        default.rtol if rtol is None else rtol, default.atol if atol is None else atol
    )
    lead, follower = align.lead_and_follower(actual, golden)
    plans = {lead.role: align.plan_lead(lead, follower)}
    frame = plans[lead.role].dst
    values = {lead.role: lead.run(plans[lead.role])}
    known_order = "ND" if golden.borrows_order else frame.format
    try:
        plans[follower.role] = align.plan_follower(follower, frame, lead)
    except TilecastError as error:
        if error.code in ("shape_mismatch", "size_mismatch"):
            error.operation = "compare"
            _explain_refusal(error, follower, lead, values[lead.role], known_order, tolerance)
        raise
    values[follower.role] = follower.run(plans[follower.role])
    a, g = values["ACTUAL"], values["GOLDEN"]
    found = measure(a, g, tolerance, worst)
    explanation = None
    if found.mismatches > _BADLY * found.size:
        finding = search(actual.flat(), g, known_order, tolerance, found.rms_error)
        explanation = finding and _explanation(finding, actual, golden)
    layout = parse_format(frame.format)
    order = range(a.ndim) if layout.positional else layout.stored_order
    return {
        "match": not found.mismatches,
        **tolerance._asdict(),
        "actual": _side(actual, plans["ACTUAL"], found.nans[0], found.infinities[0]),
        "golden": _side(golden, plans["GOLDEN"], found.nans[1], found.infinities[1]),
        "axes": layout.axis_names(a.ndim) if layout.named else None,
        "logical_shape": frame.logical_shape,
        "count": found.size,
        "mismatches": found.mismatches,
        "max_abs_error": found.max_abs_error,
        "max_rel_error": found.max_rel_error,
        "cosine_similarity": found.cosine_similarity,
        "worst": [_mismatch(a, g, place, list(order)) for place in found.worst],
        "matches_if": explanation,
    }


def _side(side: Side, conversion: Conversion, nans: int, infinities: int) -> dict[str, Any]:
    return {
        "path": str(side.file.path),
        "tensor": None if side.tensor.index is None else side.tensor.name,
        "format": conversion.src.format,
        "dtype": conversion.src.dtype,
        "shape": conversion.src.shape,
        "nan_count": nans,
        "inf_count": infinities,
    }


def _mismatch(actual: Array, golden: Array, place: int, order: list[int]) -> dict[str, Any]:
    index = np.unravel_index(place, actual.shape)
    wide = wide_dtype(actual.dtype, golden.dtype)
    a, g = (np.asarray(side[index]).astype(wide) for side in (actual, golden))
    return {
        "index": [int(index[order.index(axis)]) for axis in range(len(order))],
        "actual": actual[index].item(),
        "golden": golden[index].item(),
        "abs_error": float(distances(a, g, Tolerance(0, 0))[0]),
    }


def _explanation(finding: Finding, searched: Side, plain: Side) -> dict[str, Any]:
    src, dst = finding.conversion.src, finding.conversion.dst
    flags = [f"{searched.flag_prefix}-format {src.format}"]
    if searched.shape not in (None, src.shape):
        flags.append(f"{searched.flag_prefix}-shape {','.join(map(str, src.shape))}")
    if searched.request.logical_shape not in (None, src.logical_shape):
        flags.append(f"--logical-shape {','.join(map(str, src.logical_shape))}")
    condition = f"{searched.role} is {src.format}"
    if (plain.format == "ND" or plain.borrows_order) and dst.format != "ND":
        condition += f" and {plain.role} is {dst.format}"
        flags.append(f"{plain.flag_prefix}-format {dst.format}")
    verb = "match" if finding.within_tolerance else "nearly match"
    return {
        "summary": f"these {verb} if {condition}",
        "side": searched.role.lower(),
        "format": src.format,
        "flags": " ".join(flags),
        "within_tolerance": finding.within_tolerance,
        "cosine_similarity": finding.cosine_similarity,
    }


def _explain_refusal(
    error: TilecastError,
    follower: Side,
    lead: Side,
    plain: Array,
    format: str,
    tolerance: Tolerance,
) -> None:
    """Either side may be the one in another layout. ACTUAL is the likelier."""
    with contextlib.suppress(TilecastError):
        flat = follower.flat()
        trials = [(follower, flat, lead, plain, format)]
        if follower.format == lead.format == "ND" and follower.shape:
            trial = (lead, plain.reshape(-1), follower, flat.reshape(follower.shape), "ND")
            trials.insert(lead.role != "ACTUAL", trial)
        for searched, stored, other, values, order in trials:
            if finding := search(stored, values, order, tolerance):
                explanation = _explanation(finding, searched, other)
                nbytes = finding.conversion.src.nbytes or 0
                surplus = searched.file.kind == "raw" and nbytes < searched.tensor.nbytes
                cut = f"keep only its first {nbytes} bytes, and " * surplus
                error.hint = f"But {explanation['summary']}: {cut}give {explanation['flags']}."
                with_context(error, matches_if=explanation)
                return
