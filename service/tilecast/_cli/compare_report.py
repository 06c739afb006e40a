"""What `tilecast compare` prints."""

from tilecast._cli.output import counted, describe, say, say_table
from tilecast._cli.tensors import as_text
from tilecast._compare.many.survey import Row, Survey
from tilecast._compare.result import (
    Compared,
    Comparison,
    conclusion,
    explain,
    measure_lines,
    reasons,
    show_measure,
    show_value,
)
from tilecast._errors import TilecastError
from tilecast._shapes import show_shape

HEADINGS = ("Tensor", "Result", "Cosine", "Relative error", "SQNR dB", "Largest error")
_NAMES_SHOWN = 12
_REFUSALS_SHOWN = 5


def say_pair(result: Comparison) -> None:
    say(f"ACTUAL  {_side(result.actual)}", f"GOLDEN  {_side(result.golden)}")
    say("", *measure_lines(result), "")
    if result.worst:
        axes = f" ({','.join(result.axes)})" if result.axes else ""
        rows = [
            [
                show_shape(tuple(each["index"])),
                *map(show_value, (each["actual"], each["golden"], each["abs_error"])),
            ]
            for each in result.worst
        ]
        say_table([f"Worst at{axes}", "Actual", "Golden", "Error"], rows, right=3)
        say("")
    say(*conclusion(result))


def _side(side: Compared) -> str:
    name = "" if side["tensor"] is None else f" [{side['tensor']}]"
    return f"{side['path']}{name}: {as_text(side['format'], side['dtype'], side['shape'])}"


def say_survey(survey: Survey) -> None:
    say_table(HEADINGS, list(map(cells, survey.rows)), right=4)
    say("")
    refused = list(survey.refused.items())
    for name, error in refused[:_REFUSALS_SHOWN]:
        first, *rest = describe(error)
        say(f"not compared: {name}: {first.removeprefix('error: ')}", *rest[1:])
    if len(refused) > _REFUSALS_SHOWN:
        say(f"not compared: {len(refused) - _REFUSALS_SHOWN} more, whose errors --json has")
    for label, text, details in findings(survey, _NAMES_SHOWN):
        say(f"{label}: {text}", *(f"  {detail}" for detail in details))
    say(verdict(survey))


def cells(row: Row) -> list[str]:
    found = row.outcome
    if isinstance(found, TilecastError):
        return [row.name, "ERROR", *["-"] * 4]
    result = "match" if found.match else "MISMATCH"
    return [
        row.name,
        result + " (NaN or infinity)" * bool(found.non_finite_mismatches),
        show_measure(found.cosine_similarity, ".6f"),
        show_measure(found.relative_error, ".2e"),
        show_measure(found.sqnr_db, ".1f"),
        f"{found.max_abs_error:.2e}",
    ]


def findings(survey: Survey, most_names: int | None) -> list[tuple[str, str, list[str]]]:
    """Each has a label, a line, and the lines that go under it. The gravest come last."""
    found: list[tuple[str, str, list[str]]] = []
    if survey.only_in_actual:
        found.append(("only in ACTUAL", _listed(survey.only_in_actual, most_names), []))
    if survey.only_in_golden:
        hint = ["hint: If ACTUAL is not meant to have them, give --ignore-missing."]
        names = _listed(survey.only_in_golden, most_names)
        found.append(("only in GOLDEN", names, hint * survey.lacks_tensors))
    mismatches, first, jump = survey.mismatches, survey.first_mismatch, survey.largest_jump
    for name, result in mismatches.items():
        if result.diagnosis and name not in (first, jump and jump.name):
            found.append(("diagnosis", f"{name}: {explain(result.diagnosis)}", []))
    if first is not None:
        result = mismatches[first]
        found.append(("first mismatch", f"{first}: {reasons(result)}", conclusion(result)[1:]))
    if jump:
        result = survey.compared[jump.name]
        growth = f"{jump.name}: relative error {jump.after:.3g}, after at most {jump.before:.3g}"
        cause = [explain(result.diagnosis)] if result.diagnosis and jump.name != first else []
        found.append(("largest jump", growth, cause))
    return found


def _listed(names: list[str], most: int | None) -> str:
    shown = names[:most]
    more = len(names) - len(shown)
    return ", ".join(shown) + (f" and {more} more" if more else "")


def verdict(survey: Survey) -> str:
    tensors = counted(len(survey.rows), "tensor")
    if survey.match:
        return f"match: {tensors}"
    faults = [f"{len(survey.mismatches)} of {tensors} outside the limits"]
    if survey.refused:
        faults.append(f"{len(survey.refused)} not compared")
    if survey.lacks_tensors:
        faults.append(f"{len(survey.only_in_golden)} missing from ACTUAL")
    return f"mismatch: {', '.join(faults)}"
