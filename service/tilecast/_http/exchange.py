"""What a route works with: the `Service` that all requests share, and its own `Exchange`."""

import functools
import random
import re
import time

from starlette.requests import Request
from starlette.types import Receive, Scope

from tilecast._errors import TilecastError
from tilecast._executor.call import Call
from tilecast._executor.executor import Executor
from tilecast._executor.regions import Regions
from tilecast._http.body import Body
from tilecast._http.connection import wire_of
from tilecast._http.settings import Settings
from tilecast._http.telemetry import Metrics
from tilecast._http.turns import Turns

_SCOPE_KEY = "tilecast.exchange"
_CALLERS_ID = re.compile(rb"[A-Za-z0-9._:-]{1,64}")


class Service(Executor):
    def __init__(self, settings: Settings) -> None:
        super().__init__(
            backend=settings.backend,
            max_tensor_bytes=int(settings.max_tensor_bytes),
            memory_budget=int(settings.memory_budget),
            patience=settings.admission_timeout,
        )
        self.settings = settings
        self.regions = Regions() if settings.shared_memory else None
        self.metrics = Metrics(self, self.regions)
        self.turns = Turns()
        self.stopping = False

    def shared_regions(self) -> Regions:
        if self.regions is None:
            raise TilecastError(
                "not_found",
                "Shared memory is turned off on this server.",
                component="shared_memory",
                operation="use shared memory",
                hint="Start the server with --shared-memory, or send the tensors in the body.",
            )
        return self.regions


class Exchange(Call):
    """One request, from its head to the last byte of its reply."""

    def __init__(self, service: Service, scope: Scope, receive: Receive) -> None:
        super().__init__(service)
        scope[_SCOPE_KEY] = self
        service.turns.note_request()
        self.service = service
        self.scope = scope
        self.path: str = scope["path"].removeprefix(scope.get("root_path", "")) or "/"
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        callers = self.headers.get(b"x-request-id", b"")
        self.id = callers.decode() if _CALLERS_ID.fullmatch(callers) else random.randbytes(8).hex()
        self.started = time.perf_counter()
        self.wire = wire_of(scope)
        self.code = "ok"
        self._receive = receive

    @functools.cached_property
    def body(self) -> Body:
        turns, timeout = self.service.turns, self.service.settings.body_timeout
        return Body(self.headers, self._receive, self.wire, self.reservation, turns, timeout)

    @property
    def received(self) -> int:
        return self.body.received if "body" in vars(self) else 0

    def header(self, name: bytes) -> str:
        return self.headers.get(name, b"").decode("latin-1")

    async def has_left(self) -> bool:
        """ASGI tells only after the whole body, which is not ours to read here."""
        if self.scope["method"] == "POST" and not self.body.is_in:
            return False
        while (await self._receive())["type"] != "http.disconnect":
            pass
        return True

    def timings(self) -> dict[str, float]:
        """Seconds in each stage so far; none for a request that neither waited nor worked."""
        if not (self.stages or self.reservation.turn or self.waited_for_worker):
            return {}
        return {
            "queue": self.reservation.waited + self.waited_for_worker,
            "receive": self.body.seconds if "body" in vars(self) else 0.0,
            **self.stages,
        }


def exchange_of(request: Request) -> Exchange:
    exchange: Exchange = request.scope[_SCOPE_KEY]
    return exchange
