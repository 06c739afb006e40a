"""The library's three functions."""

from typing import Any

from tilecast._dtypes import DTypeLike
from tilecast._engine.conversion import conversion_for
from tilecast._engine.run import transform_tensor
from tilecast._errors import TilecastError
from tilecast._plan import Plan
from tilecast._planner.request import check_request, make_request
from tilecast._shapes import ShapeLike
from tilecast._warnings import warn_caller


def transform(
    array: Any,
    src_format: str | None = None,
    dst_format: str | None = None,
    *,
    src_dtype: DTypeLike | None = None,
    dst_dtype: DTypeLike | None = None,
    src_shape: ShapeLike | None = None,
    dst_shape: ShapeLike | None = None,
    logical_shape: ShapeLike | None = None,
    rounding: str | None = None,
    overflow: str = "default",
    out: Any = None,
    backend: str = "auto",
) -> Any:
    """Convert a NumPy, CuPy or torch array to another layout and dtype, in one pass.

    The result is of the input's library, on its device, and never shares its memory. A blocked
    source needs its unpadded shape: `logical_shape`, or `dst_shape` for a plain target.
    Every refusal is a `TilecastError`.
    """
    request = make_request(
        src_format,
        dst_format,
        src_dtype=src_dtype,
        dst_dtype=dst_dtype,
        src_shape=src_shape,
        dst_shape=dst_shape,
        logical_shape=logical_shape,
        rounding=rounding,
        overflow=overflow,
    )
    return transform_tensor(request, array, out, backend)[0]


def plan(
    src_format: str | None = None,
    dst_format: str | None = None,
    *,
    src_dtype: DTypeLike | None = None,
    dst_dtype: DTypeLike | None = None,
    src_shape: ShapeLike | None = None,
    dst_shape: ShapeLike | None = None,
    logical_shape: ShapeLike | None = None,
    rounding: str | None = None,
    overflow: str = "default",
) -> Plan:
    """Check a transfer and work out both of its ends, with no data. An extent may be -1."""
    conversion = conversion_for(
        make_request(
            src_format,
            dst_format,
            src_dtype=src_dtype,
            dst_dtype=dst_dtype,
            src_shape=src_shape,
            dst_shape=dst_shape,
            logical_shape=logical_shape,
            rounding=rounding,
            overflow=overflow,
        )
    )
    warn_caller(conversion.warnings)
    return Plan(conversion)


def supports(
    src_format: str | None = None,
    dst_format: str | None = None,
    *,
    src_dtype: DTypeLike | None = None,
    dst_dtype: DTypeLike | None = None,
) -> bool:
    """Whether these formats and dtypes convert, whatever the shape. `plan` says why not."""
    try:
        check_request(
            make_request(src_format, dst_format, src_dtype=src_dtype, dst_dtype=dst_dtype)
        )
    except TilecastError:
        return False
    return True
