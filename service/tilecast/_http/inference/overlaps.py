"""Tensors of one request that lie on the same bytes of shared memory."""

import itertools
from typing import NamedTuple

from tilecast._errors import quote, with_context
from tilecast._executor.items import Item, Span
from tilecast._http.query import bad_parameter


class _Use(NamedTuple):
    memory: tuple[int, int]
    start: int
    stop: int
    name: str
    item: Item | None  # None for an input.


def check_overlaps(sources: dict[str, Span], items: list[Item]) -> None:
    """Inputs may share bytes, but an output shares them with nothing, under any region's name."""
    spans = itertools.chain(
        ((span, name, None) for name, span in sources.items()),
        ((item.target, item.name or "", item) for item in items),
    )
    uses = [
        _Use(span.region.identity, span.position, span.position + span.nbytes, name, item)
        for span, name, item in spans
        if span.region and span.nbytes
    ]
    uses.sort(key=lambda use: (use.memory, use.start))
    for _, group in itertools.groupby(uses, lambda use: use.memory):
        # While nothing has clashed, an output that a use overlaps is the one that reaches furthest.
        furthest = next(group)
        for use in group:  # noqa: B031
            output, other = (use, furthest) if use.item else (furthest, use)
            if use.start < furthest.stop and output.item:
                error = bad_parameter(
                    "shared_memory_offset",
                    f"In shared memory, the output {quote(output.name)} overlaps the "
                    f"{'output' if other.item else 'input'} {quote(other.name)}.",
                    "Give each output bytes of its own: nothing is converted in place.",
                )
                raise with_context(error, tensor=output.name, index=output.item.place)
            furthest = max(furthest, use, key=lambda use: use.stop)
