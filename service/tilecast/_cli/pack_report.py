"""What `pack` and `unpack` print. An outcome of None stands for a dry run."""

import math
from collections.abc import Iterator
from typing import Any

from tilecast._checkpoints.job import Job, Outcome
from tilecast._checkpoints.rules import first_choosing
from tilecast._checkpoints.shard import Shard
from tilecast._checkpoints.task import Task
from tilecast._cli import tensors
from tilecast._cli.output import counted, say, say_json, say_table, show_bytes
from tilecast._engine.conversion import Conversion
from tilecast._errors import to_problem
from tilecast._files.stream import Piece


def _pieces(job: Job) -> Iterator[tuple[Shard, Piece]]:
    for shard in job.shards:
        for piece in shard.output.pieces_by_index:
            yield shard, piece


def _action(piece: Piece) -> str:
    return "converted" if piece.conversion else "skipped" if piece.skipped else "passed"


def _padding(conversion: Conversion) -> float:
    """How many slots of padding the result has for each value."""
    values = math.prod(conversion.dst.logical_shape)
    return math.prod(conversion.dst.shape) / values - 1 if values else 0.0


def warn(job: Job, task: Task) -> None:
    for _, piece in _pieces(job):
        name, conversion = piece.source.name, piece.conversion
        if error := piece.skipped:
            where = f"{name} (index {piece.source.index}) in {error.component}: {error.operation}"
            say(f"warning: skipped {where}: {error.code}: {error.detail}", err=True)
        elif conversion and not task.unpacks:
            rule = first_choosing(task.rules, name)
            if rule and not rule.include:
                tensors.warn_if_integers_are_cast(name, conversion, "include")


def as_json(job: Job, task: Task, outcome: Outcome | None) -> None:
    actions = [_action(piece) for _, piece in _pieces(job)]
    kept = outcome.kept if outcome else []
    say_json(
        {
            "path": str(job.target),
            "dry_run": outcome is None,
            **{action: actions.count(action) for action in ("converted", "passed", "skipped")},
            "shards": [
                {
                    "source": str(shard.source),
                    "path": str(shard.target),
                    "nbytes": shard.output.nbytes,
                    "written": bool(outcome and outcome.written[place]),
                }
                for place, shard in enumerate(job.shards)
            ],
            "tensors": [_document(shard, piece) for shard, piece in _pieces(job)],
            "copied": [name for name in job.checkpoint.companions if name not in kept],
            "kept": kept,
            "left_behind": job.checkpoint.left_behind,
        }
    )


def _document(shard: Shard, piece: Piece) -> dict[str, Any]:
    conversion = piece.conversion
    return {
        "name": piece.source.name,
        "index": piece.source.index,
        "path": str(shard.target),
        "action": _action(piece),
        "src": tensors.as_document(conversion.src if conversion else piece.source),
        "dst": tensors.as_document(conversion.dst if conversion else piece.source),
        "padding": _padding(conversion) if conversion else None,
        "reason": piece.skipped and to_problem(piece.skipped),
    }


def as_text(job: Job, task: Task, outcome: Outcome | None) -> None:
    pieces = [piece for _, piece in _pieces(job)]
    if outcome is None:
        say_table(["Tensor", "From", "To", "Bytes", "Padding"], list(map(_row, pieces)), right=2)
    actions = list(map(_action, pieces))
    verb = "unpack" if task.unpacks else "pack"
    counts = [
        f"{f'{verb.capitalize()}ed' if outcome else f'Would {verb}'} "
        + counted(actions.count("converted"), "tensor"),
        f"{actions.count('passed')} passed through",
        *([f"{actions.count('skipped')} skipped"] if task.skips else []),
    ]
    before = sum(len(shard.data) for shard in job.shards)
    after = sum(shard.output.nbytes for shard in job.shards)
    say(f"{', '.join(counts)}: {show_bytes(before)} -> {show_bytes(after)} in {job.target}")
    if outcome and not all(outcome.written):
        say(f"Already done: {outcome.written.count(False)} of {counted(len(job.shards), 'shard')}.")
    kept = outcome.kept if outcome else []
    if copied := [name for name in job.checkpoint.companions if name not in kept]:
        say(f"{'Copied' if outcome else 'Would copy'}: {', '.join(copied)}")
    if left := job.checkpoint.left_behind:
        say(f"Not copied: {', '.join(left)}")


def _row(piece: Piece) -> list[str]:
    conversion = piece.conversion
    src = conversion.src if conversion else piece.source
    before = tensors.as_text(src.format, src.dtype, src.shape)
    if conversion is None:
        after = f"skipped: {piece.skipped.code}" if piece.skipped else "unchanged"
        return [piece.source.name, before, after, str(piece.result.nbytes), ""]
    after = tensors.as_text(conversion.dst.format, conversion.dst.dtype, conversion.dst.shape)
    return [
        piece.source.name,
        before,
        after,
        str(conversion.dst.nbytes),
        f"+{_padding(conversion):.1%}",
    ]
