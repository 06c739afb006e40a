"""Each tensor's relative error, in order, as SVG."""

import html
import math
from collections.abc import Iterator
from typing import NamedTuple

from tilecast._cli.output import printable
from tilecast._compare.many.survey import Survey, error_of
from tilecast_kernels.arithmetic import ceil_div

_WIDTH, _HEIGHT = 960, 340
_LEFT, _RIGHT, _TOP, _BOTTOM = 64, 944, 44, 296
_MARGIN = 22  # Between the decades and the lines for no error and for NaN.
_DECADES = (-12, 6)
_MOST_LABELS = 9
_NAME_SHOWN = 40


class _Axes(NamedTuple):
    rows: int
    low: int  # The decades.
    high: int

    def x(self, place: int) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * (place + 0.5) / self.rows, 1)

    def y(self, error: float) -> float:
        if not 0 < error < math.inf:
            return _TOP if error else _BOTTOM
        share = (math.log10(error) - self.low) / (self.high - self.low)
        span = _BOTTOM - _TOP - 2 * _MARGIN
        return round(_BOTTOM - _MARGIN - span * min(1, max(0, share)), 1)


def escaped(text: str) -> str:
    return html.escape(printable(text))


def plot(survey: Survey) -> str:
    compared = survey.compared
    errors = {name: error_of(found) for name, found in compared.items()}
    places = {row.name: place for place, row in enumerate(survey.rows)}
    limits = {found.max_relative_error for found in compared.values()}
    limit = limits.pop() if len(limits) == 1 else None
    axes = _axes(len(survey.rows), [*errors.values(), limit or 0])
    parts = [*_grid(axes, set(errors.values())), *_markers(axes, survey, places)]
    if limit:
        parts.append(_level(axes.y(limit), "limit"))
        parts.append(_text(_LEFT + 4, axes.y(limit) - 6, "start", f"limit {limit:g}"))
    points = {name: (axes.x(places[name]), axes.y(error)) for name, error in errors.items()}
    line = " ".join(f"{x},{y}" for x, y in points.values())
    parts.append(f'<polyline class="trace" points="{line}"/>')
    size = 4 if axes.rows <= 150 else 2
    for name, (x, y) in points.items():
        # A mismatch differs in shape too, for those who cannot tell the colours apart.
        mark = f'<circle class="match" cx="{x}" cy="{y}" r="{size}"/>'
        if not compared[name].match:
            corner = f'x="{x - size:g}" y="{y - size:g}"'
            mark = f'<rect class="mismatch" {corner} width="{2 * size}" height="{2 * size}"/>'
        title = f"<title>{escaped(name)}: {errors[name]:.3g}</title>"
        parts.append(f'<a href="#row-{places[name]}">{title}{mark}</a>')
    label = 'role="img" aria-label="The relative error of each tensor"'
    return "\n".join([f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" {label}>', *parts, "</svg>"])


def _axes(rows: int, errors: list[float]) -> _Axes:
    powers = [math.log10(error) for error in errors if 0 < error < math.inf] or [-3, 0]
    least, most = _DECADES
    low = min(max(least, math.floor(min(powers))), most - 1)
    return _Axes(rows, low, max(min(most, math.ceil(max(powers))), low + 1))


def _grid(axes: _Axes, errors: set[float]) -> Iterator[str]:
    step = ceil_div(axes.high - axes.low + 1, _MOST_LABELS)
    levels = {10.0**power: f"{10.0**power:g}" for power in range(axes.low, axes.high + 1, step)}
    levels |= {error: label for error, label in ((0, "0"), (math.inf, "NaN")) if error in errors}
    for error, label in levels.items():
        yield _level(axes.y(error), "grid")
        yield _text(_LEFT - 8, axes.y(error) + 4, "end", label)
    for place in range(0, axes.rows, ceil_div(axes.rows, _MOST_LABELS)):
        yield _text(axes.x(place), _BOTTOM + 18, "middle", str(place + 1))
    yield _text((_LEFT + _RIGHT) / 2, _HEIGHT - 4, "middle", "row of the table")


def _markers(axes: _Axes, survey: Survey, places: dict[str, int]) -> Iterator[str]:
    jump = survey.largest_jump
    marked = {"first mismatch": survey.first_mismatch, "largest jump": jump and jump.name}
    if len(set(marked.values())) == 1:
        marked = {" and ".join(marked): survey.first_mismatch}
    for line, (label, name) in enumerate(marked.items()):
        if name is None:
            continue
        x, y = axes.x(places[name]), 14 + 17 * line
        yield f'<line class="marker" x1="{x}" x2="{x}" y1="{y - 10}" y2="{_BOTTOM}"/>'
        shown = name if len(name) <= _NAME_SHOWN else f"...{name[-_NAME_SHOWN:]}"
        shift, anchor = (6, "start") if x < _WIDTH / 2 else (-6, "end")
        yield _text(x + shift, y, anchor, f"{label}: {shown}")


def _level(y: float, kind: str) -> str:
    return f'<line class="{kind}" x1="{_LEFT}" x2="{_RIGHT}" y1="{y}" y2="{y}"/>'


def _text(x: float, y: float, anchor: str, text: str) -> str:
    return f'<text x="{x:g}" y="{y:g}" text-anchor="{anchor}">{escaped(text)}</text>'
