"""What a caller asks for, and the checks that need no shape."""

from types import TracebackType
from typing import Any, NamedTuple

from tilecast._dtypes import parse_dtype
from tilecast._errors import TilecastError, invalid_parameter, quote, with_context
from tilecast._layouts.model import Layout
from tilecast._layouts.parse import parse_format
from tilecast._planner.axes import match_axes
from tilecast._planner.parameters import (
    OVERFLOWS,
    PARAMETERS,
    READERS,
    ROUNDINGS,
    AxisName,
    check_choice,
)
from tilecast._shapes import Shape
from tilecast_kernels.casts.policy import Role
from tilecast_kernels.dtypes import DTYPES, DType

_SHOWN_NAME = 64
_AS_TWO_FLOATS = "A complex value is two floats: view one as the other, with a last axis of 2."
READING = "read the request"


class GivenValue(NamedTuple):
    """All that planning sees of a scale, zero point, mean or std."""

    role: Role
    dtype: str
    shape: Shape
    on_gpu: bool = False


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
    scale_axis: AxisName | None = None
    scale_block: Shape | None = None
    flip: tuple[AxisName, ...] | None = None
    src_offset: int | None = None
    values: tuple[GivenValue, ...] = ()

    @property
    def parameters(self) -> dict[str, Any]:
        """Those that were given, except the values."""
        fields = self._asdict().items()
        return {name: value for name, value in fields if name in PARAMETERS and value is not None}

    @property
    def operation(self) -> str:
        if self.src_format is not None or self.dst_format is not None:
            src, dst = self.src_format or "?", self.dst_format or self.src_format or "?"
            if src != dst or self.dst_dtype is None:
                return f"{_shown(src)} to {_shown(dst)}"
        if self.src_dtype is None and self.dst_dtype is None:
            return READING
        return self.cast_operation

    @property
    def cast_operation(self) -> str:
        source = "" if self.src_dtype is None else f"{_shown(self.src_dtype)} "
        return f"cast {source}to {_shown(self.dst_dtype or self.src_dtype or '?')}"


def _shown(name: str) -> str:
    return name if name.isprintable() and len(name) <= _SHOWN_NAME else quote(name)


def make_request(
    src_format: str | None = None, dst_format: str | None = None, **others: Any
) -> Request:
    """From any parameters but the values, as callers give them. None stands for absent."""
    given = {"src_format": src_format, "dst_format": dst_format, **others}
    try:
        return Request(
            **{
                name: READERS[PARAMETERS[name].kind](value, name)
                for name, value in given.items()
                if value is not None
            }
        )
    except TilecastError as error:
        with_context(error, READING)
        raise


class describing:
    """Say in any refusal what was being done."""

    def __init__(self, request: Request) -> None:
        self._request = request

    def __enter__(self) -> None:
        pass

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        if not isinstance(error, TilecastError):
            return
        request = self._request
        names_the_pair = error.code in ("unsupported_transfer", "not_implemented")
        pair = {
            "src_format": request.src_format or "ND",
            "dst_format": request.dst_format or request.src_format or "ND",
            "src_dtype": request.src_dtype,
            "dst_dtype": request.dst_dtype or request.src_dtype,
        }
        with_context(error, request.operation, **(pair if names_the_pair else {}))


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
            hint=_AS_TWO_FLOATS,
            alternatives=[name for name, dtype in DTYPES.items() if _castable(src, dtype)],
        )
    check_choice("rounding", request.rounding, ROUNDINGS)
    check_choice("overflow", request.overflow, OVERFLOWS)
    _check_values(request, dst)
    if request.rounding is not None and dst and value_dtype(dst).format:
        raise invalid_parameter(
            "rounding",
            f"rounding is for casts to integers, and the target is {dst.name}.",
            "Leave it out: a cast to it always rounds "
            + ("up, to a power of two." if dst.kind == "exponent" else "to nearest even."),
        )
    return src, dst


def _castable(src: DType, dst: DType) -> bool:
    return (src.kind == "complex") == (dst.kind == "complex")


def value_dtype(dtype: DType) -> DType:
    """What a cast sees: each half of a complex value, or each value of a packed pair."""
    return dtype.single or dtype.component


def _check_values(request: Request, dst: DType | None) -> None:
    roles = [value.role for value in request.values]
    if not roles:
        for name in ("scale_axis", "scale_block"):
            if getattr(request, name) is not None:
                detail = f"{name} is given, but no scale or zero point for it to apply to."
                raise invalid_parameter(
                    name, detail, "Give src_scale or dst_scale, or leave it out."
                )
        return
    if request.dst_dtype is None or dst is None:
        raise invalid_parameter(
            "dst_dtype",
            f"{roles[0]} changes the values, so their dtype is no longer the source's.",
            "Give dst_dtype, such as float32.",
        )
    if dst.kind == "complex":
        raise invalid_parameter(
            roles[0], f"{roles[0]} is for real values, and these are {dst.name}.", _AS_TWO_FLOATS
        )
    if "dst_zero_point" in roles and value_dtype(dst).kind not in ("int", "uint"):
        raise invalid_parameter(
            "dst_zero_point",
            f"dst_zero_point is for integers, and the target is {dst.name}.",
            "Leave it out. To subtract from the values, give mean.",
        )


def check_request(request: Request) -> None:
    """Raise what the formats, dtypes and policies alone rule out; any of them may be absent."""
    with describing(request):
        read_layouts(request)
        read_dtypes(request)
