"""How a group's scale follows from its extremes. docs/quantization.md gives each rule's source."""

import functools
from typing import Literal, NamedTuple

from tilecast_kernels.casts.expr import Expr, constant, in_order
from tilecast_kernels.casts.policy import Cast, Role
from tilecast_kernels.casts.recipes import CACHED_RECIPES, PORTABLE, Codec
from tilecast_kernels.dtypes import DTYPES, DType

_FLOAT32 = DTYPES["float32"]
_MANTISSA_BITS = 23
_MANTISSA = (1 << _MANTISSA_BITS) - 1
_INFINITY = 0x7F800000
_LEAST_BLOCK_SCALE = 2.0**-9
FOUND: tuple[Role, ...] = ("dst_scale", "early_zero_point")


class ScaleRule(NamedTuple):
    """`amax` is a group's largest magnitude, and `g` the global scale.

    ratio:   amax / top, or with a global scale amax / (top * g) or amax / top * g.
    inverse: 1 / amax * top.
    range:   (greatest - least) / top, where the range takes in zero; and a zero point.
    floor, up, even: the power of two that takes amax into the target's last binade, doubled
             never, where amax would be clipped, or where amax rounds up to the next binade.

    A group with a NaN or an infinity gets a NaN scale.
    """

    method: Literal["ratio", "inverse", "range", "floor", "up", "even"]
    top: float = 0.0
    empty: float = 1.0  # In place of a scale of zero.

    @property
    def extremes(self) -> int:
        """One is the largest magnitude. Two are that of the values with the sign bit clear, and
        of those with it set. Each is the greatest of the source's bits without the sign, or 0."""
        return 2 if self.method == "range" else 1


class Finding(NamedTuple):
    """Input `k` is extreme `k`, as the raw bits of one source value."""

    nodes: tuple[Expr, ...]
    results: tuple[tuple[int, Expr], ...]  # The number of each operand that is found, and its bits.


@functools.lru_cache(maxsize=CACHED_RECIPES)
def finding(rule: ScaleRule, cast: Cast, codec: Codec = PORTABLE) -> Finding:
    src, dst = cast.src.single or cast.src, cast.dst.single or cast.dst
    extremes = [codec.decode(Expr("input", src.raw, value=k), src) for k in range(rule.extremes)]
    dtypes = dict(cast.terms)
    given = {
        role: codec.decode(Expr("operand", dtype.raw, value=index), dtype)
        for index, (role, dtype) in enumerate(cast.terms)
        if role not in FOUND
    }
    found: dict[Role, Expr]
    if rule.method in ("floor", "up", "even"):
        found = {"dst_scale": _exponent(extremes[0], rule, dst)}
    elif rule.method == "range":
        found = _range(extremes[0], extremes[1], rule, dtypes, dst, codec)
    else:
        scale = _ratio(extremes[0], rule, given)
        # A block scale is relative to the global one, which the caller may have given too small.
        stored = Cast(_FLOAT32, dtypes["dst_scale"], saturate=bool(given))
        found = {"dst_scale": _stored(scale, extremes[0], rule, stored, codec)}
    results = tuple(
        (index, found[role].convert(dtype.raw))
        for index, (role, dtype) in enumerate(cast.terms)
        if role in found
    )
    return Finding(in_order(*(bits for _, bits in results)), results)


def _ratio(amax: Expr, rule: ScaleRule, given: dict[Role, Expr]) -> Expr:
    if rule.method == "inverse":
        scale = constant(1.0, "f4") / amax * rule.top
        return scale.unless(_is_not_finite(scale), 0.0)
    if "global_multiplier" in given:
        scale = amax / (given["global_multiplier"] * rule.top)
        return (
            scale.at_least(_LEAST_BLOCK_SCALE)
            .unless(_is_zero(scale), 0.0)
            .unless(scale.differs(scale), scale)
        )
    scale = amax / rule.top
    return scale * given["global_divisor"] if "global_divisor" in given else scale


def _range(
    high: Expr, low: Expr, rule: ScaleRule, dtypes: dict[Role, DType], dst: DType, codec: Codec
) -> dict[Role, Expr]:
    width, stored = high + low, Cast(_FLOAT32, dtypes["dst_scale"])
    bits = _stored(width / rule.top, width, rule, stored, codec)
    least, most = map(float, dst.integer_range)
    point = low / codec.decode(bits, stored.dst) + least
    point = point.unless(point.differs(point), 0.0).at_least(least).at_most(most)
    whole = codec.encode(point.unless(_is_zero(width), 0.0), _rounding_to(dtypes))
    return {"dst_scale": bits, "early_zero_point": whole}


def _rounding_to(dtypes: dict[Role, DType]) -> Cast:
    return Cast(_FLOAT32, dtypes["early_zero_point"], nearest=True, saturate=True)


def _stored(scale: Expr, extreme: Expr, rule: ScaleRule, cast: Cast, codec: Codec) -> Expr:
    """The scale's bits in its own dtype: never zero, and NaN where it cannot be finite."""
    dtype, form = cast.dst, cast.dst.floating
    bits = codec.encode(scale, cast).convert(dtype.raw)
    empty = codec.encode(constant(rule.empty, "f4"), cast).convert(dtype.raw)
    unusable = _is_not_finite(extreme) | (bits > form.largest)
    return bits.unless(bits.equals(0), empty).unless(unusable, form.nan or 0)


def _exponent(amax: Expr, rule: ScaleRule, dst: DType) -> Expr:
    form = dst.floating
    top_exponent, top_mantissa = divmod(form.largest, 1 << form.mantissa_bits)
    spare_bits = _MANTISSA_BITS - form.mantissa_bits
    # What carries into the exponent just where the rule doubles the scale.
    nudge = {
        "floor": 0,
        "up": _MANTISSA - (top_mantissa << spare_bits),
        "even": 1 << (spare_bits - 1),
    }[rule.method]
    bits = amax.bitcast("u4")
    exponent = ((bits + nudge) >> _MANTISSA_BITS).bitcast("i4") - (top_exponent - form.bias)
    return exponent.at_least(0).unless(_is_not_finite(amax), 0xFF)


def _is_zero(magnitude: Expr) -> Expr:
    """By its bits, since a comparison of floats may flush a subnormal."""
    return magnitude.bitcast("u4").equals(0)


def _is_not_finite(value: Expr) -> Expr:
    return (value.bitcast("i4") & 0x7FFFFFFF) > _INFINITY - 1
