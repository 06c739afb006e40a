"""Each dtype's bits to a machine number, and back with a single rounding."""

import numpy as np

from tilecast_kernels.casts.expr import Expr, constant
from tilecast_kernels.casts.policy import Cast
from tilecast_kernels.dtypes import DTYPES, DType

_MACHINE_FLOATS = ("float16", "float32", "float64")
_BFLOAT16 = DTYPES["bfloat16"]
_BF16_MANTISSA = 7
_F16_MANTISSA = 10
_F16_BIAS = 15
_F32_MANTISSA = 23
_F32_BIAS = 127
_F32_EXACT = 1 << 24
_F32_INFINITY = 0x7F800000
_F32_NAN = 0x7FC00000
_F32_LEAST_POWER = 0x00400000  # 2**-127, which is subnormal in float32


def narrow_in_16_bits(bits: Expr, cast: Cast) -> Expr | None:
    """A short way from a 16-bit float to a smaller one, where there is one."""
    src, dst = cast.src, cast.dst
    if src.kind != "float" or dst.kind != "float" or src.bits != 16 or dst.bits > 8:
        return None
    return encode_minifloat(bits, src, cast) if dst.floating.bias <= src.floating.bias else None


def decode(bits: Expr, dtype: DType) -> Expr:
    """The exact value, as a machine integer, float32 or float64."""
    if dtype.kind == "bool":
        return bits.at_most(1)
    if dtype.kind == "uint":
        return bits & 0xF if dtype.bits == 4 else bits
    if dtype.kind == "int":
        return (bits << 4).bitcast("i1") >> 4 if dtype.bits == 4 else bits.bitcast(dtype.name)
    if dtype.name in _MACHINE_FLOATS:
        return bits.bitcast(dtype.name).convert("f8" if dtype.bits == 64 else "f4")
    if dtype.name == "bfloat16":
        return (bits.convert("u4") << 16).bitcast("f4")
    if dtype.kind == "exponent":
        code = bits.convert("i4")
        power = (code << _F32_MANTISSA).at_least(_F32_LEAST_POWER)
        return power.unless(code.equals(0xFF), _F32_NAN).bitcast("f4")
    return _decode_minifloat(bits, dtype)


def inverse_exponent(bits: Expr) -> Expr:
    """The float8_e8m0fnu code of one over the value. NaN's code wraps round to itself."""
    return constant(2 * _F32_BIAS, bits.type) - bits


def _decode_minifloat(bits: Expr, dtype: DType) -> Expr:
    """Line the fields up as a float16, whose subnormals then match, and correct the bias."""
    form = dtype.floating
    spare_bits = _F16_MANTISSA - form.mantissa_bits
    at_the_top = (bits.convert("u2") << (16 - dtype.bits)).bitcast("i2")
    # A signed shift moves the exponent down, and leaves the sign where it was.
    half = (at_the_top >> (16 - dtype.bits - spare_bits)).bitcast("u2")
    largest_fields = (dtype.sign_bit - 1) << spare_bits
    scale = 2.0 ** (_F16_BIAS - form.bias)
    if form.bias > _F16_BIAS:
        # The top exponent is an ordinary one here, so halve the fields in place of the value.
        fields, one_exponent = half & largest_fields, 1 << _F16_MANTISSA
        fields = (fields - one_exponent).unless(fields < 2 * one_exponent, fields >> 1)
        half, scale = fields | (half & 0x8000), 1.0
    elif form.bias < _F16_BIAS:
        half = half & (0x8000 | largest_fields)
    if form.nan == dtype.sign_bit:
        half = half.unless(half.equals(0x8000), 0x7E00)
    elif form.nan is not None and form.infinity is None:
        # Only NaN, which is all ones, carries into the exponent's top bit.
        half = half | ((half + (1 << spare_bits)) & 0x4000)
    value = half.bitcast("f2").convert("f4")
    return value if scale == 1 else value * scale


def encode(value: Expr, cast: Cast) -> Expr:
    """An integer whose low bits are the result. `value` must be one that `cast.src` can hold."""
    dst = cast.dst
    is_float = value.type.kind == "f"
    if dst.kind == "bool":
        return (_magnitude(value) if is_float else value).differs(0)
    if dst.format is None:
        whole = _float_to_integer(value, cast) if is_float else _fit_integer(value, cast)
        return whole.convert("u1") & 0xF if dst.bits == 4 else whole
    if dst.bits >= 32:
        return _encode_machine_float(value, cast)
    if not is_float and value.type.itemsize > 2 and dst.format.bias < _F32_BIAS:
        # Past the target's range one integer is as good as another, and the rest fit a float32.
        value = value.at_least(-_F32_EXACT) if value.type.kind == "i" else value
        value = value.at_most(_F32_EXACT).convert("i4").convert("f4")
    single = _to_float32_sticky(value)
    if dst.name == "float16":
        return _encode_machine_float(single, cast)
    if dst.name == "bfloat16":
        return _encode_bfloat16(single, cast)
    if dst.kind == "exponent":
        return _encode_exponent(single, cast)
    return encode_minifloat(_to_bfloat16_sticky(single).convert("u2"), _BFLOAT16, cast)


def _magnitude(value: Expr) -> Expr:
    """A float's bits without the sign, as a signed integer, which every CPU compares quickly."""
    size = value.type.itemsize
    return value.bitcast(f"i{size}") & ((1 << (8 * size - 1)) - 1)


def _fit_integer(value: Expr, cast: Cast) -> Expr:
    (src_low, src_high), (low, high) = cast.src.integer_range, cast.dst.integer_range
    if cast.saturate and src_low < low:
        value = value.at_least(low)
    if cast.saturate and src_high > high:
        value = value.at_most(high)
    return value


def _float_to_integer(value: Expr, cast: Cast) -> Expr:
    low, high = cast.dst.integer_range
    value = value.unless(value.differs(value), 0.0)
    if cast.nearest and value.type == "f4" and cast.dst.bits <= 16:
        # The sum's last place is worth 1, so the addition rounds, and its low bits are the result.
        return (value.at_least(float(low)).at_most(float(high)) + 1.5 * 2**23).bitcast("i4")
    if cast.nearest:
        value = value.rint()
    machine = value.type.type
    exact = int(machine(high)) == high
    ceiling = float(high if exact else np.nextafter(machine(high), machine(0)))
    whole = value.at_least(float(low)).at_most(ceiling)
    whole = whole.convert(cast.dst.name if cast.dst.bits >= 32 else "i4")
    return whole if exact else whole.unless(value > ceiling, high)


def _encode_machine_float(value: Expr, cast: Cast) -> Expr:
    form = cast.dst.floating
    rounded = value.convert(cast.dst.name)
    bits, magnitude = rounded.bitcast(f"i{cast.dst.itemsize}"), _magnitude(rounded)
    if cast.saturate:
        bits = bits.unless(magnitude > form.largest, bits - 1)
    if cast.src.format is None or form.nan is None:
        return bits
    return bits.unless(magnitude > form.largest + 1, form.nan)


def _to_float32_sticky(value: Expr) -> Expr:
    """Round to odd, so that a later, narrower rounding acts as if it were the only one."""
    if value.type == "f4" or value.type.itemsize <= 2:
        return value.convert("f4")
    if value.type.kind != "f" and value.type.itemsize == 8:
        dropped = value & 0x7FF
        odd = ((value - dropped) | 0x800).unless(dropped.equals(0), value)
        too_long = value > (1 << 53)
        if value.type.kind == "i":
            too_long = too_long | (value < -(1 << 53))
        value = value.unless(too_long, odd)
    double = value.convert("f8")
    nearest = double.convert("f4")
    exact, rounded = _magnitude(double), _magnitude(nearest.convert("f8"))
    bits = nearest.bitcast("u4")
    toward_zero = bits.unless(rounded > exact, bits - 1)
    odd = bits.unless(rounded.differs(exact), toward_zero | 1)
    return odd.unless(double.differs(double), _F32_NAN).bitcast("f4")


def _drop_bits_to_even(bits: Expr, count: int) -> Expr:
    just_under_half, is_odd = (1 << (count - 1)) - 1, (bits >> count) & 1
    return (bits + just_under_half + is_odd) >> count


def _encode_bfloat16(value: Expr, cast: Cast) -> Expr:
    bits = value.bitcast("u4")
    if cast.src.bits <= 8 and not cast.saturate:  # Nothing to round.
        exact = (bits >> 16).convert("u2")
        return exact.unless(_magnitude(exact) > (_F32_INFINITY >> 16), _F32_NAN >> 16)
    if cast.saturate:
        largest = cast.dst.floating.largest << 16
        bits = bits.unless(_magnitude(value) > largest, (bits & 0x80000000) | largest)
    return _drop_bits_to_even(bits.unless(value.differs(value), _F32_NAN), 16)


def _encode_exponent(value: Expr, cast: Cast) -> Expr:
    """Round the magnitude up to a power of two. Unsaturated, either end of the range is NaN."""
    magnitude = _magnitude(value)
    code = (magnitude.at_most(_F32_INFINITY) + ((1 << _F32_MANTISSA) - 1)) >> _F32_MANTISSA
    code = code.unless(magnitude < _F32_LEAST_POWER + 1, 0)
    if cast.saturate:
        return code.at_most(0xFE).unless(magnitude > _F32_INFINITY, 0xFF)
    return code.unless(magnitude < _F32_LEAST_POWER, 0xFF)


def _to_bfloat16_sticky(value: Expr) -> Expr:
    bits = value.bitcast("u4")
    return (((bits & 0xFFFF) + 0xFFFF) | bits) >> 16


def encode_minifloat(bits: Expr, src: DType, cast: Cast) -> Expr:
    """From the bits of a 16-bit float, of which a vector holds twice as many as of float32."""
    dst, form = cast.dst, cast.dst.floating
    magnitude = bits & 0x7FFF
    # The code after the largest is infinity or NaN, so one clamp serves both overflow rules.
    top = form.largest if cast.saturate else form.largest + 1
    code = _drop_bits_to_even(_code_with_fraction(magnitude, src, dst, top), 8)
    signed = code | ((bits >> (16 - dst.bits)) & dst.sign_bit)
    if form.nan == dst.sign_bit:  # That pattern is NaN, so there is no negative zero.
        signed = signed.unless(code.equals(0), 0)
    nan = form.largest if form.nan is None else form.nan
    return signed.unless(magnitude.bitcast("i2") > src.floating.largest + 1, nan)


def _code_with_fraction(magnitude: Expr, src: DType, dst: DType, top: int) -> Expr:
    """The result's code, up to `top`, with 8 bits of fraction."""
    wide, form = src.floating, dst.floating
    if wide.bias == form.bias:  # float8_e5m2 is the high byte of a float16.
        return magnitude.at_most(top << 8)
    if extra := wide.mantissa_bits - _BF16_MANTISSA:
        low = (1 << extra) - 1
        magnitude = (((magnitude & low) + low) | magnitude) >> extra  # Rounded to odd.
    rebias = (wide.bias - form.bias) << _BF16_MANTISSA
    clamped = magnitude.at_most((top << (_BF16_MANTISSA - form.mantissa_bits)) + rebias)
    # The code is linear in the source's, but for the binades that become subnormal: from half
    # the least of those, each doubles the slope.
    floor = rebias - ((form.mantissa_bits + 1) << _BF16_MANTISSA)
    fixed = clamped.at_least(floor) - floor
    for binade in range(form.mantissa_bits + 1):
        fixed = fixed + (fixed.at_least(0x100 << binade) - (0x100 << binade))
    return fixed
