"""The budget and the pool on their own, with no server."""

import asyncio
import random

import pytest

from tilecast import TilecastError
from tilecast._executor import buffers
from tilecast._executor.admission import Budget, Reservation

MB = 1 << 20


async def claim(budget, nbytes):
    """A reservation that has asked, and may be waiting."""
    reservation = Reservation(budget)
    reservation.task = asyncio.ensure_future(reservation.grow_to(nbytes))
    await asyncio.sleep(0)
    return reservation


def run(test):
    return lambda: asyncio.run(test())


@run
async def test_waiters_are_admitted_in_order():
    budget = Budget(100, 30)
    holder, first, second = [await claim(budget, 60) for _ in range(3)]
    holder.keep_only(None)
    assert (first.held, second.held) == (60, 0)
    first.keep_only(None)
    assert second.held == 60


@run
async def test_small_requests_pass_a_large_one_but_cannot_starve_it():
    budget = Budget(100, 30)
    holder, large = await claim(budget, 50), await claim(budget, 80)
    small = [await claim(budget, 10) for _ in range(4)]
    assert [reservation.held for reservation in small] == [10, 10, 0, 0]
    holder.keep_only(None)
    assert (large.held, budget.reserved) == (80, 100)


@run
async def test_a_waiter_that_gives_up_unblocks_those_behind_it():
    budget = Budget(100, 30)
    await claim(budget, 50)
    large, behind = await claim(budget, 100), await claim(budget, 50)
    assert behind.held == 0
    large.task.cancel()
    await behind.task
    assert (behind.held, budget.queue) == (50, [])


@run
async def test_busy_and_too_large():
    budget = Budget(100, 0.01)
    await claim(budget, 50)
    for nbytes, code in ((51, "busy"), (101, "too_large")):
        with pytest.raises(TilecastError) as caught:
            await Reservation(budget).grow_to(nbytes)
        assert (caught.value.code, budget.reserved, budget.queue) == (code, 50, [])


@run
async def test_uploads_that_each_hold_a_part_do_not_wait_for_each_other():
    for wanted, outcome in (((80, 60), [10, 60]), ((80, 95), [10, 30])):
        budget = Budget(100, 30)
        early, late = await claim(budget, 10), await claim(budget, 30)
        first, second = map(asyncio.ensure_future, map(Reservation.grow_to, (early, late), wanted))
        await asyncio.sleep(0)
        assert ([early.held, late.held], len(budget.queue)) == (outcome, 1)
        (error,) = await asyncio.gather(second, return_exceptions=True)
        assert error is None if late.held == wanted[1] else error.code == "busy"
        late.keep_only(None)
        await first
        assert early.held == 80


@run
async def test_the_queue_is_bounded_but_what_fits_still_passes():
    budget = Budget(100, 30)
    await claim(budget, 50)
    *waiting, surplus = [await claim(budget, 60) for _ in range(65)]
    with pytest.raises(TilecastError, match="within 0 s"):
        await surplus.task
    assert len(budget.queue) == len(waiting) == 64
    assert (await claim(budget, 10)).held == 10


@run
async def test_reserved_and_pooled_memory_stay_within_the_budget():
    budget, rng, live, most_pooled = Budget(32 * MB, 0), random.Random(0), [], 0
    for _ in range(500):
        nbytes = rng.randrange(MB // 4, 9 * MB)
        if live and (rng.random() < 0.5 or budget.reserved + nbytes > budget.limit):
            live.pop(rng.randrange(len(live))).keep_only(None)
        else:
            live.append(await claim(budget, nbytes))
            assert live[-1].take(nbytes).size == nbytes
        assert budget.reserved == sum(reservation.held for reservation in live)
        assert budget.reserved + budget.pool.idle_bytes <= budget.limit
        most_pooled = max(most_pooled, budget.pool.idle_bytes)
    assert 8 * MB < most_pooled <= 16 * MB


def test_idle_buffers_expire(monkeypatch):
    monkeypatch.setattr(buffers, "_IDLE_SECONDS", 0)

    async def give_and_wait():
        pool = buffers.Pool()
        pool.give(pool.take(MB))
        assert pool.idle_bytes == MB
        await asyncio.sleep(0.01)
        return pool.idle_bytes

    assert asyncio.run(give_and_wait()) == 0
