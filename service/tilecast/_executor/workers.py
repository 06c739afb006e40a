"""The threads that keep work off the event loop."""

import bisect
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from tilecast_kernels.threads import thread_count

T = TypeVar("T")
# The most bytes, read plus written, for each lane but the last.
_LANE_BYTES = (1 << 21, 1 << 25, 1 << 29)
_SMALL_LANE_THREADS = 4  # So that a few compiles of new kernels do not hold up the rest.
_MAX_THREADS_PER_LANE = 8


class Workers:
    """Each size of work has a lane of its own, so small work never queues behind large."""

    def __init__(self) -> None:
        # Kernels are threaded themselves, and more of these would only crowd out the event loop.
        self.threads_per_lane = min(max(thread_count() // 2, 1), _MAX_THREADS_PER_LANE)
        counts = [_SMALL_LANE_THREADS, *[self.threads_per_lane] * len(_LANE_BYTES)]
        self._lanes = [
            ThreadPoolExecutor(count, f"tilecast-convert-{number}")
            for number, count in enumerate(counts)
        ]
        self._unfinished: set[Future[Any]] = set()

    @property
    def waiting(self) -> int:
        return sum(not (each.running() or each.done()) for each in self._unfinished.copy())

    def submit(self, work: Callable[[], T], traffic: int) -> Future[T]:
        future = self._lanes[bisect.bisect_left(_LANE_BYTES, traffic)].submit(work)
        self._unfinished.add(future)
        future.add_done_callback(self._unfinished.discard)
        return future

    def shutdown(self, *, cancel_futures: bool = False) -> None:
        for lane in self._lanes:
            lane.shutdown(cancel_futures=cancel_futures)
