"""Where a CPU has a shorter way to the same bits than the portable codecs.

A vector holds twice as many 16-bit values as float32 ones, and one shuffle takes the halves of a
float32 apart. So whatever can be is done on those halves.
"""

import numpy as np

from tilecast_kernels.casts import codecs
from tilecast_kernels.casts.expr import Expr
from tilecast_kernels.casts.policy import Cast
from tilecast_kernels.casts.recipes import Codec
from tilecast_kernels.dtypes import DTYPES, DType

_BFLOAT16 = DTYPES["bfloat16"]
_HALF = 0x8000


def _call(name: str, result: str, argument: Expr) -> Expr:
    """`vector_ir` renders each of these as a shuffle."""
    return Expr("call", np.dtype(result), (argument,), name=name)


def _decode(bits: Expr, dtype: DType) -> Expr:
    is_half_of_a_pair = bits.op == "convert"  # It is in a 32-bit word already.
    if dtype == _BFLOAT16 and not is_half_of_a_pair:
        return _call("as_high_half", "u4", bits).bitcast("f4")
    return codecs.decode(bits, dtype)


def _encode(value: Expr, cast: Cast) -> Expr:
    is_minifloat = cast.dst.kind == "float" and cast.dst.bits <= 8
    rounds_to_bfloat16 = cast.dst == _BFLOAT16 and not cast.saturate and cast.src.bits > 8
    if value.type != "f4" or not (is_minifloat or rounds_to_bfloat16):
        return codecs.encode(value, cast)
    high, low = (_call(half, "u2", value.bitcast("u4")) for half in ("high_half", "low_half"))
    sticky = high | low.at_most(1)  # Rounded to odd.
    if is_minifloat:
        return codecs.encode_minifloat(sticky, _BFLOAT16, cast)
    rounded = high.unless((low | (high & 1)) > _HALF, high + 1)
    # Arithmetic gives only quiet NaNs, which show in the high half alone.
    magnitude = (high if value.op in ("mul", "div") else sticky).bitcast("i2") & (_HALF - 1)
    form = _BFLOAT16.floating
    return rounded.unless(magnitude > form.largest + 1, form.nan or 0)


CODEC = Codec(_decode, _encode)
