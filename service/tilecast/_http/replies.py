"""The two kinds of reply that are ours: a buffer's bytes, and a problem document."""

import asyncio
import json
import time
from collections.abc import Mapping

from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from tilecast._errors import TilecastError, to_problem, with_context
from tilecast._executor.buffers import POOLED_FROM, Buffer
from tilecast._http.exchange import Exchange

PROBLEM = "application/problem+json"
NPY = "application/x-npy"
RAW = "application/octet-stream"
_ERROR_HEADERS = {"busy": {"Retry-After": "1"}, "unauthorized": {"WWW-Authenticate": "Bearer"}}


class BufferReply(Response):
    """`prefix` and then `data`, which may be pooled: once sent, nothing refers to it."""

    def __init__(
        self,
        exchange: Exchange,
        data: Buffer,
        media_type: str,
        headers: Mapping[str, str],
        prefix: bytes = b"",
    ) -> None:
        self._exchange, self._data, self._prefix = exchange, data.data, prefix
        timing = ", ".join(f"{name};dur={s * 1000:.3f}" for name, s in exchange.stages.items())
        length = str(len(prefix) + data.size)
        headers = {**headers, "content-length": length, "server-timing": timing}
        super().__init__(headers=headers, media_type=media_type)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start = time.perf_counter()
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        if len(self._data) < POOLED_FROM:
            await send({"type": "http.response.body", "body": self._prefix + self._data})
        else:
            await send({"type": "http.response.body", "body": self._prefix, "more_body": True})
            rest = self._data
            while part := rest[: self._exchange.reservation.step]:
                await self._send_slice(send, part)
                rest = rest[len(part) :]
            await send({"type": "http.response.body", "body": b""})
        self._exchange.stages["send"] = time.perf_counter() - start

    async def _send_slice(self, send: Send, part: memoryview) -> None:
        message = {"type": "http.response.body", "more_body": True}
        if wire := self._exchange.wire:
            if not wire.closed:
                await send({**message, "body": part})
                await wire.flush()
            if wire.closed:
                raise ClientDisconnect
        else:
            # Another server may keep what it is given for as long as it likes.
            try:
                async with asyncio.timeout(self._exchange.service.settings.body_timeout):
                    await send({**message, "body": bytes(part)})
            except OSError:  # TimeoutError is one, and ASGI's word for a closed connection too.
                raise ClientDisconnect from None
        await asyncio.sleep(0)  # A fast reader must not have the event loop to itself.


def problem_reply(
    exchange: Exchange, error: TilecastError, headers: Mapping[str, str] | None = None
) -> Response:
    exchange.code = error.code
    problem = to_problem(with_context(error, exchange.notes.get("operation", "read the request")))
    if error.status == 422 and (hint := _misuse(exchange)):
        problem["hint"] = hint
    if exchange.path.split("/")[1:2] == ["v2"]:
        problem["error"] = str(error)
    headers = {**_ERROR_HEADERS.get(error.code, {}), **(headers or {})}
    if error.code == "timeout" or (exchange.wire and exchange.wire.body_withheld):
        headers["Connection"] = "close"  # The next request would be taken for the missing body.
    return Response(json.dumps(problem), error.status or 500, headers, PROBLEM)


def _misuse(exchange: Exchange) -> str | None:
    """The remedy for a request that is built as for another kind of API."""
    kind = exchange.header(b"content-type")
    if kind.startswith("multipart/"):
        return "Send the file itself as the body, not in a form: curl --data-binary @FILE, not -F."
    has_query = bool(exchange.scope["query_string"])
    if kind.startswith("application/json") and exchange.path.startswith("/v1/") and not has_query:
        return "Parameters go in the URL's query. The body is the data itself, not JSON."
    return None
