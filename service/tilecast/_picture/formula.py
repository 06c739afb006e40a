"""Maps as lines of Python, from the source's logical index to `index` and `offset`."""

import re
from collections.abc import Iterable, Sequence

from tilecast._layouts.model import GENERIC_AXES, Digit, Layout, Stage
from tilecast._layouts.placement import Placement, c_strides
from tilecast._picture.memory import Memory, offset_terms, stored_digits
from tilecast._shapes import Shape

Terms = Iterable[tuple[Digit, int]]
_NEEDS_NO_PARENTHESES = re.compile(r"\w+|\([^()]*\)")


def formula(memory: Memory, names: Sequence[str]) -> list[str]:
    """`index` subscripts the stored shape, and `offset` counts elements from its start."""
    lines = []
    values = _mirrored(names, memory.flips, memory.shared)
    if memory.side.splits_groups:
        n, size = names[0], memory.group_size
        lines += [f"g = {values[0]}//{size}", f"{n}2 = {values[0]}%{size}"]
        values = ["g", f"{n}2", *values[1:]]
    values = memory.own_axes(values, "0")
    *folds, last = memory.stages
    for fold in folds:
        folded = _folded_axes(fold, last, values)
        values = []
        for letter, value in zip(_letters(memory.side.layout, last), folded, strict=True):
            values.append(value if value.isalnum() else f"{letter}2")
            if not value.isalnum():
                lines.append(f"{letter}2 = {value}")
    index = [
        _sum(
            zip(digits, c_strides(tuple(d.extent(last.shape) for d in digits)), strict=True), values
        )
        for digits in last.dimensions
    ]
    lines.append(f"index = ({', '.join(index)}{',' * (len(index) == 1)})")
    lines.append(f"offset = {_offset(memory.placements[-1], values)}")
    return lines


def operand_formula(role: str, spread: Placement, names: Sequence[str], flips: Shape) -> str:
    """`spread` places an operand's values on the tensor's own axes."""
    return f"{role}.flat[{_offset(spread, _mirrored(names, flips, spread.shape))}]"


def _mirrored(names: Sequence[str], flips: Shape, shape: Shape) -> list[str]:
    return [
        f"({shape[axis] - 1} - {name})" if axis in flips else name
        for axis, name in enumerate(names)
    ]


def _offset(placement: Placement, names: Sequence[str]) -> str:
    return _sum(sorted(offset_terms(placement), key=lambda term: -term[1]), names)


def _letters(layout: Layout, folded: Stage) -> str:
    """A weight's fold may add a group axis before the layout's own."""
    letters = "g" + layout.axes if layout.named else GENERIC_AXES[: len(folded.shape)]
    return letters[-len(folded.shape) :]


def _folded_axes(fold: Stage, later: Stage, names: Sequence[str]) -> list[str]:
    """Each axis of the later stage is a run of the fold's digits."""
    digits = [term for term in stored_digits(fold) if term[0].extent(fold.shape) > 1]
    return [
        _sum(((d, stride // step) for d, stride in digits if step <= stride < step * extent), names)
        for extent, step in zip(later.shape, c_strides(later.shape), strict=True)
    ]


def _sum(terms: Terms, names: Sequence[str]) -> str:
    parts = []
    for digit, factor in terms:
        if (text := names[digit.axis]) == "0":
            continue
        if digit.skip:
            text = f"{text} + {digit.skip.length}*({text} >= {digit.skip.start})"
        text += f"%{digit.modulus}" if digit.modulus else ""
        text += f"//{digit.unit}" if digit.unit > 1 else ""
        if factor > 1:
            is_plain = _NEEDS_NO_PARENTHESES.fullmatch(text)
            text = f"{text}*{factor}" if is_plain else f"({text})*{factor}"
        parts.append(text)
    return " + ".join(parts) or "0"
