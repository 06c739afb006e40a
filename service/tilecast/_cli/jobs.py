"""What the commands on whole checkpoints share. An outcome of None stands for a dry run."""

import contextlib
from typing import Any

from tilecast._checkpoints import cluster, job
from tilecast._checkpoints.job import Job, Outcome
from tilecast._cli.output import counted, progress, say, warn
from tilecast._dispatch import BACKEND_CHOICES, require
from tilecast._files import disk
from tilecast._planner.parameters import check_choice
from tilecast._planner.request import Request, describing
from tilecast._sizes import show_bytes
from tilecast._warnings import TilecastWarning

_NAMES_SHOWN = 20


def check_backend(backend: str, ray: str | None) -> None:
    with describing(Request()):
        check_choice("backend", backend, BACKEND_CHOICES)
        if ray is None:  # The workers may have a GPU that this machine lacks.
            require(backend)


def run(planned: Job, doing: str, ray: str | None) -> Outcome:
    writing = contextlib.nullcontext(job.write_here) if ray is None else cluster.connected(ray)
    with writing as writer, progress(doing, planned.nbytes) as advance:
        outcome = job.run(planned, writer, advance)
    for name in outcome.kept:
        detail = f"{planned.target / name} differs from the input's, and is kept."
        warn(TilecastWarning("file_kept", detail))
    return outcome


def as_document(planned: Job, outcome: Outcome | None, **fields: Any) -> dict[str, Any]:
    return {
        "path": str(planned.target),
        "dry_run": outcome is None,
        **fields,
        "shards": [
            {
                "source": str(shard.source),
                "path": str(shard.target),
                "nbytes": shard.contents.nbytes,
                "written": bool(outcome and outcome.done[place].written),
            }
            for place, shard in enumerate(planned.shards)
        ],
        "copied": _copied(planned, outcome),
        "kept": outcome.kept if outcome else [],
        "left_behind": planned.left_behind,
    }


def say_summary(planned: Job, outcome: Outcome | None, counts: list[str]) -> None:
    checkpoint = planned.checkpoint
    with disk.accessing(checkpoint.folder, "read"):
        before = sum((checkpoint.folder / name).stat().st_size for name in checkpoint.shards)
    sizes = f"{show_bytes(before)} -> {show_bytes(planned.nbytes)}"
    say(f"{', '.join(counts)}: {sizes} in {planned.target}")
    if outcome and (old := sum(not done.written for done in outcome.done)):
        say(f"Already done: {old} of {counted(len(planned.shards), 'shard')}.")
    if copied := _copied(planned, outcome):
        say(f"{'Copied' if outcome else 'Would copy'}: {_listed(copied)}")
    if left := planned.left_behind:
        say(f"Not copied: {_listed(left)}")


def _copied(planned: Job, outcome: Outcome | None) -> list[str]:
    return [name for name in planned.companions if not (outcome and name in outcome.kept)]


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(names[:_NAMES_SHOWN]) + more
