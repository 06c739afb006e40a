"""The reference pages: their tables are the catalogue's, and their examples run."""

import doctest

import pytest

from docs.generate_tables import PAGES, refreshed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_tables_are_current(page):
    text = page.read_text("utf-8")
    assert "<!-- end -->" in text
    assert text == refreshed(text), "run python docs/generate_tables.py"


@pytest.mark.parametrize("name", ["layouts.md", "dtypes.md", "library.md"])
def test_examples(name):
    page = PAGES[0].with_name(name)
    failed, attempted = doctest.testfile(str(page), module_relative=False, encoding="utf-8")
    assert attempted
    assert not failed
