"""What there is to see of a transfer: facts, formulas, and a window of each side's memory."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

from tilecast._picture.rulers import Ruler
from tilecast._picture.sharing import Group, Sharing
from tilecast._planner.transfer import Descriptor
from tilecast._shapes import Shape, show_shape
from tilecast._warnings import TilecastWarning

_MOST_NUMBERED_CELLS = 640
_MOST_SWATCHES = 16


class Element(NamedTuple):
    at: Shape  # Its index in the source. In the result, flipped axes count from their end.
    src_offset: int
    dst_offset: int
    colour: str
    letter: str


class Cell(NamedTuple):
    offset: int
    element: Element | None  # None is padding, or a gap.
    is_gap: bool


class Grid(NamedTuple):
    """Each row is a run of neighbouring offsets."""

    label: str
    rows: list[list[Cell]]
    row_ruler: Ruler | None = None
    column_ruler: Ruler | None = None


class Swatch(NamedTuple):
    """A colour that stands for one scale, or for one value of another operand."""

    sharing: Sharing
    group: Group
    colour: str
    letter: str


@dataclasses.dataclass(frozen=True)
class Panel:
    role: str
    tensor: Descriptor
    formula: Sequence[str] = ()
    grids: Sequence[Grid] = ()
    gaps: int = 0  # In elements.
    # Whether memory goes on before and after the rows, and the columns, of each grid.
    rows_cut: tuple[bool, bool] = (False, False)
    columns_cut: tuple[bool, bool] = (False, False)

    @property
    def title(self) -> str:
        return f"{self.tensor.format} {self.tensor.dtype} {show_shape(self.tensor.shape)}"

    @property
    def size(self) -> int:
        """In elements, with the padding and the gaps."""
        return math.prod(self.tensor.shape) + self.gaps

    @property
    def padding(self) -> int:
        return math.prod(self.tensor.shape) - math.prod(self.tensor.logical_shape)

    @property
    def padding_share(self) -> float:
        return self.padding / max(1, self.size)

    @property
    def summary(self) -> str:
        size = f"{self.tensor.nbytes:,} byte{'s' * (self.tensor.nbytes != 1)}"
        padding = _share_text(self.padding_share) if self.padding else "no"
        gaps = f", {_share_text(self.gaps / self.size)} gaps" if self.gaps else ""
        return f"{size}, {padding} padding{gaps}"

    @property
    def cells(self) -> list[Cell]:
        return [cell for grid in self.grids for row in grid.rows for cell in row]

    @property
    def columns(self) -> int:
        return len(self.grids[0].rows[0]) if self.grids else 0


@dataclasses.dataclass(frozen=True)
class Picture:
    axes: list[str]
    shape: Shape  # Unpadded, in the order of `axes`.
    box: tuple[range, ...]
    src: Panel
    dst: Panel
    backend: str
    passes: int
    flips: Shape  # The axes that are reversed.
    warnings: Sequence[TilecastWarning]
    header_nbytes: int  # What src_offset skips.
    sharings: Sequence[Sharing] = ()
    swatches: Sequence[Swatch] = ()  # Every group in the window, where colours mark groups.
    colour_meaning: str = ""

    @property
    def panels(self) -> tuple[Panel, Panel]:
        return self.src, self.dst

    @property
    def whole(self) -> bool:
        return all(len(panel.cells) == panel.size for panel in self.panels)

    @property
    def number_length(self) -> int | None:
        """The digits in the longest source offset; None where cells are too many to number."""
        if max(len(panel.cells) for panel in self.panels) > _MOST_NUMBERED_CELLS:
            return None
        elements = (cell.element for panel in self.panels for cell in panel.cells)
        return len(str(max((e.src_offset for e in elements if e), default=0)))

    @property
    def extents(self) -> str:
        named = zip(self.axes, self.shape, strict=True)
        return ", ".join(f"{name} < {extent}" for name, extent in named) or "none: a scalar"

    @property
    def backend_note(self) -> str:
        return self.backend + (f", in {self.passes} passes" if self.passes > 1 else "")

    @property
    def changes(self) -> list[tuple[str, str]]:
        """What happens besides the move: each parameter, and what it does."""
        changes = [(each.role, f"{each.meaning}: {each.formula}") for each in self.sharings]
        if self.flips:
            moves = (
                f"{self.axes[k]} becomes {self.shape[k] - 1} - {self.axes[k]}" for k in self.flips
            )
            changes.append(("flip", ", ".join(moves)))
        if self.header_nbytes:
            skipped = f"the source's offsets count from byte {self.header_nbytes:,}"
            changes.append(("src_offset", skipped))
        return changes

    @property
    def key(self) -> list[tuple[Swatch, str]]:
        """The first few swatches, each with which elements it marks and where their value lies."""
        return [(swatch, self._caption(swatch)) for swatch in self.swatches[:_MOST_SWATCHES]]

    def _caption(self, swatch: Swatch) -> str:
        spans = (
            f"{name} {span_text(span)}"
            for name, span, extent in zip(self.axes, swatch.group.box, self.shape, strict=True)
            if len(span) < extent
        )
        return f"{swatch.sharing.role}.flat[{swatch.group.offset}]: {', '.join(spans)}"

    @property
    def cut_axes(self) -> dict[int, str]:
        """What is shown of each axis that is not shown whole."""
        return {
            axis: f"{self.axes[axis]} {span_text(span)} of {self.shape[axis]}"
            for axis, span in enumerate(self.box)
            if self.src.grids and len(span) < self.shape[axis]
        }

    @property
    def window_note(self) -> str | None:
        if self.cut_axes:
            return f"Showing {', '.join(self.cut_axes.values())}."
        left_out = "gaps and padding are" if self.src.gaps or self.dst.gaps else "padding is"
        return None if self.whole else f"Some of the {left_out} left out."

    def legend(self, numbered: bool, padding: str, gaps: str, *, rulers: bool = False) -> str:
        """How to read the grids, where padding and gaps are drawn as the last two say."""
        if not self.src.grids:
            return "The tensor is empty: there is nothing to place."
        mark = "A colour marks" if numbered else "A colour and its letter mark"
        unlisted = len(self.swatches) - _MOST_SWATCHES
        sentences = [
            "Memory runs along each row, down a grid, then on to the next grid. "
            "The margin gives each row's offset.",
            rulers and "Blue numbers are indices, along the axis that heads them.",
            self.colour_meaning and f"{mark} {self.colour_meaning}.",
            unlisted > 0 and f"The key leaves out the last {unlisted} of them.",
            numbered and "A cell's number is its offset in the source.",
            any(panel.padding for panel in self.panels) and f"{padding} are padding.",
            any(panel.gaps for panel in self.panels) and f"{gaps} are gaps, which hold nothing.",
            self.flips and "Labels and formulas give an element's index in the source.",
        ]
        return " ".join(sentence for sentence in sentences if sentence)


def _share_text(share: float) -> str:
    """Rounding must not turn some into none, or most into all."""
    text = f"{share:.1%}".replace(".0%", "%")
    return {"0%": "under 0.1%", "100%": "over 99.9%"}.get(text, text)


def span_text(positions: Sequence[int]) -> str:
    first, last = positions[0], positions[-1]
    if last - first == len(positions) - 1:
        return str(first) if first == last else f"{first}-{last}"
    return f"{first},{last}" if len(positions) == 2 else f"{first},{positions[1]}..{last}"
