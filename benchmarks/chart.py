"""A bar chart of speeds as shares of a memory copy."""

from html import escape
from pathlib import Path

COLOURS = {"tilecast": "#0b6bcb", "oneDNN": "#e08a1e", "PyTorch": "#8a6bbe", "NumPy": "#8b949e"}
LEFT, TOP, SCALE, BAR, ROW = 370, 50, 300, 7, 38


def _text(x, y, text, anchor="start"):
    return f'<text x="{x:.0f}" y="{y}" text-anchor="{anchor}">{escape(text)}</text>'


def draw(shares, path):
    """`shares` maps each case's label to each contender's share."""
    width = LEFT + 50 + round(SCALE * max(1.5, *(max(row.values()) for row in shares.values())))
    bottom = TOP + ROW * len(shares)
    parts = [f'<rect width="{width}" height="{bottom + 26}" fill="#fff"/>']
    for index, (name, colour) in enumerate(COLOURS.items()):
        x = LEFT + 90 * index
        parts.append(f'<rect x="{x}" y="14" width="10" height="10" fill="{colour}"/>')
        parts.append(_text(x + 14, 23, name))
    for index, (label, row) in enumerate(shares.items()):
        y = TOP + ROW * index
        parts.append(_text(LEFT - 8, y + 17, label, "end"))
        parts.append(_text(LEFT + SCALE * row["tilecast"] + 4, y + 8, f"{row['tilecast']:.2f}"))
        parts += [
            f'<rect x="{LEFT}" y="{y + BAR * place}" width="{SCALE * row[name]:.0f}" '
            f'height="{BAR - 1}" fill="{colour}"/>'
            for place, (name, colour) in enumerate(COLOURS.items())
            if name in row
        ]
    copy = LEFT + SCALE
    parts.append(f'<path d="M{copy} {TOP - 10}V{bottom}" stroke="#222" stroke-dasharray="3"/>')
    parts.append(_text(copy, bottom + 15, "speed of a memory copy", "middle"))
    Path(path).write_text(
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {bottom + 26}" '
        f'width="{width}" font-family="sans-serif" font-size="11" fill="#222">\n'
        + "\n".join(parts)
        + "\n</svg>\n"
    )
