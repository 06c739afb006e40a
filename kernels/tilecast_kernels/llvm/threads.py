"""The threads that kernels share."""

import contextlib
import functools
import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor


@functools.cache
def thread_count() -> int:
    """The cores that this process may use, unless TILECAST_THREADS is a smaller number."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    setting = os.environ.get("TILECAST_THREADS", "")
    return max(1, min(cores or 1, int(setting) if setting.isdecimal() else cores or 1))


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max(1, thread_count() - 1), thread_name_prefix="tilecast")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def run_together(work: Callable[[], None], threads: int) -> None:
    """`work` returns when a shared job has nothing left, so a helper that is late is not needed."""
    helpers: list[Future[None]] = []
    with contextlib.suppress(RuntimeError):  # No new threads: the interpreter is shutting down.
        helpers.extend(_pool().submit(work) for _ in range(threads - 1))
    work()
    for helper in helpers:
        if not helper.cancel():
            helper.result()
