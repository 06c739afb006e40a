"""A way for a caller to stop a long run, from another thread, between two of its pieces."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

_PAST_EVERY_PIECE = 1 << 31  # Yet small enough to be multiplied by the length of a piece.
_stop: ContextVar["Stop | None"] = ContextVar("tilecast.stopping", default=None)


class Stopped(Exception):
    """Nobody is waiting for the result any more, and it is unfinished."""


class Stop:
    def __init__(self) -> None:
        self._is_requested = False
        self._cursor: Any = None

    def request(self) -> None:
        self._is_requested = True
        if self._cursor is not None:
            self._cursor[0] = _PAST_EVERY_PIECE

    def check(self) -> None:
        if self._is_requested:
            raise Stopped

    @contextlib.contextmanager
    def obeyed(self) -> Iterator[None]:
        """Runs in this thread then end with `Stopped`, soon after a request."""
        token = _stop.set(self)
        try:
            yield
        finally:
            _stop.reset(token)


def checkpoint() -> None:
    """Call this only where no other thread or device is still writing the result."""
    if stop := _stop.get():
        stop.check()


def watch(cursor: Any) -> None:
    """Compiled code takes its next piece's number from `cursor[0]`, which a stop moves past all.

    Call `checkpoint` once that code returns, since it may then have left pieces out.
    """
    if stop := _stop.get():
        stop._cursor = cursor
        stop.check()
