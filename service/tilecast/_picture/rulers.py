"""The numbers of a grid's rows and columns: which index each of them stands for."""

from collections.abc import Sequence
from typing import NamedTuple

from tilecast._shapes import Shape


class Ruler(NamedTuple):
    axis: str
    marks: dict[int, int]  # The line where each index begins, and that index.

    def spaced(self, lines: int) -> dict[int, int]:
        """Every mark, or every second, fourth and so on, so that they are `lines` apart."""
        places = list(self.marks)
        step = 1
        while any(b - a < lines for a, b in zip(places[::step], places[step::step], strict=False)):
            step *= 2
        return {place: self.marks[place] for place in places[::step]}


def ruler_along(lines: Sequence[Sequence[Shape | None]], names: Sequence[str]) -> Ruler | None:
    """For the elements' indices in each row, or each column. None where no axis tells them apart.

    Of the axes that have one index throughout a line, it takes the one that changes least often.
    """
    rulers = (_ruler_of(axis, name, lines) for axis, name in enumerate(names))
    telling = [ruler for ruler in rulers if ruler and len(ruler.marks) > 1]
    return min(telling, key=lambda ruler: len(ruler.marks), default=None)


def _ruler_of(axis: int, name: str, lines: Sequence[Sequence[Shape | None]]) -> Ruler | None:
    marks: dict[int, int] = {}
    previous: set[int] = set()
    for place, line in enumerate(lines):
        indices = {at[axis] for at in line if at is not None}
        if len(indices) > 1:
            return None
        if indices and indices != previous:
            (marks[place],) = previous = indices
    return Ruler(name, marks)
