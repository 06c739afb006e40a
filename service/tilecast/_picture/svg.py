"""A picture as SVG: one drawing for each panel, which the page shows and a file puts together.

There are no style sheets or `style` attributes, which the page's security policy would block.
"""

import html
import itertools
import textwrap
from collections.abc import Iterator
from typing import NamedTuple

from tilecast._picture.colours import INK
from tilecast._picture.model import Cell, Grid, Panel, Picture
from tilecast_kernels.arithmetic import ceil_div

PANEL_WIDTH = 560
_SANS = "system-ui,-apple-system,'Segoe UI',Helvetica,Arial,sans-serif"
_MONO = "ui-monospace,SFMono-Regular,Menlo,Consolas,'Liberation Mono',monospace"
_SMALL_TEXT = 10
_CHARACTER = 0.61  # The width of a monospaced character, in font sizes.
_LABEL = 17  # The room above a grid.
_RULER = 12
_GAP = 12
_ELLIPSIS = 12
_CELL_SIZES = range(14, 7, -1)
_LEAST_CELL = 3
_GOOD_HEIGHT = 400
_TALLEST_NUMBERED = 720
_SWATCH = 16
_RULER_INK = "#0b62d0"
_WARNING_INK = "#9a6700"


class Drawing(NamedTuple):
    content: str
    width: int
    height: int
    corners: list[tuple[int, int]]  # Of each grid's first cell.

    @property
    def svg(self) -> str:
        return _root(self.content, self.width, self.height)


class Drawings(NamedTuple):
    panels: list[Drawing]
    cell: int
    legend: str


def draw(picture: Picture, width: int = PANEL_WIDTH, least_cell: int | None = None) -> Drawings:
    """Both panels with cells of one size, each within `width` if its cells can be that small."""
    panels = [panel for panel in picture.panels if panel.grids]
    room = min(((width - _margins(p)) // p.columns for p in panels), default=0)
    digits = picture.number_length
    needed = max(16, _text_width("0" * (digits or 0)) + 5)
    numbered = (
        digits is not None
        and needed <= room
        and _tallest(panels, needed, width) <= _TALLEST_NUMBERED
    )
    sizes = range(max(needed, 26), needed - 1, -1) if numbered else _CELL_SIZES
    # The largest cells that keep to a good height, or else that come closest to it.
    cell = min(
        (size for size in sizes if size <= room),
        key=lambda size: max(_GOOD_HEIGHT, _tallest(panels, size, width)),
        default=max(room, _LEAST_CELL),
    )
    cell = max(cell, least_cell or 0)
    drawings = [_panel(panel, cell, numbered, width) for panel in picture.panels]
    rulers = any(map(_room_for_rulers, panels))
    legend = picture.legend(numbered, "Hatched cells", "Dotted cells", rulers=rulers)
    return Drawings(drawings, cell, legend)


def draw_key(picture: Picture, width: int) -> Drawing:
    """Each colour with the value that its elements share. For a picture that has a key."""
    across = _SWATCH + 2 * _GAP + max(_text_width(caption, 11) for _, caption in picture.key)
    per_line, down = max(1, width // across), _SWATCH + 4
    parts, corners = [], []
    for number, (swatch, caption) in enumerate(picture.key):
        x, y = number % per_line * across, number // per_line * down
        corners.append((x, y))
        parts += [
            _tag("rect", x=x, y=y, width=_SWATCH, height=_SWATCH, fill=swatch.colour),
            _text(swatch.letter, x + _SWATCH / 2, y + 12, text_anchor="middle", fill=INK),
            _text(caption, x + _SWATCH + 6, y + 12, font_size=11),
        ]
    height = ceil_div(len(corners), per_line) * down
    return Drawing("".join(parts), min(per_line, len(corners)) * across, height, corners)


def as_svg(picture: Picture) -> str:
    """A whole file. It brings its own background, and so reads the same on any page."""
    drawings = draw(picture)
    # The offset and what it needs; the stored index would only repeat it.
    formulas = [[f for f in p.formula if not f.startswith("index")] for p in picture.panels]
    x = edge = 20
    between, top = 44, 64 + 16 * max(map(len, formulas))
    parts = []
    for panel, drawing, formula in zip(picture.panels, drawings.panels, formulas, strict=True):
        if panel is picture.dst:
            arrow = f"M{x - between + 8} 25h24m-7-6l7 6l-7 6"
            parts.append(_tag("path", d=arrow, fill="none", stroke="currentColor", stroke_width=2))
        parts.append(_text(panel.title, x, 30, font_size=15, font_weight=700))
        lines = [panel.summary, *formula]
        parts += [_text(line, x, 50 + 16 * n, font_size=12) for n, line in enumerate(lines)]
        parts.append(_tag("g", drawing.content, transform=f"translate({x} {top})"))
        widths = [_text_width(line, 12) for line in lines]
        x += max(drawing.width, _text_width(panel.title, 15), *widths) + between
    width = x - between + edge
    y = top + max(drawing.height for drawing in drawings.panels) + 22
    changes = [f"{name}: {text}" for name, text in picture.changes]
    width = max([width, *(_text_width(line, 12) + 2 * edge for line in changes)])
    for line in changes:
        parts.append(_text(line, edge, y, font_size=12))
        y += 18
    if picture.key:
        key = draw_key(picture, width - 2 * edge)
        parts.append(_tag("g", key.content, transform=f"translate({edge} {y - 8})"))
        y += key.height + 8
    notes = " ".join(filter(None, (picture.window_note, drawings.legend)))
    paragraphs: list[tuple[str, dict[str, object]]] = [(notes, {"opacity": 0.8})]
    paragraphs += [(f"Warning: {warning}", {"fill": _WARNING_INK}) for warning in picture.warnings]
    for paragraph, look in paragraphs:
        for line in textwrap.wrap(paragraph, int((width - 2 * edge) / 7)):
            parts.append(_text(line, edge, y, font_size=13, font_family=_SANS, **look))
            y += 18
    card = {"x": 0.5, "y": 0.5, "width": width - 1, "height": y - 1, "rx": 10}
    head = [
        _tag("title", html.escape(f"{picture.src.title} to {picture.dst.title}")),
        _tag("rect", None, **card, fill="#fff", stroke="#d1d9e0"),
    ]
    return _root("\n".join(["", *head, *parts, ""]), width, y, color="#1f2328") + "\n"


def _root(content: str, width: int, height: int, **attributes: object) -> str:
    return _tag(
        "svg",
        content,
        xmlns="http://www.w3.org/2000/svg",
        width=width,
        height=height,
        viewBox=f"0 0 {width} {height}",
        font_family=_MONO,
        font_size=_SMALL_TEXT,
        fill="currentColor",
        **attributes,
    )


def _tag(name: str, content: str | None = None, **attributes: object) -> str:
    listed = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{_attribute(value)}"'
        for key, value in attributes.items()
    )
    return f"<{name}{listed}/>" if content is None else f"<{name}{listed}>{content}</{name}>"


def _attribute(value: object) -> str:
    return f"{value:g}" if isinstance(value, float) else html.escape(str(value))


def _text(text: str, x: float, y: float, **attributes: object) -> str:
    return _tag("text", html.escape(text), x=x, y=y, **attributes)


def _text_width(text: str, size: int = _SMALL_TEXT) -> int:
    return round(len(text) * size * _CHARACTER + 0.5)


def _left_margin(panel: Panel) -> int:
    texts = [str(panel.grids[-1].rows[-1][0].offset)]
    texts += [grid.column_ruler.axis for grid in panel.grids if grid.column_ruler]
    return max(map(_text_width, texts)) + 5 + _ELLIPSIS * panel.columns_cut[0]


def _margins(panel: Panel) -> int:
    rulers = [grid.row_ruler for grid in panel.grids if grid.row_ruler]
    texts = [str(text) for ruler in rulers for text in (ruler.axis, *ruler.marks.values())]
    right = max((_text_width(text) + 4 for text in texts), default=0)
    return _left_margin(panel) + _ELLIPSIS * panel.columns_cut[1] + right + 2


def _room_for_rulers(panel: Panel) -> int:
    return _RULER * any(grid.row_ruler or grid.column_ruler for grid in panel.grids)


def _slots(panel: Panel, cell: int, width: int) -> tuple[int, int, int]:
    """The room that each grid takes, across and down, and how many go on a line."""
    labels = max(_text_width(grid.label) for grid in panel.grids)
    across = max(_margins(panel) + panel.columns * cell, _left_margin(panel) + labels) + _GAP
    down = _LABEL * bool(labels) + _room_for_rulers(panel) + len(panel.grids[0].rows) * cell + _GAP
    count = len(panel.grids)
    lines = ceil_div(count, max(1, (width + _GAP) // across))
    return across, down + _ELLIPSIS * sum(panel.rows_cut), ceil_div(count, lines)


def _tallest(panels: list[Panel], cell: int, width: int) -> int:
    slots = ((len(panel.grids), *_slots(panel, cell, width)) for panel in panels)
    return max((ceil_div(count, per_line) * down for count, _, down, per_line in slots), default=0)


def _panel(panel: Panel, cell: int, numbered: bool, width: int) -> Drawing:
    if not panel.grids:
        return Drawing("", 1, 1, [])
    across, down, per_line = _slots(panel, cell, width)
    above = _LABEL * any(grid.label for grid in panel.grids) + _ELLIPSIS * panel.rows_cut[0] + 2
    above += _room_for_rulers(panel)
    corners = [
        (_left_margin(panel) + number % per_line * across, above + number // per_line * down)
        for number in range(len(panel.grids))
    ]
    parts = list(_patterns(panel))
    for grid, (x, y) in zip(panel.grids, corners, strict=True):
        content = [*_fills(grid, cell, panel.role), *_margin_marks(panel, grid, cell)]
        if rulers := "".join(_rulers(panel, grid, cell)):
            content.append(_tag("g", rulers, class_="rulers", fill=_RULER_INK))
        if numbered:
            content.append(_numbers(grid, cell))
        else:
            content += _letters(grid, cell)
            if grid is panel.grids[0] and not any(panel.columns_cut):
                content += _reading_order(grid, cell)
        parts.append(_tag("g", "".join(content), transform=f"translate({x} {y})"))
    lines = ceil_div(len(corners), per_line)
    return Drawing("\n".join(parts), per_line * across - _GAP, lines * down - _GAP + 4, corners)


def _patterns(panel: Panel) -> Iterator[str]:
    def pattern(name: str, content: str, size: int) -> str:
        tile = {"width": size, "height": size, "patternUnits": "userSpaceOnUse"}
        return _tag("pattern", content, id=f"{panel.role}-{name}", **tile)

    hatch = _tag("rect", width=8, height=8, opacity=0.06)
    hatch += _tag("path", d="M-1 1l2-2M0 8l8-8M7 9l2-2", stroke="currentColor", opacity=0.2)
    yield pattern("padding", hatch, 8)
    if panel.gaps:
        yield pattern("gap", _tag("rect", x=1, y=1, width=1.5, height=1.5, opacity=0.45), 4)


def _fill(cell: Cell, role: str) -> str:
    if cell.element:
        return cell.element.colour
    return f"url(#{role}-{'gap' if cell.is_gap else 'padding'})"


def _fills(grid: Grid, cell: int, role: str) -> Iterator[str]:
    """One path for each colour, and the lines between cells over them."""
    paths: dict[str, str] = {}
    for y, row in enumerate(grid.rows):
        x = 0
        for fill, run in itertools.groupby(row, lambda place: _fill(place, role)):
            length = len(list(run)) * cell
            paths[fill] = paths.get(fill, "") + f"M{x} {y * cell}h{length}v{cell}h-{length}z"
            x += length
    yield from (_tag("path", d=path, fill=fill) for fill, path in paths.items())
    width, height = len(grid.rows[0]) * cell, len(grid.rows) * cell
    seams = [f"M{x} 0v{height}" for x in range(cell, width, cell)]
    seams += [f"M0 {y}h{width}" for y in range(cell, height, cell)]
    weight = 1.5 if cell >= 16 else 0.5
    yield _tag("path", d="".join(seams), class_="seams", stroke="#fff", stroke_width=weight)
    yield _tag("rect", width=width, height=height, fill="none", stroke="currentColor", opacity=0.55)


def _margin_marks(panel: Panel, grid: Grid, cell: int) -> Iterator[str]:
    """The label, the rows' offsets, and dots where memory goes on."""
    width, height = len(grid.rows[0]) * cell, len(grid.rows) * cell
    if grid.label:
        yield _text(grid.label, 0, -6 - _ELLIPSIS * panel.rows_cut[0] - _room_for_rulers(panel))
    every = next(step for step in (1, 2, 4, 8) if step * cell >= _SMALL_TEXT + 3)
    offsets = (
        _text(str(row[0].offset), -4 - _ELLIPSIS * panel.columns_cut[0], (y + 0.5) * cell + 3.5)
        for y, row in enumerate(grid.rows)
        if y % every == 0
    )
    yield _tag("g", "".join(offsets), text_anchor="end", opacity=0.7)
    ends = [f"M{x} {height / 2:g}h8" for x in (-11, width + 4)]
    ends += [f"M{width / 2:g} {y}v8" for y in (-11, height + 4)]
    if dots := "".join(itertools.compress(ends, (*panel.columns_cut, *panel.rows_cut))):
        yield _tag("path", d=dots, stroke="currentColor", stroke_width=1.5, stroke_dasharray=1.5)


def _rulers(panel: Panel, grid: Grid, cell: int) -> Iterator[str]:
    """Indices above the columns and to the right of the rows, each line headed by its axis."""
    top = -4 - _ELLIPSIS * panel.rows_cut[0]
    if ruler := grid.column_ruler:
        yield _text(ruler.axis, -4, top, text_anchor="end")
        room = _text_width(str(max(ruler.marks.values()))) + 6
        for x, index in ruler.spaced(ceil_div(room, cell)).items():
            yield _text(str(index), (x + 0.5) * cell, top, text_anchor="middle")
    if ruler := grid.row_ruler:
        right = len(grid.rows[0]) * cell + 4 + _ELLIPSIS * panel.columns_cut[1]
        yield _text(ruler.axis, right, top)
        for y, index in ruler.spaced(ceil_div(_SMALL_TEXT + 3, cell)).items():
            yield _text(str(index), right, (y + 0.5) * cell + 3.5)


def _numbers(grid: Grid, cell: int) -> str:
    numbers = (
        _text(str(element.src_offset), (x + 0.5) * cell, (y + 0.5) * cell + 3.5)
        for y, row in enumerate(grid.rows)
        for x, place in enumerate(row)
        if (element := place.element)
    )
    return _tag("g", "".join(numbers), text_anchor="middle", fill=INK)


def _letters(grid: Grid, cell: int) -> Iterator[str]:
    """On each patch that is one solid rectangle, with room for it."""
    patches: dict[str, list[tuple[int, int]]] = {}
    for y, row in enumerate(grid.rows):
        for x, place in enumerate(row):
            if element := place.element:
                patches.setdefault(element.letter, []).append((x, y))
    for letter, places in patches.items():
        (left, top), (right, bottom) = places[0], places[-1]
        across, down = right - left + 1, bottom - top + 1
        size = min(24, across * cell, down * cell)
        if across * down == len(places) and size >= _SMALL_TEXT:
            middle = (left + across / 2) * cell, (top + down / 2) * cell + round(size * 0.35)
            yield _text(
                letter, *middle, font_size=size, font_weight=700, text_anchor="middle", fill=INK
            )


def _reading_order(grid: Grid, cell: int) -> Iterator[str]:
    """An arrow that follows memory through the first rows, where a plain patch has room."""
    corner = {cell.element and cell.element.letter for row in grid.rows[:12] for cell in row[:8]}
    if len(grid.rows) >= 12 and len(grid.rows[0]) >= 8 and len(corner) == 1 and None not in corner:
        length = (len(grid.rows[0]) - 1) * cell
        path = f"M{cell / 2:g} {cell / 2:g}" + f"h{length}l-{length} {cell}" * 2
        path += f"h{length // 2}m-5-3l5 3l-5 3"
        yield _tag("path", d=path, fill="none", stroke=INK, stroke_linejoin="round", opacity=0.8)
