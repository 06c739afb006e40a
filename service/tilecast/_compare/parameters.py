"""What flags, keywords or a manifest say of a pair, read and checked before any file is."""

import numbers
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from tilecast._compare.scaling import Scaling, read_scaling
from tilecast._compare.standard import Limits, read_limit
from tilecast._errors import doing, invalid_parameter, quote, with_context
from tilecast._planner.parameters import READERS
from tilecast._planner.request import READING, Request, check_request, make_request
from tilecast._shapes import Shape

Role = Literal["ACTUAL", "GOLDEN"]
PREFIXES: dict[Role, str] = {"ACTUAL": "src", "GOLDEN": "dst"}

_OF_THE_REQUEST = (
    "src_format", "src_dtype", "src_shape", "dst_format", "dst_dtype", "dst_shape", "logical_shape",
    "scale_axis", "scale_block",
)  # fmt: skip
_VALUES = ("src_scale", "src_zero_point", "dst_scale", "dst_zero_point")
NAMES = (*_OF_THE_REQUEST, *_VALUES, "src_offset", "dst_offset", *Limits._fields)
_MAX_WORST = 10_000


class Description(NamedTuple):
    """Of one tensor. What nobody has said is None."""

    format: str | None = None
    dtype: str | None = None
    shape: Shape | None = None
    logical_shape: Shape | None = None
    offset: int | None = None
    scaling: Scaling | None = None


class Parameters(NamedTuple):
    actual: Description
    golden: Description
    limits: Limits


def read_parameters(given: Mapping[str, Any]) -> Parameters:
    """From those of the keys that are among `NAMES`."""
    with doing(READING):
        limits = Limits(*(read_limit(name, given.get(name)) for name in Limits._fields))
        request = make_request(**{name: given.get(name) for name in _OF_THE_REQUEST})
        check_request(Request(src_dtype=request.src_dtype))
        check_request(Request("ND", request.dst_format, dst_dtype=request.dst_dtype))
        check_request(Request(request.src_format or request.dst_format, request.dst_format))
        actual, golden = (_description(prefix, request, given) for prefix in PREFIXES.values())
    return Parameters(actual._replace(logical_shape=request.logical_shape), golden, limits)


def _description(prefix: str, request: Request, given: Mapping[str, Any]) -> Description:
    offset = given.get(f"{prefix}_offset")
    return Description(
        format=getattr(request, f"{prefix}_format"),
        dtype=getattr(request, f"{prefix}_dtype"),
        shape=getattr(request, f"{prefix}_shape"),
        offset=None if offset is None else READERS["BYTES"](offset, f"{prefix}_offset"),
        scaling=read_scaling(prefix, request, given),
    )


def read_worst(count: object) -> int:
    if isinstance(count, numbers.Integral) and 0 <= int(count) <= _MAX_WORST:
        return int(count)
    detail = f"worst is {quote(count)}; it must be a whole number from 0 to {_MAX_WORST}."
    raise with_context(invalid_parameter("worst", detail), READING)
