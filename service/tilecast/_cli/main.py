"""The entry point. A command imports what is slow to load inside its function."""

import io
import os
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from tilecast._cli.compare import compare
from tilecast._cli.convert import convert
from tilecast._cli.doctor import doctor
from tilecast._cli.explain import explain
from tilecast._cli.formats import formats
from tilecast._cli.inspect import inspect
from tilecast._cli.output import describe, forget_warnings, say, say_json
from tilecast._cli.pack import pack, unpack
from tilecast._cli.quantize import dequantize, quantize
from tilecast._cli.serve import FORWARDING, serve
from tilecast._errors import TilecastError, to_problem, with_context
from tilecast._executable import never_compile_small_programs
from tilecast._version import __version__

REFUSED = 2  # As for a usage error. 1 is for a check that ran and failed.

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
_ON_FILES = convert, inspect, compare, pack, unpack, quantize, dequantize
for command in (*_ON_FILES, explain, formats, serve, doctor):
    app.command(**(FORWARDING if command is serve else {}))(command)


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


def main(arguments: Sequence[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A name may not fit the terminal.
    forget_warnings()
    never_compile_small_programs()
    try:
        app(arguments, prog_name="tilecast")
    except Exception as error:
        if os.environ.get("TILECAST_DEBUG"):
            raise
        refusal = with_context(_as_refusal(error), "run the command")
        say(*describe(refusal), err=True)
        if "--json" in arguments:
            say_json(to_problem(refusal))
        sys.exit(REFUSED)


def _as_refusal(error: Exception) -> TilecastError:
    if isinstance(error, TilecastError):
        return error
    if isinstance(error, MemoryError):
        return TilecastError("too_large", "The memory ran out.", component="memory", limit=None)
    if isinstance(error, OSError):  # Such as a full disk behind the standard output.
        return TilecastError("io_error", f"{error}.", component="command", path=error.filename)
    return TilecastError(
        "internal",
        f"The command failed, through no fault of its input: {error!r}.",
        component="command",
        hint="Run it with TILECAST_DEBUG=1 for a traceback, and please report that.",
    )
