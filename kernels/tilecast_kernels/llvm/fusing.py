"""Make one step of two, where one of them only reorders the scratch buffer between them."""

import math
import operator
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from tilecast_kernels.nest import Loop, Nest, simplify
from tilecast_kernels.program import Program, Slot, Step

_Side = Callable[[Loop], int]
_READ, _WRITTEN = operator.attrgetter("src_stride"), operator.attrgetter("dst_stride")


def fused(program: Program) -> Program:
    if not program.scratch:
        return program
    uses = Counter(slot.buffer for step in program.steps for slot in _slots(step))
    private = {Slot(name) for name, _ in program.scratch if uses[name] == 2}
    steps: list[Step] = []
    for step in program.steps:
        follows = steps and step.src in private and steps[-1].dst == step.src
        if follows and (both := _as_one(steps[-1], step)):
            steps[-1] = both
        else:
            steps.append(step)
    used = {slot.buffer for step in steps for slot in _slots(step)}
    return Program(tuple(steps), tuple(entry for entry in program.scratch if entry[0] in used))


def _slots(step: Step) -> Iterator[Slot]:
    return filter(None, (step.src, step.dst, *step.operands))


def _as_one(first: Step, second: Step) -> Step | None:
    size = first.nest.dst_size
    if first.rule or second.rule or first.cast.dst.itemsize != second.cast.src.itemsize:
        return None
    if _only_reorders(second, _READ, size) and second.nest.dst_size == size:
        loops = _through(first.nest, _WRITTEN, second.nest, _READ, _WRITTEN)
        if loops is not None:
            written = tuple(loop._replace(dst_stride=stride) for loop, stride in loops)
            return first._replace(nest=simplify(first.nest._replace(loops=written)), dst=second.dst)
    if _only_reorders(first, _WRITTEN, size) and not second.nest.src_offset:
        loops = _through(second.nest, _READ, first.nest, _WRITTEN, _READ)
        if loops is not None:
            read = tuple(loop._replace(src_stride=stride) for loop, stride in loops)
            nest = second.nest._replace(loops=read, src_size=first.nest.src_size)
            return second._replace(nest=simplify(nest), src=first.src)
    return None


def _only_reorders(step: Step, scratch_side: _Side, size: int) -> bool:
    """Whether it moves each of the scratch buffer's `size` elements once, and does no more."""
    nest = step.nest
    if not step.cast.is_move or nest.bounds or nest.sparse or nest.src_offset or not nest.loops:
        return False
    covered = 1
    for loop in sorted(nest.loops, key=scratch_side):
        if scratch_side(loop) != covered:
            return False
        covered *= loop.extent
    return covered == size


def _through(
    nest: Nest, side: _Side, order: Nest, scratch_side: _Side, far_side: _Side
) -> list[tuple[Loop, int]] | None:
    """The loops of `nest`, each with its stride on the far side of the reordering `order`.

    The loops of `order` are the digits of an offset in the scratch buffer. Strides carry over,
    digit by digit, as long as no sum of them carries from one digit to the next.
    """
    digits = sorted(order.loops, key=scratch_side)
    units = [scratch_side(digit) for digit in digits]
    if any(side(loop) < 0 for loop in nest.loops):
        return None
    loops, reach = [], [0] * len(digits)
    for loop in (piece for whole in nest.loops for piece in _split(whole, side, units)):
        stride, left = 0, side(loop)
        for number in reversed(range(len(digits))):
            count, left = divmod(left, units[number])
            stride += count * far_side(digits[number])
            reach[number] += count * (loop.extent - 1)
        loops.append((loop, stride))
    carries = any(most >= digit.extent for most, digit in zip(reach, digits, strict=True))
    return None if carries else loops


def _split(loop: Loop, side: _Side, units: Sequence[int]) -> Iterator[Loop]:
    """The same loop as several, wherever it passes evenly from one digit to the next."""
    for unit in units:
        factor = unit // math.gcd(unit, side(loop))
        if 1 < factor < loop.extent and loop.extent % factor == 0:
            yield loop._replace(extent=factor)
            loop = loop._replace(
                extent=loop.extent // factor,
                src_stride=loop.src_stride * factor,
                dst_stride=loop.dst_stride * factor,
                unit=loop.unit * factor,
                operand_strides=tuple(stride * factor for stride in loop.operand_strides),
            )
    yield loop
