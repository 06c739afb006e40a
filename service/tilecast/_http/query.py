"""Query parameters: the library's table, for reading them and for describing them in the schema."""

import re
import urllib.parse
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

from tilecast._dispatch import BACKEND_CHOICES
from tilecast._errors import TilecastError, closest, quote
from tilecast._layouts.parse import OPTION_RANGES
from tilecast._planner.parameters import (
    PARAMETERS,
    TRANSFER_PARAMETERS,
    VALUE_PARAMETERS,
    check_choice,
)
from tilecast._quantization.schemes import SCHEMES

_MAX_QUERY_BYTES = 1 << 14
_EXPONENTS_PLUS = re.compile(r"(?<=[0-9.][eE]) ")  # A query turns the + of 1e+02 into a space.
_NUMBERS = (*VALUE_PARAMETERS, "global_scale")
_QUANTIZE_ONLY = ("scheme", "scale_format", "global_scale")
# Their examples make one request that works, so /docs can send it as it stands.
_SHOWN = ("src_format", "dst_format", "src_dtype", "dst_dtype", "src_shape")


class Parameter(NamedTuple):
    description: str
    example: str | None = None
    choices: tuple[str, ...] = ()
    repeatable: bool = False


VOCABULARY = {
    **{
        name: Parameter(row.meaning, row.example if name in _SHOWN else None, row.choices)
        for name, row in PARAMETERS.items()
    },
    "backend": Parameter("Only auto falls back to another.", choices=BACKEND_CHOICES),
}
# Formats, dtypes, shapes and policies, but no scales.
TRANSFER_VOCABULARY = {name: VOCABULARY[name] for name in (*TRANSFER_PARAMETERS, "backend")}
PAIR = {name: VOCABULARY[name] for name in ("src_format", "dst_format", "src_dtype", "dst_dtype")}


def read_query(query: bytes, table: Mapping[str, Parameter]) -> dict[str, Any]:
    """Each given parameter's text, or a list of them for one that is repeatable."""
    if len(query) > _MAX_QUERY_BYTES:
        raise bad_parameter(
            "query",
            f"The query is over {_MAX_QUERY_BYTES} bytes long.",
            "Many scales go in the body, beside their tensor: see body_format=safetensors.",
        )
    pairs = urllib.parse.parse_qsl(query.decode("latin-1"), keep_blank_values=True)
    check_names((name for name, _ in pairs), table)
    values: dict[str, Any] = {}
    for name, value in pairs:
        if table[name].choices:
            check_choice(name, value, table[name].choices)
        if table[name].repeatable:
            values.setdefault(name, []).append(value)
        elif name in values:
            # Python's `requests` repeats a parameter for each item of a tuple.
            like = f", like {PARAMETERS[name].example}" if name in PARAMETERS else ""
            raise bad_parameter(name, f"{name} is given more than once.", f"Give it once{like}.")
        else:
            values[name] = _EXPONENTS_PLUS.sub("+", value) if name in _NUMBERS else value
    return values


def check_names(names: Iterable[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            detail = f"This route has no parameter {quote(name)}."
            raise bad_parameter(name[:80], detail, _where_it_goes(name, known))


def _where_it_goes(name: str, known: Collection[str]) -> str:
    if "scheme" in known and any(name in row.options for row in SCHEMES.values()):
        return "A scheme's options follow its name, as in scheme=int4_group:group=64."
    if name in OPTION_RANGES:
        return "A format's options follow its name, as in src_format=NHWC:pitch=2048."
    if name in _QUANTIZE_ONLY:
        return "It is one of /v1/quantize."
    if name in PARAMETERS and known:
        return f"It is one of /v1/transform. This route takes {', '.join(known)}."
    near = closest(name, known)
    return f"Did you mean {near[0]}?" if near else f"It takes {', '.join(known) or 'none'}."


def bad_parameter(parameter: str, detail: str, hint: str | None = None) -> TilecastError:
    return TilecastError(
        "invalid_request", detail, component="http", hint=hint, parameter=parameter
    )


def describe_query(table: Mapping[str, Parameter]) -> list[dict[str, Any]]:
    described = []
    for name, parameter in table.items():
        schema = {"type": "string", **({"enum": parameter.choices} if parameter.choices else {})}
        described.append(
            {
                "name": name,
                "in": "query",
                "description": parameter.description,
                "schema": {"type": "array", "items": schema} if parameter.repeatable else schema,
                **({"example": parameter.example} if parameter.example else {}),
            }
        )
    return described
