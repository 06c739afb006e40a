"""What a shard is made by: works, each of which turns some tensors into some others."""

import concurrent.futures
import math
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from tilecast._buffers import Array
from tilecast._checkpoints.bench import Bench
from tilecast._files.reading import FileReader
from tilecast._formats.record import Tensor
from tilecast_kernels.threads import thread_count

Put = Callable[[int, Array], None]  # Takes flat bytes, and where in the file they belong.
_MOST_THREADS = 8  # More only wait for the disk, and each holds memory.


class Site(NamedTuple):
    """Where the results go, and how they are to be computed."""

    starts: Mapping[str, int]  # Of each tensor in the file.
    put: Put
    bench: Bench


class Tally(NamedTuple):
    """A part and its whole. What they count is for each kind of work to say."""

    part: float
    whole: float


Chore = Callable[[], Tally | None]


class Work(Protocol):
    """It is pickled for a cluster. Its sources may lie in any shard."""

    @property
    def inputs(self) -> Sequence[FileReader]: ...

    @property
    def results(self) -> Sequence[Tensor]: ...

    @property
    def recipe(self) -> str:
        """All that decides the results' bytes, besides the inputs and the header."""

    def chores(self, site: Site) -> Iterator[Chore]:
        """They may run in any order, and at once."""


class _Stopped(Exception):
    """Another thread has failed, and its error is the one to report."""


def carry_out(
    works: Sequence[Work], starts: Mapping[str, int], put: Put, backend: str
) -> list[float]:
    """Each work's share: the sum of its parts over that of its wholes, as a float32.

    Threads take chores in turn, so that one computes while another waits for the disk.
    """
    lock, stop = threading.Lock(), threading.Event()
    tallies: list[list[Tally]] = [[] for _ in works]

    def put_unless_stopped(start: int, data: Array) -> None:
        if stop.is_set():
            raise _Stopped
        put(start, data)

    threads = min(thread_count(), _MOST_THREADS)
    site = Site(starts, put_unless_stopped, Bench(backend, thread_count() // threads))
    chores = ((place, chore) for place, work in enumerate(works) for chore in work.chores(site))

    def take_turns() -> None:
        try:
            while not stop.is_set():
                with lock:
                    place, chore = next(chores, (0, None))
                if chore is None:
                    return
                if tally := chore():
                    tallies[place].append(tally)
        except _Stopped:
            pass
        except BaseException:
            stop.set()
            raise

    helpers = threads - 1
    with concurrent.futures.ThreadPoolExecutor(max(1, helpers), "tilecast-shard") as pool:
        try:
            helping = [pool.submit(take_turns) for _ in range(helpers)]
            take_turns()
            for helper in helping:
                helper.result()
        finally:
            stop.set()
    return list(map(_share, tallies))


def _share(tallies: Iterable[Tally]) -> float:
    parts, wholes = zip((0.0, 0.0), *tallies, strict=True)
    whole = math.fsum(wholes)
    return float(np.float32(math.fsum(parts) / whole)) if whole else 0.0
