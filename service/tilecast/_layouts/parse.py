"""From a format as a user writes it to a layout."""

import dataclasses
import functools
import re

from tilecast._errors import invalid_parameter, quote
from tilecast._layouts.model import MAX_BLOCK, Layout
from tilecast._layouts.names import layout_named
from tilecast_kernels.dtypes import DType

_MAX_TEXT = 256
_OPTION_LIMITS = {"c0": MAX_BLOCK, "groups": 2**31 - 1}


def parse_format(text: str, parameter: str = "src_format") -> Layout:
    if not isinstance(text, str):
        raise invalid_parameter(parameter, f"{parameter} must be text, not {quote(text)}.")
    if len(text) > _MAX_TEXT:
        raise invalid_parameter(parameter, f"{parameter} is over {_MAX_TEXT} characters long.")
    return _parse(text, parameter)


@functools.lru_cache(maxsize=1024)
def _parse(text: str, parameter: str) -> Layout:
    name, *options = (part.strip() for part in text.split(":"))
    layout = layout_named(name, parameter)
    values: dict[str, int] = {}
    for option in options:
        key, value = _option(option, layout, parameter)
        if values.setdefault(key, value) != value:
            raise invalid_parameter(parameter, f"{parameter} gives {key} twice.")
    groups = values.get("groups")
    if groups == 1 and not layout.has_group_axis:
        groups = None
    return dataclasses.replace(layout, c0=values.get("c0"), groups=groups)


def _option(option: str, layout: Layout, parameter: str) -> tuple[str, int]:
    key, _, value = (part.strip() for part in option.lower().partition("="))
    if key not in layout.options:
        takes = " and ".join(f":{name}=N" for name in layout.options) or "no options"
        raise invalid_parameter(
            parameter, f"{layout.name} has no option {quote(key)}.", f"It takes {takes}."
        )
    limit = _OPTION_LIMITS[key]
    if not re.fullmatch("[0-9]+", value) or not 1 <= int(value) <= limit:
        raise invalid_parameter(
            parameter, f"{key} must be a whole number from 1 to {limit}, not {quote(value)}."
        )
    return key, int(value)


def with_default_c0(layout: Layout, dtype: DType, parameter: str) -> Layout:
    if layout.c0 is not None or "c0" not in layout.options:
        return layout
    if layout.c0_default is None:
        raise invalid_parameter(
            parameter,
            f"{layout.name} has no default block size.",
            f"Name it, as in {layout.name}:c0=4.",
        )
    c0 = 512 // dtype.bits if layout.c0_default == "row" else max(16, 256 // dtype.bits)
    return dataclasses.replace(layout, c0=c0)
