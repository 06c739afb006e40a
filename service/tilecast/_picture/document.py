"""A picture as `tilecast explain --json` prints it."""

import dataclasses
from typing import Any

from tilecast._picture.model import Element, Panel, Picture


def as_document(picture: Picture) -> dict[str, Any]:
    elements = (cell.element for cell in picture.src.cells if cell.element)
    return {
        "src": _end(picture.src),
        "dst": _end(picture.dst),
        "axes": picture.axes,
        "extents": picture.shape,
        "flip": [picture.axes[axis] for axis in picture.flips],
        "operands": {
            sharing.role: {
                "shape": sharing.placement.shape,
                "block": sharing.blocks,
                "formula": sharing.formula,
            }
            for sharing in picture.sharings
        },
        "backend": picture.backend,
        "passes": picture.passes,
        "window": [[span.start, span.stop] for span in picture.box],
        "elements": [
            _element(element, picture)
            for element in elements
            if all(position in span for position, span in zip(element.at, picture.box, strict=True))
        ],
    }


def _end(panel: Panel) -> dict[str, Any]:
    return {
        **dataclasses.asdict(panel.tensor),
        "padding": panel.padding,
        "padding_share": panel.padding_share,
        "gaps": panel.gaps,
        "formula": panel.formula,
    }


def _element(element: Element, picture: Picture) -> dict[str, Any]:
    operands = {f"{each.role}_offset": each.offsets(element.at) for each in picture.sharings}
    offsets = {"src_offset": element.src_offset, "dst_offset": element.dst_offset}
    return {"index": element.at, **offsets, **operands}
