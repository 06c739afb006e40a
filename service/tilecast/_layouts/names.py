"""From a format's name or tag, without its options, to a layout."""

from tilecast._errors import TilecastError, closest, quote
from tilecast._layouts.catalogue import CATALOGUE, LISTED_NAMES, NOT_IMPLEMENTED, PLAIN_AXES
from tilecast._layouts.model import Layout
from tilecast._layouts.tags import WEIGHT_LETTERS, TagError, recased, tag_pattern

_BY_NAME = {
    name.lower(): entry.layout
    for entry in CATALOGUE
    for name in (entry.layout.name, *entry.aliases)
}
_NOT_IMPLEMENTED = {name.lower(): name for name in NOT_IMPLEMENTED}
_PLAIN_AXES = [sorted(axes) for axes in PLAIN_AXES]


def layout_named(name: str, parameter: str) -> Layout:
    return _named(name, parameter) or _tagged(name, parameter)


def _named(name: str, parameter: str) -> Layout | None:
    folded = name.lower().removeprefix("acl_").removeprefix("format_")
    axes = folded.translate(WEIGHT_LETTERS)
    if sorted(axes) in _PLAIN_AXES:
        return Layout(folded.upper(), " ".join(axes))
    if folded in _NOT_IMPLEMENTED:
        raise TilecastError(
            "not_implemented",
            f"{_NOT_IMPLEMENTED[folded]} is a real format that tilecast does not convert.",
            hint="If it is a blocked order of its axes, describe it with a tag, such as nChw16c.",
            parameter=parameter,
            alternatives=closest(folded, LISTED_NAMES),
        )
    return _BY_NAME.get(folded)


def _tagged(name: str, parameter: str) -> Layout:
    try:
        return Layout(name, tag_pattern(name))
    except TagError as error:
        place = f"at character {error.position + 1}, {error.reason}"
        if error.past_limit:
            raise TilecastError(
                "invalid_request",
                f"{parameter} {quote(name)} is past a limit: {place}.",
                parameter=parameter,
                position=error.position,
            ) from None
        suggestions = recased(name) + closest(name, LISTED_NAMES)
        raise TilecastError(
            "unknown_format",
            f"{parameter} {quote(name)} is not a format name, and not a tag: {place}.",
            hint=f"Did you mean {suggestions[0]}?"
            if suggestions
            else "Use a name such as NCHW or FRACTAL_NZ, or a tag such as nChw16c.",
            parameter=parameter,
            position=error.position,
            suggestions=suggestions,
        ) from None
