"""The formats whose layout depends on the shape, or on a layer's sizes."""

import numpy as np
import pytest

import tilecast
from tests.support import layouts
from tests.support.errors import refusal
from tests.support.transfers import Transfer, assert_same_bits, check_transfer
from tests.support.values import random_bits

RNN = "FRACTAL_ZN_RNN:input_size={}:hidden_size={}".format


def both_ways(plain, packed, shape, backend, dtype="float16"):
    check_transfer(Transfer(plain, packed, shape, dtype), backend)
    check_transfer(Transfer(packed, plain, shape, dtype), backend)


def shape_of(src, dst, shape, dtype="float16"):
    return tilecast.plan(src, dst, src_dtype=dtype, src_shape=shape).dst.shape


@pytest.mark.parametrize("name", ["DLA_HWC4", "kDLA_HWC4", "nvinfer1::TensorFormat::kDLA_HWC4"])
def test_dla_image_by_hand(name):
    image = tilecast.transform(np.arange(1, 31, dtype="int8").reshape(1, 3, 2, 5), "NCHW", name)
    assert image.shape == (1, 2, 16, 4)
    assert image.ravel()[[0, 1, 2, 3, 4, 20, 64]].tolist() == [1, 11, 21, 0, 2, 0, 6]


@pytest.mark.parametrize("dtype", ["int8", "float16"])
@pytest.mark.parametrize("channels", [1, 3, 4])
def test_dla_image(channels, dtype, backend):
    both_ways("NHWC", "DLA_HWC4", (2, channels, 3, 35), backend, dtype)


def test_dla_image_rows_of_32_bytes():
    assert shape_of("NCHW", "DLA_HWC4:c0=8", (1, 3, 2, 5), "int8") == (1, 2, 8, 4)
    assert shape_of("NCHW", "DLA_HWC4:c0=8", (1, 1, 2, 5), "int8") == (1, 2, 32, 1)


@pytest.mark.parametrize("channels", [0, 2, 5])
def test_dla_image_refuses_other_channels(channels):
    error = refusal("shape_mismatch", shape_of, "NCHW", "DLA_HWC4", (1, channels, 2, 5))
    assert "1, 3 or 4" in error.detail


@pytest.mark.parametrize(
    ("stored", "ranges"),
    [((1, 2, 32, 4), {"C": [3, 4], "W": [17, 32]}), ((1, 2, 128, 1), {"W": [65, 128]})],
)
def test_what_a_dla_image_does_not_record(stored, ranges):
    error = refusal("unresolved_shape", shape_of, "DLA_HWC4", "NCHW", stored, "int8")
    assert error.ranges == ranges


@pytest.mark.parametrize(
    ("plain", "groups", "shape", "dtype"),
    [
        ("NCDHW", 2, (16, 4, 2, 3, 3), "float16"),
        ("DHWCN", 6, (48, 24, 2, 1, 2), "float16"),
        ("NDHWC", 40, (40, 1, 3, 2, 1), "int8"),
    ],
)
def test_grouped_fractal_z_3d(plain, groups, shape, dtype, backend):
    both_ways(plain, f"FRACTAL_Z_3D:groups={groups}", shape, backend, dtype)


def test_both_shapes_of_fractal_z_3d_transpose():
    weights = (40, 40, 1, 1, 1)
    assert shape_of("NCDHW", "FRACTAL_Z_3D_TRANSPOSE", weights, "int8") == (2, 3, 16, 32)
    assert shape_of("NCDHW", "FRACTAL_Z_3D_TRANSPOSE_N16", weights, "int8") == (3, 2, 16, 32)


@pytest.mark.parametrize(
    ("dtype", "stored"), [("float16", (3, 2, 16, 16)), ("int8", (2, 2, 16, 32))]
)
def test_a_matrix_goes_to_fractal_z_as_c_and_n(dtype, stored, backend):
    matrix = random_bits((40, 20), dtype)
    expected = layouts.named("FRACTAL_Z", 8 * matrix.itemsize).pack(matrix.T[:, :, None, None])
    assert expected.shape == stored
    packed = tilecast.transform(matrix, "ND", "FRACTAL_Z", backend=backend)
    assert_same_bits(packed, expected)
    for shape in ({"dst_shape": (40, 20)}, {"logical_shape": (40, 20)}):
        back = tilecast.transform(packed, "FRACTAL_Z", "ND", **shape, backend=backend)
        assert_same_bits(back, matrix)


@pytest.mark.parametrize(
    ("src", "dst", "shape"),
    [
        ("NCHW", "FRACTAL_Z", (40, 20)),
        ("ND", "FRACTAL_Z:groups=2", (40, 20)),
        ("ND", "FRACTAL_Z", (2, 40, 20)),
    ],
)
def test_no_other_short_shape_goes_to_fractal_z(src, dst, shape):
    refusal("shape_mismatch", shape_of, src, dst, shape)


def test_recurrent_weights_by_hand():
    """One input, two hidden values and two gates: the hidden rows start the second tile."""
    packed = tilecast.transform(np.arange(1, 13, dtype="int8").reshape(3, 4), "ND", RNN(1, 2))
    assert packed.shape == (2, 2, 16, 16)
    corners = [[[[1, 0], [2, 0]], [[3, 0], [4, 0]]], [[[5, 9], [6, 10]], [[7, 11], [8, 12]]]]
    assert packed[:, :, :2, :2].tolist() == corners
    assert np.count_nonzero(packed) == 12


@pytest.mark.parametrize(
    ("inputs", "hidden", "shape"),
    [
        (5, 20, (25, 80)),
        (35, 3, (2, 38, 9)),
        (32, 16, (48, 64)),
        (1, 1, (2, 4)),
        (5, 20, (5, 60)),
        (5, 20, (20, 20)),
    ],
)
def test_recurrent_weights(inputs, hidden, shape, backend):
    both_ways("ND", RNN(inputs, hidden), shape, backend)


def test_recurrent_weights_with_a_cast_and_from_another_packing(backend):
    check_transfer(Transfer("FRACTAL_NZ", RNN(21, 7), (28, 28), "float32", "float16"), backend)
    check_transfer(Transfer(RNN(21, 7), RNN(14, 14), (28, 28), "int4"), backend)


@pytest.mark.parametrize("flip", [None, 0, 1])
def test_recurrent_weights_as_torch_holds_them(flip, backend):
    weights = random_bits((80, 25), "float16")
    text = RNN(5, 20)
    packed = tilecast.transform(weights, "ND", f"{text}:transposed=1", flip=flip, backend=backend)
    flipped = weights if flip is None else np.flip(weights, flip)
    assert_same_bits(packed, layouts.layout(text).pack(flipped.T.copy()))
    back = tilecast.transform(
        packed, f"{text}:transposed=1", "ND", dst_shape=(80, 25), flip=flip, backend=backend
    )
    assert_same_bits(back, weights)


@pytest.mark.parametrize(("hidden", "shape"), [(20, (80,)), (16, (48,)), (3, (2, 12))])
def test_recurrent_bias(hidden, shape, backend):
    both_ways("ND", f"ND_RNN_BIAS:hidden_size={hidden}", shape, backend, "float32")


@pytest.mark.parametrize(
    ("code", "text", "shape", "said"),
    [
        ("invalid_request", "FRACTAL_ZN_RNN", (25, 80), "input_size and hidden_size"),
        ("invalid_request", "FRACTAL_ZN_RNN:hidden_size=20", (25, 80), "input_size"),
        ("invalid_request", "ND_RNN_BIAS", (80,), "hidden_size"),
        ("shape_mismatch", RNN(5, 20), (26, 80), "not 26"),
        ("shape_mismatch", RNN(5, 20), (80, 25), "transposed=1"),
        ("shape_mismatch", "ND_RNN_BIAS:hidden_size=20", (81,), "does not divide 81"),
    ],
)
def test_recurrent_sizes_are_never_guessed(code, text, shape, said):
    assert said in str(refusal(code, shape_of, "ND", text, shape))


@pytest.mark.parametrize(
    ("src", "dst", "shape", "stored"),
    [
        ("NCHW", "DLA_HWC4", (1, -1, 2, 5), (1, 2, -1, -1)),
        ("ND", RNN(5, 20), (-1, 80), (-1, 8, 16, 16)),
        ("ND", RNN(5, 20), (25, -1), (3, -1, 16, 16)),
    ],
)
def test_unknown_extents(src, dst, shape, stored):
    assert shape_of(src, dst, shape) == stored
