"""Shapes as users write them."""

import math
import operator
import re
from collections.abc import Sequence
from typing import Any

from tilecast._errors import TilecastError, invalid_parameter, quote

Shape = tuple[int, ...]
ShapeLike = Sequence[int] | str | int
UNKNOWN = -1
MAX_RANK = 12
MAX_STORED_RANK = 32
MAX_SIZE = 2**63 - 65  # The largest whose Ascend padding still fits in 64 bits.

_EXTENT = re.compile(r"[-+]?[0-9]{1,30}")
_SEPARATOR = re.compile(r"\s*[,xX\N{MULTIPLICATION SIGN}]\s*|\s+")
_MAX_TEXT = 1024


def parse_shape(value: ShapeLike, parameter: str) -> Shape:
    shape = _read_text(value, parameter) if isinstance(value, str) else _read(value, parameter)
    if len(shape) > MAX_STORED_RANK:
        raise invalid_parameter(
            parameter, f"{parameter} has {len(shape)} extents; the limit is {MAX_STORED_RANK}."
        )
    if any(extent < UNKNOWN for extent in shape):
        raise invalid_parameter(
            parameter,
            f"{parameter} has a negative extent.",
            "Give every extent. A plan also takes -1 for one that is unknown.",
        )
    check_size(shape, 1, parameter)
    return shape


def _read_text(text: str, parameter: str) -> Shape:
    inner = text.strip()
    if inner[:1] + inner[-1:] in ("()", "[]"):
        inner = inner[1:-1].strip()
    if not inner:
        return ()
    parts = _SEPARATOR.split(inner[:_MAX_TEXT].removesuffix(",").rstrip())
    if len(inner) > _MAX_TEXT or not all(_EXTENT.fullmatch(part) for part in parts):
        raise _not_a_shape(text, parameter)
    return tuple(int(part) for part in parts)


def _read(value: Any, parameter: str) -> Shape:
    try:
        extents = list(value) if hasattr(value, "__len__") else [value]
        if isinstance(value, bytes | set | dict) or any(isinstance(e, bool) for e in extents):
            raise _not_a_shape(value, parameter)
        return tuple(operator.index(extent) for extent in extents)
    except TypeError:
        raise _not_a_shape(value, parameter) from None


def _not_a_shape(value: object, parameter: str) -> TilecastError:
    return invalid_parameter(
        parameter, f"{parameter} {quote(value)} is not a shape.", "Write it like 1,3,224,224."
    )


def check_size(shape: Shape, itemsize: int, what: str) -> None:
    """Zero extents are left out, since NumPy refuses such a shape for an empty array too."""
    if math.prod([extent for extent in shape if extent > 0]) * itemsize > MAX_SIZE:
        raise TilecastError(
            "too_large", f"The size of {what} does not fit in 64 bits.", limit=MAX_SIZE
        )


def show_shape(shape: Shape) -> str:
    return f"({','.join(map(str, shape))})"


def shapes_agree(left: Shape, right: Shape) -> bool:
    return len(left) == len(right) and all(
        a == b or UNKNOWN in (a, b) for a, b in zip(left, right, strict=True)
    )


def merge_shapes(left: Shape, right: Shape) -> Shape:
    """All that two agreeing shapes know."""
    return tuple(b if a == UNKNOWN else a for a, b in zip(left, right, strict=True))


def squeezed(shape: Shape) -> Shape:
    return tuple(extent for extent in shape if extent != 1)


def product(extents: Sequence[int]) -> int:
    return UNKNOWN if UNKNOWN in extents else math.prod(extents)


def shape_mismatch(
    detail: str, expected: Shape, actual: Shape, hint: str | None = None
) -> TilecastError:
    return TilecastError(
        "shape_mismatch", detail, hint=hint, expected=list(expected), actual=list(actual)
    )
