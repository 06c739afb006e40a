"""The codes that the library gives, and what each one carries."""

import pickle

import numpy as np
import pytest

import tilecast
from tests.support.errors import refusal
from tilecast._errors import from_problem, to_problem

X = np.full((1, 3, 1, 2), 300, "float32")


def refused(code, *formats, **options):
    return refusal(code, tilecast.transform, X, *formats, **options)


def pair(error):
    return error.src_format, error.dst_format, error.src_dtype, error.dst_dtype


def test_formats_whose_axes_differ():
    error = refused("unsupported_transfer", "NCHW", "NDC1HWC0", dst_dtype="int8")
    assert (error.component, error.operation, error.status) == ("planner", "NCHW to NDC1HWC0", 422)
    assert pair(error) == ("NCHW", "NDC1HWC0", "float32", "int8")
    assert "NC1HWC0" in error.alternatives
    assert all(tilecast.supports("NCHW", name) for name in error.alternatives)
    assert "NCDHW" in error.hint


def test_complex_to_real():
    complex_ = X.astype("complex64")
    error = refusal("unsupported_transfer", tilecast.transform, complex_, "NCHW", dst_dtype="int8")
    assert error.operation == "cast complex64 to int8"
    assert pair(error) == ("NCHW", "NCHW", "complex64", "int8")
    assert error.alternatives == ["complex64", "complex128"]


@pytest.mark.parametrize("name", ["FRACTAL_ZN_LSTM", "format_fractal_z_wino", "C1HWC0", "NYUV"])
def test_a_real_format_that_is_not_converted(name):
    error = refused("not_implemented", "NCHW", name)
    assert pair(error) == ("NCHW", name, "float32", "float32")
    assert isinstance(error.alternatives, list)


@pytest.mark.parametrize("name", ["hifloat8", "DT_HIFLOAT8", "F6_E2M3", "torch.complex32"])
def test_a_real_dtype_that_is_not_converted(name):
    error = refused("not_implemented", dst_dtype=name)
    assert pair(error) == ("ND", "ND", "float32", name)
    assert isinstance(error.alternatives, list)


@pytest.mark.parametrize(
    ("parameter", "options"),
    [
        ("src_format", {"dst_format": "NHWC"}),
        ("rounding", {"dst_dtype": "float16", "rounding": "nearest"}),
        ("rounding", {"dst_dtype": "int8", "rounding": "up"}),
        ("overflow", {"overflow": "wrap"}),
        ("overflow", {"overflow": True}),
        ("backend", {"backend": "gpu"}),
        ("backend", {"backend": np.zeros(2)}),
    ],
)
def test_a_wrong_parameter_is_named(parameter, options):
    assert refused("invalid_request", **options).parameter == parameter


def test_a_plan_needs_a_dtype_a_shape_and_at_most_12_axes():
    assert refusal("invalid_request", tilecast.plan, src_shape=(1,)).parameter == "src_dtype"
    assert "src_shape" in refusal("unresolved_shape", tilecast.plan, src_dtype="int8").hint
    error = refusal("invalid_request", tilecast.plan, src_dtype="int8", src_shape=(1,) * 13)
    assert "12" in error.detail


def test_src_shape_must_be_the_arrays_own():
    error = refused("shape_mismatch", src_shape=(2, 3))
    assert (error.expected, error.actual) == ([2, 3], [1, 3, 1, 2])


def test_overflow_is_located_in_logical_order():
    values = np.zeros((1, 2, 2, 3), "float32")
    values[0, 0, 0, 2] = values[0, 1, 0, 1] = np.nan
    options = {"dst_dtype": "int8", "overflow": "error"}
    error = refusal("cast_overflow", tilecast.transform, values, "NHWC", "NC1HWC0", **options)
    assert (error.count, error.first_index) == (2, [0, 1, 1, 0])
    assert error.operation == "cast float32 to int8"
    assert "N, C, H, W" in error.detail


@pytest.mark.parametrize("tag", ["ABCD65536a65536b65536c65536d", "ABCD65536a65536b65536c1024d"])
def test_a_result_past_64_bits_or_past_memory(tag):
    error = refused("too_large", "NCHW", tag)
    assert error.status == 413
    assert "limit" in to_problem(error)


def test_a_users_text_stays_on_one_short_line():
    error = refused("unknown_dtype", dst_dtype="x\r\n" * 5000)
    for text in (error.detail, error.operation):
        assert text.isprintable()
        assert len(text) < 200


@pytest.mark.parametrize(
    "copy", [lambda e: pickle.loads(pickle.dumps(e)), lambda e: from_problem(to_problem(e))]
)
def test_an_error_travels_whole(copy):
    error = refused("cast_overflow", dst_dtype="int8", overflow="error")
    assert to_problem(copy(error)) == to_problem(error)
    assert str(copy(error)) == f"{error.detail} {error.hint}"
    assert (copy(error).count, hasattr(error, "suggestions")) == (6, False)
