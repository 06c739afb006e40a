"""One request to a server, which is asked again while it is busy."""

import contextlib
import http.client
import os
import random
import time
from collections.abc import Iterator
from typing import Any

from urllib3.exceptions import HTTPError

from tilecast._buffers import Bytes
from tilecast._client.address import Address
from tilecast._client.failures import no_answer, refusal_in
from tilecast._client.pool import Pool
from tilecast._client.reply import Reply

_MAX_RETRY_AFTER = 30


class Transport:
    def __init__(self, address: Address, key: str, timeout: float | None, retries: int) -> None:
        self._address, self._timeout, self._retries = address, timeout, retries
        self._headers = {"Authorization": f"Bearer {key}"} if key else {}
        # By process: on a shared socket, two processes could read each other's results.
        self._pools: dict[int, Pool] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_pools": {}}

    def _pool(self) -> Pool:
        if pool := self._pools.get(os.getpid()):
            return pool
        pool = Pool(self._address.open_pool(self._timeout), self._headers)
        return self._pools.setdefault(os.getpid(), pool)

    def close(self) -> None:
        if pool := self._pools.get(os.getpid()):
            pool.close_idle()

    @contextlib.contextmanager
    def ask(self, route: str, query: str, body: list[Bytes] | None = None) -> Iterator[Reply]:
        """The reply to a GET, or to a POST of `body`, if its status is 200."""
        target = f"{self._address.prefix}{route}?{query}"
        try:
            for retries_left in reversed(range(max(self._retries, 0) + 1)):
                with self._pool().request(target, body) as response:
                    reply = Reply(response)
                    if reply.status == 200:
                        yield reply
                        return
                    error = refusal_in(reply, self._address, sum(map(len, body or ())))
                if error.code != "busy" or not retries_left:
                    raise error
                pause = reply.headers.get("Retry-After", "")
                seconds = min(int(pause), _MAX_RETRY_AFTER) if pause.isdecimal() else 1
                time.sleep(seconds * random.uniform(1, 1.5))  # So that clients spread out.
        except (HTTPError, OSError, http.client.HTTPException) as error:
            raise no_answer(self._address, error) from error
