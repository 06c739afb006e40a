"""Bare little-endian bytes, with 4-bit values two to a byte and the low nibble first."""

import math

import numpy as np

from tilecast._buffers import Array, Bytes
from tilecast._dtypes import packed_nbytes
from tilecast._errors import TilecastError
from tilecast._formats import size_hints
from tilecast._planner.transfer import Descriptor
from tilecast._shapes import show_shape
from tilecast_kernels.dtypes import DTYPES, DType

_NIBBLE_BATCH = 1 << 17  # Bytes at a time, so that temporaries stay in the cache.


def check_size(source: Descriptor, nbytes: int) -> None:
    """Refuse any length but the source's, and say what the bytes might be instead."""
    if nbytes == source.nbytes:
        return
    raise TilecastError(
        "size_mismatch",
        f"{source.dtype} of the shape {show_shape(source.shape)} takes {source.nbytes} bytes, "
        f"but there are {nbytes}.",
        component="raw",
        hint=size_hints.hint_for(source, nbytes),
        expected=source.nbytes,
        actual=nbytes,
    )


def read(data: Bytes, source: Descriptor) -> Array:
    """The source as an array of its carrier, over the same memory unless its values are 4-bit."""
    check_size(source, len(data))
    dtype = DTYPES[source.dtype]
    flat = np.frombuffer(data, np.uint8)
    if dtype.bits == 4:
        flat = unpack_nibbles(flat, np.empty(2 * flat.size, np.uint8))[: math.prod(source.shape)]
    return flat.view(dtype.carrier).reshape(source.shape)


def to_bytes(array: Array, dtype: DType, *, may_overwrite: bool = False) -> Array:
    """A C-contiguous array as flat uint8. 4-bit values are packed, if allowed in place."""
    flat = array.reshape(-1).view(np.uint8)
    if dtype.bits != 4:
        return flat
    size = packed_nbytes(dtype, flat.size)
    return pack_nibbles(flat, flat[:size] if may_overwrite else np.empty(size, np.uint8))


def unpack_nibbles(packed: Array, out: Array) -> Array:
    """`out` is twice as long, and may begin where `packed` does: the work goes back to front."""
    pairs = out.view("<u2")
    for start in reversed(range(0, packed.size, _NIBBLE_BATCH)):
        wide = packed[start : start + _NIBBLE_BATCH].astype(np.uint16)
        wide |= wide << 4
        np.bitwise_and(wide, 0x0F0F, out=pairs[start : start + wide.size])
    return out


def pack_nibbles(values: Array, out: Array) -> Array:
    """`out` is half as long, rounded up, and may begin where `values` does."""
    last = values[-1] & 0x0F if values.size % 2 else None
    pairs = values[: values.size & ~1].view("<u2")
    for start in range(0, pairs.size, _NIBBLE_BATCH):
        wide = pairs[start : start + _NIBBLE_BATCH] & 0x0F0F
        wide |= wide >> 4
        out[start : start + wide.size] = wide
    if last is not None:
        out[-1] = last
    return out
