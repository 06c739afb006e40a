"""What `quantize` and `dequantize` print. An outcome of None stands for a dry run."""

import collections
import math
from pathlib import Path
from typing import Any, NamedTuple

from tilecast._checkpoints.job import Outcome
from tilecast._checkpoints.quantized.rewriting import Fate, Rewriting
from tilecast._cli import jobs
from tilecast._cli.output import counted, say, say_report, say_table
from tilecast._shapes import show_shape


class _Line(NamedTuple):
    fate: Fate
    path: Path
    relative_error: float | None

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.fate.work.results)


def _lines(planned: Rewriting, outcome: Outcome | None) -> list[_Line]:
    lines = []
    for place, (shard, fates) in enumerate(zip(planned.job.shards, planned.fates, strict=True)):
        for number, fate in enumerate(fates):
            error = None
            if outcome and fate.action == "quantized":
                error = math.sqrt(outcome.done[place].shares[number])
            lines.append(_Line(fate, shard.target, error))
    return lines


def _worst(lines: list[_Line]) -> _Line | None:
    measured = (line for line in lines if line.relative_error is not None)
    return max(measured, key=lambda line: line.relative_error or 0, default=None)


def as_json(planned: Rewriting, outcome: Outcome | None) -> None:
    lines = _lines(planned, outcome)
    actions = collections.Counter(line.fate.action for line in lines)
    worst = _worst(lines)
    document = jobs.as_document(
        planned.job,
        outcome,
        method=planned.model.method,
        quantized=actions["quantized"],
        dequantized=actions["dequantized"],
        passed=actions["passed"],
        dropped=[stored.name for stored in planned.model.dropped],
        worst=worst and {"name": worst.fate.weight.name, "relative_error": worst.relative_error},
        tensors=list(map(_document, lines)),
    )
    say_report(document)


def _document(line: _Line) -> dict[str, Any]:
    fate = line.fate
    return {
        "name": fate.weight.name,
        "path": str(line.path),
        "action": fate.action,
        "reason": fate.reason,
        "shape": fate.weight.shape,
        "from": fate.weight.stored_as,
        "to": fate.stored_as,
        "nbytes": line.nbytes,
        "relative_error": line.relative_error,
    }


def as_text(planned: Rewriting, outcome: Outcome | None) -> None:
    lines = _lines(planned, outcome)
    if outcome is None:
        _say_choices(lines)
    elif worst := _worst(lines):
        measured = [line for line in lines if line.relative_error is not None]
        rows = [(line.fate.weight.name, f"{line.relative_error:.2%}") for line in measured]
        say_table(["Tensor", "Relative error"], rows, right=1)
        say(f"Worst: {worst.relative_error:.2%} in {worst.fate.weight.name}")
    jobs.say_summary(planned.job, outcome, _counts(planned, lines, is_done=outcome is not None))


def _say_choices(lines: list[_Line]) -> None:
    fates = [line.fate for line in lines]
    columns = {
        "Tensor": [fate.weight.name for fate in fates],
        "Shape": [show_shape(fate.weight.shape) for fate in fates],
        "From": [fate.weight.stored_as for fate in fates],
        "To": ["unchanged" if fate.action == "passed" else fate.stored_as for fate in fates],
        "Reason": [fate.reason or "" for fate in fates],
        "Bytes": [str(line.nbytes) for line in lines],
    }
    filled = {heading: cells for heading, cells in columns.items() if any(cells)}
    say_table(list(filled), list(zip(*filled.values(), strict=True)), right=1)


def _counts(planned: Rewriting, lines: list[_Line], *, is_done: bool) -> list[str]:
    actions = collections.Counter(line.fate.action for line in lines)
    verb, count = "dequantise", actions["dequantized"]
    others = []
    if actions["quantized"]:
        others = [f"{count} dequantised"] if count else []
        verb, count = "quantise", actions["quantized"]
    others.append(f"{actions['passed']} passed through")
    if dropped := planned.model.dropped:
        others.append(f"{len(dropped)} for activations dropped")
    opening = f"{verb.capitalize()}d" if is_done else f"Would {verb}"
    return [f"{opening} {counted(count, 'weight')}", *others]
