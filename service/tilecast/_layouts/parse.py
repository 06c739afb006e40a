"""From a format as a user writes it to a layout."""

import dataclasses
import functools
import re

from tilecast._errors import invalid_parameter, quote
from tilecast._layouts.model import MAX_BLOCK, Gaps, Layout
from tilecast._layouts.names import layout_named
from tilecast_kernels.dtypes import DType

_MAX_TEXT = 256
_LONE_COLON = re.compile("(?<!:):(?!:)")  # Two belong to a C++ name.
OPTION_RANGES = {
    "c0": (1, MAX_BLOCK),
    **dict.fromkeys(("groups", "input_size", "hidden_size"), (1, 2**31 - 1)),
    "transposed": (0, 1),
    **dict.fromkeys(Gaps._fields, (1, 2**48)),
}


def parse_format(text: str, parameter: str = "src_format") -> Layout:
    if not isinstance(text, str):
        raise invalid_parameter(parameter, f"{parameter} must be text, not {quote(text)}.")
    if len(text) > _MAX_TEXT:
        raise invalid_parameter(parameter, f"{parameter} is over {_MAX_TEXT} characters long.")
    return _parse(text, parameter)


@functools.lru_cache(maxsize=1024)
def _parse(text: str, parameter: str) -> Layout:
    name, *options = (part.strip() for part in _LONE_COLON.split(text))
    layout = layout_named(name, parameter)
    values: dict[str, int] = {}
    for option in options:
        key, value = _option(option, layout, parameter)
        if values.setdefault(key, value) != value:
            raise invalid_parameter(parameter, f"{parameter} gives {key} twice.")
    groups = values.get("groups")
    if groups == 1 and not layout.has_group_axis:
        groups = None
    gaps = Gaps(*map(values.get, Gaps._fields))
    if gaps.pitch and (gaps.align or gaps.w_stride):
        raise invalid_parameter(
            parameter,
            f"{parameter} gives the length of a row twice: as pitch, and by "
            f"{'align' if gaps.align else 'w_stride'}.",
            "Keep one of them.",
        )
    return dataclasses.replace(
        layout,
        c0=values.get("c0"),
        groups=groups,
        input_size=values.get("input_size"),
        hidden_size=values.get("hidden_size"),
        transposed=bool(values.get("transposed")),
        gaps=gaps,
    )


def _option(option: str, layout: Layout, parameter: str) -> tuple[str, int]:
    key, _, value = (part.strip() for part in option.lower().partition("="))
    known = layout.options + (Gaps._fields if layout.has_rows else ())
    if key not in known:
        takes = ", ".join(f":{name}=N" for name in known) or "no options"
        raise invalid_parameter(
            parameter, f"{layout.name} has no option {quote(key)}.", f"It takes {takes}."
        )
    least, most = OPTION_RANGES[key]
    if not re.fullmatch("[0-9]+", value) or not least <= int(value) <= most:
        raise invalid_parameter(
            parameter, f"{key} must be a whole number from {least} to {most}, not {quote(value)}."
        )
    return key, int(value)


@functools.lru_cache(maxsize=1024)
def with_default_c0(layout: Layout, dtype: DType, parameter: str) -> Layout:
    """Ready to bind to a shape: an option that has no default must have been given."""
    if layout.fold == "gates":
        _require_sizes(layout, parameter)
    if layout.c0 is not None or "c0" not in layout.options:
        return layout
    if layout.c0_default is None:
        raise invalid_parameter(
            parameter,
            f"{layout.name} has no default block size.",
            f"Write {layout.name}:c0=N, with the size that your runtime reports for this tensor.",
        )
    bits = (dtype.single or dtype).bits
    defaults = {"ascend": max(16, 256 // bits), "row": 512 // bits, "pixels": 128 // bits}
    return dataclasses.replace(layout, c0=defaults[layout.c0_default])


def _require_sizes(layout: Layout, parameter: str) -> None:
    sizes = {"input_size": layout.input_size, "hidden_size": layout.hidden_size}
    needed = [name for name in sizes if name in layout.options]
    if missing := [name for name in needed if sizes[name] is None]:
        example = "".join(f":{name}=N" for name in needed)
        raise invalid_parameter(
            parameter,
            f"{layout.name} needs the recurrent layer's {' and '.join(missing)}.",
            f"Write {layout.name}{example}, with the values that the model has.",
        )
