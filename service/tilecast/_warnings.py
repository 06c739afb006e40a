"""What is legal but almost surely a mistake. It still runs, and says so once."""

import sys
import warnings
from collections.abc import Iterable, Mapping
from typing import Any


class TilecastWarning(UserWarning):
    """`code` says which kind, `detail` what was seen, and `hint` what to do."""

    def __init__(self, code: str, detail: str, hint: str | None = None) -> None:
        super().__init__(code, detail, hint)
        self.code = code
        self.detail = detail
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.detail} {self.hint}" if self.hint else self.detail


def warning_document(warning: TilecastWarning) -> dict[str, str]:
    hint = {"hint": warning.hint} if warning.hint else {}
    return {"code": warning.code, "detail": warning.detail, **hint}


def warning_from(document: Mapping[str, Any]) -> TilecastWarning:
    return TilecastWarning(document["code"], document["detail"], document.get("hint"))


def warn_caller(found: Iterable[TilecastWarning]) -> None:
    """Issue each warning against the line that called into tilecast."""
    for warning in found:
        level, frame = 1, sys._getframe()
        while frame.f_back and frame.f_globals.get("__name__", "").startswith("tilecast."):
            level, frame = level + 1, frame.f_back
        # A copy, since a filter may raise it, and plans share theirs.
        warnings.warn(TilecastWarning(*warning.args), stacklevel=level)
