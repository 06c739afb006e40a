"""Spell a tile's loops as the types of digits.cuh."""

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tilecast_kernels.cuda.banks import SharedLayout
from tilecast_kernels.cuda.tile import Cut, Rows, Tiling


class _Digit(NamedTuple):
    period: int
    steps: tuple[int, ...]  # In shared memory, in the table of terms, and along each limit.


def template(name: str, arguments: Iterable[object]) -> str:
    return f"{name}<{', '.join(map(str, arguments))}>"


def ends_type(rows: Rows) -> str:
    return template("Ends", [rows.length, *(template("End", end) for end in rows.ends)])


class DigitTypes:
    """Every list of loops starts with the innermost."""

    def __init__(self, tiling: Tiling, layout: SharedLayout) -> None:
        entries = tiling.entries
        entry_strides = dict(zip(entries, _periods(cut.loaded for cut in entries), strict=False))
        self._steps = {
            cut: (layout.strides[cut], entry_strides.get(cut, 0), *cut.weights)
            for cut in tiling.inside
        }

    def counting(self, cuts: Sequence[Cut], *, loaded: bool) -> str:
        """Numbers the points of these loops: all of them, or those that are `loaded`."""
        periods = _periods(cut.loaded if loaded else cut.size for cut in cuts)
        return _spelt("Digits", list(map(_Digit, periods, map(self._steps.__getitem__, cuts))))

    def columns(self, along: Sequence[Cut]) -> str:
        """Numbers the elements of a target row."""
        digits = [_Digit(cut.dst_stride, self._steps[cut]) for cut in along]
        if any(outer.period % inner.period for inner, outer in itertools.pairwise(digits)):
            return _spelt("Digits", digits)
        return _as_carries(digits)

    def pieces(self, members: Sequence[Cut], piece: int) -> str:
        """Numbers the runs of `piece` elements in a group."""
        if not members:
            return _as_carries([])
        first, *outer = members
        periods = _periods([first.loaded // piece, *(cut.loaded for cut in outer)])
        steps = (
            tuple(piece * step for step in self._steps[first]),
            *map(self._steps.__getitem__, outer),
        )
        return _as_carries(list(map(_Digit, periods, steps)))


def _periods(counts: Iterable[int]) -> list[int]:
    return list(itertools.accumulate(counts, int.__mul__, initial=1))


def _as_carries(digits: list[_Digit]) -> str:
    """A step of the outer loop takes back all the steps of the inner one."""
    carries = digits[:1]
    for inner, outer in itertools.pairwise(digits):
        count = outer.period // inner.period
        steps = (a - count * b for a, b in zip(outer.steps, inner.steps, strict=True))
        carries.append(_Digit(outer.period, tuple(steps)))
    return _spelt("Carries", carries)


def _spelt(name: str, digits: Sequence[_Digit]) -> str:
    loops = (template("Digit", (digit.period, *digit.steps)) for digit in reversed(digits))
    return template(name, ["LIMITS", *loops])
