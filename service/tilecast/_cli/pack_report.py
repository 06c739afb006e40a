"""What `pack` and `unpack` print. An outcome of None stands for a dry run."""

import math
from collections.abc import Iterator
from typing import Any

from tilecast._checkpoints.job import Outcome
from tilecast._checkpoints.packing import Packing
from tilecast._checkpoints.shard import Shard
from tilecast._checkpoints.task import Task
from tilecast._cli import jobs, tensors
from tilecast._cli.output import counted, say_report, say_table, warn
from tilecast._engine.conversion import Conversion
from tilecast._errors import to_problem
from tilecast._files.stream import Piece
from tilecast._warnings import TilecastWarning


def _pieces(packing: Packing) -> Iterator[tuple[Shard, Piece]]:
    for shard, streamed in zip(packing.job.shards, packing.streams, strict=True):
        for piece in streamed.pieces:
            yield shard, piece


def _action(piece: Piece) -> str:
    return "converted" if piece.conversion else "skipped" if piece.skipped else "passed"


def _padding(conversion: Conversion) -> float:
    """How many slots of padding the result has for each value."""
    values = math.prod(conversion.dst.logical_shape)
    return math.prod(conversion.dst.shape) / values - 1 if values else 0.0


def say_warnings(packing: Packing, task: Task) -> None:
    for _, piece in _pieces(packing):
        name, conversion = piece.source.name, piece.conversion
        if error := piece.skipped:
            where = f"{name} (index {piece.source.index}) in {error.component}: {error.operation}"
            detail = f"skipped {where}: {error.code}: {error.detail}"
            warn(TilecastWarning("tensor_skipped", detail))
        elif conversion and not task.unpacks:
            rule = task.rules.choosing(name)
            if rule and not rule.include:
                tensors.warn_if_integers_are_cast(name, conversion, "include")
    warn(*packing.warnings)


def as_json(packing: Packing, task: Task, outcome: Outcome | None) -> None:
    actions = [_action(piece) for _, piece in _pieces(packing)]
    counts = {action: actions.count(action) for action in ("converted", "passed", "skipped")}
    documents = [_document(shard, piece) for shard, piece in _pieces(packing)]
    say_report(jobs.as_document(packing.job, outcome, **counts, tensors=documents))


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


def as_text(packing: Packing, task: Task, outcome: Outcome | None) -> None:
    pieces = [piece for _, piece in _pieces(packing)]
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
    jobs.say_summary(packing.job, outcome, counts)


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
