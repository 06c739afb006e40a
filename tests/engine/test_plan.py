"""`plan` and `supports`: descriptors, shape inference and shape checks, with no data."""

import itertools
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tilecast
from tests.support import casts, layouts
from tests.support.errors import refusal
from tests.support.transfers import Transfer, assert_same_bits, transfers


def plan(*formats, src_dtype="float16", **options):
    return tilecast.plan(*formats, src_dtype=src_dtype, **options)


def test_descriptors():
    transfer = plan("nhwc", "5hd", src_dtype="FP32", dst_dtype="half", src_shape=(1, 5, 7, 3))
    assert vars(transfer.src) == {
        "format": "NHWC",
        "dtype": "float32",
        "shape": (1, 5, 7, 3),
        "logical_shape": (1, 3, 5, 7),
        "nbytes": 420,
        "ascend_nbytes": 480,
    }
    assert vars(transfer.dst) == {
        "format": "NC1HWC0:c0=16",
        "dtype": "float16",
        "shape": (1, 1, 5, 7, 16),
        "logical_shape": (1, 3, 5, 7),
        "nbytes": 1120,
        "ascend_nbytes": 1152,
    }
    assert repr(transfer) == "<Plan NHWC float32 (1,5,7,3) to NC1HWC0:c0=16 float16 (1,1,5,7,16)>"


@pytest.mark.parametrize(
    ("dtype", "shape", "nbytes", "ascend_nbytes"),
    [
        ("uint8", (0,), 0, 32),
        ("uint8", (32,), 32, 64),
        ("uint8", (33,), 33, 96),
        ("float32", (), 4, 64),
        ("int4", (3, 3), 5, 64),
        ("complex128", (2**40,), 2**44, 2**44 + 32),
    ],
)
def test_sizes(dtype, shape, nbytes, ascend_nbytes):
    result = plan(src_dtype=dtype, src_shape=shape).dst
    assert (result.format, result.nbytes, result.ascend_nbytes) == ("ND", nbytes, ascend_nbytes)


@pytest.mark.parametrize(
    "shape",
    ["1,3,8,9", "1x3x8x9", "(1, 3, 8, 9)", "[1,3,8,9,]", " 1 3 8 9 ", np.array([1, 3, 8, 9])],
)
def test_ways_to_write_a_shape(shape):
    assert plan(src_shape=shape).src.shape == (1, 3, 8, 9)


@pytest.mark.parametrize(
    "shape", ["1,,3", "1.5", "(1,3", "a", "1e3", (1, 2.0), (True, 2), (None, 2), (-2,), {1, 2}]
)
def test_what_is_not_a_shape(shape):
    assert refusal("invalid_request", plan, src_shape=shape).parameter == "src_shape"


@pytest.mark.parametrize(
    ("dtype", "c0"), [("int4", 64), ("bool", 32), ("float8_e5m2", 32), ("bf16", 16), ("int64", 16)]
)
def test_c0_follows_each_tensors_own_dtype(dtype, c0):
    transfer = plan("NC1HWC0", "NC1HWC0", dst_dtype=dtype, logical_shape=(1, 3, 2, 2))
    assert (transfer.src.format, transfer.dst.format) == ("NC1HWC0:c0=16", f"NC1HWC0:c0={c0}")


@pytest.mark.parametrize("name", ["NC1HWC0", "NC1HWC2", "NCHW_VECT_C"])
def test_a_source_takes_c0_from_its_stored_shape_and_an_omitted_target_keeps_it(name):
    transfer = plan(name, dst_dtype="int8", src_shape=(1, 2, 2, 2, 8), logical_shape=(1, 9, 2, 2))
    assert (transfer.dst.format, transfer.dst.shape) == (f"{name}:c0=8", (1, 2, 2, 2, 8))


@pytest.mark.parametrize("name", ["NC1HWC2", "NCHW_VECT_C"])
def test_names_with_no_default_block_size(name):
    error = refusal("invalid_request", plan, "NCHW", name, src_shape=(1, 3, 2, 2))
    assert f"{name}:c0=" in error.hint


def test_an_option_that_contradicts_the_stored_shape():
    shapes = {"src_shape": (1, 1, 2, 2, 16), "dst_shape": (1, 3, 2, 2)}
    error = refusal("shape_mismatch", plan, "NC1HWC0:c0=8", "NCHW", **shapes)
    assert (error.expected, error.actual) == ([1, 1, 2, 2, 8], [1, 1, 2, 2, 16])
    assert ":c0" in error.hint


@pytest.mark.parametrize("src_shape", [None, (64,), (1, 1, 2, 2, 16)])
@pytest.mark.parametrize("unpadded", ["dst_shape", "logical_shape"])
def test_a_blocked_source_may_be_flat_or_have_no_shape(unpadded, src_shape):
    transfer = plan("NC1HWC0", "NCHW", src_shape=src_shape, **{unpadded: (1, 3, 2, 2)})
    assert (transfer.src.shape, transfer.dst.shape) == ((1, 1, 2, 2, 16), (1, 3, 2, 2))


def test_logical_shape_alone_is_refused_for_a_plain_target_in_another_order():
    logical = {"logical_shape": (1, 3, 2, 4)}
    assert "dst_shape" in refusal("unresolved_shape", plan, "NC1HWC0", "NHWC", **logical).hint
    assert plan("NC1HWC0", "NHWC", src_shape=(1, 1, 2, 4, 16), **logical).dst.shape == (1, 2, 4, 3)


@pytest.mark.parametrize(
    ("name", "stored", "ranges"),
    [
        ("NC1HWC0", (2, 3, 4, 5, 16), {"C": [33, 48]}),
        ("HWC8", (1, 2, 2, 16), {"C": [9, 16]}),
        ("FRACTAL_NZ", (5, 2, 1, 16, 16), {"rows": [1, 16], "columns": [17, 32]}),
        ("FRACTAL_Z", (2, 2, 16, 16), {"N": [17, 32], "C": [1, 32], "H": [1, 2], "W": [1, 2]}),
    ],
)
def test_the_unpadded_shape_is_never_guessed(name, stored, ranges):
    assert refusal("unresolved_shape", plan, name, "ND", src_shape=stored).ranges == ranges


@settings(max_examples=200)
@given(transfers())
def test_the_ranges_of_a_lost_shape_hold_the_true_one(transfer):
    whole = tilecast.plan(**transfer.arguments).src
    if not layouts.layout(transfer.src_format).blocked:
        return
    error = refusal("unresolved_shape", plan, whole.format, "ND", src_shape=whole.shape)
    axes = layouts.layout(transfer.src_format).axes
    extents = dict(
        zip(axes or ["columns", "rows"], transfer.shape[:: 1 if axes else -1], strict=False)
    )
    for axis, (low, high) in error.ranges.items():
        assert low <= extents.get(axis.lower(), 1) <= high, axis


@pytest.mark.parametrize(
    ("formats", "shapes", "expected", "actual"),
    [
        ("NCHW NHWC", {"src": (1, 3, 4, 5), "dst": (1, 3, 4, 5)}, [1, 4, 5, 3], [1, 3, 4, 5]),
        ("NHWC NCHW", {"src": (1, 4, 5, 3), "logical": (1, 4, 5, 3)}, [1, 3, 4, 5], [1, 4, 5, 3]),
        ("NCHW NHWC", {"src": (3, 4, 5)}, [-1] * 4, [3, 4, 5]),
        ("ND NC1HWC0", {"src": (3, 4, 5)}, [-1] * 4, [3, 4, 5]),
        ("ND NZ", {"src": (2, 17), "dst": (1, 2, 16, 16)}, [2, 1, 16, 16], [1, 2, 16, 16]),
        ("NZ ND", {"src": (1, 1, 16, 16), "dst": (2, 17)}, [2, 1, 16, 16], [1, 1, 16, 16]),
        ("NZ ND", {"src": (1, 1, 8, 16), "dst": (2, 3)}, [1, 1, 16, 16], [1, 1, 8, 16]),
        ("NZ ND", {"src": (255,), "dst": (2, 3)}, [1, 1, 16, 16], [255]),
        ("NCHW FRACTAL_Z_C04", {"src": (8, 5, 1, 1)}, [8, 4, 1, 1], [8, 5, 1, 1]),
        ("NCHW FRACTAL_Z:groups=4", {"src": (6, 2, 1, 1)}, [8, 2, 1, 1], [6, 2, 1, 1]),
        ("NCHW FRACTAL_Z:groups=4", {"src": (4, 0, 1, 1)}, [4, 1, 1, 1], [4, 0, 1, 1]),
        ("NCHW goihw:groups=4", {"src": (6, 2, 1, 1)}, [8, 2, 1, 1], [6, 2, 1, 1]),
        (
            "CHW4 CHW2",
            {"src": (4,), "logical": (-1, 2, 1, 1), "dst": (9, 1, 1, 1, 2)},
            [9, 1, 1, 1, 4],
            [4],
        ),
    ],
)
def test_shapes_that_disagree(formats, shapes, expected, actual):
    keywords = {f"{end}_shape": shape for end, shape in shapes.items()}
    error = refusal("shape_mismatch", plan, *formats.split(), **keywords)
    assert (error.expected, error.actual) == (expected, actual)


def test_unknown_extents_carry_through():
    transfer = plan("NHWC", "NC1HWC0", src_shape=(-1, -1, 7, 17))
    assert transfer.dst.shape == (-1, 2, -1, 7, 16)
    assert transfer.dst.logical_shape == (-1, 17, -1, 7)
    for end in (transfer.src, transfer.dst):
        assert (end.nbytes, end.ascend_nbytes) == (None, None)


def test_one_shape_fills_in_what_another_leaves_unknown():
    unpack = plan("NC1HWC0", "NCHW", src_shape=(2, 1, 4, 5, 16), dst_shape=(-1, 3, -1, -1))
    pack = plan("NCHW", "NC1HWC0", src_shape=(-1, 3, -1, -1), dst_shape=(2, 1, 4, 5, 16))
    assert unpack.dst.shape == pack.src.shape == (2, 3, 4, 5)


@settings(max_examples=150)
@given(transfers(), st.data())
def test_an_unknown_extent_never_gives_a_wrong_one(transfer, data):
    known = tilecast.plan(**transfer.arguments)
    hidden = data.draw(st.integers(0, len(transfer.shape) - 1))
    parameter = "logical_shape" if transfer.arguments["logical_shape"] else "src_shape"
    shape = [*transfer.arguments[parameter]]
    shape[hidden] = -1
    partial = plan(
        known.src.format,
        known.dst.format,
        **{parameter: shape},
        dst_shape=[-1] * len(known.dst.shape),
    )
    assert partial.dst.nbytes is None
    for extent, true in zip(partial.dst.shape, known.dst.shape, strict=True):
        assert extent in (-1, true)


def test_a_plan_with_an_unknown_extent_takes_it_from_each_array():
    dynamic = plan("NCHW", "NC1HWC0", src_dtype="uint16", src_shape=(-1, 3, 2, 2))
    for batch in (1, 5):
        source, expected = Transfer("NCHW", "NC1HWC0", (batch, 3, 2, 2)).arrays()
        assert_same_bits(dynamic(source), expected)
    refusal("shape_mismatch", dynamic, np.zeros((1, 4, 2, 2), "uint16"))


def test_data_cannot_be_converted_with_an_extent_that_stays_unknown():
    packed = np.zeros((1, 1, 2, 2, 16), "float16")
    unknown = {"dst_shape": (1, -1, 2, 2)}
    error = refusal("invalid_request", tilecast.transform, packed, "NC1HWC0", "NCHW", **unknown)
    assert error.parameter == "dst_shape"


def test_a_plan_survives_pickling():
    transfer = Transfer("NC1HWC0:c0=8", "NHWC", (2, 9, 3, 3), "float32", "int8", "nearest")
    source, expected = transfer.arrays()
    assert_same_bits(
        pickle.loads(pickle.dumps(tilecast.plan(**transfer.arguments)))(source), expected
    )


def test_formats_convert_wherever_their_axes_agree():
    axes = {name: row[0] for name, row in layouts.NAMED.items()}
    axes |= {"ND": None, "HWCN": "nchw", "DHWNC": "ncdhw", "NWC": "ncw", "HWC": "chw"}
    for src, dst in itertools.product(axes, repeat=2):
        agree = None in (axes[src], axes[dst]) or axes[src] == axes[dst]
        assert tilecast.supports(src, dst) is agree, (src, dst)


def test_dtypes_convert_unless_just_one_is_complex():
    for src, dst in itertools.product(casts.BITS, repeat=2):
        alike = (src in casts.HALVES) == (dst in casts.HALVES)
        assert tilecast.supports(src_dtype=src, dst_dtype=dst) is alike, (src, dst)


@pytest.mark.parametrize(
    "formats", [("NCHW", "nonsense"), ("NCHW", "FRACTAL_ZN_LSTM"), ("abc", "NCHW"), (None, "NCHW")]
)
def test_supports_answers_false_where_plan_refuses(formats):
    assert tilecast.supports(*formats) is False
