"""What there is to see of a transfer: facts, formulas, and a window of each side's memory."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tilecast._dispatch import BACKEND_CHOICES, choose
from tilecast._engine.conversion import Conversion, require_known
from tilecast._errors import invalid_parameter
from tilecast._picture.colours import Colouring, choose_colouring
from tilecast._picture.formula import formula
from tilecast._picture.memory import Memory
from tilecast._picture.window import PAGE_AREA, Arrangement, choose_window
from tilecast._planner.parameters import check_choice
from tilecast._planner.request import describing
from tilecast._planner.transfer import Descriptor, Transfer
from tilecast._shapes import Shape, ShapeLike, parse_shape, show_shape

_MOST_NUMBERED_CELLS = 640


class Element(NamedTuple):
    at: Shape
    src_offset: int
    dst_offset: int
    colour: str
    letter: str


class Cell(NamedTuple):
    offset: int
    element: Element | None  # None is padding.


class Grid(NamedTuple):
    """Each row is a run of neighbouring offsets."""

    label: str
    rows: list[list[Cell]]


@dataclasses.dataclass(frozen=True)
class Panel:
    role: str
    tensor: Descriptor
    formula: list[str]
    grids: list[Grid]
    # Whether memory goes on before and after the rows, and the columns, of each grid.
    rows_cut: tuple[bool, bool] = (False, False)
    columns_cut: tuple[bool, bool] = (False, False)

    @property
    def title(self) -> str:
        return f"{self.tensor.format} {self.tensor.dtype} {show_shape(self.tensor.shape)}"

    @property
    def padding(self) -> int:
        return math.prod(self.tensor.shape) - math.prod(self.tensor.logical_shape)

    @property
    def padding_share(self) -> float:
        return self.padding / max(1, math.prod(self.tensor.shape))

    @property
    def summary(self) -> str:
        size = f"{self.tensor.nbytes:,} byte{'s' * (self.tensor.nbytes != 1)}"
        if not self.padding:
            return f"{size}, no padding"
        # Rounding must not turn some padding into none, or most into all.
        share = f"{self.padding_share:.1%}".replace(".0%", "%")
        share = {"0%": "under 0.1%", "100%": "over 99.9%"}.get(share, share)
        return f"{size}, {share} padding"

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
    colour_meaning: str

    @property
    def panels(self) -> tuple[Panel, Panel]:
        return self.src, self.dst

    @property
    def whole(self) -> bool:
        return all(len(panel.cells) == math.prod(panel.tensor.shape) for panel in self.panels)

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
    def cut_axes(self) -> dict[int, str]:
        """What is shown of each axis that is not shown whole."""
        return {
            axis: f"{self.axes[axis]} {_span_text(span)} of {self.shape[axis]}"
            for axis, span in enumerate(self.box)
            if self.src.grids and len(span) < self.shape[axis]
        }

    @property
    def window_note(self) -> str | None:
        if self.cut_axes:
            return f"Showing {', '.join(self.cut_axes.values())}."
        return None if self.whole else "Some of the padding is left out."

    def legend(self, numbered: bool, padding: str) -> str:
        """How to read the grids, where padding is drawn as `padding` says."""
        if not self.src.grids:
            return "The tensor is empty: there is nothing to place."
        mark = "A colour marks" if numbered else "A colour and its letter mark"
        sentences = [
            "Memory runs along each row, down a grid, then on to the next grid. "
            "The margin gives each row's offset.",
            self.colour_meaning and f"{mark} {self.colour_meaning}.",
            numbered and "A cell's number is its offset in the source.",
            any(panel.padding for panel in self.panels) and f"{padding} are padding.",
        ]
        return " ".join(sentence for sentence in sentences if sentence)


def picture_of(
    conversion: Conversion,
    at: ShapeLike | None = None,
    backend: str = "auto",
    area: int = PAGE_AREA,
) -> Picture:
    """`at` is a logical index for the window to hold. The cost depends on `area` alone."""
    transfer = require_known(conversion).transfer
    shape, names = transfer.shared_shape, _axis_names(transfer)
    steps = () if 0 in shape else conversion.executable.program.steps
    with describing(conversion.request):
        check_choice("backend", backend, BACKEND_CHOICES)
        backend = choose(backend, conversion.executable.traffic if steps else 0)
        index = _read_at(at, names, shape)
    ends = ("source", conversion.src), ("target", conversion.dst)
    if not steps:
        src, dst = (Panel(role, tensor, [], []) for role, tensor in ends)
        return Picture(names, shape, (range(0),) * len(shape), src, dst, backend, 0, "")
    memories = [Memory(side, shape) for side in (transfer.src_side, transfer.dst_side)]
    window = choose_window(memories, index, area)
    colouring = choose_colouring(memories, names, window)
    src, dst = (
        Panel(
            role,
            tensor,
            formula(memory, names),
            _grids(_cells(memory, arrangement, memories, colouring), arrangement, names),
            arrangement.rows.cut,
            arrangement.columns.cut,
        )
        for (role, tensor), memory, arrangement in zip(
            ends, memories, window.arrangements, strict=True
        )
    )
    return Picture(names, shape, window.box, src, dst, backend, len(steps), colouring.meaning)


def _axis_names(transfer: Transfer) -> list[str]:
    sides = [side for side in (transfer.src_side, transfer.dst_side) if not side.layout.positional]
    if sides:
        side = max(sides, key=lambda side: side.layout.named)
        letters = side.layout.axes[side.splits_groups :]
        return [letters[axis] for axis in side.order or range(len(letters))]
    rank = len(transfer.shared_shape)
    batch = ["batch"] if rank == 3 else [f"batch{axis}" for axis in range(rank - 2)]
    return batch + ["row", "col"][2 - min(rank, 2) :]


def _read_at(at: ShapeLike | None, names: list[str], shape: Shape) -> Shape:
    if at is None:
        return (0,) * len(shape)
    index = parse_shape(at, "at")
    if len(index) != len(shape) or not all(0 <= i < n for i, n in zip(index, shape, strict=True)):
        raise invalid_parameter(
            "at",
            f"at {show_shape(index)} is not an index within the shape {show_shape(shape)}.",
            f"Give {', '.join(names)}, each counted from 0." if names else "Leave it out.",
        )
    return index


def _cells(
    memory: Memory, arrangement: Arrangement, memories: Sequence[Memory], colouring: Colouring
) -> list[Cell]:
    grids, rows, columns = (run.positions for run in arrangement)
    offsets = np.add.outer(np.add.outer(grids, rows), columns).ravel()
    index, is_data = memory.elements(offsets)
    index = index[:, is_data]
    src, dst = (side.offsets(index).tolist() for side in memories)
    elements = map(Element, map(tuple, index.T.tolist()), src, dst, *colouring.paint(index))
    return [
        Cell(offset, next(elements) if held else None)
        for offset, held in zip(offsets.tolist(), is_data.tolist(), strict=True)
    ]


def _grids(cells: list[Cell], arrangement: Arrangement, names: list[str]) -> list[Grid]:
    """Each is labelled with what it holds, on the axes that tell the grids apart."""
    height, width = arrangement.rows.positions.size, arrangement.columns.positions.size
    grids = _batches(_batches(cells, width), height)
    holdings: list[list[str] | None] = []
    for rows in grids:
        indices = [cell.element.at for row in rows for cell in row if cell.element]
        spans = [_span_text(sorted(set(axis))) for axis in zip(*indices, strict=True)]
        holdings.append(spans if indices else None)
    telling = [
        axis for axis in range(len(names)) if len({held[axis] for held in holdings if held}) > 1
    ]
    labels = (
        "padding" if held is None else ", ".join(f"{names[a]} {held[a]}" for a in telling)
        for held in holdings
    )
    return list(map(Grid, labels, grids))


def _batches(items: list[Any], size: int) -> list[Any]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def _span_text(positions: Sequence[int]) -> str:
    first, last = positions[0], positions[-1]
    if last - first == len(positions) - 1:
        return str(first) if first == last else f"{first}-{last}"
    return f"{first},{last}" if len(positions) == 2 else f"{first},{positions[1]}..{last}"


def as_document(picture: Picture) -> dict[str, Any]:
    """What `tilecast explain --json` prints."""
    elements = (cell.element for cell in picture.src.cells if cell.element)
    ends = {
        key: {
            **dataclasses.asdict(panel.tensor),
            "padding": panel.padding,
            "padding_share": panel.padding_share,
            "formula": panel.formula,
        }
        for key, panel in (("src", picture.src), ("dst", picture.dst))
    }
    return {
        **ends,
        "axes": picture.axes,
        "extents": picture.shape,
        "backend": picture.backend,
        "passes": picture.passes,
        "window": [[span.start, span.stop] for span in picture.box],
        "elements": [
            {"index": e.at, "src_offset": e.src_offset, "dst_offset": e.dst_offset}
            for e in elements
            if all(position in span for position, span in zip(e.at, picture.box, strict=True))
        ],
    }
