"""The two kinds of reply that are ours: a buffer's bytes, and a problem document."""

import asyncio
import json
import time
from collections.abc import Iterable, Mapping

from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from tilecast._errors import TilecastError, quote, to_problem, with_context
from tilecast._executor.buffers import POOLED_FROM, Buffer
from tilecast._http.exchange import Exchange
from tilecast._http.headers import server_timing, warning_headers
from tilecast._http.turns import SLICE_BYTES
from tilecast._warnings import TilecastWarning

PROBLEM = "application/problem+json"
NPY = "application/x-npy"
RAW = "application/octet-stream"
_ERROR_HEADERS = {
    "busy": {"Retry-After": "1"},
    "unauthorized": {"WWW-Authenticate": "Bearer"},
    "unsupported_encoding": {"Accept-Encoding": "gzip, deflate"},
}


class BufferReply(Response):
    """`prefix` and then `data`, which may be pooled: once sent, nothing refers to it."""

    def __init__(
        self,
        exchange: Exchange,
        data: Buffer,
        media_type: str,
        headers: Mapping[str, str],
        prefix: bytes = b"",
        warnings: Iterable[TilecastWarning] = (),
        file_name: str | None = None,
    ) -> None:
        self._exchange, self._data, self._prefix = exchange, data, prefix
        length = str(len(prefix) + data.size)
        headers = {**headers, "content-length": length, "server-timing": server_timing(exchange)}
        if file_name:  # Or a browser would show the bytes as text, or name them after the query.
            headers["content-disposition"] = f'attachment; filename="{file_name}"'
        super().__init__(headers=headers, media_type=media_type)
        if warnings:
            self.raw_headers += warning_headers(warnings)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start = time.perf_counter()
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        if self._data.size < POOLED_FROM:
            await send({"type": "http.response.body", "body": self._prefix + self._data.data})
        else:
            try:
                async with asyncio.timeout(None) as limit:
                    self._exchange.reservation.begin_sending(lambda: limit.reschedule(0))
                    await self._send_in_slices(send)
            except TimeoutError:
                self._exchange.notes["dropped"] = "It read too slowly while others needed memory."
                self._exchange.service.metrics.dropped_readers.inc()
                raise ClientDisconnect from None
            finally:
                self._exchange.reservation.end_sending()
        self._exchange.note_time("send", start)

    async def _send_in_slices(self, send: Send) -> None:
        reservation, view, sent = self._exchange.reservation, self._data.data, 0
        await send({"type": "http.response.body", "body": self._prefix, "more_body": True})
        while part := view[sent : sent + SLICE_BYTES]:
            if len(view) > SLICE_BYTES:
                await self._exchange.service.turns.wait()
            reservation.note_offered()
            await self._send_slice(send, part)
            sent += len(part)
            reservation.note_sent(self._data, sent)
        await send({"type": "http.response.body", "body": b""})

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


def problem_reply(
    exchange: Exchange, error: TilecastError, headers: Mapping[str, str] | None = None
) -> Response:
    exchange.code = error.code
    problem = to_problem(with_context(error, exchange.notes.get("operation", "read the request")))
    if exchange.path.split("/")[1:2] == ["v2"]:
        # The protocol's clients show this member alone.
        problem["error"] = str(error)
        if "tensor" in problem:
            problem["error"] += f" (Input {problem['index']}, {quote(problem['tensor'])}.)"
    headers = {**_ERROR_HEADERS.get(error.code, {}), **(headers or {})}
    if timing := server_timing(exchange):
        headers["Server-Timing"] = timing
    if error.code == "timeout" or (exchange.wire and exchange.wire.body_withheld):
        headers["Connection"] = "close"  # The next request would be taken for the missing body.
    return Response(json.dumps(problem), error.status or 500, headers, PROBLEM)
