"""A few of a tensor's values, from all over it, as the bits that its cast reads."""

import functools
import math

import numpy as np

from tilecast._buffers import Array
from tilecast._engine.conversion import Conversion
from tilecast._engine.values import Operands
from tilecast._files.reading import Reader
from tilecast._files.tensor import Source
from tilecast._formats.record import Tensor
from tilecast._layouts.placement import place
from tilecast._layouts.stages import stages
from tilecast_kernels.casts.policy import Role

_FEWEST, _MOST = 1 << 9, 1 << 14
_VALUES_PER_SAMPLE = 128
_CACHED_PLACES = 64
_WINDOW = 4096  # Values that are read together.
_VALUES_PER_WINDOW = 1 << 18
_MOST_WINDOWS = 32
_LARGEST_READ_WHOLE = 1 << 15  # Bytes. Copying so few costs less than a second read.


def from_file(tensor: Tensor, conversion: Conversion, data: Reader) -> Array:
    """Runs of raw values, which take few reads, but have any padding among them."""
    transfer = conversion.transfer
    dtype, nbytes = transfer.cast.src, min(tensor.nbytes, conversion.src.nbytes or 0)
    count, window = nbytes // dtype.itemsize, _WINDOW * dtype.itemsize
    if nbytes <= _LARGEST_READ_WHOLE:
        sample = data.read(tensor.start, nbytes)
    else:
        windows = min(_MOST_WINDOWS, 2 + count // _VALUES_PER_WINDOW)
        places = (count * (2 * n + 1) // (2 * windows) - _WINDOW // 2 for n in range(windows))
        starts = (tensor.start + max(0, place) * dtype.itemsize for place in places)
        end = tensor.start + nbytes
        sample = np.concatenate([data.read(start, min(window, end - start)) for start in starts])
    return (
        np.concatenate([sample & 0xF, sample >> 4]) if dtype.bits == 4 else sample.view(dtype.raw)
    )


def from_memory(source: Source, conversion: Conversion) -> Array:
    """Single values, and never padding or a gap."""
    transfer, array, offsets = conversion.transfer, source.array, _offsets(conversion)
    dtype, storage = transfer.cast.src, transfer.src_storage
    in_pairs = transfer.src_dtype.single or (source.is_raw and dtype.bits == 4)
    places = offsets // 2 if in_pairs else offsets
    if array.flags.c_contiguous or array.itemsize != storage.dtype.itemsize:
        count = array.nbytes // storage.dtype.itemsize
        flat = np.frombuffer(array.ravel().view(np.uint8), storage.dtype.carrier, count)
        picked = flat.take(places)
    else:
        picked = array.flat[places]
    bits: Array = picked.view(dtype.raw)
    return (bits >> (offsets % 2 * 4).astype(np.uint8)) & 0xF if in_pairs else bits


def operands_for(conversion: Conversion, operands: Operands) -> dict[Role, Array]:
    """The scale, mean and so on of each value that `from_memory` gives."""
    transfer = conversion.transfer
    shape = transfer.frame.shape
    index = np.unravel_index(_positions(math.prod(shape)), shape)
    flipped = list(index)
    for axis in transfer.flips:
        flipped[axis] = shape[axis] - 1 - index[axis]
    found = {}
    for operand in transfer.operands:
        own = index if operand.follows_source else flipped
        blocks = tuple(i // block for i, block in zip(own, operand.blocks, strict=True))
        numbers = operands.values[operand.role].numbers.reshape(operand.shape)
        found[operand.role] = numbers[blocks].astype(transfer.cast.working.numpy)
    return found


def _positions(count: int) -> Array:
    """In logical order. A step that has no factor in common with an extent visits every channel."""
    wanted = min(max(_FEWEST, count // _VALUES_PER_SAMPLE), _MOST)
    step = max(1, count // wanted)
    while math.gcd(step, count) > 1:
        step += 1
    return np.arange(0, count, step)


@functools.lru_cache(maxsize=_CACHED_PLACES)
def _offsets(conversion: Conversion) -> Array:
    """They count values."""
    transfer = conversion.transfer
    offsets = _positions(count := math.prod(transfer.src_logical))
    is_only_values = transfer.src_storage.size == count and not transfer.src_dtype.single
    if is_only_values and not transfer.operands:  # Then it does not matter which value is which.
        return offsets
    strides = transfer.src_storage.strides
    if transfer.src_dtype.single:
        strides = (*(2 * stride for stride in strides[:-1]), 1)
    *folds, last = stages(transfer.src_side.layout, transfer.src_logical)
    for placement in (*map(place, folds), place(last, strides)):
        offsets = placement.offsets(np.unravel_index(offsets, placement.shape))
    return offsets
