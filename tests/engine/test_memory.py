"""What calls keep from one to the next: results' memory, prepared programs and kernels."""

import gc
import pickle
import time
import tracemalloc

import numpy as np
import pytest

import tilecast
from tests.engine.test_imports import run
from tests.support.errors import refusal
from tilecast_kernels import memory

SIZE = 3 << 20


@pytest.fixture
def pool(monkeypatch):
    monkeypatch.setattr(memory, "_pool", memory._Pool(memory.DEFAULT_LIMIT))


def result(value, size=SIZE):
    return tilecast.transform(np.broadcast_to(np.uint8(value), size), backend="numpy")


def test_a_result_that_is_gone_lends_its_memory_to_the_next(pool):
    address = result(1).ctypes.data
    other = np.ones(SIZE + SIZE // 16, np.uint8)  # Which the C allocator would put there.
    assert result(2, SIZE - 999).ctypes.data == address != other.ctypes.data


KEEPERS = {
    "itself": lambda array: array,
    "a slice": lambda array: array[5:].reshape(-1, 1).T,
    "a memoryview": memoryview,
    "a buffer": lambda array: np.frombuffer(array.data, np.uint8),
    "DLPack": np.from_dlpack,
    "its base": lambda array: array.base,
    "a pickled copy": lambda array: pickle.loads(pickle.dumps(array, 5)),
}


@pytest.mark.parametrize("keeper", KEEPERS)
def test_a_result_is_never_touched_while_anything_refers_to_it(keeper, pool):
    kept = KEEPERS[keeper](result(1))
    gc.collect()
    assert (result(2) == 2).all()
    assert (np.asarray(kept) == 1).all()


def test_what_is_kept_is_bounded_and_given_back_when_idle(pool, monkeypatch):
    monkeypatch.setattr(memory, "IDLE_SECONDS", 0.4)
    memory.keep_at_most(3 * SIZE)
    tracemalloc.start()
    try:
        results = [result(1) for _ in range(10)]
        assert tracemalloc.get_traced_memory()[0] > 10 * SIZE
        del results
        assert tracemalloc.get_traced_memory()[0] < 3 * SIZE
        deadline = time.monotonic() + 30
        while tracemalloc.get_traced_memory()[0] > SIZE / 2:
            assert time.monotonic() < deadline
            time.sleep(0.05)
    finally:
        tracemalloc.stop()


def test_reuse_can_be_turned_off(monkeypatch):
    script = "print(tilecast.transform(np.ones(1 << 21, 'u1'), backend='numpy').flags.owndata)"
    assert run(script) == ["False"]
    monkeypatch.setenv("TILECAST_KEEP_BYTES", "0")
    assert run(script) == ["True"]


def test_a_child_and_its_parent_keep_their_own_results():
    script = """
import os
def result(value):
    return tilecast.transform(np.full(1 << 21, value, "u1"), backend="numpy")
kept = result(1)
result(2)
if not (child := os.fork()):
    del kept
    first, second = result(3), result(4)
    os._exit(int(first.max() != 3 or second.min() != 4))
print(os.waitpid(child, 0)[1], kept.max(), result(5).min())
"""
    assert run(script) == ["0", "1", "5"]


def test_a_small_cast_is_compiled_once_it_is_repeated():
    pytest.importorskip("llvmlite")
    script = """
x = np.arange(20_000, dtype="float32")
for count in (2, 200):
    for _ in range(count):
        assert (tilecast.transform(x, dst_dtype="float16") == x.astype("float16")).all()
    print("llvmlite" in sys.modules)
"""
    assert run(script) == ["False", "True"]


def test_threads_limits_one_call(backend):
    x = np.arange(1 << 21, dtype="int32").reshape(1024, -1)
    assert np.array_equal(tilecast.transform(x, "ab", "ba", threads=1, backend=backend), x.T)
    for threads in (0, 1.5, True, "2"):
        error = refusal("invalid_request", tilecast.transform, x, threads=threads)
        assert error.parameter == "threads"


def test_one_thread_starts_no_helper():
    pytest.importorskip("llvmlite")
    script = """
import threading
check((16, 64, 64, 64), threads=1)
print(*(thread.name for thread in threading.enumerate()))
"""
    assert set(run(script)) <= {"MainThread", "tilecast_memory"}
