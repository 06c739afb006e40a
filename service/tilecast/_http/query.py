"""Query parameters: one table for reading them and for describing them in the schema."""

import urllib.parse
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

from tilecast._dispatch import BACKEND_CHOICES
from tilecast._errors import TilecastError, closest, quote
from tilecast._planner.parameters import OVERFLOWS, ROUNDINGS, check_choice

_MAX_QUERY_BYTES = 1 << 14


class Parameter(NamedTuple):
    description: str
    example: str | None = None
    choices: tuple[str, ...] = ()
    repeatable: bool = False


# The examples make one request that works, so /docs can send it as it stands.
PAIR = {
    "src_format": Parameter("The source's layout: a name or a tag. It is never guessed.", "NCHW"),
    "dst_format": Parameter("The result's layout; by default the source's.", "NC1HWC0"),
    "src_dtype": Parameter("The source's dtype. A .npy brings its own.", "float16"),
    "dst_dtype": Parameter("The result's dtype; by default the source's.", "float32"),
}
VOCABULARY = {
    **PAIR,
    "src_shape": Parameter("The source's stored shape. A .npy brings its own.", "1,3,1,2"),
    "dst_shape": Parameter("The result's stored shape. It gives the unpadded shape to unpack to."),
    "logical_shape": Parameter("The source's unpadded extents, in N, C, (D), H, W order."),
    "rounding": Parameter("How a float becomes an integer.", choices=ROUNDINGS),
    "overflow": Parameter("What becomes of a value that does not fit.", choices=OVERFLOWS),
    "backend": Parameter("Only auto falls back to another.", choices=BACKEND_CHOICES),
}


def read_query(query: bytes, table: Mapping[str, Parameter]) -> dict[str, Any]:
    """Each given parameter's text, or a list of them for one that is repeatable."""
    if len(query) > _MAX_QUERY_BYTES:
        raise bad_parameter("query", f"The query is over {_MAX_QUERY_BYTES} bytes long.")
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
            hint = "Give it once, like 1,3,224,224." if name.endswith("shape") else "Give it once."
            raise bad_parameter(name, f"{name} is given more than once.", hint)
        else:
            values[name] = value
    return values


def check_names(names: Iterable[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            near = closest(name, known)
            hint = f"Did you mean {near[0]}?" if near else f"It takes {', '.join(known) or 'none'}."
            raise bad_parameter(name[:80], f"This route has no parameter {quote(name)}.", hint)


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
