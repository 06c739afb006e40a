"""`tilecast doctor`."""

import typer

from tilecast._dispatch import BACKENDS, unavailable_reason


def doctor() -> None:
    """Say which backends can run here, and why the others cannot."""
    for name in BACKENDS:
        typer.echo(f"{name}: {unavailable_reason(name) or 'available'}")
