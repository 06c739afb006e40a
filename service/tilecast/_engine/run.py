"""Run a conversion on a caller's array."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tilecast._arrays import Arrays, arrays_like
from tilecast._dispatch import BACKEND_CHOICES, Outcome, choose
from tilecast._dtypes import stored_dtype
from tilecast._engine import buffers
from tilecast._engine.conversion import Conversion, conversion_for_array
from tilecast._engine.fitting import holding
from tilecast._engine.ranges import Inputs, check_nibbles, check_range
from tilecast._engine.values import NO_OPERANDS, Operands, Values, check_values, operand_buffers
from tilecast._errors import TilecastError, invalid_parameter, quote
from tilecast._planner.parameters import check_choice
from tilecast._planner.request import Request, describing
from tilecast._shapes import show_shape
from tilecast._warnings import TilecastWarning, warn_caller
from tilecast_kernels.dtypes import DTYPES
from tilecast_kernels.threads import thread_limit

_TRANSPOSED_PAIRS = TilecastWarning(
    "transposed_pairs",
    "This float4_e2m1fn_x2 tensor is a transposed view. Its pairs are read along its last axis, "
    "but they were most likely packed along another.",
    "Pass the tensor as it was packed, and transpose with formats such as ab and ba. If the "
    "pairs do run along the last axis, view the tensor as uint8.",
)


class _Call(NamedTuple):
    array: Any
    dtype: np.dtype[Any]  # The caller's, where `array` may only carry its bits.
    arrays: Arrays
    operands: Operands
    out: Any
    backend: str
    src_raw: bool = False
    dst_raw: bool = False


def execute(
    conversion: Conversion,
    tensor: Any,
    out: Any = None,
    backend: str = "auto",
    arrays: Arrays | None = None,
    *,
    operands: Operands = NO_OPERANDS,
    src_raw: bool = False,
    dst_raw: bool = False,
) -> tuple[Any, Outcome]:
    """The result, and which backend made it.

    A raw end is a flat uint8 array of the bytes that a file or a body holds: the descriptor's
    `nbytes`, with 4-bit values two to a byte. A raw source includes what `src_offset` skips.
    """
    arrays = arrays or arrays_like(tensor)
    with describing(conversion.request), arrays.current():
        array = arrays.view(readable(tensor), "array")
        dtype = arrays.dtype_of(tensor, array)
        if conversion.src.nbytes is None:
            request = conversion.request._replace(
                src_format=conversion.src.format, src_shape=conversion.src.shape
            )
            conversion = conversion_for_array(request, array.shape, dtype)
        if not src_raw:
            stored_dtype(dtype, conversion.src.dtype, may_be_bytes=True)
        call = _Call(array, dtype, arrays, operands, out, backend, src_raw, dst_raw)
        return _run(conversion, call)


def transform_tensor(
    request: Request, values: Values, tensor: Any, out: Any = None, backend: str = "auto"
) -> tuple[Any, Outcome]:
    """Plan for the tensor's own shape and dtype, and run."""
    arrays = arrays_like(tensor)
    with describing(request), arrays.current():
        array = arrays.view(readable(tensor) if request.src_dtype else tensor, "array")
        dtype = arrays.dtype_of(tensor, array)
        conversion = conversion_for_array(request, array.shape, dtype)
        with describing(conversion.request):
            operands = check_values(conversion.transfer, values)
            warn_caller(conversion.warnings + operands.warnings)
            return _run(conversion, _Call(array, dtype, arrays, operands, out, backend))


def using_threads(threads: int | None) -> contextlib.AbstractContextManager[None]:
    if threads is None:
        return contextlib.nullcontext()
    if not isinstance(threads, int | np.integer) or isinstance(threads, bool) or threads < 1:
        raise invalid_parameter(
            "threads",
            f"threads cannot be {quote(threads)}.",
            "Give the most that this call may use, from 1 up, or leave it out.",
        )
    return _limiting_threads(int(threads))


@contextlib.contextmanager
def _limiting_threads(threads: int) -> Iterator[None]:
    token = thread_limit.set(threads)
    try:
        yield
    finally:
        thread_limit.reset(token)


def readable(tensor: Any) -> Any:
    """`bytes` do not say what they hold, so they are taken only where a dtype is named."""
    return np.frombuffer(tensor, np.uint8) if isinstance(tensor, bytes) else tensor


def _run(conversion: Conversion, call: _Call) -> tuple[Any, Outcome]:
    try:
        return _convert(conversion, call)
    except MemoryError as error:
        raise out_of_memory(conversion.dst.shape) from error


def out_of_memory(shape: tuple[int, ...]) -> TilecastError:
    return TilecastError(
        "too_large",
        f"There is not enough memory for a result of the shape {show_shape(shape)}.",
        component="memory",
        hint="Convert the tensor in parts along its first axis.",
        limit=None,
    )


def _convert(conversion: Conversion, call: _Call) -> tuple[Any, Outcome]:
    transfer, arrays, out = conversion.transfer, call.arrays, call.out
    backend = "auto" if call.backend is None else call.backend
    check_choice("backend", backend, BACKEND_CHOICES)
    source = _source(conversion, call)
    operands = operand_buffers(call.operands, call.array, arrays)
    shape, dtype = transfer.dst_storage.array_shape, transfer.dst_storage.dtype
    if call.dst_raw:
        shape, dtype = (conversion.dst.nbytes or 0,), DTYPES["uint8"]
    if out is None:
        out = arrays.empty(shape, dtype)
        view = arrays.view(out, "out")
    else:
        view = buffers.check_out(out, (call.array, *operands.values()), shape, dtype, arrays)
    if 0 in shape:
        return out, Outcome(choose(backend, 0, arrays.on_gpu))

    inputs = Inputs(source, operands, backend, arrays)
    if transfer.src_dtype.bits == 4 and call.dtype.kind == "u" and not call.src_raw:
        check_nibbles(transfer, inputs)
    if transfer.checks_range:
        check_range(transfer, inputs)

    target = buffers.Buffer(view) if call.out is None else _in_place(view, conversion, call)
    written = target or buffers.Buffer(arrays.view(arrays.empty(shape, dtype), "out"))
    access = buffers.raw_access(transfer.dst_dtype) if call.dst_raw else written.access
    outcome = conversion.executable_for(source.access, access).run(
        {"src": source.array, "dst": written.array, **operands}, backend, arrays.on_gpu
    )
    if target is None:
        buffers.copy_into(view, written.array)
    return out, outcome


def _source(conversion: Conversion, call: _Call) -> buffers.Buffer:
    transfer, offset, array = conversion.transfer, conversion.request.src_offset, call.array
    if call.src_raw:
        return buffers.as_source(array, "raw", transfer, offset, call.arrays)
    held = holding(transfer, offset, array.shape, call.dtype, "the plan is for")
    warn_of_transposed_pairs(conversion, array, call.dtype)
    return buffers.as_source(array, held, transfer, offset, call.arrays)


def warn_of_transposed_pairs(conversion: Conversion, array: Any, dtype: np.dtype[Any]) -> None:
    # Pairs that come in a dtype of their own, as torch's do, have a named field.
    if dtype.names and conversion.transfer.src_dtype.single:
        strides = [stride for n, stride in zip(array.shape, array.strides, strict=True) if n > 1]
        if array.itemsize in strides[:-1]:
            warn_caller([_TRANSPOSED_PAIRS])


def _in_place(view: Any, conversion: Conversion, call: _Call) -> buffers.Buffer | None:
    """None where the result must be made elsewhere, and then copied into the view."""
    if call.dst_raw:
        return buffers.Buffer(view) if view.flags.c_contiguous else None
    return buffers.as_target(view, conversion.transfer, call.arrays)
