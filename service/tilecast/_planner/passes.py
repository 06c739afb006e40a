"""A step while it is being planned: its places still count values, not bytes."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tilecast_kernels.casts.policy import Cast, move
from tilecast_kernels.casts.scales import ScaleRule
from tilecast_kernels.cutting import Box, Part, part
from tilecast_kernels.nest import Nest, simplify
from tilecast_kernels.program import Program, Slot, Step

SCRATCH = "scratch"  # How the name of each buffer that the backend provides begins.


class Pass(NamedTuple):
    part: Part
    cast: Cast
    src: str
    dst: str | None
    operands: tuple[str, ...] = ()
    rule: ScaleRule | None = None

    @property
    def step(self) -> Step:
        nest, src_start, dst_start, operand_starts = self.part
        cast = self.cast
        if cast.is_move or not nest.holds_data:
            cast = move(cast.dst)  # So that all such steps share a kernel.
        operands = tuple(
            Slot(name, start * term.dtype.itemsize)
            for term, name, start in zip(cast.terms, self.operands, operand_starts, strict=False)
        )
        if self.operands and not operands:
            nest = nest._replace(loops=tuple(x._replace(operand_strides=()) for x in nest.loops))
        src = Slot(self.src, src_start * cast.src.itemsize)
        dst = None if self.dst is None else Slot(self.dst, dst_start * cast.dst.itemsize)
        return Step(nest, cast, src, dst, operands, self.rule)


def program_of(passes: Sequence[Pass]) -> Program:
    steps = tuple(each.step for each in passes)
    scratch: dict[str, int] = {}
    for step in steps:
        if step.dst and step.dst.buffer.startswith(SCRATCH):
            end = step.dst.offset + step.dst_nbytes
            scratch[step.dst.buffer] = max(scratch.get(step.dst.buffer, 0), end)
    return Program(steps, tuple(scratch.items()))


def bands(whole: Pass, size: int) -> Iterator[Pass]:
    """Cut a pass that fills a dense buffer into runs of about `size` elements, in order."""
    nest, src_start, dst_start, operand_starts = whole.part
    for box in _band_boxes(nest, size):
        if band := part(nest, box, len(operand_starts)):
            starts = map(sum, zip(operand_starts, band.operand_starts, strict=True))
            moved = Part(
                simplify(band.nest),
                src_start + band.src_start,
                dst_start + band.dst_start,
                tuple(starts),
            )
            yield whole._replace(part=moved)


def _band_boxes(nest: Nest, size: int) -> Iterator[Box]:
    extents = tuple(loop.extent for loop in nest.loops)
    level = next((k for k, loop in enumerate(nest.loops) if loop.dst_stride <= size), None)
    if level is None:
        yield Box((0,) * len(extents), extents)
        return
    # An even count, so that no band starts in the middle of a byte where it need not.
    count = max(2, size // nest.loops[level].dst_stride // 2 * 2)
    inner = extents[level + 1 :]
    for outer in itertools.product(*map(range, extents[:level])):
        for start in range(0, extents[level], count):
            length = min(count, extents[level] - start)
            yield Box((*outer, start, *[0] * len(inner)), (*[1] * level, length, *inner))
