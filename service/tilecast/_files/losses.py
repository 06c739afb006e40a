"""How much of a tensor a cast turns into zeros or cannot hold, judged from a sample."""

import functools
import math
from typing import NamedTuple

import numpy as np

from tilecast._buffers import Array
from tilecast._engine.conversion import Conversion
from tilecast._files.reading import Reader
from tilecast._formats import raw
from tilecast._formats.record import NpyTensor, Tensor
from tilecast_kernels.casts.policy import Cast
from tilecast_kernels.casts.ranges import find_misfits
from tilecast_kernels.dtypes import FloatFormat

_FEWEST_JUDGED = 16  # The share of a handful says nothing.
_FEWEST_SAMPLED, _MOST_SAMPLED = 1 << 10, 1 << 15
_VALUES_PER_SAMPLE = 64
_WINDOW = 4096  # Values that are read together.
_VALUES_PER_WINDOW = 1 << 18
_MOST_WINDOWS = 32
_LARGEST_READ_WHOLE = 1 << 15  # Bytes. Copying so few costs less than a second read.


class Losses(NamedTuple):
    zeroed: float = 0.0  # A share of the values that were not zero.
    misfits: float = 0.0  # A share of all values.


def estimate(tensor: Tensor, conversion: Conversion, data: Reader) -> Losses:
    """Before a conversion, from a few reads."""
    if not _may_lose(conversion):
        return Losses()
    return _judge(_sample(tensor, conversion, data), conversion)


def estimate_in_memory(values: Array, conversion: Conversion) -> Losses:
    """From the array that the conversion takes."""
    if not _may_lose(conversion):
        return Losses()
    return _judge(_spread_over(values).view(conversion.transfer.cast.src.raw), conversion)


def _may_lose(conversion: Conversion) -> bool:
    cast = conversion.transfer.cast
    is_enough = math.prod(conversion.src.logical_shape) >= _FEWEST_JUDGED
    return is_enough and not cast.is_move and cast.dst.kind != "bool"


def _judge(bits: Array, conversion: Conversion) -> Losses:
    cast = conversion.transfer.cast
    padding = math.prod(conversion.src.shape) / math.prod(conversion.src.logical_shape)
    misfits = find_misfits(bits, cast)[0] / bits.size
    return Losses(_share_zeroed(bits, cast), min(1.0, misfits * padding))


def _spread_over(values: Array) -> Array:
    """Some of the values. A step with no factor in common with an extent visits every channel."""
    flat = values.ravel("K")
    count = min(max(_FEWEST_SAMPLED, flat.size // _VALUES_PER_SAMPLE), _MOST_SAMPLED)
    step = max(1, flat.size // count)
    while math.gcd(step, flat.size) > 1:
        step += 1
    return np.ascontiguousarray(flat[::step])


def _sample(tensor: Tensor, conversion: Conversion, data: Reader) -> Array:
    """The bits of some values, from all over the tensor."""
    dtype = conversion.transfer.cast.src
    in_pairs = dtype.bits == 4 and tensor.nbytes < math.prod(conversion.src.shape)
    nbytes = min(tensor.nbytes, conversion.src.nbytes or 0) if dtype.bits > 4 else tensor.nbytes
    count, window = nbytes // dtype.itemsize, _WINDOW * dtype.itemsize
    if nbytes <= _LARGEST_READ_WHOLE:
        sample = data.read(tensor.start, nbytes)
    else:
        windows = min(_MOST_WINDOWS, 2 + count // _VALUES_PER_WINDOW)
        places = (count * (2 * n + 1) // (2 * windows) - _WINDOW // 2 for n in range(windows))
        starts = (tensor.start + max(0, place) * dtype.itemsize for place in places)
        end = tensor.start + nbytes
        sample = np.concatenate([data.read(start, min(window, end - start)) for start in starts])
    if in_pairs:
        return raw.unpack_nibbles(sample, np.empty(2 * sample.size, np.uint8))
    bits = sample.view(dtype.raw)
    return bits.byteswap() if isinstance(tensor, NpyTensor) and tensor.header.big_endian else bits


def _share_zeroed(bits: Array, cast: Cast) -> float:
    if not (limit := _largest_zeroed(cast)):
        return 0.0
    magnitudes = bits & bits.dtype.type(cast.src.sign_bit - 1)
    nonzero = np.count_nonzero(magnitudes)
    survivors = np.count_nonzero(magnitudes > bits.dtype.type(limit))
    return 1 - survivors / nonzero if nonzero >= _FEWEST_JUDGED else 0.0


@functools.cache
def _largest_zeroed(cast: Cast) -> int:
    """The code of the largest magnitude that becomes zero. Ties go to zero, which is even."""
    if cast.src.kind != "float" or cast.dst.kind == "exponent":
        return 0
    source = cast.src.floating
    if target := cast.dst.format:
        return _code_of_power(source, -target.bias - target.mantissa_bits)
    return _code_of_power(source, -1) if cast.nearest else _code_of_power(source, 0) - 1


def _code_of_power(form: FloatFormat, exponent: int) -> int:
    """Of 2 ** exponent, or 0 where the format has nothing so small."""
    biased = exponent + form.bias
    if biased >= 1:
        return biased << form.mantissa_bits
    return (1 << form.mantissa_bits) >> (1 - biased)
