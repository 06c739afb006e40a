"""Which elements share each scale, zero point, mean and std, and where that value lies."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from tilecast._layouts.placement import Placement
from tilecast._picture.formula import operand_formula
from tilecast._planner.operands import Operand
from tilecast._planner.route import place_operand
from tilecast._planner.transfer import Transfer
from tilecast._shapes import Shape

# A scheme's operands go by their names in a `Quantized`.
_COMPUTED = {
    "dst_scale": "scale",
    "early_zero_point": "zero_point",
    "global_multiplier": "global_scale",
    "global_divisor": "global_scale",
}


class Group(NamedTuple):
    """The elements that share one value."""

    box: tuple[range, ...]  # Their indices in the source.
    offset: int  # Of the value, in the array that holds it.


class Sharing(NamedTuple):
    """One operand, with everything on the picture's axes."""

    role: str
    extents: Shape  # The tensor's.
    blocks: Shape  # How many positions of each axis share one value.
    flips: Shape  # The axes along which its values run against the source's elements.
    placement: Placement
    meaning: str
    formula: str

    def value_index(self, index: Sequence[Any]) -> list[Any]:
        """For the source's index of one element, or for arrays of them."""
        return [
            (self.extents[axis] - 1 - position if axis in self.flips else position) // block
            for axis, (position, block) in enumerate(zip(index, self.blocks, strict=True))
        ]

    def offsets(self, index: Sequence[Any]) -> Any:
        return self.placement.offsets(self.value_index(index))

    def groups_in(self, box: Sequence[range]) -> list[Group]:
        firsts = self.value_index([span[0] for span in box])
        lasts = self.value_index([span[-1] for span in box])
        spans = [range(min(ends), max(ends) + 1) for ends in zip(firsts, lasts, strict=True)]
        return list(map(self._group, itertools.product(*spans)))

    def _group(self, index: Shape) -> Group:
        box = []
        for axis, position in enumerate(index):
            extent, block = self.extents[axis], self.blocks[axis]
            start, stop = position * block, min((position + 1) * block, extent)
            if axis in self.flips:
                start, stop = extent - stop, extent - start
            box.append(range(start, stop))
        return Group(tuple(box), self.placement.offsets(index))


def sharings_of(transfer: Transfer, names: Sequence[str], flips: Shape) -> list[Sharing]:
    return [_sharing(operand, transfer, names, flips) for operand in transfer.operands]


def _sharing(operand: Operand, transfer: Transfer, names: Sequence[str], flips: Shape) -> Sharing:
    side, extents = transfer.src_side, transfer.shared_shape
    placement = place_operand(operand).permuted(side.order)
    blocks = side.to_shared(operand.blocks) if side.order else operand.blocks
    varying = [axis for axis, count in enumerate(placement.shape) if count > 1]
    own_flips = () if operand.follows_source else tuple(k for k in flips if k in varying)
    meaning = _meaning([(names[axis], blocks[axis]) for axis in varying])
    role = _COMPUTED[operand.role] if transfer.rule else operand.role
    formula = operand_formula(role, placement.spread(extents, blocks), names, own_flips)
    return Sharing(role, extents, blocks, own_flips, placement, meaning, formula)


def _meaning(blocks: list[tuple[str, int]]) -> str:
    if not blocks:
        return "one value for the whole tensor"
    parts = [name if size == 1 else f"block of {size} along {name}" for name, size in blocks]
    return f"one value for each {' and each '.join(parts)}"
