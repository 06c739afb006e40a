"""The entry point. A command imports what is slow to load inside its function."""

import sys
from typing import Annotated

import typer

from tilecast._cli.doctor import doctor
from tilecast._cli.serve import serve
from tilecast._errors import TilecastError
from tilecast._version import __version__

REFUSED = 2  # As for a usage error. 1 is for a check that ran and failed.

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command()(serve)
app.command()(doctor)


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"tilecast {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Convert tensors between memory layouts and dtypes."""


def describe(error: TilecastError) -> str:
    """The words of the service's problem document, with control characters made harmless."""
    where = ": ".join(filter(None, (error.component, error.operation)))
    lines = [f"error: {error.code}: {error.detail}", f"  in {where}"]
    if (tensor := getattr(error, "tensor", None)) is not None:
        lines.append(f"  tensor: {tensor} (index {getattr(error, 'index', '?')})")
    if error.hint:
        lines.append(f"  hint: {error.hint}")
    return "\n".join("".join(c if c.isprintable() else repr(c)[1:-1] for c in x) for x in lines)


def main() -> None:
    try:
        app(prog_name="tilecast")
    except TilecastError as error:
        typer.echo(describe(error), err=True)
        sys.exit(REFUSED)
