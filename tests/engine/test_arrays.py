"""Arrays as callers really hold them, and `out`."""

import concurrent.futures

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import as_strided

import tilecast
from tests.support.errors import refusal
from tests.support.transfers import Transfer, assert_same_bits, poisoned_like, transfers
from tests.support.values import random_bits


def misaligned(array):
    memory = np.empty(array.nbytes + 1, np.uint8)[1:]
    memory[:] = np.frombuffer(array.tobytes(), np.uint8)
    return memory.view(array.dtype).reshape(array.shape)


def _copied_into(view, array):
    view.view(f"V{array.itemsize}")[...] = array.view(f"V{array.itemsize}")
    return view


def every_other(array):
    spaced = random_bits((*array.shape, 2), array.dtype.name, seed=2)
    return _copied_into(spaced[..., 1], array)


def window(array):
    larger = random_bits((*array.shape[:-1], array.shape[-1] + 3), array.dtype.name, seed=2)
    return _copied_into(larger[..., 1:-2], array)


def record_field(array):
    records = np.zeros(array.shape, [("flag", "u1"), ("value", array.dtype)])
    return _copied_into(records["value"], array)


def byte_swapped(array):
    if array.dtype.isbuiltin != 1:  # ml_dtypes' types have one byte order.
        return array
    return array.byteswap().view(array.dtype.newbyteorder())


DISGUISES = {
    "fortran": np.asfortranarray,
    "reversed": lambda array: np.flip(np.flip(array).copy()),
    "every other": every_other,
    "flat and strided": lambda array: every_other(array.ravel()),
    "window": window,
    "record field": record_field,
    "byte-swapped": byte_swapped,
    "byte-swapped fortran": lambda array: byte_swapped(np.asfortranarray(array)),
    "misaligned": misaligned,
    "read-only": lambda array: np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape),
}


@pytest.mark.parametrize("disguise", DISGUISES)
@settings(max_examples=30)
@given(transfer=transfers() | transfers(size=30_000))
def test_any_strides_byte_order_and_alignment(disguise, backend, transfer):
    source, expected = transfer.arrays()
    disguised, out = DISGUISES[disguise](source), poisoned_like(expected)
    before = disguised.tobytes()
    tilecast.transform(disguised, **transfer.arguments, out=out, backend=backend)
    assert_same_bits(out, expected)
    assert disguised.tobytes() == before


@settings(max_examples=40)
@given(transfers() | transfers(size=30_000), st.data())
def test_broadcast_sources(backend, transfer, data):
    source, _ = transfer.arrays()
    kept = tuple(data.draw(st.sampled_from([slice(None), slice(1)])) for _ in source.shape)
    view = np.broadcast_to(source[kept].copy(), source.shape)
    _, expected = transfer.arrays(transfer.values_in(view))
    assert_same_bits(tilecast.transform(view, **transfer.arguments, backend=backend), expected)


def test_overflow_error_ignores_what_lies_between_strided_elements(backend):
    memory = np.full((4, 6), 1e9, "float32")
    view = memory[:, ::2].T
    view[...] = 1
    options = {"dst_dtype": "int8", "overflow": "error", "backend": backend}
    assert (tilecast.transform(view, **options) == 1).all()
    view[2, 0] = view[1, 3] = 128
    error = refusal("cast_overflow", tilecast.transform, view, **options)
    assert (error.count, error.first_index) == (2, [1, 3])


def test_a_result_never_aliases_its_input(backend):
    source = np.arange(6)
    assert not np.shares_memory(tilecast.transform(source, backend=backend), source)


@pytest.mark.parametrize("offset", [1, 2, 16, 34])
@pytest.mark.parametrize("dst_format", ["NCHW", "NHWC", "NC1HWC0"])
def test_out_may_start_anywhere_and_nothing_around_it_is_written(dst_format, offset, backend):
    transfer = Transfer("NCHW", dst_format, (3, 37, 33, 35), "float32", "float16")
    source, expected = transfer.arrays()
    memory = np.full(expected.nbytes + 256, 0xA5, np.uint8)
    inside = slice(offset, offset + expected.nbytes)
    out = memory[inside].view(expected.dtype).reshape(expected.shape)
    assert tilecast.transform(source, **transfer.arguments, out=out, backend=backend) is out
    assert_same_bits(out, expected)
    assert (np.delete(memory, inside) == 0xA5).all()


SQUARE = np.ones((4, 4), "float32")


@pytest.mark.parametrize(
    ("out", "requirement"),
    [
        (np.empty((4, 4), "float16"), "dtype"),
        (np.empty((4, 4), ">f4"), "dtype"),
        (as_strided(np.empty(16, "float32"), (4, 4), (8, 4)), "no two elements share"),
        (np.frombuffer(bytes(64), "float32").reshape(4, 4), "writable"),
        (SQUARE, "clear of the input"),
        (SQUARE.tolist(), "array"),
    ],
)
def test_an_unfit_out_is_refused(out, requirement):
    error = refusal("invalid_request", tilecast.transform, SQUARE, "ab", "ba", out=out)
    assert error.parameter == "out"
    assert requirement in error.detail


def test_out_of_another_shape_is_refused():
    error = refusal("shape_mismatch", tilecast.transform, SQUARE, out=np.empty(16, "float32"))
    assert (error.expected, error.actual) == ([4, 4], [16])
    assert error.operation == "cast float32 to float32"


def test_out_that_partly_overlaps_a_reversed_input_is_refused():
    memory = np.arange(12.0)
    refusal("invalid_request", tilecast.transform, memory[:8][::-1], out=memory[4:])


def test_a_refused_cast_leaves_out_untouched(backend):
    out = np.full(2, 7, "int8")
    options = {"dst_dtype": "int8", "overflow": "error", "out": out, "backend": backend}
    refusal("cast_overflow", tilecast.transform, np.int16([1, 200]), **options)
    assert out.tolist() == [7, 7]


@pytest.mark.parametrize("held", ["V2", "uint16", ">u2"])
def test_src_dtype_renames_void_and_unsigned_data(held):
    array = np.array([0x3F80, 0x4000], "u2" if held == "V2" else held).view(held)
    assert tilecast.transform(array, src_dtype="bf16", dst_dtype="int8").tolist() == [1, 2]


@pytest.mark.parametrize("held", ["float16", "int16", "uint32", "V1"])
def test_src_dtype_renames_nothing_else(held):
    error = refusal("invalid_request", tilecast.transform, np.zeros(2, held), src_dtype="bf16")
    assert error.parameter == "src_dtype"


@pytest.mark.parametrize("dtype", ["O", "U3", "M8[s]", "i4,i4"])
def test_an_array_that_holds_no_numbers_is_refused(dtype):
    assert refusal("unknown_dtype", tilecast.transform, np.zeros(2, dtype)).parameter == "src_dtype"


@pytest.mark.parametrize("value", [None, b"ab", "ab", [[1], [2, 3]], np.ma.masked_all(2)])
def test_what_is_not_an_array_is_refused(value):
    assert refusal("invalid_request", tilecast.transform, value).parameter == "array"


def test_a_plan_that_has_run_treats_each_array_on_its_merits():
    transfer = Transfer("NCHW", "NHWC", (2, 3, 4, 5), "float32", "float16")
    plan, (source, expected) = tilecast.plan(**transfer.arguments), transfer.arrays()
    assert plan(source) is not plan(source)
    for name, disguise in DISGUISES.items():
        assert_same_bits(plan(disguise(source)), expected, name)
    refusal("shape_mismatch", plan, source.reshape(5, 4, 3, 2))
    refusal("invalid_request", plan, source.view("int32"))


def test_threads_share_a_plan(backend):
    transfer = Transfer("nChw48c", "nChw32c", (4, 100, 31, 33))
    plan = tilecast.plan(**transfer.arguments)
    pairs = [transfer.arrays(random_bits(transfer.shape, "uint16", seed)) for seed in range(4)] * 4
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda pair: plan(pair[0], backend=backend), pairs)
        for result, (_, expected) in zip(results, pairs, strict=True):
            assert_same_bits(result, expected)
