"""A picture as the page's script takes it. Offsets are text: JavaScript rounds past 2**53."""

import re
from typing import Any

from tilecast._http.explorer.snippets import Job, numbers_of
from tilecast._http.explorer.upload import shape_text
from tilecast._layouts.model import Layout
from tilecast._picture.model import Cell, Panel, Picture
from tilecast._picture.svg import Drawing, as_svg, draw, draw_key
from tilecast._planner.parameters import PARAMETERS, as_text
from tilecast._warnings import TilecastWarning, warning_document

_NARROW = 420  # Pixels. A narrower map is on a phone: it keeps its cells large, and scrolls.
_FINGER_CELL = 16


def page_view(job: Job, picture: Picture, width: int) -> dict[str, Any]:
    transfer = job.conversion.transfer
    drawings = draw(picture, width, _FINGER_CELL if width < _NARROW else None)
    ends = (
        (transfer.src_side.layout, transfer.src_dtype, picture.header_nbytes),
        (transfer.dst_side.layout, transfer.dst_dtype, 0),
    )
    panels = [
        {
            **_panel(picture, panel, drawing),
            "order": _stored_order(layout),
            "bits": (dtype.single or dtype).bits,
            "header": str(header),
        }
        for panel, drawing, (layout, dtype, header) in zip(
            picture.panels, drawings.panels, ends, strict=True
        )
    ]
    values = {
        str(role): as_text(numbers_of(value)).split(",") for role, value in job.values.items()
    }
    return {
        "axes": picture.axes,
        "extents": picture.extents,
        "last_of_flipped": {axis: str(picture.shape[axis] - 1) for axis in picture.flips},
        "operands": [{"role": each.role, "values": values[each.role]} for each in picture.sharings],
        "changes": picture.changes,
        "key": draw_key(picture, width).svg if picture.key else None,
        "warnings": list(map(_warning, picture.warnings)),
        "panels": panels,
        "cell": drawings.cell,
        "legend": drawings.legend,
        "window_note": picture.window_note,
        "moves": [_move(picture, axis, text) for axis, text in picture.cut_axes.items()],
        "backend": picture.backend_note,
        "svg": as_svg(picture),
    }


def _panel(picture: Picture, panel: Panel, drawing: Drawing) -> dict[str, Any]:
    return {
        "title": panel.title,
        "summary": panel.summary,
        "formula": panel.formula,
        "shape": shape_text(panel.tensor.shape),
        "logical_shape": shape_text(panel.tensor.logical_shape),
        "svg": drawing.svg,
        "corners": drawing.corners,
        "columns": panel.columns,
        "cells": [_cell(picture, cell) for cell in panel.cells],
        "gaps": [str(cell.offset) for cell in panel.cells if cell.is_gap],
    }


def _stored_order(layout: Layout) -> str | None:
    """The axes that a stored shape lists, where the layout is only an order of them."""
    if layout.blocked or layout.positional:
        return None
    names = layout.axis_names(0)
    return ", ".join(names[axis] for axis in layout.stored_order)


def _cell(picture: Picture, cell: Cell) -> list[str]:
    """Its offset, then any element's index and its offsets: source, target and each operand's."""
    if (element := cell.element) is None:
        return [str(cell.offset)]
    shared = (sharing.offsets(element.at) for sharing in picture.sharings)
    offsets = (element.src_offset, element.dst_offset, *shared)
    return [str(cell.offset), as_text(element.at), *map(str, offsets)]


def _warning(warning: TilecastWarning) -> dict[str, str | None]:
    """It belongs beside the first parameter that it names."""
    named = (word for word in re.findall(r"\w+", warning.detail) if word in PARAMETERS)
    return {**warning_document(warning), "parameter": next(named, None)}


def _move(picture: Picture, axis: int, text: str) -> dict[str, str | None]:
    """The values of `at` for the windows on either side along one axis."""

    def at(position: int) -> str | None:
        index = (position if n == axis else span.start for n, span in enumerate(picture.box))
        return shape_text(tuple(index)) if 0 <= position < picture.shape[axis] else None

    span, name = picture.box[axis], picture.axes[axis]
    return {"axis": name, "text": text, "earlier": at(span.start - 1), "later": at(span.stop)}
