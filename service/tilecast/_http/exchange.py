"""What a route works with: the `Service` that all requests share, and its own `Exchange`."""

import asyncio
import concurrent.futures
import functools
import os
import random
import re
import time
from collections.abc import Callable
from typing import Any, TypeVar

from starlette.requests import Request
from starlette.types import Receive, Scope

from tilecast._errors import TilecastError
from tilecast._executor.admission import Budget, Reservation
from tilecast._http.body import Body
from tilecast._http.connection import wire_of
from tilecast._http.settings import Settings
from tilecast._http.telemetry import Metrics

T = TypeVar("T")
_SCOPE_KEY = "tilecast.exchange"
_CALLERS_ID = re.compile(rb"[A-Za-z0-9._:-]{1,64}")
# Kernels are threaded themselves: these keep one long conversion from holding up the rest.
_WORKERS = min(8, (os.cpu_count() or 1) + 1)


class Service:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.budget = Budget(int(settings.memory_budget), settings.admission_timeout)
        self.metrics = Metrics(self.budget)
        self.workers = concurrent.futures.ThreadPoolExecutor(_WORKERS, "tilecast-convert")
        self.stopping = False

    def check_limit(self, nbytes: int, what: str) -> None:
        limit = int(self.settings.max_tensor_bytes)
        if nbytes > limit:
            raise TilecastError(
                "too_large",
                f"{what} takes at least {nbytes} bytes, and the limit is {limit}.",
                component="admission",
                hint="Send the tensor in parts along its first axis, or raise max_tensor_bytes.",
                limit=limit,
            )


class Exchange:
    """One request, from its head to the last byte of its reply."""

    def __init__(self, service: Service, scope: Scope, receive: Receive) -> None:
        scope[_SCOPE_KEY] = self
        self.service = service
        self.scope = scope
        self.path: str = scope["path"].removeprefix(scope.get("root_path", "")) or "/"
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        callers = self.headers.get(b"x-request-id", b"")
        self.id = callers.decode() if _CALLERS_ID.fullmatch(callers) else random.randbytes(8).hex()
        self.started = time.perf_counter()
        self.wire = wire_of(scope)
        self.reservation = Reservation(service.budget)
        self.stages: dict[str, float] = {}  # Seconds, for Server-Timing and the metrics.
        self.notes: dict[str, str] = {}  # For the log line: operation, backend, fallback.
        self.code = "ok"
        self._receive = receive
        self._work: concurrent.futures.Future[Any] | None = None

    @functools.cached_property
    def body(self) -> Body:
        timeout = self.service.settings.body_timeout
        return Body(self.headers, self._receive, self.wire, self.reservation, timeout)

    @property
    def received(self) -> int:
        return self.body.received if "body" in vars(self) else 0

    def header(self, name: bytes) -> str:
        return self.headers.get(name, b"").decode("latin-1")

    async def offload(self, work: Callable[[], T]) -> T:
        """Run `work` off the event loop."""
        self._work = future = self.service.workers.submit(work)
        return await asyncio.wrap_future(future)

    def close(self) -> None:
        """Give the memory back, though not from under a thread that a cancellation left running."""
        work, self._work = self._work, None
        if work is None or work.done():
            self.reservation.keep_only(None)
        else:
            asyncio.wrap_future(work).add_done_callback(lambda _: self.close())


def exchange_of(request: Request) -> Exchange:
    exchange: Exchange = request.scope[_SCOPE_KEY]
    return exchange
