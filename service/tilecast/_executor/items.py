"""The pieces of a batch: work between spans of memory."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tilecast._executor.regions import Region
from tilecast._executor.work import Work

# A stack is planned afresh for each count, which only so many small tensors repay.
_LEAST_STACKED = 8
_MAX_STACK_BYTES = 1 << 22


class Span(NamedTuple):
    """Bytes of a region or, with none, of the body for a source and of the reply for a target."""

    start: int
    nbytes: int
    region: Region | None = None

    @property
    def stop(self) -> int:
        return self.start + self.nbytes

    @property
    def position(self) -> int:
        """From the start of the underlying memory, which is aligned."""
        return self.start + self.region.offset if self.region else self.start


class Item(NamedTuple):
    work: Work
    sources: Sequence[Span]  # The tensor, and then its operands.
    target: Span
    name: str | None = None  # With `place`, for a refusal.
    place: int = 0
    tensors: int = 1  # More for a stack.


def with_stacks(items: Sequence[Item]) -> list[Item]:
    """Like tensors that lie back to back become one item, which costs little more than one.

    Any other is a stack of one where it can be, which spares it the checks of a caller's arrays.
    """
    return [stack for run in _runs(items) for stack in _stacks(run)]


def _stacks(run: list[Item]) -> list[Item]:
    work, source, target = run[0].work, run[0].sources[0], run[0].target
    count = len(run) if len(run) >= _LEAST_STACKED else 1
    needs_a_copy = work.scratch_nbytes(source.position, target.position)
    if needs_a_copy or not (stacked := work.stacked(count)):
        return run
    if count == 1:
        return [Item(stacked, item.sources, item.target, item.name, item.place) for item in run]
    source, target = (span._replace(nbytes=count * span.nbytes) for span in (source, target))
    return [Item(stacked, (source,), target, tensors=count)]


def _runs(items: Sequence[Item]) -> Iterator[list[Item]]:
    run: list[Item] = []
    awaited = None
    for item in items:
        src_start, src_nbytes, src_region = item.sources[0]
        dst_start, dst_nbytes, dst_region = item.target
        is_full = len(run) * (src_nbytes + dst_nbytes) >= _MAX_STACK_BYTES
        if run and (
            is_full or awaited != (item.work, src_region, src_start, dst_region, dst_start)
        ):
            yield run
            run = []
        run.append(item)
        awaited = item.work, src_region, src_start + src_nbytes, dst_region, dst_start + dst_nbytes
    if run:
        yield run
