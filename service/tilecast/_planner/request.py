"""The vocabulary that Python calls, queries and flags share, and the checks that need no shape."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from tilecast._dtypes import DTypeLike, dtype_spelling, parse_dtype
from tilecast._errors import TilecastError, invalid_parameter, quote, with_context
from tilecast._layouts.model import Layout
from tilecast._layouts.parse import parse_format
from tilecast._planner.axes import match_axes
from tilecast._shapes import Shape, ShapeLike, parse_shape
from tilecast_kernels.dtypes import DTYPES, DType

ROUNDINGS = ("trunc", "nearest")
OVERFLOWS = ("default", "saturate", "ieee", "error")
_SHOWN_NAME = 64
_READING = "read the request"


class Request(NamedTuple):
    """Hashable, with shapes read and names as the caller spelled them."""

    src_format: str | None = None
    dst_format: str | None = None
    src_dtype: str | None = None
    dst_dtype: str | None = None
    src_shape: Shape | None = None
    dst_shape: Shape | None = None
    logical_shape: Shape | None = None
    rounding: str | None = None
    overflow: str | None = None

    @property
    def operation(self) -> str:
        if self.src_format is not None or self.dst_format is not None:
            src, dst = self.src_format or "?", self.dst_format or self.src_format or "?"
            if src != dst or self.dst_dtype is None:
                return f"{_shown(src)} to {_shown(dst)}"
        if self.src_dtype is None and self.dst_dtype is None:
            return _READING
        return self.cast_operation

    @property
    def cast_operation(self) -> str:
        source = "" if self.src_dtype is None else f"{_shown(self.src_dtype)} "
        return f"cast {source}to {_shown(self.dst_dtype or self.src_dtype or '?')}"


def _shown(name: str) -> str:
    return name if name.isprintable() and len(name) <= _SHOWN_NAME else quote(name)


def make_request(
    src_format: str | None = None,
    dst_format: str | None = None,
    *,
    src_dtype: DTypeLike | None = None,
    dst_dtype: DTypeLike | None = None,
    src_shape: ShapeLike | None = None,
    dst_shape: ShapeLike | None = None,
    logical_shape: ShapeLike | None = None,
    rounding: str | None = None,
    overflow: str | None = None,
) -> Request:
    texts = {
        "src_format": src_format,
        "dst_format": dst_format,
        "rounding": rounding,
        "overflow": overflow,
    }
    try:
        for parameter, text in texts.items():
            if text is not None and not isinstance(text, str):
                raise invalid_parameter(parameter, f"{parameter} must be text, not {quote(text)}.")
        return Request(
            src_format,
            dst_format,
            None if src_dtype is None else dtype_spelling(src_dtype, "src_dtype"),
            None if dst_dtype is None else dtype_spelling(dst_dtype, "dst_dtype"),
            None if src_shape is None else parse_shape(src_shape, "src_shape"),
            None if dst_shape is None else parse_shape(dst_shape, "dst_shape"),
            None if logical_shape is None else parse_shape(logical_shape, "logical_shape"),
            rounding,
            overflow,
        )
    except TilecastError as error:
        with_context(error, _READING)
        raise


@contextlib.contextmanager
def describing(request: Request) -> Iterator[None]:
    """Say in any refusal what was being done."""
    try:
        yield
    except TilecastError as error:
        names_the_pair = error.code in ("unsupported_transfer", "not_implemented")
        pair = {
            "src_format": request.src_format or "ND",
            "dst_format": request.dst_format or request.src_format or "ND",
            "src_dtype": request.src_dtype,
            "dst_dtype": request.dst_dtype or request.src_dtype,
        }
        with_context(error, request.operation, **(pair if names_the_pair else {}))
        raise


def read_layouts(request: Request) -> tuple[Layout, Layout | None]:
    """The target is None where it is to be the source's own layout."""
    if request.src_format is None and request.dst_format is not None:
        parse_format(request.dst_format, "dst_format")
        raise invalid_parameter(
            "src_format",
            "dst_format is given without src_format, and a layout is never guessed.",
            "Give src_format; ND is a plain array with unnamed axes.",
        )
    src = parse_format("ND" if request.src_format is None else request.src_format, "src_format")
    if request.dst_format is None:
        return src, None
    dst = parse_format(request.dst_format, "dst_format")
    match_axes(src, dst)
    return src, dst


def read_dtypes(request: Request) -> tuple[DType | None, DType | None]:
    src = None if request.src_dtype is None else parse_dtype(request.src_dtype, "src_dtype")
    dst = src if request.dst_dtype is None else parse_dtype(request.dst_dtype, "dst_dtype")
    if src and dst and not _castable(src, dst):
        raise TilecastError(
            "unsupported_transfer",
            f"There is no cast from {src.name} to {dst.name}: complex casts only to complex.",
            operation=f"cast {src.name} to {dst.name}",
            hint="A complex value is two floats: view one as the other, with a last axis of 2.",
            alternatives=[name for name, dtype in DTYPES.items() if _castable(src, dtype)],
        )
    check_choice("rounding", request.rounding, ROUNDINGS)
    check_choice("overflow", request.overflow, OVERFLOWS)
    if request.rounding is not None and dst and dst.component.format:
        raise invalid_parameter(
            "rounding",
            f"rounding is for casts to integers, and the target is {dst.name}.",
            "Leave it out: a cast to it always rounds "
            + ("up, to a power of two." if dst.kind == "exponent" else "to nearest even."),
        )
    return src, dst


def _castable(src: DType, dst: DType) -> bool:
    return (src.kind == "complex") == (dst.kind == "complex")


def check_choice(parameter: str, value: object, choices: tuple[str, ...]) -> None:
    if value is not None and not (isinstance(value, str) and value in choices):
        hint = f"Use {', '.join(choices[:-1])} or {choices[-1]}."
        raise invalid_parameter(parameter, f"{parameter} cannot be {quote(value)}.", hint)


def check_request(request: Request) -> None:
    """Raise what the formats, dtypes and policies alone rule out; any of them may be absent."""
    with describing(request):
        read_layouts(request)
        read_dtypes(request)
