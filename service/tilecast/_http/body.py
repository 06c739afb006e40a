"""A request's body, read into reserved memory."""

import asyncio
import time
from collections.abc import Mapping

from starlette.requests import ClientDisconnect
from starlette.types import Receive

from tilecast._errors import TilecastError
from tilecast._executor.admission import Reservation
from tilecast._executor.buffers import Buffer
from tilecast._http.connection import Wire
from tilecast._http.inflate import Inflater
from tilecast._http.turns import SLICE_BYTES, Turns

_EARNEST = 1 << 16  # So much of a body must arrive before any memory is set aside for it.
_PACE_SECONDS = 0.25  # An upload that takes longer over a window holds only what it has sent.


class Body:
    def __init__(
        self,
        headers: Mapping[bytes, bytes],
        receive: Receive,
        wire: Wire | None,
        reservation: Reservation,
        turns: Turns,
        timeout: float,
    ) -> None:
        announced = headers.get(b"content-length", b"")
        self._length = int(announced) if announced.isdigit() else None
        self._receive, self._wire = receive, wire
        encoding = headers.get(b"content-encoding", b"").decode("latin-1").lower()
        if encoding not in ("", "identity"):
            self._length, self._receive, self._wire = None, Inflater(receive, encoding), None
        self._reservation = reservation
        self._turns = turns
        self._timeout = timeout
        self._ahead = bytearray()
        self._ended = False
        self._silence = 0.0
        self.received = 0
        self.seconds = 0.0

    @property
    def remaining(self) -> int | None:
        """The bytes not yet read or skipped; None for a chunked or compressed body."""
        return None if self._length is None else self._length - self.received + len(self._ahead)

    @property
    def is_in(self) -> bool:
        """Whether its last byte has come, read or not."""
        return self._ended

    async def peek(self, nbytes: int) -> bytes:
        """The next few bytes, left unread. Fewer only where the body ends."""
        await self._gather(nbytes)
        return bytes(self._ahead[:nbytes])

    def skip(self, nbytes: int) -> None:
        """Pass over bytes that `peek` gave."""
        del self._ahead[:nbytes]

    async def read(self, nbytes: int, *, extra: int = 0) -> tuple[Buffer, int]:
        """A buffer for the next `nbytes`, and how many of them the body had.

        The reservation grows by its size and `extra`.
        """
        reservation = self._reservation
        before = reservation.held
        whole = before + nbytes + extra
        await self._gather(min(nbytes, _EARNEST))
        await reservation.grow_to(whole)
        buffer = reservation.take(nbytes)
        view, filled = buffer.data, 0
        while filled < nbytes and (self._ahead or not self._ended):
            if nbytes > SLICE_BYTES:
                start = time.perf_counter()
                await self._turns.wait()
                self.seconds += time.perf_counter() - start
            window = view[filled : min(filled + SLICE_BYTES, nbytes)]
            count = await self._fill(window)
            filled += count
            if count == len(window) or self._ended:
                await reservation.grow_to(whole)
            else:
                needed = min(filled + SLICE_BYTES, nbytes)
                if reservation.held > before + needed:
                    reservation.vacate(buffer, needed)
                    reservation.shrink_to(before + needed)
                await reservation.grow_to(before + needed)
        return buffer, filled

    async def count_rest(self, limit: int) -> int:
        """Discard what is left and say how much it was, giving up once that passes `limit`."""
        count = 0
        while count <= limit and (self._ahead or not self._ended):
            await self._gather(1)
            count += len(self._ahead)
            self._ahead.clear()
        return count

    async def _gather(self, nbytes: int) -> None:
        while len(self._ahead) < nbytes and not self._ended:
            await self._pull(self._timeout)

    async def _fill(self, window: memoryview) -> int:
        """Fill the window, or as much of it as comes at the pace."""
        filled, deadline = 0, time.perf_counter() + min(_PACE_SECONDS, self._timeout)
        while True:
            count = min(len(self._ahead), len(window) - filled)
            with memoryview(self._ahead) as ahead:
                window[filled : filled + count] = ahead[:count]
            self.skip(count)
            filled += count
            start = time.perf_counter()
            if filled == len(window) or self._ended or start >= deadline:
                return filled
            if self._wire and self._wire.readable:
                count = await self._wire.read_into(window[filled:], deadline - start)
                self._note(count, start)
                filled += count
            else:
                await self._pull(deadline - start)

    async def _pull(self, within: float) -> None:
        start = time.perf_counter()
        try:
            if self._wire and self._wire.has_message:  # As for most small bodies. A timer is dear.
                message = await self._receive()
            else:
                async with asyncio.timeout(within):
                    message = await self._receive()
        except TimeoutError:
            self._note(0, start)
            return
        if message["type"] != "http.request":
            raise ClientDisconnect
        data = message.get("body", b"")
        self._ahead += data
        self._ended = not message.get("more_body", False)
        self._note(len(data), start)

    def _note(self, count: int, start: float) -> None:
        waited = time.perf_counter() - start
        self.received += count
        self.seconds += waited
        self._silence = 0 if count or self._ended else self._silence + waited
        if self._silence >= self._timeout * 0.99:  # A timer may fire a little early.
            raise TilecastError(
                "timeout",
                f"The upload stalled for {self._timeout:g} s, after {self.received} bytes.",
                component="http",
                hint="Check that Content-Length is the body's true length.",
            )
