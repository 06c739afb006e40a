"""Which tensors to convert and how, from flags, a query or a TOML file."""

import fnmatch
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tilecast._errors import TilecastError, closest, invalid_parameter, quote, with_context
from tilecast._files import disk
from tilecast._files.opening import not_found
from tilecast._planner.request import Request, check_request, make_request

_KEYS = ("include", "exclude", *Request._fields)
_MAX_FILE_BYTES = 1 << 24
_READING = "read the rules"


class Rule(NamedTuple):
    include: tuple[str, ...] = ()  # With none, every tensor.
    exclude: tuple[str, ...] = ()
    request: Request = Request()

    def chooses(self, name: str) -> bool:
        included = not self.include or any(_matches(name, glob) for glob in self.include)
        return included and not any(_matches(name, glob) for glob in self.exclude)


def _matches(name: str, glob: str) -> bool:
    # A name that has brackets in it is still a pattern for itself.
    return name == glob or fnmatch.fnmatchcase(name, glob)


def make_rule(
    include: Sequence[str] | None = None, exclude: Sequence[str] | None = None, **vocabulary: Any
) -> Rule:
    request = make_request(**vocabulary)
    check_request(request)
    if request.dst_format is None and request.dst_dtype is None:
        error = invalid_parameter(
            "dst_format",
            "Neither dst_format nor dst_dtype is given, so there is nothing to pack.",
            "Give src_format and dst_format, or dst_dtype, or all three.",
        )
        raise with_context(error, _READING)
    return Rule(tuple(include or ()), tuple(exclude or ()), request)


def first_choosing(rules: Sequence[Rule], name: str) -> Rule | None:
    return next((rule for rule in rules if rule.chooses(name)), None)


def check_patterns(rules: Sequence[Rule], names: Sequence[str], noun: str) -> None:
    """A pattern or a rule that has no effect is a mistake, which must not pass for success."""
    left = list(names)
    for number, rule in enumerate(rules, 1):
        for glob in (*rule.include, *rule.exclude):
            if not any(_matches(name, glob) for name in names):
                detail = f"No {noun} has a name that {quote(glob)} matches from start to end."
                raise not_found(detail, glob, names)
        others = [name for name in left if not rule.chooses(name)]
        if names and len(others) == len(left):
            raise TilecastError(
                "tensor_not_found",
                f"Rule {number} has no tensors: all that it includes are excluded, or taken by "
                "an earlier rule."
                if len(rules) > 1
                else f"Every {noun} that is included is also excluded.",
                component="rules",
                operation="find the tensors",
                hint="The first rule that fits a tensor takes it." if len(rules) > 1 else None,
                suggestions=[],
            )
        left = others


def read_rules(path: Path) -> list[Rule]:
    with disk.accessing(path, "read"), path.open("rb") as file:
        encoded = file.read(_MAX_FILE_BYTES + 1)
        if len(encoded) > _MAX_FILE_BYTES:
            raise _invalid(f"It is over {_MAX_FILE_BYTES} bytes long.", "file")
        try:
            document = tomllib.loads(encoded.decode("utf-8-sig"))
        except UnicodeDecodeError:
            raise _invalid("It is not UTF-8 text.", "file", "Save it as UTF-8.") from None
        except (ValueError, RecursionError) as error:
            hint = 'A rule is the line [[rule]], then each key once, as in include = "*.weight".'
            raise _invalid(f"It is not TOML: {error}.", "file", hint) from None
        tables = document.pop("rule", None)
        if document or not tables or not isinstance(tables, list):
            fault = (
                f"It has the key {quote(next(iter(document)))} outside any rule."
                if document
                else "It has no list of rules."
            )
            raise _invalid(fault, "file", "Begin each rule with the line [[rule]].")
        return [_read_rule(table, f"rule {number}") for number, table in enumerate(tables, 1)]


def _read_rule(table: object, place: str) -> Rule:
    if not isinstance(table, Mapping):
        raise _invalid(f"Its {place} is not a table.", place, "Begin it with the line [[rule]].")
    values = {}
    for key, value in table.items():
        if key not in _KEYS:
            near = closest(key, _KEYS)
            hint = f"Did you mean {near[0]}?" if near else f"A rule takes {', '.join(_KEYS)}."
            raise _invalid(f"Its {place} has the unknown key {quote(key)}.", place, hint)
        if key in ("include", "exclude"):
            value = [value] if isinstance(value, str) else value
            patterns = isinstance(value, list) and all(isinstance(glob, str) for glob in value)
            if not patterns or (key == "include" and not value):
                raise _invalid(f"In its {place}, {key} is not one or more patterns.", place)
        values[key] = value
    try:
        return make_rule(**values)
    except TilecastError as error:
        with_context(error, place=place)
        raise


def _invalid(fault: str, place: str, hint: str | None = None) -> TilecastError:
    return TilecastError(
        "invalid_file",
        f"The rules cannot be read. {fault}",
        component="rules",
        operation=_READING,
        hint=hint,
        place=place,
    )
