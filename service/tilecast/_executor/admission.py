"""Admission by bytes. What is reserved plus what is pooled never passes the budget."""

import asyncio
import bisect
import itertools
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tilecast._errors import TilecastError
from tilecast._executor.buffers import POOLED_FROM, Block, Buffer, Pool

# A request that waits has up to 640 KiB of its body in buffers that the budget does not count.
_BUDGET_PER_WAITER = 4 << 20
_MIN_WAITERS = 64
_MAX_SMALL = 4 << 20
_SMALL_PER_HEADROOM = 4  # At least so many small requests fit in the headroom.
# A reader lags once it has kept us waiting so many seconds for so many bytes.
_LAG_SECONDS, _LAG_BYTES = 3.0, 3 << 20
_RECLAIM_SECONDS = 0.25


class _Claim(NamedTuple):
    reservation: "Reservation"
    nbytes: int
    granted: asyncio.Future[bool]

    @property
    def more(self) -> int:
        return self.nbytes - self.reservation.held


class Budget:
    """Used from the event loop only.

    Large requests leave the `headroom` to small ones, unless one alone needs it.
    """

    def __init__(self, limit: int, patience: float, headroom: int = 0) -> None:
        self.limit = limit
        self.reserved = 0
        self.pool = Pool()
        self.queue: list[_Claim] = []
        self.turns = itertools.count(1)
        self._patience = patience
        self._holders: set[Reservation] = set()
        self._headroom = headroom
        self._small_up_to = min(headroom // _SMALL_PER_HEADROOM, _MAX_SMALL)
        self._held_by_small = 0

    def check_fits(self, nbytes: int) -> None:
        if nbytes > self.limit:
            raise TilecastError(
                "too_large",
                f"The request needs {nbytes} bytes of memory, and the server's whole budget is "
                f"{self.limit}.",
                component="admission",
                hint="Send the tensor in parts along its first axis, or raise memory_budget.",
                limit=self.limit,
            )

    async def grow(self, reservation: "Reservation", nbytes: int) -> None:
        self.check_fits(nbytes)
        if self._fits_headroom(reservation, nbytes) or (
            not self.queue and self._fits(reservation, nbytes)
        ):
            self._record(reservation, nbytes)
            return
        crowded = len(self.queue) >= max(_MIN_WAITERS, self.limit // _BUDGET_PER_WAITER)
        patience = 0 if crowded and not reservation.held else self._patience
        claim = _Claim(reservation, nbytes, asyncio.get_running_loop().create_future())
        bisect.insort(self.queue, claim, key=lambda claim: claim.reservation.turn)
        self._admit()
        try:
            await self._wait(claim, patience)
        finally:
            if not claim.granted.done():
                self.queue.remove(claim)
                self._admit()
        if not claim.granted.done():
            raise _busy(f"No room for {nbytes} bytes came free within {patience:g} s.")
        if not claim.granted.result():
            raise _busy("An earlier request needs the room that this one had.")

    async def _wait(self, claim: _Claim, patience: float) -> None:
        deadline = time.perf_counter() + patience
        while True:
            left = deadline - time.perf_counter()
            await asyncio.wait([claim.granted], timeout=max(0, min(left, _RECLAIM_SECONDS)))
            if claim.granted.done():
                return
            if claim is self.queue[0]:
                self._drop_a_laggard(claim)
            if left <= _RECLAIM_SECONDS:
                return

    def _drop_a_laggard(self, claim: _Claim) -> None:
        """Only where slow readers are all that keeps the claim out."""
        laggards = [holder for holder in self._holders if holder.lags]
        if laggards and claim.more <= self.limit - self.reserved + sum(r.held for r in laggards):
            max(laggards, key=lambda laggard: laggard.held).drop_reader()

    def _as_small(self, nbytes: int) -> int:
        return nbytes if nbytes <= self._small_up_to else 0

    def _fits_headroom(self, reservation: "Reservation", nbytes: int) -> bool:
        """Such a claim need not wait its turn."""
        more = nbytes - reservation.held
        free = min(self._headroom - self._held_by_small, self.limit - self.reserved)
        return nbytes <= self._small_up_to and more <= free

    def _fits(self, reservation: "Reservation", nbytes: int) -> bool:
        if nbytes - reservation.held > self.limit - self.reserved:
            return False
        own = reservation.held - self._as_small(reservation.held)
        others = self.reserved - self._held_by_small - own
        return nbytes <= self._small_up_to or not others or others + nbytes <= self._large_limit

    @property
    def _large_limit(self) -> int:
        return self.limit - self._headroom

    def shrink(self, reservation: "Reservation", nbytes: int) -> None:
        self._record(reservation, nbytes)
        self._admit()

    def _admit(self) -> None:
        """In order of arrival, except that a claim may pass the first one without delaying it.

        Those who pass hold, together, no more than will be spare once the first is admitted.
        """
        spare: int | None = None
        for claim in list(self.queue):
            more = claim.more
            if self._fits_headroom(claim.reservation, claim.nbytes):
                self._settle(claim, granted=True)
            elif self._fits(claim.reservation, claim.nbytes) and (spare is None or more <= spare):
                self._settle(claim, granted=True)
                spare = None if spare is None else spare - more
            elif spare is None:
                later = (other for other in self._holders if other.turn > claim.reservation.turn)
                spare = self._large_limit - claim.nbytes - sum(other.held for other in later)
        self._break_deadlock()

    def _break_deadlock(self) -> None:
        """Slow uploads can each hold a part and all wait for more.

        Then one that fits goes out of turn or, failing that, the latest is refused.
        """
        stuck = [claim for claim in self.queue if claim.reservation.held]
        if stuck and len(stuck) == len(self._holders):
            fitting = [claim for claim in stuck if claim.more <= self.limit - self.reserved]
            self._settle(fitting[0] if fitting else stuck[-1], granted=bool(fitting))

    def _settle(self, claim: _Claim, *, granted: bool) -> None:
        self.queue.remove(claim)
        if granted:
            self._record(claim.reservation, claim.nbytes)
        claim.granted.set_result(granted)

    def _record(self, reservation: "Reservation", nbytes: int) -> None:
        self.reserved += nbytes - reservation.held
        self._held_by_small += self._as_small(nbytes) - self._as_small(reservation.held)
        reservation.held = nbytes
        if nbytes:
            self._holders.add(reservation)
        else:
            self._holders.discard(reservation)
        self.pool.trim(min(self.limit - self.reserved, self.limit // 2))


class Reservation:
    """One request's share of the budget, and the buffers that it has taken under that share."""

    def __init__(self, budget: Budget) -> None:
        self.held = 0
        self.turn = 0  # Its place in the queue, from when it first asks.
        self.waited = 0.0
        self._budget = budget
        self._blocks: list[tuple[Buffer, Block]] = []
        self._drop_reader: Callable[[], None] | None = None
        self._milestone = 0  # How much had been sent when the reader's time last started afresh.
        self._reader_seconds = 0.0
        self._offered_at: float | None = None

    async def grow_to(self, nbytes: int) -> None:
        """Wait for room, or raise `busy` or `too_large`."""
        if nbytes > self.held:
            self.turn = self.turn or next(self._budget.turns)
            start = time.perf_counter()
            try:
                await self._budget.grow(self, nbytes)
            finally:
                self.waited += time.perf_counter() - start

    def shrink_to(self, nbytes: int) -> None:
        if nbytes < self.held:
            self._budget.shrink(self, nbytes)

    def take(self, nbytes: int) -> Buffer:
        """A buffer with stale contents, for bytes that are already reserved."""
        if nbytes < POOLED_FROM:
            return np.empty(nbytes, np.uint8)
        try:
            block = self._budget.pool.take(nbytes)
        except OSError as error:
            raise _busy(f"The system has no room for {nbytes} bytes.") from error
        buffer = block.view(nbytes)
        self._blocks.append((buffer, block))
        return buffer

    def vacate(self, buffer: Buffer, start: int) -> None:
        """Let `buffer[start:]` cost no memory until it is written."""
        for taken, block in self._blocks:
            if taken is buffer:
                block.keep(start)

    def begin_sending(self, drop_reader: Callable[[], None]) -> None:
        """From now on it holds a result for a reader, who is dropped if that starves others."""
        self._drop_reader = drop_reader

    def note_offered(self) -> None:
        """Only the time from here to `note_sent` is the reader's: the rest is the server's own."""
        self._offered_at = time.perf_counter()

    def note_sent(self, buffer: Buffer, nbytes: int) -> None:
        """Nothing refers to `buffer[:nbytes]` any more, so those who wait may have that room."""
        self._reader_seconds, self._offered_at = self._kept_waiting, None
        if nbytes < self._milestone + _LAG_BYTES:
            return
        self._milestone, self._reader_seconds = nbytes, 0.0
        for taken, block in self._blocks if self._budget.queue else ():
            if taken is buffer:
                block.discard(nbytes)
                self.shrink_to(buffer.size - nbytes)

    def end_sending(self) -> None:
        self._drop_reader = None

    @property
    def _kept_waiting(self) -> float:
        return self._reader_seconds + (
            time.perf_counter() - self._offered_at if self._offered_at else 0
        )

    @property
    def lags(self) -> bool:
        return self._drop_reader is not None and self._kept_waiting > _LAG_SECONDS

    def drop_reader(self) -> None:
        drop, self._drop_reader = self._drop_reader, None
        if drop:
            drop()

    def keep_only(self, buffer: Buffer | None) -> None:
        """Give back all else. Nothing may read or write the other buffers afterwards."""
        for taken, block in self._blocks:
            if taken is not buffer:
                self._budget.pool.give(block)
        self._blocks = [entry for entry in self._blocks if entry[0] is buffer]
        self.shrink_to(0 if buffer is None else buffer.size)


def _busy(detail: str) -> TilecastError:
    return TilecastError(
        "busy",
        f"The server is short of memory. {detail}",
        component="admission",
        hint="Try again after the time in Retry-After.",
    )
