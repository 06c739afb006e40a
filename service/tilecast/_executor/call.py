"""One request's use of the executor: its memory, its turn on a thread, and where its time went."""

import asyncio
import concurrent.futures
import time
from collections.abc import Callable
from typing import Any, TypeVar

from tilecast._executor.admission import Reservation
from tilecast._executor.executor import Executor
from tilecast_kernels import stopping

T = TypeVar("T")
_WATCH_AFTER_SECONDS = 0.02  # Work that ends sooner is not worth a task to watch its client.


class Call:
    def __init__(self, executor: Executor) -> None:
        self.executor = executor
        self.reservation = Reservation(executor.budget)
        self.stages: dict[str, float] = {}  # Seconds at work.
        self.waited_for_worker = 0.0
        self.notes: dict[str, str] = {}  # For the log line: operation, backend, fallback.
        self._stop = stopping.Stop()
        self._work: concurrent.futures.Future[Any] | None = None
        self._watcher: asyncio.Task[None] | None = None

    async def has_left(self) -> bool:
        """Wait for the client to leave. False at once where that cannot be told."""
        return False

    def check_wanted(self) -> None:
        """Long work calls this between its steps, from any thread."""
        self._stop.check()

    def note_time(self, stage: str, start: float) -> None:
        self.stages[stage] = self.stages.get(stage, 0) + time.perf_counter() - start

    async def offload(self, work: Callable[[], T], traffic: int = 0, stage: str = "plan") -> T:
        """Run `work` off the event loop. It takes about as long as moving `traffic` bytes."""
        asked, began = time.perf_counter(), None

        def run() -> T:
            nonlocal began
            began = time.perf_counter()
            self.check_wanted()
            with self._stop.obeyed():
                return work()

        self._work = future = self.executor.workers.submit(run, traffic)
        timer = asyncio.get_running_loop().call_later(_WATCH_AFTER_SECONDS, self._start_watching)
        try:
            return await asyncio.wrap_future(future)
        except asyncio.CancelledError:
            self.check_wanted()  # Then it was the watcher that took the work from its queue.
            raise
        finally:
            timer.cancel()
            if self._watcher:
                self._watcher.cancel()
                self._watcher = None
            self.waited_for_worker += (began or time.perf_counter()) - asked
            if began:
                self.note_time(stage, began)

    def _start_watching(self) -> None:
        async def watch() -> None:
            if await self.has_left():
                self._abandon()

        self._watcher = asyncio.create_task(watch())

    def _abandon(self) -> None:
        self._stop.request()
        if self._work:
            self._work.cancel()

    def close(self) -> None:
        """Stop the work and give the memory back, though not from under a running thread."""
        if self._work is None or self._work.done():
            self._work = None
            self.reservation.keep_only(None)
        else:
            self._abandon()
            asyncio.wrap_future(self._work).add_done_callback(self._close_after)

    def _close_after(self, work: asyncio.Future[Any]) -> None:
        if not work.cancelled():
            work.exception()  # Or asyncio would log it as overlooked.
        self.close()
