"""Everything that one request converts. It is admitted once, and runs as one piece of work."""

import contextlib
import functools
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol

from tilecast._dispatch import BACKENDS, Outcome
from tilecast._engine.conversion import Conversion
from tilecast._errors import TilecastError, with_context
from tilecast._executor.buffers import Buffer
from tilecast._executor.call import Call
from tilecast._executor.executor import Executor
from tilecast._executor.items import Item, Span, with_stacks
from tilecast._executor.work import Work
from tilecast._warnings import TilecastWarning

ITEM_TRAFFIC = 1 << 13  # However small, an item takes about as long as moving so many bytes.
# Work within both limits runs on the event loop: under load, a trip to a thread takes far longer.
_QUICK_BYTES, _QUICK_SECONDS = 1 << 20, 0.001
_TINY_BYTES = 1 << 16  # On NumPy, such work is slow only the first time.


class Upload(Protocol):
    """The part of a request's body that has not been read yet."""

    @property
    def remaining(self) -> int | None: ...

    async def read(self, nbytes: int, *, extra: int = 0) -> tuple[Buffer, int]: ...

    async def count_rest(self, limit: int) -> int: ...


class Result(NamedTuple):
    data: Buffer  # The reply's bytes.
    outcomes: list[Outcome | None]  # For each item; None where no backend was needed.


class Batch:
    """It holds no data. Its items run one after another, so they share their scratch memory."""

    def __init__(self, items: Sequence[Item], backend: str, body_nbytes: int) -> None:
        self.items, self.backend, self.body_nbytes = items, backend, body_nbytes
        self._steps = with_stacks(items)
        self.reply_nbytes = self.scratch_nbytes = self.traffic = 0
        for item in self._steps:
            source, target = item.sources[0], item.target
            scratch = item.work.scratch_nbytes(source.position, target.position)
            self.scratch_nbytes = max(self.scratch_nbytes, scratch)
            self.traffic += max(source.nbytes + target.nbytes + scratch, ITEM_TRAFFIC)
            if target.region is None:
                self.reply_nbytes = max(self.reply_nbytes, target.stop)

    @classmethod
    def of_one(cls, work: Work, src_nbytes: int, dst_nbytes: int, backend: str) -> "Batch":
        """From the whole body to the whole reply."""
        return cls([Item(work, (Span(0, src_nbytes),), Span(0, dst_nbytes))], backend, src_nbytes)

    @property
    def warnings(self) -> list[TilecastWarning]:
        """Some depend on values in the body, and so show only after the run."""
        works = dict.fromkeys([item.work for item in self.items])
        return [warning for work in works for warning in work.warnings]

    def check_limits(self, executor: Executor, held: int = 0) -> None:
        limit = executor.max_tensor_bytes
        for item in self.items:
            if item.sources[0].nbytes > limit or item.target.nbytes > limit:
                with naming(item.name, item.place):
                    executor.check_limit(item.sources[0].nbytes, "The input")
                    executor.check_limit(item.target.nbytes, "The result")
        executor.check_limit(self.body_nbytes, "The body")
        executor.check_limit(self.reply_nbytes, "The result")
        executor.budget.check_fits(held + self.body_nbytes + self.room)

    @property
    def room(self) -> int:
        """The memory that it takes besides the body."""
        return self.reply_nbytes + self.scratch_nbytes

    async def receive(
        self, call: Call, upload: Upload, check_size: Callable[[int], object], *, exact: bool = True
    ) -> Buffer:
        """Admit the batch and read the rest of the body, whose length `check_size` must accept.

        Unless it is to be `exact`, the body may go on past what the batch reads.
        """
        executor = call.executor
        self.check_limits(executor, call.reservation.held)
        if upload.remaining is not None:
            check_size(upload.remaining)
        body, count = await upload.read(self.body_nbytes, extra=self.room)
        if surplus := await upload.count_rest(0):
            if exact:
                call.reservation.keep_only(None)
            surplus += await upload.count_rest(executor.max_tensor_bytes - count)
            executor.check_limit(count + surplus, "The body")
        check_size(count + surplus)
        return body

    async def run(self, call: Call, body: Buffer) -> Result:
        """All that the call has reserved, but for the result, is then given back."""
        reply = call.reservation.take(self.reply_nbytes)
        convert = functools.partial(self._convert, call, body, reply)
        if self._lone_conversion in call.executor.quick[self.backend]:
            start = time.perf_counter()
            outcomes, seconds = convert()
            call.note_time("convert", start)
        else:
            outcomes, seconds = await call.offload(convert, self.traffic, "convert")
        self._note_speed(call.executor, outcomes, seconds)
        call.reservation.keep_only(reply)
        _note_outcomes(call, outcomes)
        return Result(reply, outcomes)

    @property
    def _lone_conversion(self) -> Conversion | None:
        """If that is all that there is to do, and it is small."""
        lone = len(self.items) == 1 and self.traffic <= _QUICK_BYTES
        return self.items[0].work.conversion if lone else None

    def _note_speed(
        self, executor: Executor, outcomes: list[Outcome | None], seconds: float
    ) -> None:
        """Only a run can show that nothing is left to import, prepare or compile."""
        if conversion := self._lone_conversion:
            tiny = self.traffic <= _TINY_BYTES and outcomes == [Outcome("numpy")]
            if tiny or (seconds <= _QUICK_SECONDS and outcomes != [Outcome("cuda")]):
                executor.quick[self.backend].add(conversion)
            else:
                executor.quick[self.backend].discard(conversion)

    def _convert(
        self, call: Call, body: Buffer, reply: Buffer
    ) -> tuple[list[Outcome | None], float]:
        """Each item's outcome, and the processor time that all took."""
        outcomes: list[Outcome | None] = []
        start = time.thread_time()
        for item in self._steps:
            call.check_wanted()
            sources = [
                (span.region.readable if span.region else body)[span.start : span.stop]
                for span in item.sources
            ]
            span = item.target
            target = (span.region.writable if span.region else reply)[span.start : span.stop]
            try:
                outcomes += [item.work.run(sources, target, self.backend)] * item.tensors
            except TilecastError:
                with naming(item.name, item.place):
                    raise
        return outcomes, time.thread_time() - start


@contextlib.contextmanager
def naming(name: str | None, place: int) -> Iterator[None]:
    """Say in any refusal which of several tensors it is about."""
    try:
        yield
    except TilecastError as error:
        if name is not None:
            with_context(error, tensor=name, index=place)
        raise


def _note_outcomes(call: Call, outcomes: Sequence[Outcome | None]) -> None:
    """Where the items ran on several backends, the note names the most capable."""
    used = set()
    for outcome in set(outcomes):
        if outcome:
            used.add(outcome.backend)
            if outcome.fallback:
                call.notes["fallback"] = outcome.fallback
    if used:
        call.notes["backend"] = min(used, key=BACKENDS.index)
