"""Gaps, flips and scales in a picture are what the engine does to a tensor."""

import math

import numpy as np
import pytest

import tilecast
from tilecast._picture.picture import picture_of
from tilecast._picture.window import PAGE_AREA


def picture(plan, at=None):
    return picture_of(plan._conversion, at, "numpy")


def evaluate(lines, drawn, element, **arrays):
    variables = dict(zip(drawn.axes, element.at, strict=True), **arrays)
    exec("\n".join(lines), {"__builtins__": {}}, variables)
    return variables


def marks(panel):
    """A row of text for each row of cells: x is data, . is padding, and - is a gap."""
    rows = (row for grid in panel.grids for row in grid.rows)
    return ["".join("x" if c.element else "-" if c.is_gap else "." for c in row) for row in rows]


@pytest.mark.parametrize(
    ("src", "dst", "shape", "flip"),
    [
        ("NHWC:pitch=64", "NCHW:align=32", (2, 3, 2, 5), None),
        ("NCHW", "NHWC:w_stride=8", (1, 3, 2, 5), "C"),
        ("NC1HWC2:c0=4:w_stride=4", "NCHW:plane_align=64", (1, 6, 3, 3), "H,W"),
        ("NCHW:pitch=16:plane_align=56", "NCWH:pitch=8", (1, 2, 3, 3), None),
        ("NHWC", "nChw4c", (1, 6, 2, 2), "C"),
        ("OIHW", "gOIhw4i4o:groups=3", (15, 5, 1, 2), "O"),
        ("NCHW", "FRACTAL_Z:groups=2", (6, 3, 1, 2), "N,W"),
        ("NHWC", "FRACTAL_NZ:transposed=1", (1, 3, 2, 20), "W"),
        ("NHWC:pitch=8192", "NCHW", (1, 3, 48, 640), "C,W"),
    ],
)
def test_every_cell_holds_what_the_engine_puts_there(src, dst, shape, flip):
    stored = tilecast.plan("NCHW", src, src_dtype="uint32", src_shape=shape).dst.shape
    given = {"src_shape": stored, "logical_shape": shape}
    plan = tilecast.plan(src, dst, src_dtype="uint32", flip=flip, **given)
    result = plan(np.arange(1, plan.src.nbytes // 4 + 1, dtype="uint32"), backend="numpy").ravel()
    drawn = picture(plan)
    expected = [cell.element.src_offset + 1 if cell.element else 0 for cell in drawn.dst.cells]
    assert result[[cell.offset for cell in drawn.dst.cells]].tolist() == expected
    for panel in drawn.panels:
        assert panel.size * 4 == panel.tensor.nbytes
        assert any(cell.is_gap for cell in panel.cells) == bool(panel.gaps)
        for cell in panel.cells:
            if cell.element:
                found = evaluate(panel.formula, drawn, cell.element)
                assert found["offset"] == cell.offset and not cell.is_gap
                assert np.dot(found["index"], panel.tensor.strides) == 4 * cell.offset


@pytest.mark.parametrize(
    ("dst", "dtype", "shape", "rows"),
    [
        ("NHWC:pitch=8", "uint8", (1, 2, 2, 3), ["xxxxxx--"] * 2),
        ("NC1HWC2:c0=4:w_stride=3", "int8", (1, 1, 2, 3), ["xxx.", "xxx.", "----"]),
        ("NCHW:plane_align=16", "float32", (1, 1, 2, 3), ["xx", "--"] * 3),
        ("NHWC", "int4_x2", (1, 1, 2, 3), ["xxx-"] * 2),
    ],
)
def test_gaps_are_told_from_padding(dst, dtype, shape, rows):
    plan = tilecast.plan("NHWC", dst, src_dtype="int8", dst_dtype=dtype, src_shape=shape)
    assert marks(picture(plan).dst) == rows


def test_a_huge_gap_costs_only_its_window():
    plan = tilecast.plan("ND", f"ND:pitch={2**40}", src_dtype="int8", src_shape=(1000, 5))
    drawn = picture(plan)
    assert len(drawn.dst.cells) <= 2 * PAGE_AREA and marks(drawn.dst)[0].startswith("xxxxx-")
    assert drawn.dst.summary.endswith("over 99.9% gaps")


@pytest.mark.parametrize("role", ["src_scale", "dst_scale"])
@pytest.mark.parametrize(
    ("src", "dst", "stored", "scales", "options"),
    [
        ("NHWC", "NCHW", (1, 2, 2, 5), (5,), {"scale_axis": "C"}),
        (
            "NHWC",
            "FRACTAL_NZ",
            (1, 2, 3, 5),
            (1, 3, 1, 3),
            {"scale_block": (2, -1, 1), "flip": "C"},
        ),
        ("ND", "FRACTAL_NZ", (20, 40), (3, 3), {"scale_block": (8, 16), "flip": (0, 1)}),
        ("ND", "ND", (300, 500), (300, 32), {"scale_block": (16,)}),
    ],
)
def test_each_element_is_shown_with_the_scale_that_it_gets(role, src, dst, stored, scales, options):
    values = np.arange(2, 2 + math.prod(scales), dtype="float32").reshape(scales)
    dtypes = {"src_dtype": "float32", "dst_dtype": "float32"}
    plan = tilecast.plan(src, dst, src_shape=stored, **dtypes, **options, **{role: values})
    result = plan(np.ones(stored, "float32"), backend="numpy").ravel()
    applied = result if role == "src_scale" else np.rint(1 / np.where(result, result, 1))
    drawn = picture(plan)
    (sharing,) = drawn.sharings
    assert len(drawn.swatches) > 1
    for element in (cell.element for cell in drawn.dst.cells if cell.element):
        found = evaluate([f"value = {sharing.formula}"], drawn, element, **{role: values})
        assert found["value"] == values.flat[sharing.offsets(element.at)]
        assert found["value"] == applied[element.dst_offset]
    for swatch in drawn.swatches:
        inside = [
            cell.element
            for cell in drawn.dst.cells
            if cell.element and all(map(range.__contains__, swatch.group.box, cell.element.at))
        ]
        assert {(e.colour, e.letter, applied[e.dst_offset]) for e in inside} == {
            (swatch.colour, swatch.letter, values.flat[swatch.group.offset])
        }


def test_one_scale_leaves_the_colours_to_the_layout():
    given = {"src_dtype": "int8", "dst_dtype": "float16", "src_shape": (20, 40)}
    drawn = picture(tilecast.plan("ND", "NZ", src_scale=0.5, **given))
    assert drawn.changes == [("src_scale", "one value for the whole tensor: src_scale.flat[0]")]
    assert not drawn.key and "block of 16 by 16" in drawn.colour_meaning
