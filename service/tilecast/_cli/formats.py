"""`tilecast formats`."""

import textwrap

from tilecast._cli import options
from tilecast._cli.output import say, say_json, say_table
from tilecast._layouts.catalogue import (
    CATALOGUE,
    NOT_IMPLEMENTED,
    PLAIN_AXES,
    VENDOR_ORDERS,
    Entry,
)
from tilecast_kernels.dtypes import DTYPES, PACKED

_WIDTH = 100
_NOTATION = (
    "Stored axes run from outermost to innermost. c/16 counts blocks of 16, and c%16 is the place "
    "within one. Parentheses join axes into one extent. After ... come a matrix's rows, a, and "
    "its columns, b."
)
_OPTIONS = (
    "Options follow the name, as in NC1HWC0:c0=8. Unless a note says otherwise, C0 is 64 for "
    "4-bit values, 32 for one byte and else 16. A format that is stored in rows also takes the "
    "room that a row or a plane has: pitch, align and plane_align in bytes, or w_stride in pixels."
)
_TAGS = (
    "A tag describes any other blocked layout. List its axes from outermost to innermost, with a "
    "capital for one that is cut into blocks, and then each block: nChw16c, OIhw4i16o4i, aBcd8b."
)


def formats(as_json: options.Json = False) -> None:
    """List the formats and dtypes by name.

    `tilecast explain` draws any of them.
    """
    if as_json:
        say_json(
            {
                "formats": list(map(_document, CATALOGUE)),
                "plain_axes": [axes.upper() for axes in PLAIN_AXES],
                "vendor_orders": VENDOR_ORDERS,
                "not_implemented": NOT_IMPLEMENTED,
                "dtypes": [*DTYPES, *PACKED],
            }
        )
        return
    say_table(("name", "vendor", "stored axes", "options"), list(map(_row, CATALOGUE)))
    say("", *(f"{entry.layout.name}: {entry.note}." for entry in CATALOGUE if entry.note))
    dtypes = f"Dtypes: {', '.join(DTYPES | PACKED)}."
    for paragraph in (_NOTATION, _OPTIONS, _plain_orders(), _TAGS, dtypes):
        say("", *textwrap.wrap(paragraph, _WIDTH))


def _row(entry: Entry) -> tuple[str, ...]:
    layout = entry.layout
    names = ", ".join((layout.name, *entry.aliases))
    return names, entry.vendor, layout.pattern, " ".join(layout.options)


def _document(entry: Entry) -> dict[str, object]:
    return {
        "name": entry.layout.name,
        "aliases": entry.aliases,
        "vendor": entry.vendor,
        "stored_axes": entry.layout.pattern,
        "options": entry.layout.options,
        "note": entry.note,
    }


def _plain_orders() -> str:
    axes = ", ".join(axes.upper() for axes in PLAIN_AXES)
    vendors = ", ".join(f"{name} is {order}" for name, order in VENDOR_ORDERS.items())
    return (
        f"Every order of these axes is a name too: {axes}. O and I are other letters for N and C. "
        f"{vendors}."
    )
