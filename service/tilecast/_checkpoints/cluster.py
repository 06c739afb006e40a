"""One Ray task for each shard, over storage that every node sees under the same paths."""

import contextlib
import io
import logging
import os
import pickle
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tilecast._checkpoints import shard
from tilecast._checkpoints.job import Writer
from tilecast._checkpoints.shard import Advance, Done, Shard
from tilecast._errors import Code, TilecastError, from_problem, to_problem, with_further_hint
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


def _write_all(ray: Any, address: str, shards: Sequence[Shard], advance: Advance) -> list[Done]:
    cores = _cores_for_each(ray, len(shards))
    # With any retries of its own, Ray would retry for ever a task that it kills to free memory.
    task = ray.remote(max_retries=0, num_cpus=cores, scheduling_strategy="SPREAD")(_write)
    pending = {}

    def start(place: int, retries: int) -> None:
        pending[task.remote(__version__, cores, _pickled(shards[place]))] = place, retries

    for place in range(len(shards)):
        start(place, _RETRIES)
    done: dict[int, Done] = {}
    while pending:
        (finished,), _ = ray.wait(list(pending))
        place, retries = pending.pop(finished)
        try:
            outcome = ray.get(finished)
        except ray.exceptions.RayError as error:
            if retries and not isinstance(error, ray.exceptions.RayTaskError):
                start(place, retries - 1)
                continue
            cause = str(getattr(error, "cause", None) or error).strip().rstrip(".")
            raise _refusal(
                "connection_failed",
                f"No Ray worker finished {shards[place].target}: {cause}.",
                "Check that every node has tilecast and enough memory. A rerun does the rest.",
                address=address,
            ) from error
        if isinstance(outcome, dict):
            raise _workers_refusal(from_problem(outcome))
        done[place] = outcome
        advance(shards[place].contents.nbytes)
    return [done[place] for place in range(len(shards))]


def _cores_for_each(ray: Any, tasks: int) -> int:
    """An even share of the cluster, which its smallest node can still give."""
    nodes = [int(node["Resources"].get("CPU", 0)) for node in ray.nodes() if node["Alive"]]
    smallest = min(filter(None, nodes), default=1)
    return max(1, min(sum(nodes) // tasks, smallest))


def _pickled(each: Shard) -> bytes:
    """By us, so that a worker checks its version before it meets our private classes."""
    file = io.BytesIO()
    pickler = pickle.Pickler(file)
    # A worker has a working folder of its own.
    pickler.dispatch_table = {type(Path()): lambda path: (Path, (str(path.absolute()),))}
    pickler.dump(each)
    return file.getvalue()


def _write(version: str, cores: int, pickled: bytes) -> Done | dict[str, Any]:
    if version != __version__:
        detail = f"A worker has tilecast {__version__}, and the command has {version}."
        return to_problem(_refusal("backend_unavailable", detail, "Install one version on all."))
    os.environ["TILECAST_THREADS"] = str(cores)  # Ray counts the cores, but does not fence them.
    try:
        return shard.write(pickle.loads(pickled))
    except TilecastError as error:
        return to_problem(error)


def _workers_refusal(cause: TilecastError) -> TilecastError:
    if cause.code != "io_error":
        return cause
    return with_further_hint(cause, "Every node needs IN and OUT at these paths.")


def _refusal(code: Code, detail: str, hint: str, **fields: Any) -> TilecastError:
    return TilecastError(code, detail, component="ray", operation="run on Ray", hint=hint, **fields)
