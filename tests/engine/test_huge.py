"""Offsets past 2**31 elements. The source is untouched zero pages, but for a few marks."""

import numpy as np
import pytest

import tilecast
from tests.support import layouts

pytestmark = pytest.mark.extended


@pytest.mark.parametrize(
    ("src_format", "dst_format", "dst_dtype", "shape"),
    [
        ("NCHW", "NHWC", "uint8", (2100, 67, 127, 121)),
        ("ND", "FRACTAL_NZ", "bool", (16_400_001, 131)),
        ("ND", "ND", "bool", (2**31 + 1001,)),
    ],
)
def test_more_than_2_to_the_31_elements(src_format, dst_format, dst_dtype, shape, backend):
    source = np.zeros(shape, "uint8")
    assert source.size > 2**31
    rng = np.random.default_rng(0)
    anywhere, far = rng.integers(source.size, size=100), rng.integers(2**31, source.size, size=100)
    marks = np.unravel_index(np.unique([0, *anywhere, *far, source.size - 1]), shape)
    source[marks] = rng.integers(1, 256, len(marks[0]))
    result = tilecast.transform(
        source, src_format, dst_format, dst_dtype=dst_dtype, backend=backend
    ).ravel()
    offsets = layouts.layout(dst_format, bits=8).offset(shape, marks)
    assert (result[offsets] == source[marks].astype(dst_dtype)).all()
    assert np.count_nonzero(result) == len(offsets)
