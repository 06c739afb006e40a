"""Which tensors to convert and how, from flags, a query or a TOML file."""

import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tilecast._checkpoints.globs import Globs
from tilecast._dtypes import parse_dtype
from tilecast._errors import TilecastError, closest, doing, invalid_parameter, quote, with_context
from tilecast._files import disk
from tilecast._files.opening import not_found
from tilecast._layouts.parse import parse_format
from tilecast._planner.parameters import TRANSFER_PARAMETERS
from tilecast._planner.request import Request, check_request, make_request
from tilecast_kernels import stopping

_KEYS = ("include", "exclude", *TRANSFER_PARAMETERS)
_MAX_FILE_BYTES = 1 << 24
_READING = "read the rules"


class Rule(NamedTuple):
    include: tuple[str, ...] = ()  # With none, every tensor.
    exclude: tuple[str, ...] = ()
    request: Request = Request()


class Rules:
    """Rules in order. The first that fits a tensor takes it."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        self._rules = rules
        self._globs = Globs(glob for rule in rules for glob in (*rule.include, *rule.exclude))
        self._excluded = [frozenset(rule.exclude) for rule in rules]
        self._open_to_all = [place for place, rule in enumerate(rules) if not rule.include]
        self._including: dict[str, list[int]] = {}
        for place, rule in enumerate(rules):
            for glob in rule.include:
                self._including.setdefault(glob, []).append(place)

    def choosing(self, name: str) -> Rule | None:
        place = self.place_of(name)
        return None if place is None else self._rules[place]

    def place_of(self, name: str) -> int | None:
        """Which rule takes the tensor, counted from 0."""
        return self._place(self._globs.matching(name))

    def _place(self, matched: set[str]) -> int | None:
        named = [place for glob in matched for place in self._including.get(glob, ())]
        places = sorted(named + self._open_to_all)
        return next((place for place in places if self._excluded[place].isdisjoint(matched)), None)

    def check_patterns(self, names: Sequence[str], noun: str) -> None:
        """A pattern or a rule that has no effect is a mistake, which must not pass for success."""
        used_globs, used_rules = set(), set()
        for name in names:
            stopping.checkpoint()
            matched = self._globs.matching(name)
            used_globs |= matched
            used_rules.add(self._place(matched))
        for place, rule in enumerate(self._rules):
            for glob in (*rule.include, *rule.exclude):
                if glob not in used_globs:
                    detail = f"No {noun} has a name that {quote(glob)} matches from start to end."
                    raise not_found(detail, glob, names)
            if names and place not in used_rules:
                raise self._idle(place, noun)

    def _idle(self, place: int, noun: str) -> TilecastError:
        detail, hint = f"Every {noun} that is included is also excluded.", None
        if len(self._rules) > 1:
            detail = (
                f"Rule {place + 1} has no tensors: all that it includes are excluded, or taken "
                "by an earlier rule."
            )
            hint = "The first rule that fits a tensor takes it."
        return TilecastError(
            "tensor_not_found",
            detail,
            component="rules",
            operation="find the tensors",
            hint=hint,
            suggestions=[],
        )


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
    with doing(_READING):
        _check_recordable(request)
    return Rule(tuple(include or ()), tuple(exclude or ()), request)


def _check_recordable(request: Request) -> None:
    """Stored format 1 knows only dense tensors, and has its own way with 4-bit values."""
    for name in ("src_format", "dst_format"):
        if (text := getattr(request, name)) and any(parse_format(text, name).gaps):
            detail = f"{name} has gaps, and a checkpoint's tensors are dense."
            raise invalid_parameter(name, detail, "To write a buffer with gaps, use convert.")
    for name in ("src_dtype", "dst_dtype"):
        if (text := getattr(request, name)) and (single := parse_dtype(text, name).single):
            shape = ", and a src_shape that counts values" if name == "src_dtype" else ""
            raise invalid_parameter(
                name,
                f"{name} is {text}, which a packed checkpoint cannot record.",
                f"Give {single.name}{shape}: a file holds those two to a byte too.",
            )


def read_rules(path: Path) -> list[Rule]:
    rules = []
    for number, table in enumerate(read_tables(path, _KEYS), 1):
        try:
            rules.append(make_rule(**table))
        except TilecastError as error:
            with_context(error, path=str(path), place=f"rule {number}")
            raise
    return rules


def read_tables(path: Path, keys: Sequence[str]) -> list[dict[str, Any]]:
    """The [[rule]] tables of a TOML file, with `include` and `exclude` as lists."""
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
        return [_checked(table, keys, f"rule {number}") for number, table in enumerate(tables, 1)]


def _checked(table: object, keys: Sequence[str], place: str) -> dict[str, Any]:
    if not isinstance(table, Mapping):
        raise _invalid(f"Its {place} is not a table.", place, "Begin it with the line [[rule]].")
    values = {}
    for key, value in table.items():
        if key not in keys:
            near = closest(key, keys)
            hint = f"Did you mean {near[0]}?" if near else f"A rule takes {', '.join(keys)}."
            raise _invalid(f"Its {place} has the unknown key {quote(key)}.", place, hint)
        if key in ("include", "exclude"):
            value = [value] if isinstance(value, str) else value
            patterns = isinstance(value, list) and all(isinstance(glob, str) for glob in value)
            if not patterns or (key == "include" and not value):
                raise _invalid(f"In its {place}, {key} is not one or more patterns.", place)
        values[key] = value
    return values


def _invalid(fault: str, place: str, hint: str | None = None) -> TilecastError:
    return TilecastError(
        "invalid_file",
        f"The rules cannot be read. {fault}",
        component="rules",
        operation=_READING,
        hint=hint,
        place=place,
    )
