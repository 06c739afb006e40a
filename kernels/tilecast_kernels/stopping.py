"""A way for a caller to stop a long run, from another thread, between two of its pieces."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar

_check: ContextVar[Callable[[], None] | None] = ContextVar("tilecast.stopping", default=None)


@contextlib.contextmanager
def checked_by(check: Callable[[], None]) -> Iterator[None]:
    """Runs in this thread call `check` now and then, and end with whatever it raises."""
    token = _check.set(check)
    try:
        yield
    finally:
        _check.reset(token)


def checkpoint() -> None:
    """Call this only where no other thread or device is still writing the result."""
    if check := _check.get():
        check()
