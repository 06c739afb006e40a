"""Small inputs that trip other tools. Every answer is written out."""

import ml_dtypes
import numpy as np
import pytest

import tilecast
from tests.support.errors import refusal
from tests.support.transfers import assert_same_bits

X = np.arange(1, 7, dtype=np.float16).reshape(1, 3, 1, 2)


def counting(shape, dtype):
    return np.arange(1, np.prod(shape) + 1).astype(dtype).reshape(shape)


def assert_holds(array, shape, values_at):
    assert array.shape == shape
    assert {offset: array.flat[offset] for offset in values_at} == values_at


@pytest.mark.parametrize("name", ["NC4HW4", "CHW4"])
def test_channels_that_do_not_fill_a_block(name, backend):
    packed = tilecast.transform(X, "NCHW", name, backend=backend)
    assert packed.ravel().tolist() == [1, 3, 5, 0, 2, 4, 6, 0]
    packed[..., 3] = np.nan
    unpacked = tilecast.transform(packed, name, "NCHW", dst_shape=X.shape, backend=backend)
    assert_same_bits(unpacked, X)


def test_unpacking_asks_for_the_original_shape(backend):
    packed = tilecast.transform(X, "NCHW", "NC1HWC0", backend=backend)
    assert_holds(packed, (1, 1, 1, 2, 16), {0: 1, 1: 3, 2: 5, 16: 2, 17: 4, 18: 6})
    assert np.count_nonzero(packed) == 6
    error = refusal("unresolved_shape", tilecast.transform, packed, "NC1HWC0", "NCHW")
    assert "C may be 1..16" in error.detail
    assert "dst_shape" in error.hint


def test_unaligned_and_narrow_nz_weights(backend):
    packed = tilecast.transform(counting((2, 17), "f2"), "ND", "FRACTAL_NZ", backend=backend)
    assert_holds(packed, (2, 1, 16, 16), {0: 1, 15: 16, 16: 18, 256: 17, 272: 34})
    narrow = tilecast.plan("ND", "FRACTAL_NZ", src_dtype="float16", src_shape=(2048, 1))
    assert narrow.dst.shape == (1, 128, 16, 16)
    assert narrow.dst.nbytes == 16 * narrow.src.nbytes


@pytest.mark.parametrize("src_dtype", ["int8", "float32"])
def test_int8_takes_blocks_of_32_also_after_a_cast(src_dtype, backend):
    source = counting((2, 33), src_dtype)
    packed = tilecast.transform(source, "ND", "FRACTAL_NZ", dst_dtype="int8", backend=backend)
    assert_holds(packed, (2, 1, 16, 32), {16: 17, 31: 32, 32: 34, 512: 33, 544: 66})


def test_padded_scale_swizzle(backend):
    scales = counting((33, 5), "u1")
    packed = tilecast.transform(scales, "ND", "SCALE_128x4", backend=backend)
    places = {0: (0, 0), 3: (0, 3), 4: (32, 0), 16: (1, 0), 512: (0, 4), 516: (32, 4)}
    assert_holds(packed, (1, 2, 32, 4, 4), {at: scales[index] for at, index in places.items()})


@pytest.mark.parametrize(
    ("void", "data", "dtype"),
    [
        ("V2", "803f0040", "bfloat16"),
        ("V1", "3840", "float8_e4m3fn"),
        ("V1", "3c40", "float8_e5m2"),
        ("V1", "0102", "int4"),
    ],
)
def test_void_data_reads_as_the_named_dtype(void, data, dtype, backend):
    array = np.frombuffer(bytes.fromhex(data), void)
    result = tilecast.transform(array, src_dtype=dtype, dst_dtype="float32", backend=backend)
    assert result.tolist() == [1, 2]
    assert dtype in refusal("invalid_request", tilecast.transform, array).hint


def test_float_to_int32_truncates_and_clamps(backend):
    values = np.float32([1.5, 2.5, -2.7, 3e9, np.inf, -np.inf, np.nan])
    result = tilecast.transform(values, dst_dtype="int32", backend=backend)
    assert result.tolist() == [1, 2, -2, 2**31 - 1, 2**31 - 1, -(2**31), 0]


def test_float_to_int4_rounds_to_even(backend):
    values = np.float32([2.5, 3.5, -2.5, -3.5, 1.6])
    result = tilecast.transform(values, dst_dtype="int4", backend=backend)
    assert result.dtype == ml_dtypes.int4
    assert result.astype(int).tolist() == [2, 4, -2, -4, 2]


@pytest.mark.parametrize(
    ("overflow", "expected"),
    [("default", "7e7e7e7efe7f"), ("saturate", "7e7e7e7efe7f"), ("ieee", "7e7e7f7fff7f")],
)
def test_float8_saturation(overflow, expected, backend):
    values = np.float32([448, 464, 465, 1000, -np.inf, np.nan])
    result = tilecast.transform(values, dst_dtype="F8_E4M3", overflow=overflow, backend=backend)
    assert result.tobytes().hex() == expected


def test_channels_last(backend):
    result = tilecast.transform(X, "NCHW", "NHWC", backend=backend)
    assert (result.shape, result.tobytes().hex()) == ((1, 1, 2, 3), "003c00420045004000440046")


@pytest.mark.parametrize(
    ("value", "src", "dst", "expected"),
    [
        (65520, "float32", "float16", np.inf),
        (131072, "float32", "float16", np.inf),
        (np.nan, "float32", "float16", np.nan),
        (np.inf, "float16", "float32", np.inf),
        (np.nan, "float16", "float32", np.nan),
        (-(2**31), "int32", "float16", -np.inf),
        (1.75, "float16", "int32", 1),
        (np.nan, "float16", "int32", 0),
    ],
)
def test_graphengine_float16_faults_are_not_reproduced(value, src, dst, expected, backend):
    result = tilecast.transform(np.array([value], src), dst_dtype=dst, backend=backend)
    np.testing.assert_array_equal(result, [expected])
