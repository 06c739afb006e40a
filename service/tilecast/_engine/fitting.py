"""Which arrays can be a transfer's source. Only shapes and dtypes are looked at."""

import math
from typing import Any, Literal

import numpy as np

from tilecast._dtypes import is_bytes_of, stored_dtype
from tilecast._errors import TilecastError, invalid_parameter
from tilecast._layouts.parse import parse_format
from tilecast._layouts.placement import c_strides
from tilecast._layouts.storage import row_dimension
from tilecast._planner.request import Request
from tilecast._planner.transfer import Transfer
from tilecast._shapes import (
    UNKNOWN,
    Shape,
    merge_shapes,
    product,
    shape_mismatch,
    shapes_agree,
    show_shape,
    squeezed,
)
from tilecast_kernels.arithmetic import ceil_div
from tilecast_kernels.dtypes import DType

# An array holds the storage's elements; or rows of them in 32-bit words; or is just its bytes.
# Raw bytes are a file's or a body's, where even a 4-bit dtype without `_x2` has two to a byte.
Holding = Literal["elements", "words", "bytes", "raw"]


def request_for_array(request: Request, shape: Shape, dtype: np.dtype[Any]) -> Request:
    """With the source's dtype and stored shape, as far as the array tells them."""
    stated = request.src_shape
    has_shape = (stated, request.dst_shape, request.logical_shape) != (None, None, None)
    src_dtype = stored_dtype(dtype, request.src_dtype, may_be_bytes=has_shape)
    layout = parse_format(request.src_format or "ND")
    is_flat = request.src_offset is not None or any(layout.gaps) or is_bytes_of(src_dtype, dtype)
    if is_flat and (has_shape or len(shape) == 1):
        stored = stated
    elif src_dtype.single:
        stored = _packed_shape(request, shape, dtype.itemsize)
    elif stated is None or shapes_agree(stated, shape):
        stored = shape
    elif _has_same_elements(shape, stated):
        stored = stated
    elif UNKNOWN in stated and shapes_agree(squeezed(stated), shape):
        extents = iter(shape)
        stored = tuple(1 if extent == 1 else next(extents) for extent in stated)
    else:
        raise _wrong_shape(stated, shape, src_dtype, "src_shape is")
    return request._replace(src_dtype=src_dtype.name, src_shape=stored)


def _packed_shape(request: Request, shape: Shape, itemsize: int) -> Shape | None:
    """The array's last extent counts bytes or words, the last of which may not be full."""
    stated = request.src_shape
    full = (*shape[:-1], shape[-1] * 2 * itemsize) if shape else ()
    if stated is not None:
        return merge_shapes(stated, full) if len(stated) == len(full) else stated
    if parse_format(request.src_format or "ND").blocked:
        return None if len(shape) == 1 else full
    dst = parse_format(request.dst_format or request.src_format or "ND", "dst_format")
    is_stated = request.logical_shape or (request.dst_shape and not dst.blocked)
    return (*shape[:-1], UNKNOWN) if is_stated and shape else full


def _has_same_elements(shape: Shape, wanted: Shape) -> bool:
    """Flat, or the same but for extents of 1."""
    if UNKNOWN in wanted:
        return False
    return shape == (product(wanted),) or squeezed(shape) == squeezed(wanted)


def holding(
    transfer: Transfer, offset: int | None, shape: Shape, dtype: np.dtype[Any], claim: str
) -> Holding:
    """How the array holds the source. `claim` introduces the source's shape in a refusal."""
    storage, src_dtype = transfer.src_storage, transfer.src_dtype
    if offset is not None and len(shape) != 1:
        raise invalid_parameter(
            "src_offset",
            f"src_offset is for flat data, and this has the shape {show_shape(shape)}.",
            "Leave it out, or pass the whole buffer as a one-dimensional array.",
        )
    if offset is not None or storage.pitches or is_bytes_of(src_dtype, dtype):
        source_bytes(transfer, offset, math.prod(shape) * dtype.itemsize, raw=False)
        if storage.pitches:
            _check_pitch_of_rows(shape, dtype.itemsize, transfer)
        elif len(shape) > 1:
            _check_bytes_of_rows(shape, storage.shape, src_dtype)
        return "bytes"
    if dtype.itemsize == storage.dtype.itemsize:
        if shape == storage.shape or _has_same_elements(shape, storage.shape):
            return "elements"
    elif squeezed(shape) == squeezed(in_words(storage.shape)):
        return "words"
    elif len(shape) == 1 and shape[0] * dtype.itemsize == storage.size:
        return "bytes"
    expected = (
        storage.shape if dtype.itemsize == storage.dtype.itemsize else in_words(storage.shape)
    )
    if src_dtype.single:
        claim = f"{src_dtype.name} of the shape {show_shape(transfer.src.shape)} packs to"
    raise _wrong_shape(expected, shape, src_dtype, claim)


def _check_bytes_of_rows(shape: Shape, stored: Shape, dtype: DType) -> None:
    """Four uint8 images are as long as one of float32, but they are not its bytes."""
    by_row = (*stored[:-1], math.prod(stored[-1:]) * dtype.itemsize)
    if squeezed(shape) not in (squeezed(by_row), squeezed((*stored, dtype.itemsize))):
        raise shape_mismatch(
            f"The data is uint8 of the shape {show_shape(shape)}, but the source is {dtype.name} "
            f"of the shape {show_shape(stored)}.",
            by_row,
            shape,
            "If these are its bytes, pass them flat. To convert uint8 values, name that dtype.",
        )


def _check_pitch_of_rows(shape: Shape, itemsize: int, transfer: Transfer) -> None:
    """Data with gaps may have a shape, if that steps from row to row or from plane to plane."""
    storage, extents = transfer.src_storage, squeezed(shape)
    if len(extents) < 2 or 0 in extents or extents == squeezed(storage.shape):
        return
    rows = row_dimension(transfer.src_side.layout, len(storage.shape), "src_format")
    pitches = {stride * storage.dtype.itemsize for stride in storage.strides[: rows + 1]}
    if pitches.isdisjoint(stride * itemsize for stride in c_strides(extents)):
        raise shape_mismatch(
            f"The data has the shape {show_shape(shape)}, which is not that of the rows of "
            f"{show_shape(transfer.src.shape)} as {transfer.src.format}.",
            storage.array_shape,
            shape,
            "Check the order of the axes. If the bytes do lie as the format says, pass them flat.",
        )


def in_words(shape: Shape) -> Shape:
    return (*shape[:-1], ceil_div(shape[-1] if shape else 1, 4))


def source_bytes(transfer: Transfer, offset: int | None, nbytes: int, *, raw: bool = True) -> slice:
    """Where the source lies among `nbytes` bytes. It may lack the gap after its last row."""
    storage, source = transfer.src_storage, transfer.src
    most = (source.nbytes or 0) if raw else storage.size * storage.dtype.itemsize
    least = storage.span * storage.dtype.itemsize if storage.pitches else most
    start = offset or 0
    if start + least <= nbytes and (offset is not None or nbytes <= most):
        return slice(start, start + least)
    what = f"{source.dtype} of the shape {show_shape(source.shape)}"
    if storage.pitches:
        what += f" as {source.format}"
    shorter = f", or {least} without its last gap" if least < most else ""
    after = f" after a src_offset of {offset}" if offset else ""
    hint = "Check the shape and the dtype."
    if storage.pitches:
        hint = (
            "Check the shape, and the format's options: they count bytes, except for w_stride. "
            "An array that has a shape and strides of its own needs no such option."
        )
    elif storage.dtype.bits == 4 and not raw:
        hint = _one_to_a_byte(storage.dtype)
    raise TilecastError(
        "size_mismatch",
        f"{what} takes {most} bytes{shorter}{after}, but there are {nbytes}.",
        component="raw",
        hint=hint,
        expected=start + most,
        actual=nbytes,
    )


def _wrong_shape(expected: Shape, actual: Shape, dtype: DType, claim: str) -> TilecastError:
    detail = f"The data has the shape {show_shape(actual)}, but {claim} {show_shape(expected)}."
    hint = None
    if dtype.bits == 4:
        hint = _one_to_a_byte(dtype)
    elif dtype.single:
        hint = "Shapes count values, two of which share each byte along the last axis."
    return shape_mismatch(detail, expected, actual, hint)


def _one_to_a_byte(dtype: DType) -> str:
    return (
        "In an array, each 4-bit value takes a whole byte. If yours has two to a byte, its "
        f"dtype is {dtype.name}_x2."
    )
