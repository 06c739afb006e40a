"""A picture as the page's script takes it. Offsets are text: JavaScript rounds past 2**53."""

import contextlib
import math
from typing import Any

from tilecast._dtypes import parse_dtype, stored_dtype
from tilecast._engine.conversion import Conversion
from tilecast._errors import TilecastError
from tilecast._formats.npy import Header
from tilecast._http.explorer.snippets import shape_text
from tilecast._picture.model import Cell, Panel, Picture
from tilecast._picture.svg import Drawing, as_svg, draw
from tilecast._shapes import parse_shape
from tilecast_kernels.dtypes import DTYPES


def page_view(picture: Picture, width: int) -> dict[str, Any]:
    drawings = draw(picture, width)
    return {
        "axes": picture.axes,
        "panels": list(map(_panel, picture.panels, drawings.panels)),
        "cell": drawings.cell,
        "legend": drawings.legend,
        "window_note": picture.window_note,
        "moves": [_move(picture, axis, text) for axis, text in picture.cut_axes.items()],
        "backend": picture.backend_note,
        "svg": as_svg(picture),
    }


def _panel(panel: Panel, drawing: Drawing) -> dict[str, Any]:
    return {
        "title": panel.title,
        "summary": panel.summary,
        "formula": panel.formula,
        "shape": shape_text(panel.tensor.shape),
        "logical_shape": shape_text(panel.tensor.logical_shape),
        "bits": DTYPES[panel.tensor.dtype].bits,
        "svg": drawing.svg,
        "corners": drawing.corners,
        "columns": panel.columns,
        "cells": list(map(_cell, panel.cells)),
    }


def _cell(cell: Cell) -> list[str]:
    """Its offset and, unless it is padding, the element's index and both of its offsets."""
    if (element := cell.element) is None:
        return [str(cell.offset)]
    index = ",".join(map(str, element.at))
    return [str(cell.offset), index, str(element.src_offset), str(element.dst_offset)]


def _move(picture: Picture, axis: int, text: str) -> dict[str, str | None]:
    """The values of `at` for the windows on either side along one axis."""

    def at(position: int) -> str | None:
        index = (position if n == axis else span.start for n, span in enumerate(picture.box))
        return shape_text(tuple(index)) if 0 <= position < picture.shape[axis] else None

    span, name = picture.box[axis], picture.axes[axis]
    return {"axis": name, "text": text, "earlier": at(span.start - 1), "later": at(span.stop)}


def reverse_fields(conversion: Conversion) -> dict[str, str]:
    """The transfer that takes the result back, with the one shape that it needs."""
    src, dst, transfer = conversion.src, conversion.dst, conversion.transfer
    if not transfer.dst_side.layout.blocked:
        shape = {"src_shape": shape_text(dst.shape)}
    elif not transfer.src_side.layout.blocked:
        shape = {"dst_shape": shape_text(src.shape)}
    else:
        shape = {"logical_shape": shape_text(dst.logical_shape)}
    dtypes = {
        "src_dtype": dst.dtype,
        **({"dst_dtype": src.dtype} if src.dtype != dst.dtype else {}),
    }
    return {"src_format": dst.format, "dst_format": src.format, **dtypes, **shape}


def header_fields(header: Header, src_dtype: str | None, src_shape: str | None) -> dict[str, str]:
    """What a `.npy` says of itself. The fields keep only what it cannot say."""
    fields = {"src_dtype": "", "src_shape": shape_text(header.shape)}
    if header.dtype.kind != "V":
        fields["src_dtype"] = stored_dtype(header.dtype, None).name
    with contextlib.suppress(TilecastError):  # A field that cannot be read is just replaced.
        named = parse_dtype(src_dtype or "")
        # Void is what NumPy makes of ml_dtypes' types, and of no others.
        if header.dtype == f"V{named.itemsize}" and not named.in_numpy:
            fields["src_dtype"] = named.name
    with contextlib.suppress(TilecastError):
        if src_shape and header.shape == (math.prod(parse_shape(src_shape, "src_shape")),):
            fields["src_shape"] = src_shape
    return fields
