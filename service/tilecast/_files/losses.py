"""How much of a tensor a cast turns into zeros or cannot hold, judged from a sample."""

import functools
import math
from typing import NamedTuple

import numpy as np

from tilecast._buffers import Array
from tilecast._engine.conversion import Conversion
from tilecast._engine.values import Operands
from tilecast._files import sampling
from tilecast._files.reading import Reader
from tilecast._files.tensor import Source
from tilecast._formats.record import Tensor
from tilecast_kernels.casts.policy import Cast
from tilecast_kernels.casts.ranges import find_misfits
from tilecast_kernels.dtypes import FloatFormat

_FEWEST_JUDGED = 16  # The share of a handful says nothing.


class Losses(NamedTuple):
    zeroed: float = 0.0  # A share of the values that were not zero.
    misfits: float = 0.0  # A share of all values.


def estimate(tensor: Tensor, conversion: Conversion, data: Reader) -> Losses:
    """Before a conversion that has no scales, from a few reads."""
    if not _may_lose(conversion):
        return Losses()
    bits, cast = sampling.from_file(tensor, conversion, data), conversion.transfer.cast
    padding = math.prod(conversion.src.shape) / math.prod(conversion.src.logical_shape)
    return Losses(_share_zeroed(bits, cast), min(1.0, _share_of_misfits(bits, cast) * padding))


def estimate_in_memory(source: Source, conversion: Conversion, operands: Operands) -> Losses:
    if not _may_lose(conversion):
        return Losses()
    bits, cast = sampling.from_memory(source, conversion), conversion.transfer.cast
    if not cast.terms:
        return Losses(_share_zeroed(bits, cast), _share_of_misfits(bits, cast))
    given, working = sampling.operands_for(conversion, operands), cast.working
    with np.errstate(all="ignore"):
        x = bits.view(cast.src.numpy).astype(working.numpy)
        x = (x - given.get("src_zero_point", 0)) * given.get("src_scale", 1)
        x = (x - given.get("mean", 0)) / given.get("std", 1) / given.get("dst_scale", 1)
        shifted = x + given.get("dst_zero_point", 0)
    last = Cast(working, cast.dst, cast.nearest, cast.saturate)
    zeroed = _share_zeroed(x.view(working.raw), last)
    return Losses(zeroed, _share_of_misfits(shifted.view(working.raw), last))


def _may_lose(conversion: Conversion) -> bool:
    cast = conversion.transfer.cast
    is_enough = math.prod(conversion.src.logical_shape) >= _FEWEST_JUDGED
    return is_enough and not cast.is_move and cast.dst.kind != "bool"


def _share_of_misfits(bits: Array, cast: Cast) -> float:
    return find_misfits(bits, cast)[0] / bits.size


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
