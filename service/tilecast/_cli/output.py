"""What commands print. A file's text is never markup, and cannot steer the terminal."""

import contextlib
import json
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import typer

from tilecast._errors import TilecastError
from tilecast._warnings import TilecastWarning, warning_document

_BAR_FROM_BYTES = 1 << 26
_BAR_FROM_FILES = 100
_WIDEST_COLUMN = 72
_warned: dict[tuple[str, str], TilecastWarning] = {}


def printable(text: str) -> str:
    return (
        text
        if text.isprintable()
        else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
    )


def say(*lines: str, err: bool = False) -> None:
    typer.echo("\n".join(map(printable, lines)), err=err)


def describe(error: TilecastError) -> list[str]:
    """The words of the service's problem document."""
    where = ": ".join(filter(None, (error.component, error.operation)))
    lines = [f"error: {error.code}: {error.detail}", f"  in {where}"]
    if (path := getattr(error, "path", None)) and path not in error.detail:
        rule = getattr(error, "place", "")
        lines.append(f"  file: {path}{f', {rule}' if rule.startswith('rule ') else ''}")
    if (tensor := getattr(error, "tensor", None)) is not None:
        lines.append(f"  tensor: {tensor} (index {getattr(error, 'index', '?')})")
    if error.hint:
        lines.append(f"  hint: {error.hint}")
    return lines


def warn(*warnings: TilecastWarning) -> None:
    """Say each once in a command, and keep it for `say_report`."""
    for warning in warnings:
        key = warning.code, warning.detail
        if key not in _warned:
            _warned[key] = warning
            hint = [f"  hint: {warning.hint}"] if warning.hint else []
            say(f"warning: {warning.detail}", *hint, err=True)


def forget_warnings() -> None:
    _warned.clear()


def say_report(document: dict[str, Any]) -> None:
    """A command's `--json` result, with the warnings that it has given."""
    say_json({**document, "warnings": list(map(warning_document, _warned.values()))})


def say_json(document: object) -> None:
    typer.echo(json.dumps(_strict(document), allow_nan=False))


def _strict(value: Any) -> Any:
    """JSON has no NaN, infinity or complex number. Python's and JavaScript's floats read these."""
    if isinstance(value, dict):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, complex):
        value = value.real, value.imag
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value


def say_table(headings: Sequence[str], rows: Sequence[Sequence[str]], right: int = 0) -> None:
    """One line for each row, never wrapped or cut. The last `right` columns hold numbers."""
    cells = [list(map(printable, row)) for row in (headings, *rows)]
    columns = [
        _aligned(column, to_right=place >= len(headings) - right)
        for place, column in enumerate(zip(*cells, strict=True))
    ]
    lines = ["  ".join(row).rstrip() for row in zip(*columns, strict=True)]
    typer.secho(lines[0], bold=True)
    if rows:
        typer.echo("\n".join(lines[1:]))


def _aligned(column: Sequence[str], *, to_right: bool) -> list[str]:
    from rich.cells import cell_len  # A Chinese character takes two places.

    widths = list(map(cell_len, column))
    widest = min(_WIDEST_COLUMN, max(widths))
    gaps = (" " * (widest - width) for width in widths)
    return [gap + cell if to_right else cell + gap for cell, gap in zip(column, gaps, strict=True)]


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


@contextlib.contextmanager
def progress(what: str, nbytes: int, files: int = 1) -> Iterator[Callable[[int], object]]:
    """A bar on a terminal, for long work. It gives the function that advances it."""
    if (nbytes < _BAR_FROM_BYTES and files < _BAR_FROM_FILES) or not sys.stderr.isatty():
        yield lambda count: None
        return
    from rich import progress as bars
    from rich.console import Console

    columns = what, bars.BarColumn(), bars.DownloadColumn(), bars.TransferSpeedColumn()
    console = Console(stderr=True)
    with bars.Progress(
        *columns, bars.TimeRemainingColumn(), console=console, transient=True
    ) as bar:
        task = bar.add_task(what, total=nbytes)
        yield lambda count: bar.advance(task, count)
