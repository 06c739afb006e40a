"""The pages list all that there is, and their links lead somewhere."""

import re
from pathlib import Path

import pytest

from tests.http.servers import serving
from tilecast._errors import KINDS
from tilecast._http.settings import Settings

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def section(page, heading):
    return (ROOT / page).read_text("utf-8").partition(f"## {heading}\n")[2].partition("\n## ")[0]


def first_column(text):
    return re.findall(r"^\| `(\w+)` \| *(.*?) *\|", text, re.MULTILINE)


def test_every_code_is_listed_with_its_status():
    statuses = {code: str(kind.status or "") for code, kind in KINDS.items()}
    assert dict(first_column(section("docs/errors.md", "Codes"))) == statuses


def test_every_setting_and_metric_is_listed():
    listed = dict(first_column(section("docs/deployment.md", "Settings")))
    assert set(listed) == set(Settings.model_fields)
    with serving() as server:
        served = set(
            re.findall(r"# TYPE (tilecast_\w+)(?<!_created) ", server.get("/metrics").text)
        )
    text = section("docs/deployment.md", "Logs and metrics")
    assert set(re.findall(r"`(tilecast_\w+)`", text)) == served


def test_the_readme_lists_every_page():
    """The architecture's page leads on to the internals."""
    listed = re.findall(r"\]\((docs/.+?\.md)\)", section("README.md", "Documentation"))
    architecture = (ROOT / "docs/architecture.md").read_text("utf-8")
    internals = {f"docs/{name}" for name in re.findall(r"\((internals/\w+\.md)", architecture)}
    assert sorted(ROOT / name for name in [*listed, *internals]) == PAGES[1:]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links(page):
    for name, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
        anchors = [re.sub(r"[^\w -]", "", text).replace(" ", "-").lower() for text in headings]
        assert anchor in ("", *anchors), name


def test_every_warning_is_listed():
    sources = (path.read_text("utf-8") for path in ROOT.glob("service/**/*.py"))
    issued = set(re.findall(r'TilecastWarning\(\s*"(\w+)"', "".join(sources)))
    assert set(dict(first_column(section("docs/errors.md", "Warnings")))) == issued
