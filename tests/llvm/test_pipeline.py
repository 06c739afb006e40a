"""Streaming stores, claims and threads, brought down to sizes that random tests can afford."""

import gc
import inspect
import multiprocessing
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tilecast
from tests.support.transfers import Transfer, assert_same_bits, transfers
from tilecast._engine.conversion import conversion_for
from tilecast_kernels.llvm import jobs, runner

THREADED = Transfer("NCHW", "NC1HWC0", (4, 100, 57, 57), "float32", "float16")


@settings(max_examples=250)
@given(transfers(size=60_000), st.integers(0, 63), st.sampled_from((1 << 10, 1 << 15, 1 << 22)))
def test_streaming_to_any_alignment_writes_the_result_and_no_more(transfer, skip, claim_bytes):
    source, expected = transfer.arrays()
    memory = np.full(expected.nbytes + 256, 0xA5, np.uint8)
    start = -memory.ctypes.data % 64 + 64 + skip
    out = np.ndarray(expected.shape, expected.dtype, memory, start)
    conversion_for.cache_clear()
    small = {"BYTES_PER_THREAD": 1, "CLAIM_BYTES": claim_bytes}
    with mock.patch.multiple(jobs, **small), mock.patch.object(runner, "PIPELINE_MIN_BYTES", 0):
        tilecast.transform(source, **transfer.arguments, out=out, backend="llvm")
    conversion_for.cache_clear()
    assert_same_bits(out, expected, transfer)
    assert (np.delete(memory, np.s_[start : start + out.nbytes]) == 0xA5).all()


def test_threads_share_a_plan():
    source, expected = THREADED.arrays()
    plan = tilecast.plan(**THREADED.arguments)
    with ThreadPoolExecutor(6) as pool:
        for result in pool.map(lambda _: plan(source, backend="llvm"), range(24)):
            assert_same_bits(result, expected)


def test_a_plan_outlives_the_cache_of_its_kernels():
    source, expected = THREADED.arrays()
    conversion_for.cache_clear()
    plan = tilecast.plan(**THREADED.arguments)
    with mock.patch.object(jobs, "_compile_tile", inspect.unwrap(jobs._compile_tile)):
        plan(source, backend="llvm")
    gc.collect()
    assert_same_bits(plan(source, backend="llvm"), expected)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_converts():
    """As a data loader's workers do, after the parent has started its threads."""
    source, expected = THREADED.arrays()
    convert = {**THREADED.arguments, "backend": "llvm"}
    tilecast.transform(source, **convert)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        result = pool.apply_async(tilecast.transform, (source,), convert).get(timeout=60)
    assert_same_bits(result, expected)
