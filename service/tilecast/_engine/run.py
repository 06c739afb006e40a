"""Run a conversion on a caller's array."""

import math
from typing import Any

from tilecast._arrays import Arrays, arrays_like, as_source, check_out
from tilecast._dispatch import BACKEND_CHOICES, Outcome, choose
from tilecast._dtypes import stored_dtype
from tilecast._engine.conversion import (
    Conversion,
    conversion_for_array,
    strided_executable,
    wrong_array_shape,
)
from tilecast._engine.ranges import check_range
from tilecast._errors import TilecastError
from tilecast._planner.request import Request, check_choice, describing
from tilecast._shapes import show_shape
from tilecast._warnings import warn_caller


def execute(
    conversion: Conversion,
    tensor: Any,
    out: Any = None,
    backend: str = "auto",
    arrays: Arrays | None = None,
) -> tuple[Any, Outcome]:
    """The result, and which backend made it."""
    arrays = arrays or arrays_like(tensor)
    with describing(conversion.request), arrays.current():
        array = arrays.view(tensor, "array")
        dtype = arrays.dtype_of(tensor, array)
        if conversion.src.nbytes is None:
            request = conversion.request._replace(
                src_format=conversion.src.format, src_shape=conversion.src.shape
            )
            conversion = conversion_for_array(request, array.shape, dtype)
        src_dtype = stored_dtype(dtype, conversion.src.dtype)
        if array.shape not in (conversion.src.shape, (math.prod(conversion.src.shape),)):
            raise wrong_array_shape(conversion.src.shape, array.shape, src_dtype, "the plan is for")
        return _run(conversion, array, out, backend, arrays)


def transform_tensor(
    request: Request, tensor: Any, out: Any = None, backend: str = "auto"
) -> tuple[Any, Outcome]:
    """Plan for the tensor's own shape and dtype, and run."""
    arrays = arrays_like(tensor)
    with describing(request), arrays.current():
        array = arrays.view(tensor, "array")
        conversion = conversion_for_array(request, array.shape, arrays.dtype_of(tensor, array))
        warn_caller(conversion.warnings)
        with describing(conversion.request):
            return _run(conversion, array, out, backend, arrays)


def _run(
    conversion: Conversion, array: Any, out: Any, backend: str, arrays: Arrays
) -> tuple[Any, Outcome]:
    backend = "auto" if backend is None else backend
    check_choice("backend", backend, BACKEND_CHOICES)
    transfer, shape = conversion.transfer, conversion.dst.shape
    try:
        if out is None:
            out = arrays.empty(shape, transfer.dst_dtype)
            target = arrays.view(out, "out")
        else:
            target = check_out(out, array, shape, transfer.dst_dtype, arrays)
        if 0 in shape:
            return out, Outcome(choose(backend, 0, arrays.on_gpu))
        source = as_source(array, conversion.src.shape, arrays)
        if transfer.checks_range:
            check_range(conversion, source, backend, arrays)
        strided = source.strides is not None
        program = (
            strided_executable(conversion, source.strides) if strided else conversion.executable
        )
        outcome = program.run({"src": source.buffer, "dst": target}, backend, arrays.on_gpu)
    except MemoryError as error:
        raise TilecastError(
            "too_large",
            f"There is not enough memory for a result of the shape {show_shape(shape)}.",
            component="memory",
            hint="Convert the tensor in parts along its first axis.",
            limit=None,
        ) from error
    return out, outcome
