"""Every cell and formula, against the reference layouts and against real conversions."""

import itertools
import math
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tilecast
from tests.support import layouts
from tests.support.transfers import Transfer, transfers
from tilecast._picture.picture import picture_of
from tilecast._picture.window import PAGE_AREA, TERMINAL_AREA

SHAPES = {"nchw": (17, 3, 2, 3), "ncdhw": (3, 18, 2, 1, 2), None: (2, 18, 35)}
PLAIN = {"nchw": "HWCN", "ncdhw": "NDHWC", None: "ND"}
CASES = [
    *(
        Transfer(PLAIN[axes], name if block else f"{name}:c0=4", SHAPES[axes])
        for name, (axes, _, block) in layouts.NAMED.items()
    ),
    Transfer("NCHW", "FRACTAL_Z:groups=3", (18, 5, 1, 2)),
    Transfer("FRACTAL_Z:groups=32", "FRACTAL_Z:groups=2", (96, 3, 1, 1), "int8"),
    Transfer("NCDHW", "FRACTAL_Z_3D:groups=3", (18, 5, 2, 1, 2)),
    Transfer("NCHW", "DLA_HWC4", (1, 3, 2, 5)),
    Transfer("DLA_HWC4", "NHWC", (2, 1, 2, 35)),
    Transfer("ND", "FRACTAL_ZN_RNN:input_size=5:hidden_size=20", (25, 40)),
    Transfer("FRACTAL_ZN_RNN:input_size=18:hidden_size=3", "ND", (2, 21, 3)),
    Transfer("ND", "ND_RNN_BIAS:hidden_size=5", (20,)),
    Transfer("FRACTAL_Z_C04", "NC1HWC0", (2, 3, 3, 3)),
    Transfer("NC1HWC0", "FRACTAL_NZ", (1, 20, 3, 3), "float16", "int8"),
    Transfer("NHWC", "FRACTAL_ZZ", (1, 2, 17, 3)),
    Transfer("FRACTAL_NZ", "HWCN", (2, 1, 17, 3)),
    Transfer("nChw48c", "nChw32c", (1, 100, 1, 2)),
    Transfer("OIHW", "OIhw4i16o4i", (20, 20, 1, 1)),
    Transfer("goihw", "gOIhw8i8o", (2, 9, 3, 1, 1)),
    Transfer("ab", "ba", (3, 5), "complex64"),
    Transfer("ND", "FRACTAL_NZ", (17, 70), "int4"),
    Transfer("ND", "FRACTAL_NZ", (20,)),
    Transfer("FRACTAL_ZZ", "ND", ()),
    Transfer("ND", "ND", ()),
]
HUGE = [
    Transfer("ND", "FRACTAL_NZ", (2**30 + 5, 2**30 + 9), "int8"),
    Transfer("NCHW", "NC1HWC0:c0=65536", (999, 70_000, 1000, 1000)),
    Transfer("NC1HWC0:c0=65535", "NC1HWC0:c0=65536", (9, 10**9, 3, 3)),
    Transfer("NCHW", "C1HWNCoC0:c0=65536", (3, 3, 100, 100)),
    Transfer("NHWC", "FRACTAL_Z_C04:c0=4096", (10**6, 3, 10**5, 10**5)),
    Transfer("NCHW", "FRACTAL_Z:groups=1000003", (1000003 * 999, 1001, 7, 7)),
    Transfer("abcdefghijkl", "ABCDEFGHIJKL" + "".join(f"16{a}" for a in "abcdefghijkl"), (3,) * 12),
    Transfer("ND", "ND", (2**61,)),
]


def conversion(*formats, **parameters):
    return tilecast.plan(*formats, **parameters)._conversion


def name(case):
    return f"{case.src_format}-{case.dst_format}"


def run(formula, axes, index):
    variables = dict(zip(axes, index, strict=True))
    exec("\n".join(formula), {"__builtins__": {}}, variables)
    return variables["index"], variables["offset"]


def elements(panel):
    return [cell.element for cell in panel.cells if cell.element]


def check(case, at=None, area=PAGE_AREA):
    picture = picture_of(conversion(**case.arguments), at, "numpy", area)
    assert picture.shape == case.shape
    assert at is None or all(i in span for i, span in zip(at, picture.box, strict=True))
    colours = {}
    for side, (panel, layout) in enumerate(zip(picture.panels, case._layouts(), strict=True)):
        shown = elements(panel)
        index = tuple(np.array([e.at for e in shown], np.int64).T)
        offsets = [cell.offset for cell in panel.cells if cell.element]
        assert (np.array(offsets) == layout.offset(case.shape, index)).all()
        assert offsets == [(e.src_offset, e.dst_offset)[side] for e in shown]
        assert {e.at for e in shown} >= set(itertools.product(*picture.box))
        assert all(colours.setdefault(e.at, e) == e for e in shown)
        every = [cell.offset for cell in panel.cells]
        assert every == sorted(set(every)) and every[-1] < math.prod(panel.tensor.shape)
        rows = (row for grid in panel.grids for row in grid.rows)
        assert all(row[-1].offset - row[0].offset == len(row) - 1 for row in rows)
        stored, offset = run(panel.formula, picture.axes, index)
        assert (np.array(offsets) == offset).all()
        expected = [position for _, position in layout.formula(case.shape, index)]
        assert all(np.all(a == b) for a, b in zip(stored, expected, strict=True))
    return picture


def check_padding(case, picture):
    for panel, layout in zip(picture.panels, case._layouts(), strict=True):
        holds_data = layout.pack(np.ones(case.shape, bool)).ravel()
        offsets = [cell.offset for cell in panel.cells]
        assert holds_data[offsets].tolist() == [cell.element is not None for cell in panel.cells]
        assert panel.padding == (~holds_data).sum()


def test_no_catalogue_name_is_left_out():
    from tilecast._layouts.catalogue import CATALOGUE

    covered = {case.dst_format.partition(":")[0] for case in CASES}
    assert covered >= {entry.layout.name for entry in CATALOGUE}


@pytest.mark.parametrize("case", CASES, ids=name)
def test_cells_and_formulas_match_the_reference(case):
    check_padding(case, check(case, tuple(extent - 1 for extent in case.shape)))


@settings(max_examples=60)
@given(transfers(3000), st.data())
def test_any_window_of_any_transfer(case, data):
    at = tuple(data.draw(st.integers(0, extent - 1)) for extent in case.shape)
    check_padding(case, check(case, at, TERMINAL_AREA))


@pytest.mark.parametrize(
    "src, dst, shape",
    [
        ("NCHW", "NC1HWC0", (1, 3, 2, 2)),
        ("ND", "FRACTAL_NZ", (20, 40)),
        ("HWCN", "FRACTAL_Z:groups=4", (16, 3, 1, 2)),
        ("FRACTAL_Z_C04", "C1HWNCoC0", (2, 3, 1, 2)),
        ("OIHW", "gOIhw4i4o:groups=3", (15, 5, 1, 2)),
        ("gOIhw4i4o:groups=2", "FRACTAL_Z:groups=3", (18, 5, 1, 2)),
        ("gOihw2o:groups=2", "FRACTAL_NZ", (6, 2, 3, 2)),
        ("gOIhw4i4o:groups=3", "OIhw8i8o", (300, 50, 3, 3)),
    ],
)
def test_the_picture_is_what_the_engine_does_to_an_index_valued_tensor(src, dst, shape):
    given = {"src_shape": shape[2:] + shape[1::-1]} if src == "HWCN" else {"logical_shape": shape}
    plan = tilecast.plan(src, dst, src_dtype="uint32", **given)
    source = np.arange(1, math.prod(plan.src.shape) + 1, dtype="uint32").reshape(plan.src.shape)
    result = plan(source, backend="numpy")
    picture = picture_of(plan._conversion, [extent // 2 for extent in shape], "numpy")
    drawn = [cell.element.src_offset + 1 if cell.element else 0 for cell in picture.dst.cells]
    assert result.ravel()[[cell.offset for cell in picture.dst.cells]].tolist() == drawn
    index = np.indices(shape)
    read, written = (run(panel.formula, picture.axes, index) for panel in picture.panels)
    assert (source[read[0]] == result[written[0]]).all()
    assert (source.ravel()[read[1]] == result.ravel()[written[1]]).all()


@pytest.mark.parametrize("case", HUGE, ids=name)
def test_a_huge_shape_costs_only_its_window(case):
    for at in (tuple(n // 3 for n in case.shape), tuple(n - 1 for n in case.shape)):
        picture = check(case, at)
        assert not picture.whole
        assert all(1 < len(panel.cells) <= 2 * PAGE_AREA for panel in picture.panels)
    tracemalloc.start()
    picture_of(conversion(**case.arguments), backend="numpy")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 << 20


def test_windows_cover_the_tensor_without_overlap():
    plan = tilecast.plan("ND", "FRACTAL_NZ", src_dtype="float16", src_shape=(70, 90))
    seen = np.zeros((70, 90), int)
    while not seen.all():
        picture = picture_of(plan._conversion, np.argwhere(seen == 0)[0].tolist())
        seen[tuple(np.array([e.at for e in elements(picture.src)]).T)] += 1
    assert not picture.whole and (seen == 1).all()


def test_fractal_nz_is_drawn_as_a_matrix_and_as_lettered_tiles():
    picture = picture_of(conversion("ND", "NZ", src_dtype="float16", src_shape=(20, 40)))
    (matrix,) = picture.src.grids
    letters = ["".join(cell.element.letter for cell in row) for row in matrix.rows]
    assert letters == ["A" * 16 + "C" * 16 + "E" * 8] * 16 + ["B" * 16 + "D" * 16 + "F" * 8] * 4
    tiles = picture.dst.grids
    assert {(len(tile.rows), len(tile.rows[0])) for tile in tiles} == {(16, 16)}
    assert [tile.rows[0][0].element.letter for tile in tiles] == list("ABCDEF")
    assert len({tile.rows[0][0].element.colour for tile in tiles}) == 6
    assert tiles[3].label == "row 16-19, col 16-31"


def test_an_empty_tensor_has_facts_and_no_cells():
    picture = picture_of(conversion("NCHW", "NC1HWC0", src_dtype="int8", src_shape=(0, 3, 2, 2)))
    assert picture.dst.tensor.shape == (0, 1, 2, 2, 32)
    assert (picture.dst.cells, picture.dst.padding_share, picture.window_note) == ([], 0, None)


@pytest.mark.parametrize(
    "shape, summary",
    [((16, 16), "no"), ((8, 16), "50%"), ((16, 2**20 - 1), "under 0.1%"), ((1, 1), "99.6%")],
)
def test_the_share_of_padding(shape, summary):
    picture = picture_of(conversion("ND", "NZ", src_dtype="f16", src_shape=shape), None, "numpy")
    assert picture.dst.summary.endswith(f" bytes, {summary} padding")
