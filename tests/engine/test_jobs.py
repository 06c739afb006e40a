"""Random layouts, scales, flips, gaps and pairs together, against an independent reference."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tilecast
from tests.support import layouts
from tests.support.jobs import jobs
from tests.support.transfers import assert_same_bits, poisoned_like

pytestmark = pytest.mark.filterwarnings("ignore:.*names an order of axes")


def check(job, backend):
    source, arguments, expected = job.case()
    out = poisoned_like(expected)
    tilecast.transform(source, **arguments, out=out, backend=backend)
    assert_same_bits(out, expected, job)


@settings(max_examples=300)
@given(jobs())
def test_small_jobs(job):
    check(job, "numpy")


def test_padding_is_written_where_only_the_padding_has_blocks_that_do_not_divide(backend):
    expected = layouts.named("SCALE_128x4").pack(np.float32([[2], [2], [2], [3]]))
    out = poisoned_like(expected)
    scales = {"src_scale": np.float32([[2], [3]]), "scale_block": (3, 1), "dst_dtype": "float32"}
    ones = np.ones((4, 1), "int8")
    tilecast.transform(ones, "ND", "SCALE_128x4", **scales, out=out, backend=backend)
    assert_same_bits(out, expected)


@settings(max_examples=60)
@given(jobs() | jobs(size=60_000))
def test_jobs_on_each_backend(backend, job):
    check(job, backend)


@settings(max_examples=40)
@given(jobs() | jobs(size=30_000), st.data())
def test_out_may_be_any_view_and_what_lies_between_is_untouched(backend, job, data):
    source, arguments, expected = job.case()
    steps = [data.draw(st.sampled_from((1, 1, 1, -1, 2, -3))) for _ in expected.shape]
    margins = [data.draw(st.sampled_from((0, 0, 1, 3))) for _ in expected.shape]
    order = data.draw(st.permutations(range(expected.ndim)) | st.just(range(expected.ndim)))
    room = [n * abs(s) + m for n, s, m in zip(expected.shape, steps, margins, strict=True)]
    if np.prod(room) > 2_000_000:
        return

    def window(memory):
        every = memory.transpose(np.argsort(order))[tuple(slice(None, None, s) for s in steps)]
        return every[tuple(slice(n) for n in expected.shape)]

    memory = poisoned_like(np.empty([room[axis] for axis in order], expected.dtype))
    wanted = memory.copy()
    window(wanted.view(f"V{wanted.itemsize}"))[...] = expected.view(f"V{wanted.itemsize}")
    tilecast.transform(source, **arguments, out=window(memory), backend=backend)
    assert_same_bits(memory, wanted, job)
