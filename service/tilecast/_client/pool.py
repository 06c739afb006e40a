"""Connections that are kept between requests.

urllib3 makes, secures, tunnels and pools them. Its `urlopen` is not used: that makes a small
request a quarter slower, and its replies cannot be read into an array without a copy.
"""

import contextlib
import http.client
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import urllib3

from tilecast._buffers import Bytes

_SLICE = 1 << 22  # The timeout covers a whole send, so a large body goes in parts.
_JOINED = 1 << 16  # Up to this size, copying a part costs less than a send of its own.


class Pool:
    def __init__(self, pool: urllib3.HTTPConnectionPool, headers: Mapping[str, str]) -> None:
        self._pool: Any = pool
        self._is_tunnel = pool.proxy is not None and isinstance(pool, urllib3.HTTPSConnectionPool)
        self._headers = {**headers, **({} if self._is_tunnel else pool.proxy_headers)}

    @property
    def idle(self) -> list[Any]:
        return [connection for connection in self._pool.pool.queue if connection]

    def close_idle(self) -> None:
        """Unlike urllib3's `close`, this leaves the pool fit for other threads' next requests."""
        with self._pool.pool.mutex:
            for connection in self.idle:
                connection.close()

    @contextlib.contextmanager
    def request(self, target: str, body: list[Bytes] | None) -> Iterator[http.client.HTTPResponse]:
        """A GET, or a POST of `body`. The connection is kept only if all of the reply is read."""
        connection, is_reusable = self._pool._get_conn(), False
        try:
            was_open = not connection.is_closed
            try:
                response = self._send(connection, target, body)
            except OSError as error:
                # The server closes idle connections, and a conversion is safe to ask for twice.
                if not was_open or isinstance(error, TimeoutError):
                    raise
                connection.close()
                response = self._send(connection, target, body)
            with response:
                yield response
                is_reusable = response.isclosed()
        finally:
            if not is_reusable:
                connection.close()
            self._pool._put_conn(connection)

    def _send(
        self, connection: Any, target: str, body: list[Bytes] | None
    ) -> http.client.HTTPResponse:
        if connection.is_closed and self._is_tunnel:
            self._pool._prepare_proxy(connection)
        elif connection.is_closed:
            connection.connect()
        connection.putrequest("GET" if body is None else "POST", target)
        for name, value in self._headers.items():
            connection.putheader(name, value)
        if body is not None:
            connection.putheader("Content-Type", "application/octet-stream")
            connection.putheader("Content-Length", str(sum(map(len, body))))
        # A proxy may refuse and close mid-upload; its answer is still there to be read.
        with contextlib.suppress(ConnectionError):
            connection.endheaders(_sends(body or ()))
        return http.client.HTTPConnection.getresponse(connection)


def _sends(parts: Iterable[Bytes]) -> Iterator[Bytes]:
    """Small parts joined, and large ones in slices of their own memory."""
    small = bytearray()
    for part in parts:
        if len(part) <= _JOINED and len(small) < _SLICE:
            small += part
            continue
        yield small
        small = bytearray()
        yield from (part[start : start + _SLICE] for start in range(0, len(part), _SLICE))
    yield small
