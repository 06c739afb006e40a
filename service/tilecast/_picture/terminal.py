"""A picture as text. Numbers or letters carry the meaning, so it reads without colour too."""

import textwrap
from collections.abc import Iterator

from rich.text import Text

from tilecast._picture.colours import INK
from tilecast._picture.model import Grid, Panel, Picture, Swatch

_GAP = 3
_MORE = "~"


def as_text(picture: Picture, width: int) -> Iterator[Text]:
    """Lines, within `width` unless a formula or a row of one-letter cells is longer."""
    yield from _facts(picture)
    panels = [panel for panel in picture.panels if panel.grids]
    room = min(((width - _margins(p)) // p.columns for p in panels), default=0)
    digits = picture.number_length
    numbered = digits is not None and digits < room
    # Letters two columns wide make square cells, and are taken where they cost no more lines.
    cells = [(digits or 0) + 1] if numbered else [2, 1] if room >= 2 else [1]
    yield from min((list(_maps(panels, cell, numbered, width)) for cell in cells), key=len)
    yield Text()
    if picture.key:
        yield from _flow([[_swatch(*entry)] for entry in picture.key], width)
        yield Text()
    window = (
        picture.window_note
        and f"{picture.window_note} Memory goes on at {_MORE}; --at moves the window."
    )
    for note in filter(None, (window, picture.legend(numbered, "Dots", "Dashes"))):
        yield from (Text(line, "dim") for line in textwrap.wrap(note, width))


def _facts(picture: Picture) -> Iterator[Text]:
    margin = max(len(name) for name in ("backend", *dict(picture.changes))) + 2

    def fact(name: str, text: str, style: str = "") -> Text:
        return Text.assemble((name.ljust(margin), "dim"), (text, style))

    yield fact("axes", picture.extents)
    for panel in picture.panels:
        yield fact(panel.role, panel.title, "bold") + Text(f": {panel.summary}")
        yield from (fact("", line) for line in panel.formula)
    yield from (fact(name, text) for name, text in picture.changes)
    yield fact("backend", picture.backend_note)


def _swatch(swatch: Swatch, caption: str) -> Text:
    return Text.assemble((f" {swatch.letter} ", f"{INK} on {swatch.colour}"), f" {caption}")


def _maps(panels: list[Panel], cell: int, numbered: bool, width: int) -> Iterator[Text]:
    for panel in panels:
        yield Text()
        yield Text(f"{panel.role} memory", "bold")
        yield from _flow([_grid(panel, grid, cell, numbered) for grid in panel.grids], width)


def _offset_length(panel: Panel) -> int:
    return len(str(panel.grids[-1].rows[-1][0].offset))


def _margins(panel: Panel) -> int:
    return _offset_length(panel) + 2 + sum(panel.columns_cut)


def _grid(panel: Panel, grid: Grid, cell: int, numbered: bool) -> list[Text]:
    margin = _offset_length(panel)
    before, after = (_MORE * cut for cut in panel.columns_cut)
    lines = [Text(grid.label)] if any(other.label for other in panel.grids) else []
    more = Text(_MORE.rjust(margin), "dim")
    lines += [more] * panel.rows_cut[0]
    for row in grid.rows:
        line = Text.assemble((f"{row[0].offset:>{margin}}: {before}", "dim"))
        for place in row:
            if element := place.element:
                mark = str(element.src_offset) if numbered else element.letter
                line.append(mark.rjust(cell), f"{INK} on {element.colour}")
            else:
                line.append(("-" if place.is_gap else ".").rjust(cell), "dim")
        lines.append(line.append(after, "dim"))
    return lines + [more] * panel.rows_cut[1]


def _flow(grids: list[list[Text]], width: int) -> Iterator[Text]:
    across = max(len(line) for grid in grids for line in grid) + _GAP
    per_line = max(1, (width + _GAP) // across)
    for start in range(0, len(grids), per_line):
        for *first, last in zip(*grids[start : start + per_line], strict=True):
            yield Text().join([*(part + " " * (across - len(part)) for part in first), last])
