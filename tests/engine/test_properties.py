"""Random transfers against the index formulas, into poisoned buffers, from garbage padding."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import tilecast
from tests.support import casts
from tests.support.errors import refusal
from tests.support.transfers import (
    Transfer,
    any_dtypes,
    assert_same_bits,
    check_transfer,
    routes,
    transfers,
)
from tests.support.values import random_bits


@settings(max_examples=500)
@given(transfers())
def test_small_transfers(backend, transfer):
    check_transfer(transfer, backend)


@settings(max_examples=120)
@given(transfers(size=5000, dtypes=any_dtypes()))
def test_any_cast_rides_along(backend, transfer):
    check_transfer(transfer, backend)


@pytest.mark.parametrize(("size", "examples"), [(50_000, 300), (1_000_000, 50)])
def test_transfers_that_cross_tile_and_block_edges(backend, size, examples):
    @settings(max_examples=examples)
    @given(transfers(size))
    def check(transfer):
        check_transfer(transfer, backend)

    check()


@settings(max_examples=80)
@given(transfers())
def test_what_a_plan_reports_is_enough_to_go_back(backend, transfer):
    transfer = Transfer(transfer.src_format, transfer.dst_format, transfer.shape)
    forth = tilecast.plan(**transfer.arguments)
    source, _ = transfer.arrays()
    back = tilecast.transform(
        forth(source, backend=backend),
        forth.dst.format,
        forth.src.format,
        logical_shape=forth.dst.logical_shape,
        backend=backend,
    )
    assert_same_bits(back, transfer.arrays(clean=True)[0])


@settings(max_examples=60)
@given(routes(3, 600, positional=False))
def test_a_stop_on_the_way_changes_nothing(backend, route):
    (a, b, c), shape = route
    legs = Transfer(a, b, shape), Transfer(b, c, shape), Transfer(a, c, shape)
    assume(all(leg.stored_size < 200_000 for leg in legs))
    first, second, direct = (tilecast.plan(**leg.arguments) for leg in legs)
    source, _ = legs[0].arrays()
    result = second(first(source, backend=backend), backend=backend)
    assert_same_bits(result, direct(source, backend=backend))


@settings(max_examples=60)
@given(
    transfers(dtypes=st.sampled_from([("float32", "float16"), ("complex128", "complex64")])),
    st.sampled_from([0, 0.01, 0.5]),
)
def test_overflow_error_counts_data_and_not_padding(backend, transfer, share):
    misfits = np.random.default_rng(0).random(transfer.shape) < share
    values = np.where(misfits, -1e300, 1e-300) * (1 + 1j)
    if transfer.src_dtype == "float32":
        values = np.where(misfits, -65520, 1e-30).astype("float32")
    source, expected = transfer.arrays(values)
    arguments = {**transfer.arguments, "overflow": "error", "backend": backend}
    if not misfits.any():
        assert_same_bits(tilecast.transform(source, **arguments), expected)
        return
    error = refusal("cast_overflow", tilecast.transform, source, **arguments)
    in_logical_order = misfits.transpose(transfer.logical_order)
    assert error.count == misfits.sum()
    assert error.first_index == np.argwhere(in_logical_order)[0].tolist()


@pytest.mark.parametrize("dtype", casts.BITS)
def test_a_move_leaves_every_bit_alone(dtype, backend):
    values = random_bits((3, 37, 5, 7), dtype)
    check_transfer(Transfer("NCHW", "NC1HWC0", values.shape, dtype, overflow="error"), backend)
    assert_same_bits(tilecast.transform(values, overflow="saturate", backend=backend), values)
