"""Where the GPU has a shorter way to the same bits than the portable recipes."""

import numpy as np

from tilecast_kernels.casts import codecs
from tilecast_kernels.casts.expr import Expr, constant
from tilecast_kernels.casts.policy import Cast
from tilecast_kernels.casts.recipes import PORTABLE, Codec, recipe
from tilecast_kernels.dtypes import DTYPES, DType

_FLOAT32 = DTYPES["float32"]
_F32 = np.dtype("f4")
# The targets that compute capability 8.9 converts to, and whether the instruction saturates.
_NEW_TARGETS = {("bfloat16", False), ("float8_e4m3fn", True), ("float8_e5m2", True)}


def _decode(bits: Expr, dtype: DType) -> Expr:
    if dtype.name == "float8_e4m3fn":
        return Expr("call", _F32, (bits,), name="float32_from_float8_e4m3fn")
    return _decode_anywhere(bits, dtype)


def _decode_anywhere(bits: Expr, dtype: DType) -> Expr:
    if dtype.name != "float4_e2m1fn":
        return codecs.decode(bits, dtype)
    # The fields line up as a tiny float32. A GPU multiplies subnormals at full speed.
    spread = ((bits.convert("i4") << 28) >> 6).bitcast("u4") & 0x81C00000
    return spread.bitcast("f4") * 2.0**126


def _encode(value: Expr, cast: Cast) -> Expr:
    dst = cast.dst
    if value.type != _F32 or (dst.name, cast.saturate) not in _NEW_TARGETS:
        return codecs.encode(value, cast)
    bits = Expr("call", dst.raw, (value, constant(0, _F32)), name=f"two_{dst.name}")
    return bits.unless(value.differs(value), dst.floating.nan or 0)


def _direct(bits: Expr, cast: Cast) -> Expr | None:
    return None if (cast.dst.name, cast.saturate) in _NEW_TARGETS else PORTABLE.direct(bits, cast)


# From compute capability 8.9, and before it.
NEW_CODEC = Codec(_decode, _encode, _direct)
OLD_CODEC = Codec(_decode_anywhere)


def quick_encoder(cast: Cast, codec: Codec) -> str | None:
    """The type in quick.cuh that encodes the results of a cast with terms, if there is one."""
    dst = cast.dst.single or cast.dst
    is_packed = cast.dst.bits == 2 * dst.bits
    if not cast.terms or cast.working != _FLOAT32 or (dst.bits == 4 and not is_packed):
        return None
    if dst.kind in ("int", "uint") and dst.bits <= 8:
        # A zero point is added after the rounding.
        nearest = cast.nearest and "dst_zero_point" not in dict(cast.terms)
        return f"ToIntegers<{dst.bits}, {int(dst.kind == 'int')}, {int(nearest)}>"
    if dst.name == "float4_e2m1fn":
        return "ToFloat4"
    target = dst.name, cast.saturate
    if target == ("float16", False) or (codec is NEW_CODEC and target in _NEW_TARGETS):
        return f"{'ToHalves' if dst.bits == 16 else 'ToFloat8'}<two_{dst.name}>"
    return "ToFloat32" if target == ("float32", False) else None


def quick_value(cast: Cast, codec: Codec) -> Expr:
    """One value of the cast as it goes to its encoder, or else NaN."""
    unencoded = cast._replace(src=cast.src.single or cast.src, dst=_FLOAT32)
    as_bits = recipe(unencoded, codec._replace(encode=_as_bits))[-1]
    value = as_bits.args[0]
    keeps_tiny_values = (cast.dst.single or cast.dst).name in ("float32", "bfloat16")
    return value if keeps_tiny_values else _with_quick_quotients(value)


def _as_bits(value: Expr, _: Cast) -> Expr:
    return value.bitcast("u4")


def _with_quick_quotients(node: Expr) -> Expr:
    """The value is the first argument of each operation, so only that one is followed."""
    if node.op not in ("add", "sub", "mul", "div", "rint", "trunc") or node.type != _F32:
        return node
    value, *others = node.args
    value = _with_quick_quotients(value)
    if node.op != "div":
        return Expr(node.op, _F32, (value, *others))
    inverse = Expr("call", _F32, (*others,), name="quick_inverse")
    return Expr("call", _F32, (value, *others, inverse), name="quick_quotient")
