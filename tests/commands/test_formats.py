"""`tilecast formats`, and help."""

import re

import pytest

from tests.support import casts, layouts


def test_every_format_and_dtype_is_listed(tilecast):
    text = tilecast("formats").out
    assert {*layouts.NAMED, *casts.BITS, "NHWC8", "kLINEAR", "nChw16c"} <= set(
        re.findall(r"\w+", text)
    )
    assert re.search(r"^CHW32 +TensorRT +n c/32 h w c%32$", text, re.MULTILINE)


def test_the_list_for_a_script(tilecast):
    listed = {row["name"]: row for row in tilecast("formats --json").json["formats"]}
    assert set(listed) == {"ND", *layouts.NAMED, *layouts.PARTICULAR}
    assert listed["NC1HWC0"]["aliases"] == ["5HD"]
    assert listed["FRACTAL_Z"]["options"] == ["c0", "groups"]


@pytest.mark.parametrize("command", ["", "convert", "compare", "pack", "serve", "formats"])
def test_h_is_help(tilecast, command):
    assert tilecast(f"{command} -h").out == tilecast(f"{command} --help").out != ""
