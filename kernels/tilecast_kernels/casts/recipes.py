"""How each cast is computed: decode, do the arithmetic, and encode with a single rounding."""

import functools
from collections.abc import Callable, Mapping
from typing import NamedTuple

from tilecast_kernels.casts import codecs
from tilecast_kernels.casts.expr import Expr, in_order
from tilecast_kernels.casts.policy import Cast, Role
from tilecast_kernels.dtypes import DType

CACHED_RECIPES = 1024


class Codec(NamedTuple):
    """A backend that has instructions for some dtypes brings its own, with the same bits."""

    decode: Callable[[Expr, DType], Expr] = codecs.decode
    encode: Callable[[Expr, Cast], Expr] = codecs.encode
    direct: Callable[[Expr, Cast], Expr | None] = codecs.narrow_in_16_bits


PORTABLE = Codec()


@functools.lru_cache(maxsize=CACHED_RECIPES)
def recipe(cast: Cast, codec: Codec = PORTABLE) -> tuple[Expr, ...]:
    """The nodes that lead from `cast.src.raw` bits to `cast.dst.raw` bits; the result is last.

    Operand `k` is the raw bits of term `k`. The two values of a pair share their operands.
    """
    bits = Expr("input", cast.src.raw)
    if cast.is_move:
        return (bits,)
    operands = _operands(cast, codec)
    src, dst = cast.src.single, cast.dst.single
    if src is None or dst is None:
        return in_order(
            _one_value(bits >> 4 if cast.nibble == "high" else bits, cast, operands, codec)
        )
    single = cast._replace(src=src, dst=dst)
    low, high = (
        _one_value(half.convert(src.raw), single, operands, codec).convert(cast.dst.raw)
        for half in (bits, bits >> (cast.src.bits // 2))
    )
    return in_order(low | (high << (cast.dst.bits // 2)))


def _one_value(bits: Expr, cast: Cast, operands: Mapping[Role, Expr], codec: Codec) -> Expr:
    if cast.terms:
        value = _scaled(codec.decode(bits, cast.src).convert(cast.working.name), cast, operands)
        # The value is no longer one of the source's, which an encoder may otherwise rely on.
        onward = Cast(cast.working, cast.dst, cast.nearest, cast.saturate)
        if "dst_zero_point" in operands:
            value = (value.rint() if cast.nearest else value.trunc()) + operands["dst_zero_point"]
            onward = onward._replace(nearest=False)
        result = codec.encode(value, onward)
    elif cast.src == cast.dst:
        result = bits & 0xF  # Only 4-bit values move other than as whole elements.
    else:
        result = codec.direct(bits, cast) or codec.encode(codec.decode(bits, cast.src), cast)
    return result.convert(cast.dst.raw)


def _scaled(value: Expr, cast: Cast, operands: Mapping[Role, Expr]) -> Expr:
    if "src_zero_point" in operands:
        value = value - operands["src_zero_point"]
    if "src_scale" in operands:
        value = value * operands["src_scale"]
    if "mean" in operands:
        value = value - operands["mean"]
    if "std" in operands:
        value = value / operands["std"]
    if "dst_scale" in operands:
        scale = operands["dst_scale"]
        value = value * scale if _divides_by_power_of_two(cast) else value / scale
    if "early_zero_point" in operands:
        value = value + operands["early_zero_point"]
    return value + 0.0 if cast.drops_negative_zero else value


def _divides_by_power_of_two(cast: Cast) -> bool:
    """Its inverse is exact, so the far quicker multiplication gives the same bits."""
    kinds = {term.role: term.dtype.kind for term in cast.terms}
    has_global = "global_multiplier" in kinds or "global_divisor" in kinds
    return kinds.get("dst_scale") == "exponent" and not has_global


def _operands(cast: Cast, codec: Codec) -> dict[Role, Expr]:
    operands = {}
    for index, (role, dtype) in enumerate(cast.terms):
        bits = Expr("operand", dtype.raw, value=index)
        if role == "dst_scale" and _divides_by_power_of_two(cast):
            bits = codecs.inverse_exponent(bits)
        operands[role] = codec.decode(bits, dtype).convert(cast.working.name)
    scale: Role = "src_scale" if "src_scale" in operands else "dst_scale"
    if "global_multiplier" in operands:
        operands[scale] = operands[scale] * operands["global_multiplier"]
    if "global_divisor" in operands:
        operands[scale] = operands[scale] / operands["global_divisor"]
    return operands
