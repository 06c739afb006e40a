"""`quantize` and `dequantize` against an independent reference, and as users would call them."""

import ml_dtypes
import numpy as np
import pytest

import tilecast
from tests.support import casts, layouts
from tests.support.errors import refusal
from tests.support.jobs import in_pairs
from tests.support.schemes import quantized
from tests.support.transfers import assert_same_bits, poisoned_like

SCHEMES = (
    "fp8_tensor", "fp8_channel", "fp8_block", "int8_channel", "int4_group", "mxfp8", "mxfp4",
    "nvfp4", "int4_group:asymmetric=1:scale_dtype=bfloat16:group=32",
)  # fmt: skip
VARIANTS = (
    "fp8_block:block=3x50:dtype=float8_e5m2", "fp8_channel:dtype=float8_e4m3fnuz",
    "int8_channel:scale_dtype=float16", "int4_group:group=7", "int4_group:asymmetric=1",
    "mxfp4:rule=up", "mxfp4:rule=even", "mxfp8:rule=up", "mxfp8:rule=even",
    "nvfp4:rule=compressed_tensors",
)  # fmt: skip


def weights(shape, dtype="bfloat16"):
    """Rows of very different sizes, with a run of zeros, a -0 and a run of subnormals."""
    rng = np.random.default_rng(5)
    x = rng.normal(0, 1, shape) * 10 ** rng.uniform(-4, 1, (*shape[:-1], 1))
    flat = x.reshape(-1, shape[-1])
    flat[0, :128], flat[0, 1], flat[-1, :1] = 0, -0.0, -0.0
    flat[len(flat) // 2] *= 1e-38
    return x.astype(casts.numpy_dtype(dtype))


def stored(codes, layout=layouts.ND):
    packed = layout.pack(codes)
    return in_pairs(packed) if casts.BITS[codes.dtype.name] == 4 else packed


def check(x, scheme, backend, **options):
    expected, q = quantized(x, scheme), tilecast.quantize(x, scheme, backend=backend, **options)
    values, scales = (
        layouts.layout(text or "ND", casts.BITS[array.dtype.name])
        for text, array in (
            (options.get("dst_format"), expected.codes),
            (options.get("scale_format"), expected.scale),
        )
    )
    assert_same_bits(q.scale, scales.pack(expected.scale), "scale")
    assert_same_bits(q.values, stored(expected.codes, values), "values")
    for name in ("zero_point", "global_scale"):
        if (wanted := getattr(expected, name)) is None:
            assert getattr(q, name) is None
        else:
            assert_same_bits(getattr(q, name), scales.pack(wanted) if wanted.ndim else wanted, name)
    assert (q.scheme, q.logical_shape) == (scheme, x.shape)
    real = casts.cast(expected.real, "bfloat16").values
    out = poisoned_like(real)
    assert tilecast.dequantize(q, dst_dtype="bfloat16", out=out, backend=backend) is out
    assert_same_bits(out, real, "real values")


@pytest.mark.parametrize("shape", [(130, 256), (2, 5, 171)])
@pytest.mark.parametrize("scheme", SCHEMES)
def test_each_scheme_on_whole_and_ragged_groups(scheme, shape, backend):
    check(weights(shape), scheme, backend)


@pytest.mark.parametrize("scheme", VARIANTS)
def test_each_option(scheme, backend):
    check(weights((9, 192), "float32"), scheme, backend)


@pytest.mark.parametrize("scheme", ["nvfp4", "mxfp8", "int4_group:group=48:asymmetric=1"])
def test_layouts_apply_in_the_same_call(scheme, backend):
    x = weights((35, 200), "float16")
    check(x, scheme, backend, dst_format="FRACTAL_NZ", scale_format="SCALE_128x4")


def test_plain_orders_transpose(backend):
    check(weights((6, 64)), "mxfp4", backend, dst_format="ba", scale_format="ba")


@pytest.mark.parametrize("scheme", ["fp8_tensor", "int8_channel", "nvfp4"])
def test_views_are_read_where_they_lie(scheme, backend):
    check(weights((64, 70)).T[::-1, :48], scheme, backend)


@pytest.mark.parametrize("dtype", ["float64", "float8_e5m2"])
def test_other_floats_count_as_float32(dtype):
    check(weights((4, 64), dtype), "mxfp4", "numpy")


@pytest.mark.parametrize("scheme", [*SCHEMES, "nvfp4:rule=compressed_tensors"])
def test_zeros_come_back_as_zeros(scheme, backend):
    q = tilecast.quantize(np.zeros((3, 256), ml_dtypes.bfloat16), scheme, backend=backend)
    assert not tilecast.dequantize(q, dst_dtype="bfloat16", backend=backend).view("u2").any()


@pytest.mark.parametrize("bad", [np.nan, -np.inf])
@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_value_that_is_not_finite_gives_its_group_a_nan_scale(scheme, bad, backend):
    x = weights((130, 256))
    x[129, 200] = bad
    overall = {"global_scale": 0.01} if scheme == "nvfp4" else {}
    q = tilecast.quantize(x, scheme, backend=backend, **overall)
    is_nan = np.isnan(q.scale.astype("float32"))
    assert is_nan.sum() == 1
    assert np.array_equal(is_nan, np.isnan(quantized(x, scheme, **overall).scale.astype("float32")))
    assert np.isnan(tilecast.dequantize(q, dst_dtype="float32", backend=backend)[129, 200])


@pytest.mark.parametrize(
    ("rule", "expected"),
    [("floor", [127] * 4), ("up", [127, 127, 128, 128]), ("even", [127, 127, 127, 128])],
)
def test_the_mx_rules_at_their_thresholds(rule, expected):
    x = np.float32([[4], [6], [6.5], [7]]) * np.ones(32, "float32")
    assert tilecast.quantize(x, f"mxfp4:rule={rule}").scale.view("u1").ravel().tolist() == expected


def test_siblings_can_share_a_global_scale():
    x = weights((4, 32))
    q = tilecast.quantize(x, "nvfp4", global_scale=0.03)
    assert_same_bits(q.values, stored(quantized(x, "nvfp4", 0.03).codes))
    assert q.global_scale == np.float32(0.03)


def real(**arrays):
    return tilecast.dequantize(tilecast.Quantized(**arrays), dst_dtype="float32").ravel().tolist()


def test_another_tools_mxfp4():
    values = np.frombuffer(bytes.fromhex("1032547698badcfe"), np.uint8)[None]
    halves = [0, 1, 2, 3, 4, 6, 8, 12]
    found = real(values=values, scale=np.uint8([[128]]), scheme="mxfp4")
    assert found == halves + [-half for half in halves]


@pytest.mark.parametrize(("rule", "overall"), [("modelopt", 0.25), ("compressed_tensors", 4)])
def test_another_tools_nvfp4(rule, overall):
    scale = np.full((1, 1), 2, ml_dtypes.float8_e4m3fn)
    arrays = {"values": np.full((1, 8), 0x72, np.uint8), "scale": scale, "global_scale": overall}
    assert real(**arrays, scheme=f"nvfp4:rule={rule}") == [0.5, 3] * 8


def test_another_tools_int4_may_be_unpacked_or_in_words():
    arrays = {"scale": [2], "zero_point": [1], "scheme": "int4_group"}
    assert real(values=np.int8([[-8, 7]]), **arrays) == [-18, 12]
    with pytest.warns(tilecast.TilecastWarning, match="unsigned"):
        assert real(values=np.int32([[0x78]]), logical_shape=(1, 2), **arrays) == [-18, 12]


X = np.ones((4, 64), "float32")


@pytest.mark.parametrize(
    ("name", "suggestions"),
    [
        ("fp8", ["fp8_tensor", "fp8_channel", "fp8_block", "mxfp8"]),
        ("W4A16", ["int4_group"]),
        ("fp8_blcok", ["fp8_block"]),
        *((look_alike, []) for look_alike in ("nf4", "mxfp6", "mxint8", "int8_group")),
    ],
)
def test_an_unknown_scheme_has_suggestions(name, suggestions):
    error = refusal("unknown_scheme", tilecast.quantize, X, name)
    assert (error.status, error.suggestions) == (422, suggestions)


@pytest.mark.parametrize(
    ("array", "scheme", "options", "parameter"),
    [
        (X, "mxfp4:group=16", {}, "scheme"),
        (X, "mxfp4:rule=ceil", {}, "scheme"),
        (X, "int4_group:group=0", {}, "scheme"),
        (X, "fp8_block:block=128", {}, "scheme"),
        (X, "fp8_tensor:dtype=int8", {}, "scheme"),
        (X, None, {}, "scheme"),
        (X.astype("int8"), "mxfp4", {}, "array"),
        (X, "mxfp4", {"global_scale": 1}, "global_scale"),
        (X, "nvfp4", {"global_scale": 0}, "global_scale"),
        (X, "nvfp4", {"global_scale": [1, 2]}, "global_scale"),
        (X, "nvfp4", {"scale_format": "NCHW"}, "scale_format"),
        (X, "nvfp4", {"dst_format": ["ba"]}, "dst_format"),
        (X, "nvfp4", {"threads": 0}, "threads"),
    ],
)
def test_what_cannot_be_quantised_is_refused(array, scheme, options, parameter):
    error = refusal("invalid_request", tilecast.quantize, array, scheme, **options)
    assert error.parameter == parameter


def test_a_vector_is_no_matrix():
    refusal("shape_mismatch", tilecast.quantize, X[0], "mxfp4")


def test_arrays_that_do_not_make_a_whole_are_refused():
    q = tilecast.quantize(X, "nvfp4")
    arrays = {"values": q.values, "scale": q.scale, "scheme": "nvfp4"}
    assert refusal("invalid_request", real, **arrays).parameter == "global_scale"
    error = refusal("shape_mismatch", real, **{**arrays, "scheme": "mxfp4"})
    assert (error.expected, error.actual) == ([4, 2], [4, 4])
    assert refusal("invalid_request", real, **{**arrays, "values": X}).parameter == "values"
    refusal("unresolved_shape", real, **arrays, format="FRACTAL_NZ")
    refusal("invalid_request", tilecast.dequantize, q, dst_dtype="int8")


def test_an_empty_matrix():
    q = tilecast.quantize(np.empty((0, 64), "float32"), "nvfp4")
    assert (q.values.shape, q.scale.shape) == ((0, 32), (0, 4))
    assert tilecast.dequantize(q, dst_dtype="float16").shape == (0, 64)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("held", "wanted"), [("ba", "FRACTAL_NZ"), ("FRACTAL_NZ", "ba")])
def test_a_plain_order_counts_beside_a_matrix_format(held, wanted):
    x = weights((5, 40))
    q = tilecast.quantize(x, "nvfp4", dst_format=held, backend=None)
    result = tilecast.dequantize(q, dst_dtype="float32", dst_format=wanted)
    assert_same_bits(result, layouts.layout(wanted, 32).pack(quantized(x, "nvfp4").real))


def test_scales_for_columns_are_not_taken_for_those_of_rows():
    arrays = {"values": np.ones((2, 2), "int8"), "scheme": "int8_channel"}
    assert real(scale=np.float64([1, 2]), **arrays) == [1, 1, 2, 2]
    assert refusal("shape_mismatch", real, scale=[[1.0, 2.0]], **arrays).expected == [2, 1]


def test_bytes_are_not_taken_for_numbers():
    pairs = np.uint8([[0x72]])
    error = refusal("invalid_request", real, values=pairs, scale=[[127]], scheme="mxfp4")
    assert error.parameter == "scale"
    error = refusal("invalid_request", real, values=pairs.view("i1"), scale=1, scheme="int4_group")
    assert error.parameter == "values"


def test_unsigned_zero_points_beside_signed_codes_bring_a_warning():
    with pytest.warns(tilecast.TilecastWarning, match="zero_point is 11"):
        real(values=np.uint8([[0x72]]), scale=1, zero_point=np.uint8([[11]]), scheme="int4_group")


def test_values_with_gaps_need_their_logical_shape():
    q = tilecast.quantize(X, "mxfp4", dst_format="ND:align=64")
    arrays = {"values": q.values, "scale": q.scale, "scheme": "mxfp4", "format": q.format}
    assert "logical_shape" in refusal("unresolved_shape", real, **arrays).hint
    assert real(**arrays, logical_shape=X.shape) == X.ravel().tolist()
