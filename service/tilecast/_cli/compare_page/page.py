"""Fill in the page."""

import string
from collections.abc import Iterable, Iterator
from importlib import resources
from pathlib import Path

from tilecast._cli import compare_report
from tilecast._cli.compare_page.plot import escaped, plot
from tilecast._compare.many.survey import Row, Survey
from tilecast._compare.result import explain, reasons
from tilecast._errors import TilecastError
from tilecast._files import disk
from tilecast._version import __version__


def write_page(path: Path, survey: Survey, actual: Path, golden: Path) -> None:
    template = resources.files(__package__).joinpath("page.html").read_text("utf-8")
    page = string.Template(template).substitute(
        actual=escaped(str(actual)),
        golden=escaped(str(golden)),
        outcome="match" if survey.match else "mismatch",
        verdict=escaped(compare_report.verdict(survey)),
        findings="\n".join(_findings(survey)),
        plot=plot(survey),
        headings=_each("th", ("#", *compare_report.HEADINGS, "Notes")),
        rows="\n".join(_row(place, row) for place, row in enumerate(survey.rows)),
        version=__version__,
    )
    encoded = page.encode()
    with disk.replacing(disk.behind_link(path), len(encoded)) as file:
        file.write(encoded)


def _each(tag: str, texts: Iterable[str]) -> str:
    return "".join(f"<{tag}>{escaped(text)}</{tag}>" for text in texts)


def _findings(survey: Survey) -> Iterator[str]:
    for label, text, details in compare_report.findings(survey, None):
        if label != "diagnosis":  # Those are in the table.
            yield _each("dt", [label]) + _each("dd", [text, *details])
    for warning in survey.warnings():
        yield _each("dt", ["warning"]) + _each("dd", [str(warning)])


def _row(place: int, row: Row) -> str:
    found = row.outcome
    if isinstance(found, TilecastError):
        kind, note = "error", str(found)
    elif found.match:
        kind, note = "match", ""
    else:
        kind, note = "mismatch", explain(found.diagnosis) if found.diagnosis else reasons(found)
    cells = _each("td", (str(place + 1), *compare_report.cells(row), note))
    return f'<tr id="row-{place}" class="{kind}">{cells}</tr>'
