"""Large bodies and replies take turns, so that the event loop soon gets to a small request."""

import asyncio
import collections

SLICE_BYTES = 1 << 20  # What one may move in its turn.
_MAX_TURNS_PER_ROUND = 16


class Turns:
    """One slice starts in each round of the event loop, however many transfers are under way.

    Only the start is rationed, so a slow peer holds nobody up.
    """

    def __init__(self) -> None:
        self._waiting: collections.deque[asyncio.Future[None]] = collections.deque()
        self._is_taken = False
        self._next_turns = 1

    def note_request(self) -> None:
        """Each earns the large transfers one more slice, or a flood of them would starve those."""
        if self._waiting:
            self._next_turns = min(self._next_turns + 1, _MAX_TURNS_PER_ROUND)

    async def wait(self) -> None:
        loop = asyncio.get_running_loop()
        if self._is_taken:
            self._waiting.append(turn := loop.create_future())
            await turn
        else:
            self._is_taken = True
            loop.call_soon(self._begin_round)

    def _begin_round(self) -> None:
        count, self._next_turns = min(self._next_turns, len(self._waiting)), 1
        for _ in range(count):
            if not (turn := self._waiting.popleft()).cancelled():
                turn.set_result(None)
        self._is_taken = count > 0
        if count:
            asyncio.get_running_loop().call_soon(self._begin_round)
