"""The threads that keep work off the event loop."""

import bisect
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from tilecast_kernels.threads import thread_count

T = TypeVar("T")
# The most bytes, read plus written, for each lane but the last.
_LANE_BYTES = (1 << 21, 1 << 25)
_MAX_THREADS_PER_LANE = 8


class Workers:
    """Each size of work has a lane of its own, so small work never queues behind large."""

    def __init__(self) -> None:
        # Kernels are threaded themselves: these keep one long conversion from holding up its lane.
        self.threads_per_lane = min(_MAX_THREADS_PER_LANE, thread_count() + 1)
        self._lanes = [
            ThreadPoolExecutor(self.threads_per_lane, f"tilecast-convert-{number}")
            for number in range(len(_LANE_BYTES) + 1)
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
