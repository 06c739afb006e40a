"""One Ray task for each shard, over storage that every node sees under the same paths."""

import contextlib
import logging
import os
import pickle
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from tilecast._checkpoints import shard
from tilecast._checkpoints.job import Writer
from tilecast._checkpoints.shard import Advance, Shard
from tilecast._errors import Code, TilecastError, from_problem, to_problem
from tilecast._version import __version__

_RETRIES = 3  # For each shard, of a worker that dies. A refusal is never retried.


@contextlib.contextmanager
def connected(address: str) -> Iterator[Writer]:
    # Only for the address `local` is the cluster ours to configure.
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        import ray
    except ImportError as error:
        hint = "Install tilecast[ray], here and on every node."
        raise _refusal("backend_unavailable", "Ray is not installed.", hint) from error
    # Ray reports a dead worker on the standard output, where a script reads our JSON.
    with contextlib.redirect_stdout(sys.stderr):
        _join(ray, address)
        try:
            yield lambda shards, advance: _write_all(ray, address, shards, advance)
        finally:
            ray.shutdown()


def _join(ray: Any, address: str) -> None:
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, ValueError, RuntimeError, ImportError) as error:
        raise _refusal(
            "connection_failed",
            f"No Ray cluster could be joined at {address}: {str(error).rstrip('.')}.",
            "Run the command on a node of the cluster, with the address of its head.",
            address=address,
        ) from error


def _write_all(ray: Any, address: str, shards: Sequence[Shard], advance: Advance) -> list[bool]:
    task = ray.remote(max_retries=_RETRIES, scheduling_strategy="SPREAD")(_write)
    # Pickled here, so that a worker checks its version before it meets our private classes.
    pending = {
        task.remote(__version__, pickle.dumps(_with_absolute_paths(each))): place
        for place, each in enumerate(shards)
    }
    written = [False] * len(shards)
    while pending:
        (finished,), _ = ray.wait(list(pending))
        place = pending.pop(finished)
        try:
            outcome = ray.get(finished)
        except ray.exceptions.RayError as error:
            cause = str(getattr(error, "cause", None) or error).strip().rstrip(".")
            raise _refusal(
                "connection_failed",
                f"No Ray worker finished {shards[place].target}: {cause}.",
                "Check that every node has tilecast and enough memory. A rerun does the rest.",
                address=address,
            ) from error
        if isinstance(outcome, dict):
            raise from_problem(outcome)
        written[place] = outcome
        advance(shards[place].output.nbytes)
    return written


def _with_absolute_paths(each: Shard) -> Shard:
    return each._replace(
        source=each.source.absolute(),
        target=each.target.absolute(),
        index_path=each.index_path and each.index_path.absolute(),
    )


def _write(version: str, pickled: bytes) -> bool | dict[str, Any]:
    if version != __version__:
        detail = f"A worker has tilecast {__version__}, and the command has {version}."
        return to_problem(_refusal("backend_unavailable", detail, "Install one version on all."))
    try:
        return shard.write(pickle.loads(pickled))
    except TilecastError as error:
        if error.code == "io_error":
            error.hint = f"{error.hint or ''} Every node needs IN and OUT at these paths.".lstrip()
        return to_problem(error)


def _refusal(code: Code, detail: str, hint: str, **fields: Any) -> TilecastError:
    return TilecastError(code, detail, component="ray", operation="run on Ray", hint=hint, **fields)
