"""Scales, means and flips as users give them: worked cases, and what is refused."""

import pickle

import ml_dtypes
import numpy as np
import pytest

import tilecast
from tests.support import layouts
from tests.support.errors import refusal
from tests.support.jobs import noise, scaled, spread
from tests.support.transfers import assert_same_bits

IMAGE = np.arange(1, 25, dtype="uint8").reshape(1, 2, 4, 3)  # NHWC


def floats(array=IMAGE, *formats, **options):
    return tilecast.transform(array, *formats, **{"dst_dtype": "float32", **options})


def test_mean_is_in_the_results_order_and_the_sources_scale_in_its_own(backend):
    options = {"src_scale": (1, 10, 100), "scale_axis": "C", "mean": (100, 10, 1), "std": 2}
    result = floats(IMAGE, "NHWC", "NCHW", flip="C", backend=backend, **options)
    assert result[0, :, 0, 0].tolist() == [100, 5, 0]


def test_a_ragged_last_block_keeps_its_own_scale(backend):
    codes = np.full((130, 4), 448, ml_dtypes.float8_e4m3fn)
    result = floats(codes, src_scale=[[2**-10], [2**-8]], scale_block="128,128", backend=backend)
    assert (result[:128] == 0.4375).all() and (result[128:] == 1.75).all()


@pytest.mark.parametrize("dst_format", ["NC1HWC0", "NC4HW4", "HWC8"])
def test_padding_stays_zero_whatever_the_zero_point(dst_format, backend):
    x = noise((2, 3, 33, 35), "float32")
    values = {"dst_scale": 0.5, "dst_zero_point": -100}
    result = tilecast.transform(x, "NCHW", dst_format, dst_dtype="int8", backend=backend, **values)
    assert_same_bits(result, layouts.layout(dst_format, 8).pack(scaled(x, "int8", **values).values))


def test_a_scaled_byte_is_rounded_to_bfloat16(backend):
    x = np.arange(-128, 128, dtype="int8")
    result = tilecast.transform(x, src_scale=0.1, dst_dtype="bfloat16", backend=backend)
    assert_same_bits(result, (x * np.float32(0.1)).astype(ml_dtypes.bfloat16))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_nothing_is_fused_flushed_or_turned_into_a_product(dtype, backend):
    x = np.concatenate([noise((5000,), dtype), noise((500,), dtype) * np.finfo(dtype).tiny / 64])
    values = {"src_scale": 0.3, "mean": np.finfo(dtype).tiny / 8, "std": 0.7, "dst_scale": 1.9}
    result = tilecast.transform(x, dst_dtype=dtype, backend=backend, **values)
    assert_same_bits(result, scaled(x, dtype, **values).values)


def test_the_zero_point_is_added_after_rounding_to_even():
    x = np.float32([0.5, 1.5, -2.5, 1e9, np.nan])
    options = {"dst_scale": 1, "dst_zero_point": 1, "dst_dtype": "int8"}
    assert tilecast.transform(x, **options).tolist() == [1, 3, -1, 127, 0]
    assert tilecast.transform(x[:3], rounding="trunc", **options).tolist() == [1, 2, -1]


@pytest.mark.parametrize(
    "scale",
    [
        [0.5, 2, 4],
        "0.5, 2, 4",
        "[0.5 2 4]",
        np.float16([0.5, 2, 4]),
        np.array([0.5, 2, 4], ">f4"),
        np.float64([4, 2, 0.5])[::-1],
        np.array([0.5, 2, 4], ml_dtypes.float8_e8m0fnu),
        np.array([0.5, 2, 4], ml_dtypes.bfloat16).reshape(1, 3, 1, 1),
    ],
)
@pytest.mark.parametrize("axis", ["C", "c", "I", 1, "1", -3])
def test_each_spelling_of_a_value_and_of_its_axis(scale, axis):
    result = floats(IMAGE, "NHWC", src_scale=scale, scale_axis=axis)
    assert np.array_equal(result, IMAGE * [0.5, 2, 4])


@pytest.mark.parametrize("flip", ["H,W", "HW", ("H", "W"), "2, 3", [2, "w"]])
def test_each_spelling_of_a_flip(flip):
    assert np.array_equal(tilecast.transform(IMAGE, "NHWC", flip=flip), IMAGE[:, ::-1, ::-1])


def test_letters_may_come_from_the_target():
    x = noise((1, 3, 2, 2), "float16")
    result = tilecast.transform(x, "ND", "NC4HW4", flip="C")
    assert_same_bits(result, layouts.layout("NC4HW4").pack(x[:, ::-1].copy()))


def test_blocks_that_cut_across_tiles_everywhere(backend):
    x, scale = noise((420, 430), "int8"), noise((5, 5), "float32")
    options = {"src_scale": scale, "scale_block": (100, 100), "flip": 0, "backend": backend}
    packed = layouts.layout("FRACTAL_NZ", 8).pack(x)
    result = floats(packed, "FRACTAL_NZ", "FRACTAL_ZZ", logical_shape=x.shape, **options)
    expected = (x * spread(scale, x.shape, (100, 100)))[::-1]
    assert_same_bits(result, layouts.layout("FRACTAL_ZZ", 32).pack(expected.copy()))


def test_a_batch_may_share_its_blocks_or_not():
    x = np.ones((2, 2, 4), "int8")
    assert floats(x, src_scale=[[[1, 2]]], scale_block=2)[1, 1].tolist() == [1, 1, 2, 2]
    each = floats(x, src_scale="1,2,3,4,5,6,7,8", scale_block=2)
    assert each[1, 1].tolist() == [7, 7, 8, 8]


def test_a_plan_keeps_its_values_and_a_call_may_replace_them():
    mean = np.float32([1, 2, 3])
    arguments = {"src_dtype": "uint8", "dst_dtype": "float32", "src_shape": (-1, 2, 4, 3)}
    for shape in ((-1, 2, 4, 3), IMAGE.shape):
        plan = tilecast.plan("NHWC", mean=mean, std=2, **{**arguments, "src_shape": shape})
        mean *= 100
        for each in (plan, plan, pickle.loads(pickle.dumps(plan))):
            assert each(IMAGE)[0, 0, 0].tolist() == [0, 0, 0]
            assert each(IMAGE, mean=[0, 0, 0])[0, 0, 0].tolist() == [0.5, 1, 1.5]
        mean /= 100
    assert refusal("shape_mismatch", plan, IMAGE, mean=0).expected == [3]
    assert refusal("invalid_request", plan, IMAGE, src_scale=2).parameter == "src_scale"
    assert refusal("invalid_request", plan, IMAGE, std=0).parameter == "std"


def test_a_repeated_call_follows_its_arguments_and_its_array():
    mean, zero = [1.0, 2.0, 3.0], np.zeros(1, "float32")
    for _ in range(4):
        assert floats(IMAGE, "NHWC", mean=mean)[0, 0, 0].tolist() == [0, 0, 0]
        assert not np.signbit(floats(zero, src_scale=0.0)) and np.signbit(
            floats(zero, src_scale=-0.0)
        )
        floats(IMAGE, src_scale=1)
        with pytest.warns(tilecast.TilecastWarning):
            floats(IMAGE, src_zero_point=-128)
    assert floats(IMAGE[:, ::-1], "NHWC", mean=mean)[0, 0, 0].tolist() == [12, 12, 12]
    assert floats(IMAGE.view("int8") * -1, "NHWC", mean=mean)[0, 0, 0].tolist() == [-2, -4, -6]
    mean[0] = 5.0
    assert floats(IMAGE, "NHWC", mean=mean)[0, 0, 0].tolist() == [-4, 0, 0]
    refusal("invalid_request", floats, IMAGE, src_scale=True)
    refusal("invalid_request", floats, zero, src_scale=0.0, out=zero)


def test_repeated_calls_on_a_large_pitched_frame_keep_their_results_apart():
    frames = noise((4, 480, 2048), "uint8")
    options = {"src_shape": (1, 480, 640, 3), "flip": "C", "std": 2}
    results = [floats(frame.ravel(), "NHWC:pitch=2048", "NCHW", **options) for frame in frames]
    pixels = frames[..., :1920].reshape(4, 1, 480, 640, 3)
    assert np.array_equal(results, pixels[..., ::-1].transpose(0, 1, 4, 2, 3) / 2)


def test_overflow_is_judged_after_scaling_and_placed_in_the_source(backend):
    x = np.zeros((1100, 1000), "float32")
    x[3, 4], x[1090, 7] = 1000, 1280
    options = {"dst_dtype": "int8", "overflow": "error", "flip": 1, "backend": backend}
    assert tilecast.transform(x, dst_scale=10, dst_zero_point=-1, **options)[1090, -8] == 127
    error = refusal("cast_overflow", tilecast.transform, x, dst_scale=10, **options)
    assert (error.count, error.first_index) == (1, [1090, 7])


@pytest.mark.parametrize(
    ("options", "parameter"),
    [
        ({"src_scale": 2, "dst_dtype": None}, "dst_dtype"),
        ({"src_scale": [1, 2, 3]}, "scale_axis"),
        ({"src_scale": [1, 2, 3], "scale_axis": "D"}, "scale_axis"),
        ({"src_scale": [1, 2, 3], "scale_axis": 4}, "scale_axis"),
        ({"scale_axis": "C"}, "scale_axis"),
        ({"src_scale": 1, "scale_block": "0,4"}, "scale_block"),
        ({"src_scale": 1, "scale_block": (1,) * 5}, "scale_block"),
        ({"src_scale": np.uint8([127])}, "src_scale"),
        ({"src_scale": "half"}, "src_scale"),
        ({"src_scale": []}, "src_scale"),
        ({"src_scale": True}, "src_scale"),
        ({"src_scale": 1j}, "src_scale"),
        ({"mean": [1, None, 3]}, "mean"),
        ({"mean": [[1, 2], [3]]}, "mean"),
        ({"std": [1, 0, 1]}, "std"),
        ({"std": 1e-60}, "std"),
        ({"dst_scale": float("nan")}, "dst_scale"),
        ({"dst_scale": np.array(np.inf, ml_dtypes.bfloat16)}, "dst_scale"),
        ({"dst_zero_point": 3}, "dst_zero_point"),
        ({"dst_zero_point": 0.5, "dst_dtype": "int8"}, "dst_zero_point"),
        ({"flip": "C,C"}, "flip"),
        ({"flip": True}, "flip"),
        ({"flip": "RGB"}, "flip"),
    ],
)
def test_what_is_refused(options, parameter):
    assert refusal("invalid_request", floats, IMAGE, "NHWC", **options).parameter == parameter


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"mean": [1, 2]}, [3]),
        ({"src_scale": [1, 2, 3], "scale_axis": "W"}, [4]),
        ({"src_scale": np.ones((1, 1, 1, 3))}, [1, 1, 1, 4]),
        ({"src_scale": np.ones((1, 3, 2, 3)), "scale_block": 3}, [1, 3, 2, 2]),
    ],
)
def test_a_misfit_gives_the_shape_that_fits(options, expected):
    assert refusal("shape_mismatch", floats, IMAGE, "NHWC", **options).expected == expected


def test_without_names_no_axis_is_taken_for_c():
    assert refusal("invalid_request", floats, mean=[1, 2, 3]).parameter == "mean"
    assert refusal("invalid_request", floats, flip="C").parameter == "flip"
    assert floats(mean=[1, 2, 3], scale_axis=-1)[0, 0, 1].tolist() == [3, 3, 3]


@pytest.mark.parametrize(
    ("options", "code"),
    [({"flip": -1}, "axis_order"), ({"src_zero_point": -128}, "zero_point_out_of_range")],
)
def test_likely_mistakes_bring_a_warning(options, code):
    with pytest.warns(tilecast.TilecastWarning) as seen:
        floats(IMAGE, "NHWC", **options)
    assert [(each.message.code, each.filename) for each in seen] == [(code, __file__)]


IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


def test_a_mean_for_values_up_to_one_on_bytes_brings_a_warning_whose_hint_works():
    with pytest.warns(tilecast.TilecastWarning, match="src_scale=1/255") as seen:
        floats(IMAGE, "NHWC", **IMAGENET)
    assert [each.message.code for each in seen] == ["unit_range_mean"]
    result = floats(IMAGE, "NHWC", src_scale="1/255", **IMAGENET)
    assert_same_bits(result, scaled(IMAGE, "float32", src_scale=1 / 255, **IMAGENET).values)
    refusal("invalid_request", floats, src_scale="1/0")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("array", "options"),
    [
        (IMAGE, {**IMAGENET, "src_scale": 1}),
        (IMAGE, {"mean": 0, "std": 1}),
        (IMAGE, {"mean": (0.5, 0.5, 2), "std": 0.5}),
        (IMAGE, {"mean": 0.5, "std": 255}),
        (IMAGE.astype("float16"), IMAGENET),
    ],
)
def test_other_means_bring_none(array, options):
    expected = scaled(array, "float32", **options).values
    assert_same_bits(floats(array, "NHWC", **options), expected)


@pytest.mark.parametrize(
    "options", [{"src_scale": [[[[1, 2, 3]]]]}, {"src_scale": [1, 2, 3], "scale_axis": 3}]
)
def test_scales_for_the_last_stored_axis_are_never_taken_for_w_in_silence(options):
    assert "scale_axis=C" in refusal("shape_mismatch", floats, IMAGE, "NHWC", **options).hint
    with pytest.warns(tilecast.TilecastWarning, match="C for the last stored axis"):
        floats(IMAGE[:, :, :3], "NHWC", **options)


def test_onnxs_axis_and_block_size_get_the_block_that_means_the_same():
    x, scale = np.ones((4, 3), "int8"), np.float32([[1, 2, 3], [4, 5, 6]])
    error = refusal("shape_mismatch", floats, x, src_scale=scale, scale_axis=0, scale_block=2)
    assert "scale_block=2,1." in error.hint
    assert_same_bits(floats(x, src_scale=scale, scale_block="2,1"), scale.repeat(2, axis=0))


def test_an_index_is_refused_where_groups_may_or_may_not_count_as_an_axis():
    x = noise((2, 3, 4, 1, 5), "int8")
    error = refusal("invalid_request", tilecast.transform, x, "goihw:groups=2", flip=1)
    assert error.parameter == "flip"
    assert_same_bits(tilecast.transform(x, "goihw:groups=2", flip="I"), x[:, :, ::-1])


def test_flips_that_would_take_millions_of_steps_are_refused_when_planned():
    scale = np.ones((2,) * 12, "float32")
    ends = {"src_dtype": "int8", "dst_dtype": "int8", "src_shape": (5,) * 12}
    options = {"src_scale": scale, "dst_scale": scale, "scale_block": (3,) * 12, "flip": range(12)}
    assert refusal("too_large", tilecast.plan, **ends, **options).limit == 5


def test_a_letter_that_names_two_axes_is_refused():
    assert refusal("invalid_request", floats, IMAGE, "NHWC", "abcd", flip="c").parameter == "flip"
    assert floats(IMAGE, "NHWC", "abcd", flip="C")[0, :, 0, 0].tolist() == [3, 2, 1]
