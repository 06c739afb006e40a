"""Where a CPU has a shorter way to the same bits than the portable codecs.

A vector holds twice as many 16-bit values as float32 ones, and one shuffle takes the halves of a
float32 apart. So whatever can be is done on those halves. With AVX-512 VBMI, a shuffle can also
look bytes up in a table that is held in registers.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilecast_kernels import numpy_backend
from tilecast_kernels.casts import codecs
from tilecast_kernels.casts.expr import Expr
from tilecast_kernels.casts.policy import Cast
from tilecast_kernels.casts.recipes import Codec
from tilecast_kernels.dtypes import DTYPES, DType
from tilecast_kernels.llvm.jit import Target
from tilecast_kernels.llvm.vector_ir import Lookup
from tilecast_kernels.nest import Loop, Nest
from tilecast_kernels.program import Step

_BFLOAT16 = DTYPES["bfloat16"]
_HALF = 0x8000


def _halves(bits: Expr) -> tuple[Expr, Expr]:
    """The high and the low. `vector_ir` renders these calls, and `as_high_half`, as shuffles."""
    half = np.dtype(f"u{bits.type.itemsize // 2}")
    return Expr("call", half, (bits,), name="high_half"), Expr(
        "call", half, (bits,), name="low_half"
    )


def _rounded_to_odd(high: Expr, low: Expr) -> Expr:
    """A bfloat16 that any narrower type rounds as it would the float32 of these halves."""
    return high | low.at_most(1)


def _decode(bits: Expr, dtype: DType) -> Expr:
    is_half_of_a_pair = bits.op == "convert"  # It is in a 32-bit word already.
    if dtype == _BFLOAT16 and not is_half_of_a_pair:
        return Expr("call", np.dtype("u4"), (bits,), name="as_high_half").bitcast("f4")
    return codecs.decode(bits, dtype)


def _encode(value: Expr, cast: Cast) -> Expr:
    is_minifloat = cast.dst.kind == "float" and cast.dst.bits <= 8
    rounds_to_bfloat16 = cast.dst == _BFLOAT16 and not cast.saturate and cast.src.bits > 8
    if value.type != "f4" or not (is_minifloat or rounds_to_bfloat16):
        return codecs.encode(value, cast)
    high, low = _halves(value.bitcast("u4"))
    if is_minifloat:
        return codecs.encode_minifloat(_rounded_to_odd(high, low), _BFLOAT16, cast)
    rounded = high.unless((low | (high & 1)) > _HALF, high + 1)
    # Arithmetic gives only quiet NaNs, which show in the high half alone.
    telling = high if value.op in ("mul", "div") else _rounded_to_odd(high, low)
    form = _BFLOAT16.floating
    return rounded.unless((telling.bitcast("i2") & (_HALF - 1)) > form.largest + 1, form.nan or 0)


def _every_result(cast: Cast) -> NDArray[Any]:
    """What the portable recipe gives for each value of the source's one or two bytes."""
    count = 256**cast.src.itemsize
    results = np.empty(count, cast.dst.raw)
    step = Step(Nest((Loop(count, 1, 1),), (), count, count), cast._replace(nibble=None))
    numpy_backend.prepare_step(step)(np.arange(count, dtype=cast.src.raw), results, ())
    return results


def _looked_up(byte: Expr, table: NDArray[Any]) -> Expr:
    return Lookup("call", table.dtype, (byte,), table=np.resize(table, 256).tobytes())


def _float4_by_table(bits: Expr, cast: Cast) -> Expr:
    """From bfloat16. With a row for each high byte and a column for each low one, the table of
    results has so few distinct rows and columns that one byte can number their crossings."""
    results = _every_result(cast._replace(src=_BFLOAT16)).reshape(256, 256)
    distinct_rows, rows = np.unique(results, axis=0, return_inverse=True)
    crossings, columns = np.unique(distinct_rows, axis=1, return_inverse=True)
    high, low = _halves(bits)
    row_start = _looked_up(high, (rows * crossings.shape[1]).astype(np.uint8))
    return _looked_up(row_start + _looked_up(low, columns.astype(np.uint8)), crossings)


def _encode_by_table(value: Expr, cast: Cast) -> Expr:
    if value.type == "f4" and cast.dst.name == "float4_e2m1fn":
        return _float4_by_table(_rounded_to_odd(*_halves(value.bitcast("u4"))), cast)
    return _encode(value, cast)


def _decode_by_table(bits: Expr, dtype: DType) -> Expr:
    if dtype.kind == "float" and dtype.bits <= 8:
        return _decode(_looked_up(bits, _every_result(Cast(dtype, _BFLOAT16))), _BFLOAT16)
    return _decode(bits, dtype)


def _direct_by_table(bits: Expr, cast: Cast) -> Expr | None:
    has_float = cast.src.format or cast.dst.format
    if has_float and cast.src.itemsize == 1 and cast.dst.itemsize <= 2:
        return _looked_up(bits, _every_result(cast))
    return codecs.narrow_in_16_bits(bits, cast)


_ANYWHERE = Codec(_decode, _encode)
_WITH_TABLES = Codec(_decode_by_table, _encode_by_table, _direct_by_table)


def codec_for(target: Target) -> Codec:
    return _WITH_TABLES if {"avx512f", "avx512bw", "avx512vbmi"} <= target.enabled else _ANYWHERE
