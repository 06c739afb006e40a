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
    sources: tuple[Span, ...]  # The tensor, and then its operands.
    target: Span
    name: str | None = None  # With `place`, for a refusal.
    place: int = 0
    tensors: int = 1  # More for a stack.


def with_stacks(items: Sequence[Item]) -> list[Item]:
    """Like tensors that lie back to back become one item, which costs little more than one."""
    joined = []
    for run in _runs(items):
        first, count = run[0], len(run)
        source, target = first.sources[0], first.target
        needs_no_copy = count >= _LEAST_STACKED and not first.work.scratch_nbytes(
            source.position, target.position
        )
        if needs_no_copy and (work := first.work.stacked(count)):
            source, target = (
                span._replace(nbytes=count * span.nbytes) for span in (source, target)
            )
            joined.append(Item(work, (source,), target, tensors=count))
        else:
            joined += run
    return joined


def _runs(items: Sequence[Item]) -> Iterator[list[Item]]:
    run: list[Item] = []
    for item in items:
        if run and not _continues(run, item):
            yield run
            run = []
        run.append(item)
    if run:
        yield run


def _continues(run: list[Item], item: Item) -> bool:
    last, source, target = run[-1], item.sources[0], item.target
    return (
        item.work is last.work
        and len(run) * (source.nbytes + target.nbytes) < _MAX_STACK_BYTES
        and _follows(source, last.sources[0])
        and _follows(target, last.target)
    )


def _follows(span: Span, last: Span) -> bool:
    return span.start == last.start + last.nbytes and span.region is last.region
