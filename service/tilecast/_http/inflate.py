"""gzip and deflate request bodies, expanded a bounded piece at a time."""

import asyncio
import zlib

from starlette.types import Message, Receive

from tilecast._errors import Code, TilecastError, quote

_PIECE = 1 << 18
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


class Inflater:
    """An ASGI `receive` that gives the expanded body."""

    def __init__(self, receive: Receive, encoding: str) -> None:
        if encoding not in ("gzip", "x-gzip", "deflate"):
            raise _bad_encoding(f"{quote(encoding)} is not gzip or deflate", "unsupported_encoding")
        self._receive = receive
        self._zlib = zlib.decompressobj(_GZIP_OR_ZLIB)
        self._backlog = False
        self._more = True

    async def __call__(self) -> Message:
        if self._backlog:
            await asyncio.sleep(0)
            data = self._zlib.unused_data or self._zlib.unconsumed_tail
        else:
            message = await self._receive()
            if message["type"] != "http.request":
                return message
            data, self._more = message.get("body", b""), message.get("more_body", False)
        if data and self._zlib.eof:  # A gzip file may be several streams, one after another.
            self._zlib = zlib.decompressobj(_GZIP_OR_ZLIB)
        try:
            piece = self._zlib.decompress(data, _PIECE)
        except zlib.error:
            raise _bad_encoding("the body is not compressed that way") from None
        self._backlog = bool(self._zlib.unused_data) if self._zlib.eof else len(piece) == _PIECE
        more = self._more or self._backlog
        if not (more or self._zlib.eof):
            raise _bad_encoding("the compressed body is cut short")
        return {"type": "http.request", "body": piece, "more_body": more}


def _bad_encoding(fault: str, code: Code = "invalid_request") -> TilecastError:
    return TilecastError(
        code,
        f"Content-Encoding cannot be followed: {fault}.",
        component="http",
        hint="Send the body uncompressed, with no Content-Encoding.",
        parameter="Content-Encoding",
    )
