"""The standard input and output, where a command is given `-` for a file."""

import itertools
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from tilecast._buffers import Array
from tilecast._errors import TilecastError
from tilecast._files import disk

NAME = "-"
INPUT, OUTPUT = Path("stdin"), Path("stdout")  # As messages name them.


def read_input() -> bytes:
    if sys.stdin is None or sys.stdin.isatty():
        raise _not_a_pipe("IN", "input", "Pipe a file into the command, or name one.")
    with disk.accessing(INPUT, "read"):
        return sys.stdin.buffer.read()


def check_output() -> None:
    if sys.stdout is None or sys.stdout.isatty():
        raise _not_a_pipe("OUT", "output", "Pipe the result into a command, or name a file.")


def write_output(header: bytes, chunks: Iterator[Array], advance: Callable[[int], object]) -> None:
    """The first tensor is converted before a byte is sent, so that its refusal sends none."""
    first = list(itertools.islice(chunks, 1))
    with disk.accessing(OUTPUT, "write"):
        _send(memoryview(header), advance)
        for chunk in itertools.chain(first, chunks):
            _send(chunk.data, advance)
        sys.stdout.buffer.flush()


def _send(data: memoryview, advance: Callable[[int], object]) -> None:
    while data:  # An unbuffered stream may take only a part.
        count = sys.stdout.buffer.write(data)
        advance(count)
        data = data[count:]


def _not_a_pipe(parameter: str, what: str, hint: str) -> TilecastError:
    return TilecastError(
        "invalid_request",
        f"{parameter} is -, but the standard {what} is a terminal or is closed.",
        component="files",
        operation=f"open the standard {what}",
        hint=hint,
        parameter=parameter,
    )
