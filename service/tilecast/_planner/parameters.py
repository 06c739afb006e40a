"""The vocabulary of a transfer, which Python calls, queries, flags and rules all share.

A new parameter is a row here, and a field of `Request` or a role among the values.
"""

import contextlib
import operator
import re
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, get_args

from tilecast._dtypes import dtype_spelling
from tilecast._errors import invalid_parameter, quote
from tilecast._shapes import MAX_RANK, MAX_SIZE, Shape, parse_shape

Rounding = Literal["trunc", "nearest"]
Overflow = Literal["default", "saturate", "ieee", "error"]
ROUNDINGS: tuple[str, ...] = get_args(Rounding)
OVERFLOWS: tuple[str, ...] = get_args(Overflow)
# An axis as the caller names it: a letter, or an index into the logical shape.
AxisName = str | int
# Also the word that stands for the value in a command's help.
Kind = Literal["FORMAT", "DTYPE", "SHAPE", "MODE", "VALUES", "AXIS", "AXES", "BLOCK", "BYTES"]

_INDEX = re.compile(r"[-+]?[0-9]{1,4}")
_AXES_WORD = re.compile(r"[A-Za-z]|[^\s,()\[\]'\"A-Za-z]+")
_BYTE_COUNT = re.compile(r"[0-9]{1,19}|0x[0-9a-f]{1,16}")


class Parameter(NamedTuple):
    name: str
    kind: Kind
    meaning: str
    example: str
    # "transfer" is what the stored format can record, and so what `pack` takes.
    group: Literal["transfer", "scales", "buffer"] = "transfer"
    choices: tuple[str, ...] = ()


def _value(name: str, meaning: str, example: str) -> Parameter:
    return Parameter(name, "VALUES", meaning, example, "scales")


_ROWS = (
    Parameter(
        "src_format", "FORMAT", "The source's layout: a name or a tag. It is never guessed.", "NCHW"
    ),
    Parameter("dst_format", "FORMAT", "The result's layout; by default the source's.", "NC1HWC0"),
    Parameter("src_dtype", "DTYPE", "The source's dtype, where nothing records it.", "float16"),
    Parameter("dst_dtype", "DTYPE", "The result's dtype; by default the source's.", "float32"),
    Parameter("src_shape", "SHAPE", "The source's stored shape, such as 1,3,224,224.", "1,3,1,2"),
    Parameter(
        "dst_shape",
        "SHAPE",
        "The result's stored shape. It gives the unpadded shape to unpack to.",
        "1,3,224,224",
    ),
    Parameter(
        "logical_shape",
        "SHAPE",
        "The source's unpadded extents, in N, C, (D), H, W order.",
        "1,3,224,224",
    ),
    Parameter(
        "rounding",
        "MODE",
        "How a float becomes an integer: trunc or nearest.",
        "nearest",
        choices=ROUNDINGS,
    ),
    Parameter(
        "overflow",
        "MODE",
        "What becomes of a value that does not fit: default, saturate, ieee or error.",
        "saturate",
        choices=OVERFLOWS,
    ),
    _value("src_scale", "The source's scale: x = (src - src_zero_point) * src_scale.", "0.09"),
    _value("src_zero_point", "The source's value that stands for zero.", "-128"),
    _value("mean", "Subtracted next: one number, or one for each C of the result.", "124,116,104"),
    _value("std", "Then x is divided by this: one number, or one for each C.", "58,57,57"),
    _value("dst_scale", "The result's scale: dst = round(x / dst_scale) + dst_zero_point.", "0.02"),
    _value("dst_zero_point", "The integer result's value that stands for zero.", "0"),
    Parameter(
        "scale_axis",
        "AXIS",
        "The axis of a list of scales or zero points: a letter, or a logical axis's index.",
        "C",
        "scales",
    ),
    Parameter(
        "scale_block",
        "BLOCK",
        "The extents of the block that shares one scale, with -1 for a whole axis.",
        "128,128",
        "scales",
    ),
    Parameter(
        "flip",
        "AXES",
        "Axes to reverse: C turns BGR into RGB, and H,W turns an image round.",
        "C",
        "scales",
    ),
    Parameter(
        "src_offset",
        "BYTES",
        "Bytes to skip before flat data. With it, bytes after the tensor are ignored too.",
        "64",
        "buffer",
    ),
)
PARAMETERS = {row.name: row for row in _ROWS}
TRANSFER_PARAMETERS = tuple(row.name for row in _ROWS if row.group == "transfer")
VALUE_PARAMETERS = tuple(row.name for row in _ROWS if row.kind == "VALUES")


def check_choice(parameter: str, value: object, choices: tuple[str, ...], label: str = "") -> None:
    """`label` names the value, where it is only a part of the parameter."""
    if value is not None and not (isinstance(value, str) and value in choices):
        hint = f"Use {', '.join(choices[:-1])} or {choices[-1]}."
        raise invalid_parameter(parameter, f"{label or parameter} cannot be {quote(value)}.", hint)


def _read_text(value: Any, parameter: str) -> str:
    if not isinstance(value, str):
        raise invalid_parameter(parameter, f"{parameter} must be text, not {quote(value)}.")
    return value


def _integer(value: Any) -> int | None:
    with contextlib.suppress(TypeError):
        return None if isinstance(value, bool) else operator.index(value)
    return None


def _read_axis(value: Any, parameter: str) -> AxisName:
    text = value.strip() if isinstance(value, str) else ""
    if len(text) == 1 and text.isascii() and text.isalpha():
        return text
    index = int(text) if _INDEX.fullmatch(text) else _integer(value)
    if index is None:
        raise invalid_parameter(
            parameter,
            f"{quote(value)} in {parameter} is not an axis.",
            "Give its letter, such as C, or its index in the logical shape, such as 0.",
        )
    return index


def _read_axes(value: Any, parameter: str) -> tuple[AxisName, ...] | None:
    if isinstance(value, str):
        value = _AXES_WORD.findall(value)
    axes = list(value) if isinstance(value, list | tuple | range) else [value]
    if len(axes) > MAX_RANK:
        raise invalid_parameter(parameter, f"{parameter} names more than {MAX_RANK} axes.")
    return tuple(_read_axis(axis, parameter) for axis in axes) or None


def _read_block(value: Any, parameter: str) -> Shape:
    block = parse_shape(value, parameter)
    if not block or 0 in block:
        raise invalid_parameter(
            parameter,
            f"{parameter} {quote(value)} is an empty block.",
            "Write it like 128,128, with 1 for a scale at every index and -1 for a whole axis.",
        )
    return block


def _read_bytes(value: Any, parameter: str) -> int:
    text = value.strip().lower() if isinstance(value, str) else ""
    is_text = _BYTE_COUNT.fullmatch(text)
    count = int(text, 16 if "x" in text else 10) if is_text else _integer(value)
    if count is None or not 0 <= count <= MAX_SIZE:
        raise invalid_parameter(parameter, f"{parameter} {quote(value)} is not a count of bytes.")
    return count


# Values are arrays, which the engine reads.
READERS: dict[Kind, Callable[[Any, str], Any]] = {
    "FORMAT": _read_text,
    "DTYPE": dtype_spelling,
    "SHAPE": parse_shape,
    "MODE": _read_text,
    "AXIS": _read_axis,
    "AXES": _read_axes,
    "BLOCK": _read_block,
    "BYTES": _read_bytes,
}


def as_text(value: object) -> str:
    """A field of a request, as a query or a flag spells it."""
    return ",".join(map(str, value)) if isinstance(value, tuple) else str(value)
