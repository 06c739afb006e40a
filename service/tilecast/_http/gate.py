"""What happens around every route: the key, errors, the release of memory, logs and metrics."""

import asyncio
import errno
import hashlib
import hmac
import logging
import time

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tilecast._errors import Code, TilecastError, quote
from tilecast._http.exchange import Exchange, Service, exchange_of
from tilecast._http.replies import problem_reply
from tilecast._http.telemetry import logger
from tilecast_kernels.stopping import Stopped

STATIC = "/static"  # Whatever is mounted under this path is public.
_PUBLIC = frozenset(
    ("/", "/docs", "/openapi.json", "/healthz", "/readyz", "/v2/health/live", "/v2/health/ready")
)
_CLIENT_LEFT = 499  # nginx's status for it, which dashboards know.
_LOGGED_PATH = 200


def is_public(path: str) -> bool:
    return path in _PUBLIC or path.startswith(f"{STATIC}/")


class _Sender:
    """An ASGI `send` that marks the reply with the request's id, and takes its measure."""

    def __init__(self, send: Send, request_id: str) -> None:
        self._send = send
        self._id = request_id.encode()
        self.status = 0
        self.nbytes = 0

    async def __call__(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self.status = message["status"]
            ours = (b"x-request-id", self._id), (b"x-content-type-options", b"nosniff")
            message["headers"] = [*message.get("headers", ()), *ours]
        else:
            self.nbytes += len(message.get("body", b""))
        await self._send(message)


class Gate:
    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app = app
        self._service = service
        key = service.settings.api_key
        self._key_digest = None if key is None else hashlib.sha256(key.encode()).digest()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        exchange = Exchange(self._service, scope, receive)
        sender = _Sender(send, exchange.id)
        try:
            await self._answer(exchange, receive, sender)
        except (ClientDisconnect, Stopped, asyncio.CancelledError) as error:
            exchange.code, sender.status = "disconnected", _CLIENT_LEFT
            if exchange.wire:
                exchange.wire.abort()
            elif isinstance(error, asyncio.CancelledError):
                raise
        finally:
            exchange.close()
            self._record(exchange, sender)

    async def _answer(self, exchange: Exchange, receive: Receive, sender: _Sender) -> None:
        try:
            self._authorize(exchange)
            await self._app(exchange.scope, receive, sender)
            return
        except (ClientDisconnect, Stopped):
            raise
        except Exception as error:
            refusal = _as_refusal(error, exchange)
        if sender.status:  # Too late for another reply.
            raise ClientDisconnect
        exchange.close()
        await problem_reply(exchange, refusal)(exchange.scope, receive, sender)

    def _authorize(self, exchange: Exchange) -> None:
        if self._key_digest is None or is_public(exchange.path):
            return
        scheme, _, token = exchange.headers.get(b"authorization", b"").partition(b" ")
        # Digests are compared so that the time does not tell the key's length either.
        matches = hmac.compare_digest(hashlib.sha256(token.strip()).digest(), self._key_digest)
        if not matches or scheme.lower() != b"bearer":
            raise TilecastError(
                "unauthorized",
                "The API key is missing or wrong.",
                component="http",
                operation="check the API key",
                hint="Send the header `Authorization: Bearer KEY`, or give the client api_key.",
            )

    def _record(self, exchange: Exchange, sender: _Sender) -> None:
        metrics, scope, notes = self._service.metrics, exchange.scope, exchange.notes
        route = getattr(scope.get("route"), "path", "other")
        metrics.requests(route, sender.status, exchange.code).inc()
        metrics.received.inc(exchange.received)
        metrics.sent.inc(sender.nbytes)
        for stage, seconds in exchange.timings().items():
            metrics.stages(stage, notes.get("backend", "none")).observe(seconds)
        if "fallback" in notes:
            metrics.fallbacks.labels(notes["fallback"]).inc()
        if logger.isEnabledFor(logging.INFO):
            fields = {
                "request_id": exchange.id,
                "method": scope["method"],
                "path": exchange.path[:_LOGGED_PATH],
                "status": sender.status,
                "code": exchange.code,
                "client": (scope.get("client") or (None,))[0],
                "received_bytes": exchange.received,
                "sent_bytes": sender.nbytes,
                "duration_ms": round((time.perf_counter() - exchange.started) * 1000, 3),
                **notes,
            }
            logger.info("request", extra={"fields": fields})


def _as_refusal(error: Exception, exchange: Exchange) -> TilecastError:
    if isinstance(error, TilecastError) and error.status not in (None, 500):
        return error.with_traceback(None)  # Its frames would keep buffers until a collection.
    if isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE):
        return TilecastError(
            "busy",
            "The server has no file descriptors left.",
            component="http",
            hint="Try again. If it goes on, raise the server's limit on open files.",
        )
    logger.error("internal error", exc_info=error, extra={"fields": {"request_id": exchange.id}})
    return TilecastError(
        "internal",
        "The server failed, through no fault of the request.",
        component="http",
        hint=f"The server's log has the cause, under the request id {exchange.id}.",
        request_id=exchange.id,
    )


async def answer_framework_error(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    exchange = exchange_of(request)
    path = quote(exchange.path)
    code: Code
    headers = dict(error.headers or {})
    if error.status_code == 405:
        code, detail = "method_not_allowed", f"{path} does not take {quote(request.method)}."
        allowed = headers.get("Allow", "GET")
        hint = f"Use {allowed}."
        headers["Allow"] = "GET, HEAD" if allowed == "GET" else allowed
    else:
        code, detail, hint = "not_found", f"There is nothing at {path}.", "/docs lists the routes."
    refusal = TilecastError(code, detail, component="http", operation="find the route", hint=hint)
    return problem_reply(exchange, refusal, headers)
