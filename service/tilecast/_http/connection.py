"""uvicorn's HTTP/1.1 protocol, with copy-free bodies and an end to connections that stall."""

import asyncio
import contextlib
import fcntl
import socket
import sys
import termios
from typing import Any, cast

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

WIRE = "tilecast.wire"  # The ASGI extension through which the app finds its `Wire`.
MAX_HEAD_BYTES = 1 << 16
MAX_PIPELINED = 1 << 10
_CHECKS_PER_TIMEOUT = 4
_RESET_CHECK_SECONDS = 0.05
_EVERY_REPLY_BEGINS = b"H"
_MALFORMED = "The request is not valid HTTP/1.1, or its body is longer than its Content-Length."


class Connection(HttpToolsProtocol):
    def __init__(self, *args: Any, stall_timeout: float, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.unread = 0  # Of a body that has a Content-Length.
        self.bypassing = False  # The parser has missed part of that body.
        self._head_bytes = 0  # Since the last byte of a body, so trailers count too.
        self._check_every = stall_timeout / _CHECKS_PER_TIMEOUT
        self._idle_checks = 0
        self._unsent = 0
        self._lost = False
        self._lingering = False
        self._is_half_closed = False
        self._running: RequestResponseCycle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._watchdog = self.loop.call_later(self._check_every, self._check_progress)

    def connection_lost(self, exc: Exception | None) -> None:
        self._watchdog.cancel()
        self._lost = True
        # uvicorn tells only the last request to arrive, which in a pipeline is another one.
        if self._running and not self._running.response_complete:
            self._running.disconnected = True
        super().connection_lost(exc)

    def eof_received(self) -> bool:  # type: ignore[override]
        """Whether to stay open: a peer that has sent all of its request may still be reading.

        One that has left looks the same until it is sent something, which it answers with a reset.
        """
        last, running = self.cycle, self._running
        if running is None or last.more_body or last.response_complete:
            return False
        if not self._is_half_closed:
            self._is_half_closed, last.keep_alive = True, False
            if not running.response_started:
                cast(_Outlet, running.transport).begin_early()
            self._watch_for_reset()
        return True

    def _watch_for_reset(self) -> None:
        """Nothing reads the socket any more, so nothing else would notice."""
        if self.transport.is_closing():
            return
        if self.transport.get_extra_info("socket").getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            self.drop()
        else:
            self.loop.call_later(_RESET_CHECK_SECONDS, self._watch_for_reset)

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self._running = cycle
        cycle.transport = cast(asyncio.Transport, _Outlet(self))
        super()._start_asgi_task(cycle, app)

    def resume_writing(self) -> None:
        self._idle_checks = 0
        super().resume_writing()

    def on_response_complete(self) -> None:
        self._idle_checks = 0
        super().on_response_complete()

    def _check_progress(self) -> None:
        """Drop a peer that neither reads its reply nor finishes its request's head.

        A stalled upload is left to the app, which can answer it, and a connection between
        requests to uvicorn's keep-alive timer.
        """
        if unsent := self.transport.get_write_buffer_size():
            unsent += self._unsent_by_kernel()
        answering = self.cycle is not None and not self.cycle.response_complete
        resting = self.timeout_keep_alive_task is not None and not self._lingering
        stalled = unsent == self._unsent and (unsent > 0 or not (answering or resting))
        self._idle_checks = self._idle_checks + 1 if stalled else 0
        self._unsent = unsent
        if self._idle_checks > _CHECKS_PER_TIMEOUT:
            self.drop()
        else:
            self._watchdog = self.loop.call_later(self._check_every, self._check_progress)

    def _unsent_by_kernel(self) -> int:
        """Megabytes may drain from there before it takes any more of ours. Only Linux tells."""
        with contextlib.suppress(OSError, ValueError):
            descriptor = self.transport.get_extra_info("socket").fileno()
            count = fcntl.ioctl(descriptor, termios.TIOCOUTQ, bytes(4))
            return int.from_bytes(count, sys.byteorder)
        return 0

    def finish(self) -> None:
        """Closing on a peer that is still sending would reset it before it reads our answer."""
        if self._running and self._running.more_body and not self.transport.is_closing():
            self._lingering = True
            self.transport.write_eof()
        else:
            self.transport.close()

    def send_400_response(self, msg: str) -> None:
        if self._running and self._running.response_started and not self._running.response_complete:
            self.drop()  # The text would pass for part of that response.
        else:
            super().send_400_response(msg)

    def drop(self) -> None:
        """After this, no byte moves to or from any buffer that the transport was given."""
        if self._lost:  # Its descriptor may be another connection's by now.
            return
        # uvloop ignores abort() once close() has been called, and would go on sending.
        with contextlib.suppress(OSError):
            descriptor = self.transport.get_extra_info("socket").fileno()
            borrowed = socket.socket(fileno=descriptor)  # There may be none left for a duplicate.
            try:
                borrowed.shutdown(socket.SHUT_RDWR)
            finally:
                borrowed.detach()
        if not self.transport.is_closing():
            self.flow.pause_reading()
        self.transport.abort()

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        if self._lingering:
            self._idle_checks = 0
            return
        if self.bypassing:
            body, data = data[: self.unread], data[self.unread :]
            self.on_body(body)
            self.end_bypass_if_read()
        self._head_bytes += len(data)
        while data:
            data = self._parse(data)
        # The parser would gather a head of any length, and uvicorn a queue of any length.
        if self._head_bytes > MAX_HEAD_BYTES and not self.transport.is_closing():
            self.send_400_response(f"The request's head is over {MAX_HEAD_BYTES} bytes long.")
        elif len(self.pipeline) > MAX_PIPELINED:
            self.drop()

    def _parse(self, data: bytes) -> bytes:
        """Feed the parser, and return whatever must be fed to it next."""
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserError:
            self.send_400_response(_MALFORMED)
        except httptools.HttpParserUpgrade as offer:
            # Java's client and `curl --http2` offer HTTP/2, and the parser then skips the body.
            method, version = self.parser.get_method(), self.parser.get_http_version().encode()
            if method == b"CONNECT":
                self.send_400_response("This server is not a proxy.")
                return b""
            lines = [b"%b: %b" % field for field in self.headers if field[0] != b"upgrade"]
            self.parser = httptools.HttpRequestParser(self)
            start = b"%b %b HTTP/%b" % (method, self.url, version)
            return b"\r\n".join([start, *lines, b"", data[offer.args[0] :]])
        return b""

    def _should_upgrade(self) -> bool:
        """Keeps uvicorn from starting on a request that `_parse` will present again."""
        return True

    def on_headers_complete(self) -> None:
        self._head_bytes = 0
        if self.parser.should_upgrade():
            return
        self.unread = int(dict(self.headers).get(b"content-length", 0))
        super().on_headers_complete()
        self.scope["extensions"] = {WIRE: {"wire": Wire(self)}}

    def on_body(self, body: bytes) -> None:
        self.unread -= len(body)
        self._head_bytes = 0
        if not self._unsent:
            self._idle_checks = 0
        super().on_body(body)

    def end_bypass_if_read(self) -> None:
        if self.unread == 0:
            self.bypassing = False
            self.parser = httptools.HttpRequestParser(self)
            self.on_message_complete()


class _Outlet:
    """The transport as a response sees it: the connection decides how to close."""

    def __init__(self, connection: Connection) -> None:
        self._transport = connection.transport
        self.write, self.close = connection.transport.write, connection.finish

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def begin_early(self) -> None:
        """Send the reply's first byte before the reply is known."""
        self._transport.write(_EVERY_REPLY_BEGINS)
        self.write = self._write_the_rest

    def _write_the_rest(self, data: Any) -> None:
        self.write = self._transport.write
        self.write(data.removeprefix(_EVERY_REPLY_BEGINS))


class _Sink(asyncio.BufferedProtocol):
    """Stands in for the connection while the socket is read straight into a buffer."""

    def __init__(self, connection: Connection, view: memoryview) -> None:
        self.filled = 0
        self.done = asyncio.Event()
        self._connection = connection
        self._view = view

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._view[self.filled :]

    def buffer_updated(self, nbytes: int) -> None:
        self.filled += nbytes
        if self.filled == len(self._view):
            self._connection.flow.pause_reading()
            self.done.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self._connection.connection_lost(exc)
        self.done.set()

    def pause_writing(self) -> None:
        self._connection.pause_writing()

    def resume_writing(self) -> None:
        self._connection.resume_writing()


class Wire:
    """One request's access to its socket, past the copies that ASGI's messages would need."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._transport = connection.transport
        self._flow = connection.flow
        self._cycle = connection.cycle

    @property
    def closed(self) -> bool:
        return self._transport.is_closing()

    @property
    def body_withheld(self) -> bool:
        """Whether the peer is waiting to be told to send its body."""
        return self._cycle.waiting_for_100_continue and self._cycle.more_body

    @property
    def has_message(self) -> bool:
        """Whether ASGI's `receive` would return at once."""
        return self._cycle.message_event.is_set()

    @property
    def readable(self) -> bool:
        """Whether the next bytes of the body are still in the socket, with no framing."""
        waiting = self._cycle.more_body and not self._cycle.body
        return waiting and self._connection.unread > 0 and not self.closed

    async def read_into(self, view: memoryview, within: float) -> int:
        """Fill `view`, or as much of it as arrives in time."""
        connection = self._connection
        sink = _Sink(connection, view[: connection.unread])
        connection.bypassing = True
        self._switch_to(sink)
        self._flow.resume_reading()
        timer = connection.loop.call_later(within, sink.done.set)
        try:
            await sink.done.wait()
        finally:
            timer.cancel()
            if not self.closed:
                self._switch_to(connection)
                connection.unread -= sink.filled
                connection.end_bypass_if_read()
        return sink.filled

    def _switch_to(self, protocol: asyncio.BaseProtocol) -> None:
        self._flow.pause_reading()  # uvloop chooses how to read only when reading resumes.
        self._transport.set_protocol(protocol)

    async def flush(self) -> None:
        """Return once the transport refers to none of what it was given, or is closed."""
        if not self.closed and self._transport.get_write_buffer_size():
            self._transport.set_write_buffer_limits(0)
            while not self.closed and self._transport.get_write_buffer_size():
                await self._flow.drain()
                await asyncio.sleep(0)
            if not self.closed:
                self._transport.set_write_buffer_limits()

    def abort(self) -> None:
        """Close now, and forget whatever is unsent."""
        self._cycle.disconnected = True
        self._connection.drop()


def wire_of(scope: Any) -> Wire | None:
    """None under any other ASGI server."""
    return cast(Wire | None, (scope.get("extensions") or {}).get(WIRE, {}).get("wire"))
