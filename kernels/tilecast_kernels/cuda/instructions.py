"""Where the GPU has a shorter way to the same bits than the portable recipes."""

from functools import partial

import numpy as np

from tilecast_kernels.casts import codecs
from tilecast_kernels.casts.expr import Expr, constant
from tilecast_kernels.casts.policy import Cast
from tilecast_kernels.casts.recipes import PORTABLE, Codec, recipe
from tilecast_kernels.dtypes import DTYPES, DType

_FLOAT32 = DTYPES["float32"]
_F32 = np.dtype("f4")
# Targets that have a function `two_<name>`, and whether it saturates: on any GPU, and from 8.9.
_OLD_TARGETS = frozenset({("float4_e2m1fn", True)})
_NEW_TARGETS = _OLD_TARGETS | {("bfloat16", False), ("float8_e4m3fn", True), ("float8_e5m2", True)}
_DIVIDING = ("dst_scale", "global_multiplier", "global_divisor")
_Targets = frozenset[tuple[str, bool]]


def _decode_old(bits: Expr, dtype: DType) -> Expr:
    if dtype.name != "float4_e2m1fn":
        return codecs.decode(bits, dtype)
    # The fields line up as a tiny float32. A GPU multiplies subnormals at full speed.
    spread = ((bits.convert("i4") << 28) >> 6).bitcast("u4") & 0x81C00000
    return spread.bitcast("f4") * 2.0**126


def _decode_new(bits: Expr, dtype: DType) -> Expr:
    if dtype.name != "float8_e4m3fn":
        return _decode_old(bits, dtype)
    return Expr("call", _F32, (bits,), name="float32_from_float8_e4m3fn")


def _encode(targets: _Targets, value: Expr, cast: Cast) -> Expr:
    dst = cast.dst
    if value.type != _F32 or (dst.name, cast.saturate) not in targets:
        return codecs.encode(value, cast)
    bits = Expr("call", dst.raw, (value, constant(0, _F32)), name=f"two_{dst.name}")
    return bits.unless(value.differs(value), dst.floating.nan or dst.floating.largest)


def _direct(targets: _Targets, bits: Expr, cast: Cast) -> Expr | None:
    return None if (cast.dst.name, cast.saturate) in targets else PORTABLE.direct(bits, cast)


# Before compute capability 8.9, and from it.
OLD_CODEC = Codec(_decode_old, partial(_encode, _OLD_TARGETS), partial(_direct, _OLD_TARGETS))
NEW_CODEC = Codec(_decode_new, partial(_encode, _NEW_TARGETS), partial(_direct, _NEW_TARGETS))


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
    if target in (("float16", False), ("bfloat16", False)):
        return f"ToHalves<two_{dst.name}>"
    if codec is NEW_CODEC and target in _NEW_TARGETS:
        return f"ToFloat8<two_{dst.name}>"
    return "ToFloat32" if target == ("float32", False) else None


def quick_value(cast: Cast, codec: Codec) -> Expr:
    """One value of the cast as it goes to its encoder, or else NaN."""
    src, dst = cast.src.single or cast.src, cast.dst.single or cast.dst
    if not cast.drops_negative_zero:
        value = _unencoded(cast, codec)
        keeps_tiny_values = dst.name in ("float32", "bfloat16")
        return value if keeps_tiny_values else _with_quotients(value, "quick_quotient")
    # Whether a tiny quotient underflows now decides the sign of the result.
    value = _unencoded(cast._replace(drops_negative_zero=False), codec)
    only_divides = value.op == "div" and all(role in _DIVIDING for role, _ in cast.terms)
    if only_divides and src.kind == "float" and src.bits == 16:
        return _with_quotients(value, "quick_quotient_plus_zero")
    return _unencoded(cast, codec)


def _unencoded(cast: Cast, codec: Codec) -> Expr:
    single = cast._replace(src=cast.src.single or cast.src, dst=_FLOAT32)
    (value,) = recipe(single, codec._replace(encode=_as_bits))[-1].args
    return value


def _as_bits(value: Expr, _: Cast) -> Expr:
    return value.bitcast("u4")


def _with_quotients(node: Expr, function: str) -> Expr:
    """The value is the first argument of each operation, so only that one is followed."""
    if node.op not in ("add", "sub", "mul", "div", "rint", "trunc") or node.type != _F32:
        return node
    value, *others = node.args
    value = _with_quotients(value, function)
    if node.op != "div":
        return Expr(node.op, _F32, (value, *others))
    inverse = Expr("call", _F32, (*others,), name="quick_inverse")
    return Expr("call", _F32, (value, *others, inverse), name=function)
