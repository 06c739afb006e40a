"""Work that is put off until first use, where many threads may come at once, or one may fork.

A child of a fork has only the thread that forked. A lock that another held stays locked for good,
and a module that another was importing is never finished.
"""

import contextlib
import functools
import os
import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")

# A fork waits for this lock. Hold it to import a module late, or to compile.
no_fork = threading.RLock()
_foreign_locks: list[contextlib.AbstractContextManager[Any]] = []
_held_for_fork = contextlib.ExitStack()


def hold_during_forks(lock: contextlib.AbstractContextManager[Any]) -> None:
    """Make every fork wait for another library's lock too."""
    with no_fork:
        _foreign_locks.append(lock)


def _before_fork() -> None:
    no_fork.acquire()
    for lock in _foreign_locks:
        _held_for_fork.enter_context(lock)


def _after_fork() -> None:
    _held_for_fork.close()
    no_fork.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork
    )


def once(make: Callable[..., T], maxsize: int | None = None) -> Callable[..., T]:
    """As `functools.lru_cache`, but callers that come together share one result."""
    alone = functools.lru_cache(maxsize)(make)

    @functools.lru_cache(maxsize)  # So that a result which is there never waits for the lock.
    @functools.wraps(make)
    def cached(*arguments: Any) -> T:
        with no_fork:
            return alone(*arguments)

    return cached


class cached_property(Generic[T]):
    """As in `functools`, where until Python 3.12 it takes a lock that a fork can strand."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute
        self.__doc__ = compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        value: T = vars(instance).setdefault(self._compute.__name__, self._compute(instance))
        return value
