import re

import ml_dtypes
import numpy as np
import pytest

import tilecast
from tilecast._engine.conversion import conversion_for
from tilecast._formats import raw
from tilecast._planner.request import Request
from tilecast_kernels.dtypes import DTYPES


def source(dtype, shape, src_format=None):
    return conversion_for(Request(src_format, src_dtype=dtype, logical_shape=shape))


def test_bytes_are_read_in_place():
    data = bytearray.fromhex("003c00400042004400450046")
    array = raw.read(data, source("float16", (2, 3)).src)
    assert array.tolist() == [[1, 2, 3], [4, 5, 6]]
    assert np.shares_memory(array, np.frombuffer(data, np.uint8))


def test_four_bit_values_go_two_to_a_byte_low_nibble_first():
    values = np.array([2, 4, -2, -4, 2], ml_dtypes.int4)
    assert raw.to_bytes(values, DTYPES["int4"]).tobytes().hex() == "42ce02"
    assert raw.read(bytes.fromhex("42cef2"), source("int4", (5,)).src).tobytes() == values.tobytes()


@pytest.mark.parametrize("count", [0, 1, 2, 7, 600_001])
def test_nibbles_round_trip_whatever_the_high_bits_hold(count):
    values = np.random.default_rng(count).integers(0, 256, count, np.uint8)
    low = np.append(values & 15, np.zeros(count % 2, np.uint8))
    packed = raw.to_bytes(values, DTYPES["uint4"])
    np.testing.assert_array_equal(packed, low[::2] + 16 * low[1::2])
    unpacked = raw.read(packed, source("uint4", (count,)).src)
    np.testing.assert_array_equal(unpacked.view(np.uint8), low[:count])


@pytest.mark.parametrize("shape", [(), (2, 0)])
def test_scalars_and_empty_tensors(shape):
    array = np.ones(shape, ml_dtypes.bfloat16)
    data = raw.to_bytes(array, DTYPES["bfloat16"]).tobytes()
    assert data == b"\x80\x3f" * array.size
    assert raw.read(data, source("bfloat16", shape).src).shape == shape


@pytest.mark.parametrize(
    ("described", "expected", "actual", "words"),
    [
        (source("float32", (1, 9, 34)), 1224, 612, "2-byte dtype"),
        (source("float32", (1, 9, 34)), 1224, 1280, "first 1224 bytes"),
        (source("float16", (1, 3, 5, 5), "NCHW"), 150, 800, "(1,16,5,5)"),
        (source("float16", (17, 33)), 1122, 3072, "(32,48)"),
        (source("float16", (1, 3, 5, 5), "NC1HWC0"), 800, 150, "plain layout"),
        (source("int4", (10,)), 5, 10, "one value to a byte"),
        (source("float32", (7,)), 28, 27, "whole"),
        (source("float32", (0,)), 0, 3, "whole"),
    ],
)
def test_a_wrong_size_gives_both_sizes_and_what_would_fit(described, expected, actual, words):
    with pytest.raises(tilecast.TilecastError) as caught:
        raw.check_size(described, actual)
    error = caught.value
    assert (error.code, error.expected, error.actual) == ("size_mismatch", expected, actual)
    assert str(expected) in error.detail and str(actual) in error.detail
    assert words in error.hint


def hint(described, nbytes):
    with pytest.raises(tilecast.TilecastError) as caught:
        raw.check_size(described, nbytes)
    return caught.value.hint


def test_a_hint_says_that_it_guesses_and_names_every_reading():
    square = hint(source("int8", (1, 3, 52, 52), "NCHW"), 3 * 52 * 64)
    assert "guess" in square and "(1,3,52,64)" in square and "(1,3,64,52)" in square
    # Ascend would pad 60 bytes to 64, but so would a header, or a gap after the only plane.
    padded = hint(source("float32", (1, 1, 3, 5), "NCHW"), 64)
    assert "guess" in padded and "src_offset=4" in padded and "src_offset=0" in padded


@pytest.mark.parametrize(
    ("format", "dtype", "shape", "nbytes", "reading"),
    [
        ("NHWC", "uint8", (1, 480, 640, 3), 480 * 2048, "NHWC:pitch=2048"),
        ("NHWC", "uint8", (1, 480, 640, 3), 479 * 2048 + 1920, "NHWC:pitch=2048"),
        ("NHWC:pitch=1984", "uint8", (1, 480, 640, 3), 480 * 2048, "NHWC:pitch=2048"),
        ("NHWC:pitch=2048", "uint8", (1, 480, 640, 3), 480 * 1920, "src_format NHWC)"),
        ("ND", "uint8", (480, 640, 3), 480 * 2048, "HWC:pitch=2048"),
        ("NC1HWC2:c0=16", "int8", (1, 255, 52, 52), 16 * 52 * 64 * 16, "NC1HWC2:c0=16:pitch=1024"),
        ("NCHW", "float32", (1, 3, 5, 5), 3 * 112, "NCHW:plane_align=16"),
        ("NHWC", "uint8", (1, 1080, 1920, 3), 1088 * 6144, "NHWC:pitch=6144:plane_align=6684672"),
        ("NCHW:pitch=64", "int8", (1, 3, 52, 52), 3 * 64 * 64, "NCHW:pitch=64:plane_align=4096"),
        ("ND", "int4", (4, 5), 12, "int4_x2"),
    ],
)
def test_a_hint_knows_of_gaps(format, dtype, shape, nbytes, reading):
    def described(name):
        plain = "NCHW" if name.startswith("NC1") else name.partition(":")[0]
        return conversion_for(Request(name, plain, dtype, dst_shape=shape))

    words = hint(described(format), nbytes)
    assert "guess" in words and reading in words
    for guessed in re.findall(r"\(src_format (\S+)\)", words):
        raw.check_size(described(guessed), nbytes)
