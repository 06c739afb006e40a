"""Large bodies and replies take turns, so that the event loop soon gets to a small request."""

import asyncio

SLICE_BYTES = 1 << 20  # What one may move in its turn.


class Turns:
    """One slice starts in each round of the event loop, however many transfers are under way.

    Only the start is rationed, so a slow peer holds nobody up.
    """

    def __init__(self) -> None:
        self._queue = asyncio.Lock()

    async def wait(self) -> None:
        await self._queue.acquire()
        asyncio.get_running_loop().call_soon(self._queue.release)
