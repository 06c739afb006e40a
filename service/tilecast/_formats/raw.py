"""Bare little-endian bytes, with 4-bit values two to a byte and the low nibble first."""

import math

import numpy as np

from tilecast._arrays import CarrierArrays
from tilecast._buffers import Array, Bytes
from tilecast._dtypes import parse_dtype
from tilecast._engine.conversion import Conversion, conversion_for
from tilecast._engine.fitting import source_bytes
from tilecast._engine.run import execute
from tilecast._errors import TilecastError, reissued
from tilecast._formats import size_hints
from tilecast._layouts.parse import parse_format
from tilecast._layouts.storage import storage_of
from tilecast._planner.request import Request
from tilecast._planner.transfer import Descriptor
from tilecast_kernels.dtypes import DType


def check_size(conversion: Conversion, nbytes: int) -> None:
    """Refuse a length that is not the source's, and say what the bytes might be instead."""
    offset = conversion.request.src_offset
    try:
        source_bytes(conversion.transfer, offset, nbytes)
    except TilecastError as error:
        remaining = max(0, nbytes - (offset or 0))
        raise reissued(error, size_hints.hint_for(conversion.transfer, remaining)) from None


def read(data: Bytes, source: Descriptor) -> Array:
    """The source as an array of its carrier, over the same memory unless its values are 4-bit."""
    dtype, flat = parse_dtype(source.dtype), np.frombuffer(data, np.uint8)
    if dtype.bits == 4:
        flat = _move_nibbles(flat, dtype, math.prod(source.shape), to_raw=False)
    storage = storage_of(parse_format(source.format), dtype, source.shape, "src_format")
    elements = np.frombuffer(flat, storage.dtype.carrier, storage.span)
    return elements if storage.pitches else elements.reshape(storage.shape)


def to_bytes(array: Array, dtype: DType) -> Array:
    """A C-contiguous array as flat uint8."""
    flat = array.reshape(-1).view(np.uint8)
    if dtype.bits != 4:
        return flat
    return _move_nibbles(flat.view(dtype.carrier), dtype, flat.size, to_raw=True)


def _move_nibbles(flat: Array, dtype: DType, count: int, *, to_raw: bool) -> Array:
    move = conversion_for(Request(src_dtype=dtype.name, src_shape=(count,)))
    arrays = CarrierArrays()
    result: Array = execute(move, flat, arrays=arrays, src_raw=not to_raw, dst_raw=to_raw)[0]
    return result
