"""From a conversion to its picture."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from tilecast._dispatch import BACKEND_CHOICES, choose
from tilecast._engine.conversion import Conversion, require_known
from tilecast._errors import invalid_parameter
from tilecast._picture.colours import Colouring, choose_colouring
from tilecast._picture.formula import formula
from tilecast._picture.gaps import spacing_of
from tilecast._picture.memory import Memory
from tilecast._picture.model import Cell, Element, Grid, Panel, Picture, Swatch, span_text
from tilecast._picture.rulers import ruler_along
from tilecast._picture.sharing import sharings_of
from tilecast._picture.window import PAGE_AREA, Arrangement, choose_window
from tilecast._planner.parameters import check_choice
from tilecast._planner.request import describing
from tilecast._planner.transfer import Transfer
from tilecast._shapes import Shape, ShapeLike, parse_shape, show_shape
from tilecast._warnings import TilecastWarning


def picture_of(
    conversion: Conversion,
    at: ShapeLike | None = None,
    backend: str = "auto",
    area: int = PAGE_AREA,
    warnings: Sequence[TilecastWarning] = (),
) -> Picture:
    """`at` is a logical index for the window to hold. The cost depends on `area` alone.

    `warnings` are those about the operands' values, which a conversion does not hold.
    """
    transfer = require_known(conversion).transfer
    shape, names = transfer.shared_shape, _axis_names(transfer)
    steps = () if 0 in shape else conversion.executable.program.steps
    with describing(conversion.request):
        check_choice("backend", backend, BACKEND_CHOICES)
        backend = choose(backend, conversion.executable.traffic if steps else 0)
        index = None if at is None else _read_at(at, names, shape)
    flips = tuple(sorted(map(transfer.frame.shared_axis, transfer.flips)))
    src, dst = Panel("source", transfer.src), Panel("target", transfer.dst)
    box = (range(0),) * len(shape)
    warnings = (*conversion.warnings, *warnings)
    header = conversion.request.src_offset or 0
    facts = Picture(names, shape, box, src, dst, backend, len(steps), flips, warnings, header)
    return _with_window(facts, transfer, index, area) if steps else facts


def _with_window(facts: Picture, transfer: Transfer, at: Shape | None, area: int) -> Picture:
    names, shape = facts.axes, facts.shape
    src_spacing = spacing_of(transfer.src.shape, transfer.src_storage, transfer.src_dtype)
    dst_spacing = spacing_of(transfer.dst.shape, transfer.dst_storage, transfer.dst_dtype)
    memories = [
        Memory(transfer.src_side, shape, src_spacing),
        Memory(transfer.dst_side, shape, dst_spacing, facts.flips),
    ]
    sharings = sharings_of(transfer, names, facts.flips)
    window = choose_window(memories, _first_sight(memories) if at is None else at, area)
    colouring = choose_colouring(memories, sharings, names, window)
    src, dst = (
        dataclasses.replace(
            panel,
            formula=formula(memory, names),
            grids=_grids(_cells(memory, arrangement, memories, colouring), arrangement, names),
            gaps=memory.spacing.gaps,
            rows_cut=arrangement.rows.cut,
            columns_cut=arrangement.columns.cut,
        )
        for panel, memory, arrangement in zip(
            facts.panels, memories, window.arrangements, strict=True
        )
    )
    return dataclasses.replace(
        facts,
        box=window.box,
        src=dataclasses.replace(src, grids=[_with_rulers(grid, names) for grid in src.grids]),
        dst=dst,
        sharings=sharings,
        swatches=_swatches(colouring, window.box),
        colour_meaning=colouring.meaning,
    )


def _first_sight(memories: Sequence[Memory]) -> Shape:
    """The element before the first gap, where there is one, and else the very first."""
    for memory in memories:
        if memory.spacing.gaps:
            index, _ = memory.elements(np.array([memory.spacing.first_gap - 1], np.int64))
            return tuple(index[:, 0].tolist())
    return (0,) * len(memories[0].shared)


def _swatches(colouring: Colouring, box: Sequence[range]) -> list[Swatch]:
    if colouring.sharing is None:
        return []
    groups = colouring.sharing.groups_in(box)
    corners = np.array([[span.start for span in group.box] for group in groups], np.int64)
    sharings = [colouring.sharing] * len(groups)
    return list(map(Swatch, sharings, groups, *colouring.paint(corners.T)))


def _axis_names(transfer: Transfer) -> list[str]:
    sides = [side for side in (transfer.src_side, transfer.dst_side) if not side.layout.positional]
    if sides:
        side = max(sides, key=lambda side: side.layout.named)
        letters = side.layout.axes[side.splits_groups :]
        return [letters[axis] for axis in side.order or range(len(letters))]
    rank = len(transfer.shared_shape)
    batch = ["batch"] if rank == 3 else [f"batch{axis}" for axis in range(rank - 2)]
    return batch + ["row", "col"][2 - min(rank, 2) :]


def _read_at(at: ShapeLike, names: list[str], shape: Shape) -> Shape:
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
    _, in_gap = memory.spacing.without_gaps(offsets)
    held = (next(elements) if holds else None for holds in is_data.tolist())
    return list(map(Cell, offsets.tolist(), held, in_gap.tolist()))


def _grids(cells: list[Cell], arrangement: Arrangement, names: list[str]) -> list[Grid]:
    """Each is labelled with what it holds, on the axes that tell the grids apart."""
    height, width = arrangement.rows.positions.size, arrangement.columns.positions.size
    grids = _batches(_batches(cells, width), height)
    holdings: list[list[str] | None] = []
    for rows in grids:
        indices = [cell.element.at for row in rows for cell in row if cell.element]
        spans = [span_text(sorted(set(axis))) for axis in zip(*indices, strict=True)]
        holdings.append(spans if indices else None)
    telling = [
        axis for axis in range(len(names)) if len({held[axis] for held in holdings if held}) > 1
    ]
    labels = (
        ", ".join(f"{names[axis]} {held[axis]}" for axis in telling)
        if held is not None
        else ("gap" if rows[0][0].is_gap else "padding")
        for held, rows in zip(holdings, grids, strict=True)
    )
    return [Grid(label, rows) for label, rows in zip(labels, grids, strict=True)]


def _with_rulers(grid: Grid, names: list[str]) -> Grid:
    rows = [[cell.element.at if cell.element else None for cell in row] for row in grid.rows]
    columns = list(zip(*rows, strict=True))
    return grid._replace(
        row_ruler=ruler_along(rows, names), column_ruler=ruler_along(columns, names)
    )


def _batches(items: list[Any], size: int) -> list[Any]:
    return [items[start : start + size] for start in range(0, len(items), size)]
