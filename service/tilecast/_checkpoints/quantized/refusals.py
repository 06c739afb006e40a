"""The ways in which a checkpoint is refused."""

from typing import Any

from tilecast._errors import Code, TilecastError

_READING = "read a quantised checkpoint"


def inconsistent(fault: str, hint: str | None = None, *, place: str) -> TilecastError:
    """It contradicts itself."""
    return TilecastError(
        "invalid_file", fault, component="checkpoint", operation=_READING, hint=hint, place=place
    )


def not_understood(fault: str, hint: str | None = None, **fields: Any) -> TilecastError:
    """It may be sound, but to go on would be to guess."""
    return TilecastError(
        "not_implemented", fault, component="checkpoint", operation=_READING, hint=hint, **fields
    )


def unquantizable(code: Code, fault: str, hint: str | None, **fields: Any) -> TilecastError:
    return TilecastError(
        code, fault, component="checkpoint", operation="quantise", hint=hint, **fields
    )
