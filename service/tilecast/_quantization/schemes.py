"""The quantisation schemes. A new one is a row here; docs/quantization.md gives their sources."""

import functools
import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from tilecast._dtypes import parse_dtype
from tilecast._errors import TilecastError, invalid_parameter, quote
from tilecast._planner.parameters import check_choice
from tilecast._shapes import UNKNOWN, Shape
from tilecast._slips import meant
from tilecast_kernels.casts.policy import Role
from tilecast_kernels.casts.ranges import float_value
from tilecast_kernels.casts.scales import ScaleRule
from tilecast_kernels.dtypes import DTYPES, DType

_WHOLE = UNKNOWN  # As a block's extent.
_MAX_TEXT = 256
_E8M0 = "float8_e8m0fnu"
_FLOAT8 = ("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz")
_SCALE_DTYPES = ("float32", "bfloat16", "float16")
_MX_RULES = ("floor", "up", "even")
_NVFP4_TOP = 6.0 * 448.0  # The largest value times the largest block scale.


class GlobalScale(NamedTuple):
    """One float32 for the whole tensor, to which the scales of its groups are relative."""

    role: Role
    rule: ScaleRule


class Scheme(NamedTuple):
    dtype: DType  # Of one value.
    block: Shape  # The rows and columns that share a scale; () for the whole tensor.
    scale_dtype: DType
    rule: ScaleRule
    global_scale: GlobalScale | None = None
    name: str = ""
    given: tuple[tuple[str, str], ...] = ()  # The options that were spelt out.

    @property
    def text(self) -> str:
        return self.name + "".join(f":{key}={value}" for key, value in self.given)

    @property
    def has_zero_point(self) -> bool:
        return self.rule.method == "range"


Options = Mapping[str, str]


def _fp8(block: Shape, options: Options) -> Scheme:
    dtype, scale_dtype = DTYPES[options["dtype"]], DTYPES[options["scale_dtype"]]
    top = float(float_value(dtype, dtype.floating.largest))
    rule = ScaleRule("up") if scale_dtype.name == _E8M0 else ScaleRule("ratio", top)
    return Scheme(dtype, block, scale_dtype, rule)


def _int8(options: Options) -> Scheme:
    scale_dtype = DTYPES[options["scale_dtype"]]
    return Scheme(DTYPES["int8"], (1, _WHOLE), scale_dtype, ScaleRule("ratio", 127.0))


def _int4(options: Options) -> Scheme:
    scale_dtype = DTYPES[options["scale_dtype"]]
    epsilon = 2.0**-scale_dtype.floating.mantissa_bits
    is_asymmetric = options["asymmetric"] == "1"
    rule = ScaleRule("range", 15.0, epsilon) if is_asymmetric else ScaleRule("ratio", 7.5, epsilon)
    return Scheme(DTYPES["int4"], (1, int(options["group"])), scale_dtype, rule)


def _mx(dtype: str, options: Options) -> Scheme:
    rules = {"floor": ScaleRule("floor"), "up": ScaleRule("up"), "even": ScaleRule("even")}
    return Scheme(DTYPES[dtype], (1, 32), DTYPES[_E8M0], rules[options["rule"]])


def _nvfp4(options: Options) -> Scheme:
    if options["rule"] == "modelopt":
        empty, overall = 1.0, GlobalScale("global_multiplier", ScaleRule("ratio", _NVFP4_TOP))
    else:
        empty, overall = 0.125, GlobalScale("global_divisor", ScaleRule("inverse", _NVFP4_TOP))
    rule = ScaleRule("ratio", 6.0, empty)
    return Scheme(DTYPES["float4_e2m1fn"], (1, 16), DTYPES["float8_e4m3fn"], rule, overall)


def _block(text: str) -> Shape:
    return tuple(map(int, text.split("x")))


class Row(NamedTuple):
    summary: str
    build: Callable[[Options], Scheme]
    # Each option's choices, of which the first is the default. A count lists only its default.
    options: Mapping[str, tuple[str, ...]]


_FP8_OPTIONS = {"dtype": _FLOAT8, "scale_dtype": (*_SCALE_DTYPES, _E8M0)}
SCHEMES = {
    "fp8_tensor": Row("float8 with one scale.", functools.partial(_fp8, ()), _FP8_OPTIONS),
    "fp8_channel": Row(
        "float8 with a scale for each row.", functools.partial(_fp8, (1, _WHOLE)), _FP8_OPTIONS
    ),
    "fp8_block": Row(
        "float8 with a scale for each block of rows and columns.",
        lambda options: _fp8(_block(options["block"]), options),
        {"block": ("128x128",), **_FP8_OPTIONS},
    ),
    "int8_channel": Row("int8 with a scale for each row.", _int8, {"scale_dtype": _SCALE_DTYPES}),
    "int4_group": Row(
        "int4 with a scale, and if asymmetric a zero point, for each group of a row.",
        _int4,
        {"group": ("128",), "asymmetric": ("0", "1"), "scale_dtype": _SCALE_DTYPES},
    ),
    "mxfp8": Row(
        "float8 with a power of two for each 32 values.",
        functools.partial(_mx, "float8_e4m3fn"),
        {"rule": _MX_RULES},
    ),
    "mxfp4": Row(
        "float4 with a power of two for each 32 values.",
        functools.partial(_mx, "float4_e2m1fn"),
        {"rule": _MX_RULES},
    ),
    "nvfp4": Row(
        "float4 with a float8 scale for each 16 values, and one float32 for the tensor.",
        _nvfp4,
        {"rule": ("modelopt", "compressed_tensors")},
    ),
}
_COUNT = "(?:[1-9][0-9]{0,8}|-1)"
_COUNTS = {"group": re.compile(_COUNT), "block": re.compile(f"{_COUNT}x{_COUNT}")}
# Words for a family of schemes, which do not say how many values share a scale.
_FAMILIES = {"w8": "int8", "w8a8": "int8", "w8a16": "int8", "w4a16": "int4", "float8": "fp8"}


def parse_scheme(text: str) -> Scheme:
    if not isinstance(text, str) or len(text) > _MAX_TEXT:
        raise invalid_parameter(
            "scheme", f"scheme {quote(text)} is not a name.", f"Use {', '.join(SCHEMES)}."
        )
    return _parse(text)


@functools.lru_cache(maxsize=256)
def _parse(text: str) -> Scheme:
    spelt, *options = (part.strip() for part in text.split(":"))
    name = spelt.lower().replace("-", "_")
    if name not in SCHEMES:
        raise _unknown(spelt, name)
    row, given = SCHEMES[name], dict[str, str]()
    for option in options:
        key, value = _option(option, name)
        if given.setdefault(key, value) != value:
            raise invalid_parameter("scheme", f"scheme gives {key} twice.")
    defaults = {key: choices[0] for key, choices in row.options.items()}
    return row.build(defaults | given)._replace(name=name, given=tuple(given.items()))


def _option(option: str, name: str) -> tuple[str, str]:
    options = SCHEMES[name].options
    key, _, value = (part.strip() for part in option.partition("="))
    key = key.lower()
    if key not in options:
        takes = ", ".join(f":{known}={choices[0]}" for known, choices in options.items())
        raise invalid_parameter(
            "scheme", f"{name} has no option {quote(key)}.", f"It takes {takes}."
        )
    if key in _COUNTS:
        value = value.lower().replace(",", "x").replace(" ", "")
        if not _COUNTS[key].fullmatch(value):
            detail = f"{key} cannot be {quote(value)}."
            raise invalid_parameter("scheme", detail, f"Write it like {key}={options[key][0]}.")
        return key, value
    value = parse_dtype(value, key).name if key.endswith("dtype") else value.lower()
    value = {"true": "1", "false": "0"}.get(value, value.replace("-", "_"))
    check_choice("scheme", value, options[key], label=key)
    return key, value


def _unknown(spelt: str, name: str) -> TilecastError:
    family = _FAMILIES.get(name, name)
    members = [known for known in SCHEMES if family and family in known]
    suggestions = members or meant(name, SCHEMES, ("tensor", "channel", "block", "group"))
    return TilecastError(
        "unknown_scheme",
        f"scheme {quote(spelt)} is not a known scheme.",
        hint=f"The schemes are {', '.join(SCHEMES)}.",
        parameter="scheme",
        suggestions=suggestions,
    )
