"""How many threads a call may use, and the helper threads that all calls share."""

import contextlib
import functools
import math
import os
import queue
import threading
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from pathlib import Path

from tilecast_kernels.lazy import no_fork

_MEMBERSHIPS = Path("/proc/self/cgroup")
_CGROUPS = Path("/sys/fs/cgroup")

# The most threads that a call in this context may use, or None for `thread_count()`.
thread_limit: ContextVar[int | None] = ContextVar("thread_limit", default=None)


@functools.cache
def thread_count() -> int:
    """The cores that this process may use, within its CPU quota and TILECAST_THREADS."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = [cores or 1, *map(math.ceil, _cpu_quotas())]
    if (setting := os.environ.get("TILECAST_THREADS", "")).isdecimal():
        limits.append(int(setting))
    return max(1, min(limits))


def allowed_threads() -> int:
    """The most threads that the present call may use."""
    limit = thread_limit.get()
    return thread_count() if limit is None else max(1, min(limit, thread_count()))


def _cpu_quotas() -> Iterator[float]:
    """In cores, for this process's control group and each one above it."""
    try:
        memberships = _MEMBERSHIPS.read_text().splitlines()
    except OSError:
        return
    for line in memberships:
        _, controllers, path = line.split(":", 2)
        if not controllers:  # Version 2.
            root, names = _CGROUPS, ["cpu.max"]
        elif "cpu" in controllers.split(","):
            root, names = _CGROUPS / "cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        group = Path(path.lstrip("/"))
        # In a container the root may be the group itself, whatever its path says.
        for folder in (group, *group.parents):
            with contextlib.suppress(OSError):
                words = " ".join((root / folder / name).read_text() for name in names).split()
                if words[0].isdecimal():  # With no quota it is `max` or -1.
                    yield int(words[0]) / int(words[1])


class _Invitation:
    """To one helper, to join in some work unless the caller has finished it first."""

    def __init__(self, work: Callable[[], None]) -> None:
        self.error: Exception | None = None
        self._work: Callable[[], None] | None = work
        self._busy = threading.Lock()

    def accept(self) -> None:
        with self._busy:
            try:
                if self._work:
                    self._work()
            except Exception as error:
                self.error = error

    def withdraw(self) -> None:
        """On return the helper has finished, or will never start."""
        with self._busy:
            self._work = None


class _Helpers:
    def __init__(self) -> None:
        self._invitations: queue.SimpleQueue[_Invitation] = queue.SimpleQueue()
        self._count = 0

    def invite(self, invitations: list[_Invitation]) -> None:
        if self._count < len(invitations):
            self._hire(len(invitations))
        for invitation in invitations[: self._count]:
            self._invitations.put(invitation)

    def _hire(self, count: int) -> None:
        # The system may give no more threads, and an interpreter that is shutting down does not.
        with no_fork, contextlib.suppress(RuntimeError):
            while self._count < count:
                name = f"tilecast_{self._count}"
                threading.Thread(target=self._serve, name=name, daemon=True).start()
                self._count += 1

    def _serve(self) -> None:
        while True:
            self._invitations.get().accept()


_helpers = _Helpers()


def _forget_threads() -> None:
    global _helpers
    _helpers = _Helpers()
    thread_count.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)


def run_together(work: Callable[[], None], threads: int) -> None:
    """`work` returns when a shared job has nothing left, so a helper that is late is not needed.

    No helper is still working when this returns or raises, be it for Ctrl-C.
    """
    invitations = [_Invitation(work) for _ in range(threads - 1)]
    waiting, interruption = invitations.copy(), None
    try:
        _helpers.invite(invitations)
        work()
    finally:
        while waiting:
            try:
                while waiting:
                    waiting[-1].withdraw()
                    waiting.pop()
            except BaseException as error:  # From a signal's handler.
                interruption = error
    if failure := interruption or next((each.error for each in invitations if each.error), None):
        raise failure
