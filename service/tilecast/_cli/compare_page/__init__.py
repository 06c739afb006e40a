"""The report of `tilecast compare --html`: one file, with no script and nothing to fetch."""
