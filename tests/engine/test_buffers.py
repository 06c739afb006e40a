"""Buffers as devices hold them: gaps, headers, packed pairs and transposed tiles."""

import tracemalloc

import ml_dtypes
import numpy as np
import pytest

import tilecast
from tests.support import layouts
from tests.support.errors import refusal
from tests.support.jobs import in_pairs, noise, with_gaps
from tests.support.transfers import assert_same_bits
from tilecast_kernels import memory

IMAGE = np.arange(1, 31, dtype="uint8").reshape(1, 2, 5, 3)
ROWS = np.zeros(96, "uint8")
ROWS[:15], ROWS[48:63] = IMAGE.reshape(2, 15)
FP4 = [0, 0.5, 1, 1.5, 2, 3, 4, 6]


@pytest.mark.parametrize("option", ["w_stride=16", "pitch=48", "align=48", "w_stride=14:align=8"])
def test_a_row_stride_in_both_directions(option, backend):
    pitched = f"NHWC:{option}"
    assert_same_bits(tilecast.transform(IMAGE, "NHWC", pitched, backend=backend), ROWS)
    for source in (ROWS, ROWS[:63], ROWS.reshape(2, 48), bytearray(ROWS)):
        back = tilecast.transform(source, pitched, "NHWC", src_shape=IMAGE.shape, backend=backend)
        assert_same_bits(back, IMAGE)


def test_a_descriptor_has_the_dense_shape_and_strides_with_the_gaps():
    plan = tilecast.plan(
        "NCHW:plane_align=16", "NC1HWC2:c0=4:w_stride=8", src_dtype="f16", src_shape=(2, 3, 3, 5)
    )
    assert (plan.src.shape, plan.src.strides, plan.src.nbytes) == (
        (2, 3, 3, 5),
        (96, 32, 10, 2),
        192,
    )
    assert (plan.dst.strides, plan.dst.nbytes) == ((192, 192, 64, 8, 2), 384)
    assert plan.dst.format == "NC1HWC2:c0=4:w_stride=8"
    assert tilecast.plan(src_dtype="f16", src_shape=(2, 3)).src.strides == (6, 2)
    assert tilecast.plan("ND:pitch=8", src_dtype="f16", src_shape=(-1, 3)).src.strides is None


@pytest.mark.parametrize(
    ("text", "dtype", "words"),
    [
        ("NHWC:pitch=14", "uint8", "pitch=15"),
        ("NHWC:w_stride=4", "uint8", "w_stride=5"),
        ("NHWC:pitch=62", "float32", "64 would fit"),
        ("NHWC:plane_align=7", "float32", "multiple"),
        ("NHWC:pitch=64:align=64", "uint8", "twice"),
        ("NHWC:pitch=64", "int4", "int4_x2"),
        ("NHCW:w_stride=64", "uint8", "pitch"),
        ("FRACTAL_Z:pitch=64", "uint8", "no option"),
        ("NHWC:transposed=1", "uint8", "no option"),
    ],
)
def test_gaps_that_cannot_be(text, dtype, words):
    error = refusal(
        "invalid_request", tilecast.plan, "NHWC", text, src_dtype=dtype, src_shape=IMAGE.shape
    )
    assert error.parameter == "dst_format"
    assert words in str(error)


@pytest.mark.parametrize("source", [ROWS[:62], np.tile(ROWS, 2)[:97], IMAGE])
def test_a_pitched_source_of_another_length(source):
    options = {"src_shape": IMAGE.shape}
    error = refusal("size_mismatch", tilecast.transform, source, "NHWC:pitch=48", "NHWC", **options)
    assert (error.expected, error.actual) == (96, source.size)


@pytest.mark.parametrize("offset", [0, 3, 64])
def test_an_offset_skips_a_header_and_what_follows(offset, backend):
    body = b"h" * offset + np.float32([1, 2]).tobytes() + b"trailer"
    options = {"src_dtype": "float32", "src_shape": 2, "backend": backend}
    assert tilecast.transform(body, src_offset=offset, **options).tolist() == [1, 2]
    refusal("size_mismatch", tilecast.transform, body, **options)
    refusal("size_mismatch", tilecast.transform, body, src_offset=offset + 8, **options)


def test_bytes_may_be_named_as_a_wider_dtype_only_with_a_shape():
    x = noise((2, 3), "float32")
    for held in (x.view("uint8"), x.view("uint8").ravel(), x.view("uint8").reshape(2, 3, 4)):
        assert_same_bits(tilecast.transform(held, src_dtype="float32", src_shape=(2, 3)), x)
    refusal("invalid_request", tilecast.transform, x.view("uint8"), src_dtype="float32")
    plan = tilecast.plan(src_dtype="float32", src_shape=(1, 2, 3))
    refusal("shape_mismatch", plan, np.zeros((4, 2, 3), "uint8"))


def test_src_shape_may_add_and_drop_ones():
    result = tilecast.transform(IMAGE[0, :, ::-1], "NHWC", "NCHW", src_shape=IMAGE.shape)
    assert np.array_equal(result, IMAGE[:, :, ::-1].transpose(0, 3, 1, 2))
    assert tilecast.transform(IMAGE, "HWC", "CHW", src_shape=(2, 5, 3)).shape == (3, 2, 5)


@pytest.mark.parametrize("held", ["uint8", "int8", "<i4", "<u4"])
def test_two_values_to_a_byte(held, backend):
    packed = np.frombuffer(bytes.fromhex("1032547698badcfe"), held)
    scale = np.uint8(128).view(ml_dtypes.float8_e8m0fnu)
    options = {"src_dtype": "float4_e2m1fn_x2", "dst_dtype": "float32", "backend": backend}
    result = tilecast.transform(packed, src_scale=scale, **options)
    assert result.tolist() == [2 * value * sign for sign in (1, -1) for value in FP4]


def test_rows_that_do_not_fill_their_last_byte_or_word(backend):
    x = np.arange(-8, 7, dtype="int8").reshape(3, 5)
    packed = tilecast.transform(x, dst_dtype="int4_x2", backend=backend)
    assert_same_bits(packed, in_pairs(x))
    words = np.pad(in_pairs(x, filler=9), ((0, 0), (0, 1)), constant_values=0x77).view("<i4")
    for held in (packed, words):
        for shape in ("src_shape", "dst_shape", "logical_shape"):
            options = {"src_dtype": "int4_x2", "dst_dtype": "int8", shape: (3, 5)}
            assert_same_bits(tilecast.transform(held, backend=backend, **options), x)
    plan = tilecast.plan(src_dtype="int4_x2", src_shape=(3, 5))
    assert (plan.src.shape, plan.src.strides, plan.src.nbytes) == ((3, 5), (3, 1), 9)
    assert refusal("shape_mismatch", plan, packed[:, :2]).expected == [3, 3]


def test_packed_pairs_named_as_single_values_are_refused(backend):
    options = {"dst_dtype": "float32", "backend": backend}
    error = refusal(
        "invalid_request", tilecast.transform, np.uint8([0x21, 0x73]), src_dtype="F4", **options
    )
    assert "float4_e2m1fn_x2" in error.hint
    extended = np.int8([-8, 7]).view("uint8")
    assert tilecast.transform(extended, src_dtype="int4", **options).tolist() == [-8, 7]
    refusal("invalid_request", tilecast.transform, extended, src_dtype="uint4", **options)
    padded = np.uint8([1, 2, 3, 0xAB]).reshape(1, 1, 1, 1, 4)
    options |= {"src_dtype": "uint4", "dst_shape": (1, 3, 1, 1)}
    assert tilecast.transform(padded, "NC4HW4", "NCHW", **options).ravel().tolist() == [1, 2, 3]


def test_a_transposed_matrix_in_tiles(backend):
    x = np.arange(1, 7, dtype="int8").reshape(2, 3)
    packed = tilecast.transform(x, "ND", "FRACTAL_NZ:transposed=1", backend=backend)
    expected = np.zeros((1, 1, 16, 32), "int8")
    expected.flat[[0, 1, 32, 33, 64, 65]] = 1, 4, 2, 5, 3, 6
    assert_same_bits(packed, expected)
    back = tilecast.transform(packed, "NZ:transposed=1", "ND", dst_shape=(2, 3), backend=backend)
    assert_same_bits(back, x)


@pytest.mark.parametrize("name", ["FRACTAL_NZ", "FRACTAL_ZZ"])
def test_a_transposed_batch(name, backend):
    x = noise((2, 37, 50), "float16")
    result = tilecast.transform(x, "ND", f"{name}:transposed=1", backend=backend)
    assert_same_bits(result, layouts.layout(name).pack(x.swapaxes(1, 2).copy()))


def test_out_may_lie_between_the_sources_elements(backend):
    both = noise((50, 60, 2), "float32")
    expected = both[..., [0, 0]] * np.float32([1, 2])
    options = {"src_scale": 2, "dst_dtype": "float32", "backend": backend}
    tilecast.transform(both[..., 0], out=both[..., 1], **options)
    assert_same_bits(both, expected)


def test_out_may_not_overlap_a_scale():
    x, out = np.ones(4, "float32"), np.ones(4, ml_dtypes.bfloat16)
    refusal("invalid_request", tilecast.transform, x, src_scale=out, dst_dtype="bf16", out=out)


def test_values_that_are_packed_in_bands(backend):
    x = noise((1501, 3001), "int8")
    result = tilecast.transform(x, "ab", "ba", dst_dtype="int4_x2", backend=backend)
    assert_same_bits(result, in_pairs(x.T))


FRAMES = noise((8, 512, 511, 3), "uint8")
ONE_PASS = {
    "a pitched frame": (
        with_gaps(FRAMES, 1, 2048),
        {"src_format": "NHWC:pitch=2048", "dst_format": "NCHW", "src_shape": FRAMES.shape},
    ),
    "a mirrored view": (FRAMES[:, :, ::-1, ::-1], {"src_format": "NHWC", "dst_format": "NCHW"}),
    "a flip of ragged blocks": (
        FRAMES.reshape(2, 3, 64, 511, 32),
        {"src_format": "NC1HWC0", "dst_format": "NCHW", "dst_shape": (2, 90, 64, 511), "flip": "C"},
    ),
}


@pytest.mark.parametrize("name", ONE_PASS)
def test_no_temporary_is_of_the_tensors_size(name, monkeypatch):
    monkeypatch.setattr(memory, "_pool", memory._Pool(0))  # A reused one would not be traced.
    source, arguments = ONE_PASS[name]
    options = {**arguments, "mean": 1, "dst_dtype": "float16", "backend": "numpy"}
    out = tilecast.transform(source, **options)[..., ::-1]
    tracemalloc.start()
    try:
        tilecast.transform(source, out=out, **options)
        assert tracemalloc.get_traced_memory()[1] < source.nbytes / 4
    finally:
        tracemalloc.stop()


def test_an_array_has_one_4_bit_value_to_a_byte_after_an_offset_too(backend):
    codes = np.uint8([99, 1, 2, 3, 15, 8, 0, 99])
    options = {"src_dtype": "int4", "dst_dtype": "int8", "src_offset": 1, "backend": backend}
    assert tilecast.transform(codes, src_shape=6, **options).tolist() == [1, 2, 3, -1, -8, 0]
    error = refusal("size_mismatch", tilecast.transform, codes, src_shape=12, **options)
    assert "int4_x2" in error.hint


def test_data_with_gaps_may_have_the_shape_of_its_rows_but_no_other():
    formats = "NHWC:pitch=48", "NHWC"
    for shape in ((2, 48), (1, 2, 16, 3), (1, 96)):
        result = tilecast.transform(ROWS.reshape(shape), *formats, src_shape=IMAGE.shape)
        assert_same_bits(result, IMAGE)
    planar = ROWS.reshape(3, 2, 16)
    refusal("shape_mismatch", tilecast.transform, planar, *formats, src_shape=IMAGE.shape)


def test_a_plan_for_frames_of_any_size_takes_one_without_its_batch_axis():
    plan = tilecast.plan("NHWC", "NCHW", src_dtype="uint8", src_shape=(1, -1, -1, 3))
    assert_same_bits(plan(IMAGE[0]), IMAGE.transpose(0, 3, 1, 2))
    assert "(1,2,5,3)" in refusal("shape_mismatch", tilecast.transform, IMAGE[0], "NHWC").hint
