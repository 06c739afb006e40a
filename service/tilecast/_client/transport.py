"""One request to a server: the connection, asking again, and every way in which it can fail."""

import contextlib
import http.client
import os
import random
import time
from collections.abc import Iterable, Iterator
from typing import Any

import urllib3
from urllib3.exceptions import ClosedPoolError, HTTPError, ProtocolError, SSLError

from tilecast._buffers import Bytes
from tilecast._client.address import Address
from tilecast._client.failures import is_timeout, no_answer, refusal_in
from tilecast._client.reply import Reply

_SLICE = 1 << 22  # The timeout covers a whole send, so a large body goes in parts.
_JOINED = 1 << 16  # Up to this size, copying a part costs less than a send of its own.
_MAX_RETRY_AFTER = 30
# urllib3 would decide by the status, which `busy` shares with refusals that will not pass.
_NO_RETRIES = urllib3.Retry(False)


class Transport:
    def __init__(self, address: Address, key: str, timeout: float | None, retries: int) -> None:
        self._address, self._timeout, self._retries = address, timeout, retries
        self._headers = {"Authorization": f"Bearer {key}"} if key else {}
        # By process: on a shared socket, two processes could read each other's results.
        self._pools: dict[int, urllib3.HTTPConnectionPool] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_pools": {}}

    @property
    def pool(self) -> urllib3.HTTPConnectionPool:
        process = os.getpid()
        return self._pools.get(process) or self._pools.setdefault(
            process, self._address.open_pool(self._timeout)
        )

    def close(self) -> None:
        if pool := self._pools.pop(os.getpid(), None):
            pool.close()

    @contextlib.contextmanager
    def ask(self, route: str, query: str, body: list[Bytes] | None = None) -> Iterator[Reply]:
        """The reply to a GET, or to a POST of `body`, if its status is 200."""
        target = f"{self._address.prefix}{route}?{query}"
        try:
            for retries_left in reversed(range(max(self._retries, 0) + 1)):
                with contextlib.closing(self._send(target, body)) as reply:
                    if reply.status == 200:
                        yield reply
                        return
                    error = refusal_in(reply, self._address.url, sum(map(len, body or ())))
                if error.code != "busy" or not retries_left:
                    raise error
                pause = reply.headers.get("Retry-After", "")
                seconds = min(int(pause), _MAX_RETRY_AFTER) if pause.isdecimal() else 1
                time.sleep(seconds * random.uniform(1, 1.5))  # So that clients spread out.
        except (HTTPError, OSError, http.client.HTTPException) as error:
            raise no_answer(self._address.url, error) from error

    def _send(self, target: str, body: list[Bytes] | None) -> Reply:
        try:
            return self._send_once(target, body)
        except (ProtocolError, SSLError, ClosedPoolError) as error:
            # Either end may close an idle connection, and a conversion is safe to ask for twice.
            if is_timeout(error):
                raise
            return self._send_once(target, body)

    def _send_once(self, target: str, body: list[Bytes] | None) -> Reply:
        headers = self._headers.copy()
        if body is not None:
            headers["Content-Type"] = "application/octet-stream"
            headers["Content-Length"] = str(sum(map(len, body)))
        response = self.pool.urlopen(
            "GET" if body is None else "POST",
            target,
            None if body is None else _sends(body),
            headers,
            retries=_NO_RETRIES,
            redirect=False,
            assert_same_host=False,
            preload_content=False,
        )
        return Reply(response)


def _sends(parts: Iterable[Any]) -> Iterator[Any]:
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
