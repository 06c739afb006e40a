"""`tilecast explain`, its SVG, and the picture in the manual."""

import json
import re
import shlex
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from typer.testing import CliRunner

from tests.support import layouts
from tilecast import TilecastError
from tilecast._cli.main import app
from tilecast._cli.output import forget_warnings

DOCS = Path(__file__).parents[2] / "docs"
SMALL = "--src-format NCHW --dst-format NC1HWC0 --src-shape 1,3,2,2 --src-dtype float16"
MATRIX = "--src-format ND --dst-format FRACTAL_NZ --src-dtype float16 --src-shape"


def explain(flags, **variables):
    variables = {"COLUMNS": "80", "FORCE_COLOR": None, "NO_COLOR": None, **variables}
    arguments = ["explain", *shlex.split(flags)]
    return CliRunner().invoke(app, arguments, env=variables, catch_exceptions=False).stdout


def test_the_facts_and_the_map():
    text = explain(SMALL)
    for fact in ("(1,3,2,2)", "(1,1,2,2,16)", "81.2% padding", "(n, c//16, h, w, c%16)", "numpy"):
        assert fact in text
    rows = [line.split() for line in text.partition("target memory")[2].splitlines() if ":" in line]
    assert rows == [[f"{16 * i}:", f"{i}", f"{i + 4}", f"{i + 8}", *"." * 13] for i in range(4)]


def test_gaps_flips_and_scales_are_shown(tmp_path):
    flags = (
        "--src-format NHWC:pitch=8 --dst-format NCHW --src-shape 1,1,2,3 --src-dtype uint8 "
        "--dst-dtype float16 --flip C --mean 124,116,104"
    )
    text = explain(f"{flags} --svg {tmp_path}/picture.svg")
    assert re.search(r"0: +0 +1 +2 +3 +4 +5 +- +-\n", text)
    for shown in (text, (tmp_path / "picture.svg").read_text()):
        assert all(fact in shown for fact in ("25% gaps", "c becomes 2 - c", "mean.flat[0]: c 2"))
    document = json.loads(explain(f"{flags} --json"))
    assert (document["flip"], document["src"]["gaps"]) == (["c"], 2)
    blue = {"index": [0, 0, 0, 1], "src_offset": 3, "dst_offset": 5, "mean_offset": 2}
    assert blue in document["elements"]


@pytest.mark.parametrize(
    "flags, code",
    [
        ("--src-format ba --dst-format NZ", "order_ignored"),
        ("--src-zero-point 200 --dst-dtype float16", "zero_point_out_of_range"),
    ],
)
def test_warnings_are_shown(flags, code, tmp_path):
    forget_warnings()
    given = f"{flags} --src-shape 2,3 --src-dtype int8 --svg {tmp_path}/picture.svg --json"
    assert [warning["code"] for warning in json.loads(explain(given))["warnings"]] == [code]
    assert "Warning: " in (tmp_path / "picture.svg").read_text()


def test_a_skipped_header_is_mentioned():
    assert "offsets count from byte 64" in explain(f"{SMALL} --src-offset 64")


def test_scales_may_come_from_a_file(tmp_path):
    np.save(tmp_path / "scales.npy", np.ones((2, 3), "float32"))
    scales = f"--src-scale {tmp_path}/scales.npy --scale-block 16,16 --dst-dtype float32"
    assert "src_scale.flat[5]: row 16-19, col 32-39" in explain(f"{MATRIX} 20,40 {scales}")


def test_a_schemes_scales_are_found_in_their_own_format():
    flags = "--scheme nvfp4 --scale-format SCALE_128x4 --src-shape 200,96 --src-dtype bfloat16"
    document = json.loads(explain(f"{flags} --at 170,70 --json"))
    assert document["dst"]["dtype"] == "float4_e2m1fn_x2"
    assert set(document["operands"]) == {"scale", "global_scale"} and document["elements"]
    for element in document["elements"]:
        row, column = element["index"]
        place = layouts.named("SCALE_128x4").offset((200, 6), (row, column // 16))
        assert element["scale_offset"] == place


def test_colour_is_for_terminals_only():
    terminal = {"FORCE_COLOR": "1", "TERM": "xterm-256color", "COLORTERM": "truecolor"}
    coloured = explain(SMALL, **terminal)
    assert len(set(re.findall(r"48;2;\d+;\d+;\d+", coloured))) == 3
    assert re.sub("\x1b\\[[0-9;]*m", "", coloured) == explain(SMALL)
    assert "48;2" not in explain(SMALL, **terminal, NO_COLOR="1")


@pytest.mark.parametrize("shape", ["20,40", "100000,100000 --at 99999,5000", "''", "0,5", "7"])
def test_the_map_fits_a_plain_terminal(shape):
    text = explain(f"{MATRIX} {shape} --backend numpy")
    lines = text.partition("backend")[2].splitlines()
    assert text.isascii() and max(map(len, lines)) <= 80 and 2 < len(lines) < 90


def test_json_has_the_facts_and_the_window():
    document = json.loads(explain(f"{MATRIX} 1000,3000 --at 999,40 --json"))
    assert (document["axes"], document["extents"]) == (["row", "col"], [1000, 3000])
    assert document["dst"]["shape"] == [188, 63, 16, 16]
    assert document["dst"]["padding"] == 1008 * 3008 - 1000 * 3000
    assert document["backend"] == "llvm"
    assert [999, 40] in [element["index"] for element in document["elements"]]
    for element in document["elements"]:
        index = element["index"]
        assert element["src_offset"] == index[0] * 3000 + index[1]
        assert element["dst_offset"] == layouts.named("FRACTAL_NZ").offset((1000, 3000), index)


@pytest.mark.parametrize(
    "flags, parameter",
    [
        ("20,40 --at 20,0", "at"),
        ("20,40 --at 3", "at"),
        ("20,40 --at=-1,0", "at"),
        ("20,40 --at here", "at"),
        ("20,40 --backend tpu", "backend"),
        ("20,-1", "src_shape"),
        ("20,40 --scheme nvfp4", "src_format"),
        ("20,40 --scale-format SCALE_128x4", "scale_format"),
    ],
)
def test_refusals_name_the_flag(flags, parameter):
    with pytest.raises(TilecastError) as refusal:
        explain(f"{MATRIX} {flags}")
    assert (refusal.value.code, refusal.value.parameter) == ("invalid_request", parameter)


def test_a_file_that_cannot_be_written(tmp_path):
    with pytest.raises(TilecastError) as refusal:
        explain(f"{SMALL} --svg {tmp_path}/absent/picture.svg")
    assert refusal.value.code == "io_error"


@pytest.mark.parametrize("shape", ["3,5", "20,40", "''", "0,5", "4096,4096 --at 2000,2000"])
def test_the_svg_is_well_formed_and_self_contained(shape, tmp_path):
    explain(f"{MATRIX} {shape} --svg {tmp_path}/picture.svg --json")
    nodes = list(ElementTree.parse(tmp_path / "picture.svg").iter())
    tags = {node.tag.removeprefix("{http://www.w3.org/2000/svg}") for node in nodes}
    assert {"svg", "text"} <= tags <= {"svg", "title", "g", "pattern", "rect", "path", "text"}


def test_the_manual_and_its_picture_are_current(tmp_path, monkeypatch):
    manual = (DOCS / "explorer.md").read_text()
    examples = re.findall(r"\$ tilecast explain (.*)\n([^`]*)```", manual)
    assert examples and all(explain(flags) == shown for flags, shown in examples)
    (flags,) = re.findall(r"tilecast explain (.*fractal_nz\.svg)", manual)
    (tmp_path / "docs/images").mkdir(parents=True)
    monkeypatch.chdir(tmp_path)
    explain(flags)
    made = Path("docs/images/fractal_nz.svg").read_text()
    assert made == (DOCS / "images/fractal_nz.svg").read_text(), f"Run: tilecast explain {flags}"
    assert len(made) < 20_000
