"""A side's map as lines of Python, from the logical index to `index` and `offset`."""

from collections.abc import Iterable, Sequence

from tilecast._layouts.model import NAMED_AXES, Digit, Stage
from tilecast._layouts.placement import c_strides
from tilecast._picture.memory import Memory, offset_terms, stored_digits

Terms = Iterable[tuple[Digit, int]]


def formula(memory: Memory, names: Sequence[str]) -> list[str]:
    """`index` subscripts the stored array, and `offset` counts elements from its start."""
    if not memory.size:
        return []
    lines = []
    if memory.side.splits_groups:
        n, size = names[0], memory.group_size
        lines += [f"g = {n}//{size}", f"{n}2 = {n}%{size}"]
        names = ["g", f"{n}2", *names[1:]]
    names = memory.own_axes(names, "0")
    *folds, last = memory.stages
    for fold in folds:
        folded = _folded_axes(fold, last, names)
        # Only weights fold, and their axes are the last letters of this list.
        letters = NAMED_AXES.replace("d", "")[-len(folded) :]
        names = []
        for letter, value in zip(letters, folded, strict=True):
            names.append(value if value.isalnum() else f"{letter}2")
            if not value.isalnum():
                lines.append(f"{letter}2 = {value}")
    index = [
        _sum(
            zip(digits, c_strides(tuple(d.extent(last.shape) for d in digits)), strict=True), names
        )
        for digits in last.dimensions
    ]
    terms = sorted(offset_terms(memory.placements[-1]), key=lambda term: -term[1])
    lines.append(f"index = ({', '.join(index)}{',' * (len(index) == 1)})")
    lines.append(f"offset = {_sum(terms, names)}")
    return lines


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
        text += f"%{digit.modulus}" if digit.modulus else ""
        text += f"//{digit.unit}" if digit.unit > 1 else ""
        if factor > 1:
            text = f"{text}*{factor}" if text.isalnum() else f"({text})*{factor}"
        parts.append(text)
    return " + ".join(parts) or "0"
