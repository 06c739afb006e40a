"""The library's three functions."""

from collections.abc import Sequence
from typing import Any

from tilecast._dispatch import BackendChoice
from tilecast._dtypes import DTypeLike
from tilecast._engine.run import transform_tensor, using_threads
from tilecast._engine.shortcut import RepeatedCalls
from tilecast._engine.values import ValuesLike, read_arguments
from tilecast._errors import TilecastError
from tilecast._plan import Plan, new_plan
from tilecast._planner.parameters import AxisName, Overflow, Rounding
from tilecast._planner.request import check_request, describing, make_request
from tilecast._shapes import ShapeLike
from tilecast._tracing import uncompiled
from tilecast._typing import keeps_array_type

_repeated = RepeatedCalls()


@keeps_array_type
@uncompiled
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
    rounding: Rounding | None = None,
    overflow: Overflow = "default",
    src_scale: ValuesLike = None,
    src_zero_point: ValuesLike = None,
    mean: ValuesLike = None,
    std: ValuesLike = None,
    dst_scale: ValuesLike = None,
    dst_zero_point: ValuesLike = None,
    scale_axis: AxisName | None = None,
    scale_block: ShapeLike | None = None,
    flip: AxisName | Sequence[AxisName] | None = None,
    src_offset: int | None = None,
    out: Any = None,
    backend: BackendChoice = "auto",
    threads: int | None = None,
) -> Any:
    """Convert a NumPy, CuPy or torch array to another layout and dtype, in one pass.

    The result is of the input's library, on its device, and never shares its memory. A blocked
    source needs its unpadded shape: `logical_shape`, or `dst_shape` for a plain target.

    On the way, the axes in `flip` are reversed, and with whichever of the values are given:

        x = ((src - src_zero_point) * src_scale - mean) / std
        dst = round(x / dst_scale) + dst_zero_point

    Every refusal is a `TilecastError`.
    """
    arguments = locals()
    key = _repeated.key(arguments)
    shortcut = _repeated.shortcuts.get(key)
    if shortcut and (result := shortcut.run(array, out)) is not None:
        return result
    request, values = read_arguments(arguments)
    with describing(request), using_threads(threads):
        result, outcome = transform_tensor(request, values, array, out, backend)
    if key:
        _repeated.note(key, request, values, array, outcome)
    return result


@uncompiled
def plan(
    src_format: str | None = None,
    dst_format: str | None = None,
    *,
    src_dtype: DTypeLike | None = None,
    dst_dtype: DTypeLike | None = None,
    src_shape: ShapeLike | None = None,
    dst_shape: ShapeLike | None = None,
    logical_shape: ShapeLike | None = None,
    rounding: Rounding | None = None,
    overflow: Overflow = "default",
    src_scale: ValuesLike = None,
    src_zero_point: ValuesLike = None,
    mean: ValuesLike = None,
    std: ValuesLike = None,
    dst_scale: ValuesLike = None,
    dst_zero_point: ValuesLike = None,
    scale_axis: AxisName | None = None,
    scale_block: ShapeLike | None = None,
    flip: AxisName | Sequence[AxisName] | None = None,
    src_offset: int | None = None,
) -> Plan:
    """Check a transfer and work out both of its ends, with no data. An extent may be -1."""
    return new_plan(*read_arguments(locals(), copy=True))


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
