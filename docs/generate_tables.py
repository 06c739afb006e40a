"""Rewrite the tables of formats, dtypes and parameters from those in the code.

Run `python docs/generate_tables.py`. A table stands between `<!-- name -->` and `<!-- end -->`.
"""

import re
from collections.abc import Iterable
from pathlib import Path

import ml_dtypes

from tilecast import _dtype_names
from tilecast._layouts import catalogue
from tilecast._planner.parameters import PARAMETERS
from tilecast_kernels.dtypes import DTYPES, DType

PAGES = tuple(Path(__file__).with_name(name) for name in ("layouts.md", "dtypes.md", "library.md"))


def _table(headings: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> str:
    lines = [headings, ("---",) * len(headings), *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _codes(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _format_row(entry: catalogue.Entry) -> tuple[str, ...]:
    layout = entry.layout
    names = _codes((layout.name, *entry.aliases))
    return names, entry.vendor, f"`{layout.pattern}`", _codes(layout.options), entry.note


def _float_row(dtype: DType) -> tuple[str, ...]:
    form, limits = dtype.floating, ml_dtypes.finfo(dtype.numpy)
    return (
        f"`{dtype.name}`",
        f"{limits.nexp} + {form.mantissa_bits}",
        f"{float(limits.max):g}",
        f"{float(limits.smallest_subnormal):g}",
        "yes" if form.infinity else "no",
        "+6" if form.nan is None else f"`0x{form.nan:X}`",
    )


def _spelling_row(name: str) -> tuple[str, ...]:
    exact = _dtype_names.TORCH_SPELLINGS | _dtype_names.TENSORRT_SPELLINGS
    others = [spelling for spelling, meant in exact.items() if meant == name]
    return f"`{name}`", _codes([*_dtype_names.SPELLINGS.get(name, ()), *others])


def _ambiguous_row(spelling: str, readings: dict[str, str]) -> tuple[str, ...]:
    return f"`{spelling}`", *(f"`{name}` in {where}" for name, where in readings.items())


def _tables() -> dict[str, str]:
    return {
        "formats": _table(
            ("Name", "Vendor", "Stored axes", "Options", "Note"),
            map(_format_row, catalogue.CATALOGUE),
        ),
        "parameters": _table(
            ("Name", "Meaning", "Example"),
            ((f"`{row.name}`", row.meaning, f"`{row.example}`") for row in PARAMETERS.values()),
        ),
        "vendor orders": ", ".join(
            f"`{name}` is `{order}`" for name, order in catalogue.VENDOR_ORDERS.items()
        )
        + ".",
        "formats not implemented": _codes(catalogue.NOT_IMPLEMENTED) + ".",
        "spellings": _table(("Dtype", "Also written"), map(_spelling_row, DTYPES)),
        "floats": _table(
            (
                "Dtype",
                "Exponent + mantissa bits",
                "Largest",
                "Least above 0",
                "Infinity",
                "Cast NaN",
            ),
            (_float_row(dtype) for dtype in DTYPES.values() if dtype.format),
        ),
        "ambiguous": _table(
            ("Spelling", "Means", "But also"),
            (_ambiguous_row(*item) for item in _dtype_names.AMBIGUOUS.items()),
        ),
        "dtypes not implemented": _codes(_dtype_names.NOT_IMPLEMENTED) + ".",
    }


def refreshed(text: str) -> str:
    tables = _tables()
    return re.sub(
        r"<!-- ([a-z ]+) -->\n.*?<!-- end -->",
        lambda block: f"<!-- {block[1]} -->\n\n{tables[block[1]]}\n\n<!-- end -->",
        text,
        flags=re.DOTALL,
    )


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(refreshed(page.read_text("utf-8")), "utf-8")
