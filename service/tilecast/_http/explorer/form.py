"""The page's fields, made from the table of parameters, so that a new row needs no edit here."""

import collections
import html
import string
from collections.abc import Iterable

from tilecast._dispatch import BACKEND_CHOICES
from tilecast._layouts.catalogue import LISTED_NAMES
from tilecast._planner.parameters import PARAMETERS, Kind, Parameter
from tilecast_kernels.dtypes import DTYPES, PACKED

_BACKEND = Parameter(
    "backend",
    "MODE",
    "What converts the file. All give the same bits.",
    "",
    choices=BACKEND_CHOICES,
)
# These kinds describe one end of the transfer, and are always in view.
_TITLES: dict[Kind, str] = {"FORMAT": "Format", "DTYPE": "Dtype", "SHAPE": "Stored shape"}
_LISTS: dict[Kind, Iterable[str]] = {"FORMAT": LISTED_NAMES, "DTYPE": (*DTYPES, *PACKED)}
_DEFAULT_CHOICES = ("default", "auto")


def with_fields(page: str) -> str:
    """The page, with each part of the form in the place that is marked for it."""
    parts: dict[str, str] = collections.defaultdict(str)
    for row in (*PARAMETERS.values(), _BACKEND):
        parts[_part(row)] += _field(row)
    return string.Template(page).substitute(parts)


def _part(row: Parameter) -> str:
    if row.group == "transfer" and row.kind in _TITLES:
        return "target" if row.name.startswith("dst_") else "source"
    return "scales" if row.group == "scales" else "others"


def _field(row: Parameter) -> str:
    name, meaning = row.name, html.escape(row.meaning)
    if _part(row) in ("source", "target"):
        title = "Unpadded shape" if name == "logical_shape" else _TITLES[row.kind]
        label = f'<label for="{name}" title="{meaning}">{title} <code>{name}</code></label>'
        return f'<div class="field">{label}{_control(row, _when_empty(row))}</div>\n'
    label = f'<label for="{name}"><code>{name}</code></label>'
    control = _control(row, f"such as {row.example}")
    return f'<div class="field">{label}{control}<small>{meaning}</small></div>\n'


def _when_empty(row: Parameter) -> str:
    return "as the source" if _part(row) == "target" and row.kind in _LISTS else ""


def _control(row: Parameter, placeholder: str) -> str:
    attributes = f'id="{row.name}" name="{row.name}" data-kind="{row.kind}"'
    if row.choices:
        default = next((name for name in row.choices if name in _DEFAULT_CHOICES), "default")
        others = _options(name for name in row.choices if name != default)
        return f'<select {attributes}><option value="">{default}</option>{others}</select>'
    box = f'<input {attributes} placeholder="{html.escape(placeholder)}">'
    if row.kind not in _LISTS:
        return box
    names = _options(_LISTS[row.kind])
    picker = f'<select aria-label="Pick {row.name} from a list">{names}</select>'
    return f'<div class="picker">{box}{picker}</div>'


def _options(names: Iterable[str]) -> str:
    return "".join(f"<option>{html.escape(name)}</option>" for name in names)
