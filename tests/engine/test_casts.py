"""Every cast under every policy, against exact arithmetic."""

import numpy as np
import pytest

import tilecast
from tests.support import casts
from tests.support.errors import refusal
from tests.support.transfers import assert_same_bits
from tests.support.values import cast_inputs


def check_cast(values, dst, rounding, overflow, backend):
    expected, misfits = casts.cast(values, dst, rounding, overflow)
    policy = {"dst_dtype": dst, "rounding": rounding, "overflow": overflow, "backend": backend}
    if overflow == "error" and misfits.any():
        error = refusal("cast_overflow", tilecast.transform, values, **policy)
        assert (error.count, error.first_index) == (misfits.sum(), [misfits.argmax()]), policy
        values, expected = values[~misfits], expected[~misfits]
    assert_same_bits(tilecast.transform(values, **policy), expected, policy)


@pytest.mark.parametrize("dst", casts.REAL)
@pytest.mark.parametrize("src", casts.REAL)
def test_real_cast(src, dst, backend):
    values = cast_inputs(src, dst)
    for rounding in casts.roundings(src, dst):
        for overflow in casts.OVERFLOWS:
            check_cast(values, dst, rounding, overflow, backend)


@pytest.mark.parametrize("overflow", casts.OVERFLOWS)
@pytest.mark.parametrize("dst", casts.HALVES)
@pytest.mark.parametrize("src", casts.HALVES)
def test_complex_cast(src, dst, overflow, backend):
    halves = cast_inputs(casts.HALVES[src], "float32")
    pairs = np.stack([halves, np.random.default_rng(0).permutation(halves)], axis=1)
    check_cast(pairs.view(src).ravel(), dst, None, overflow, backend)
