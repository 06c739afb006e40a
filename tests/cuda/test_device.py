"""What only a real GPU can show. The conformance suite in tests/engine covers host arrays."""

import concurrent.futures
import random

import numpy as np
import pytest

import tilecast
from tests.cuda.steps import (
    SUITE,
    expected_bytes,
    noise,
    program_of,
    random_jobs,
    random_plan,
    steps_of,
)
from tests.support.transfers import Transfer, assert_same_bits, check_transfer
from tilecast_kernels.cuda import backend

pytestmark = pytest.mark.gpu

RAGGED = Transfer("NCHW", "NC1HWC0", (3, 100, 57, 57), "float32", "float16")
GUARD = 64
# Holds a stream up for the given number of clock cycles.
_SPIN = """extern "C" __global__ void spin(long long cycles) {
  for (const long long start = clock64(); clock64() - start < cycles;) {}
}"""
_CYCLES = 1 << 31


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this build of torch has no CUDA")
    return torch


def run_on_device(cupy, steps, phases=(0, 0)):
    """Against the NumPy backend, and with nothing written on either side of the target."""
    src, size = noise(steps[0].src_nbytes), steps[-1].dst_nbytes
    source = cupy.asarray(np.concatenate([np.zeros(phases[0], np.uint8), src]))[phases[0] :]
    start = GUARD + phases[1]
    expected = np.full(start + size + GUARD, 0xA5, np.uint8)
    target = cupy.asarray(expected)
    backend.prepare(program_of(steps))({"src": source, "dst": target[start : start + size]})
    expected[start : start + size] = expected_bytes(steps, src)
    assert np.array_equal(target.get(), expected), (steps, phases)


@pytest.mark.parametrize("case", SUITE, ids=lambda case: case.label)
def test_benchmark_transfers_at_full_size(cupy, case):
    run_on_device(cupy, steps_of(case.plan()))


def test_random_steps_at_any_alignment(cupy):
    for step, phases in random_jobs(0, 100):
        run_on_device(cupy, [step], phases)


def test_random_programs(cupy):
    rng = random.Random(1)
    for _ in range(40):
        run_on_device(cupy, steps_of(random_plan(rng)))


def test_cupy_in_cupy_out(cupy):
    source, expected = RAGGED.arrays()
    result = tilecast.transform(cupy.asarray(source), **RAGGED.arguments)
    assert isinstance(result, cupy.ndarray)
    assert_same_bits(result.get(), expected)


@pytest.mark.parametrize("view", [np.s_[1:, 3:], np.s_[::2, ::3], np.s_[::-1], np.s_[:, ::40]])
def test_views(cupy, view):
    source = np.arange(300 * 401, dtype=np.float32).reshape(300, 401)
    result = tilecast.transform(cupy.asarray(source)[view], "ab", "ba")
    assert_same_bits(result.get(), source[view].T)


def test_overflow_is_found_on_the_device(cupy):
    source = np.ones((40, 50), np.float32)
    source[7, 9] = 1e6
    with pytest.raises(tilecast.TilecastError) as caught:
        tilecast.transform(cupy.asarray(source), dst_dtype="float16", overflow="error")
    assert (caught.value.count, caught.value.first_index) == (1, [7, 9])


def test_work_joins_the_current_stream_and_is_not_waited_for(cupy):
    source, expected = RAGGED.arrays()
    plan, spin = tilecast.plan(**RAGGED.arguments), cupy.RawKernel(_SPIN, "spin")
    ready = cupy.asarray(source)
    late = cupy.zeros_like(ready)
    out = plan(late)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        spin((1,), (1,), (_CYCLES,))
        late.data.copy_from_device_async(ready.data, ready.nbytes, stream)
        plan(late, out=out)
        assert not stream.done
    stream.synchronize()
    assert_same_bits(out.get(), expected)


@pytest.mark.parametrize("on_host", [False, True])
def test_the_stream_that_the_caller_set_stays_current(cupy, on_host):
    source = np.ones((70, 90), np.float32)
    stream = cupy.cuda.Stream()
    stream.use()
    try:
        tilecast.transform(source if on_host else cupy.asarray(source), "ab", "ba", backend="cuda")
        assert cupy.cuda.get_current_stream() == stream
    finally:
        cupy.cuda.Stream.null.use()


def test_a_guest_takes_the_stream_and_the_memory_of_its_host(cupy):
    from tilecast_kernels.cuda.current import as_guest

    own, foreign, memory = cupy.cuda.Stream(), cupy.cuda.Stream(), cupy.cuda.Memory(256)
    own.use()
    try:
        with as_guest(foreign.ptr, lambda nbytes: (memory.ptr, memory)):
            assert cupy.cuda.get_current_stream().ptr == foreign.ptr
            assert cupy.empty(8).data.ptr == memory.ptr
        assert cupy.cuda.get_current_stream() == own
        assert cupy.empty(8).data.ptr != memory.ptr
    finally:
        cupy.cuda.Stream.null.use()


def test_an_out_that_overlaps_the_input_is_refused_across_dlpack(cupy):
    memory = cupy.zeros((45, 20), np.float32)
    source, out = cupy.from_dlpack(memory[:20]), cupy.from_dlpack(memory[19:39])
    with pytest.raises(tilecast.TilecastError, match="clear of the input's memory"):
        tilecast.transform(source, "ab", "ba", out=out)


@pytest.mark.extended
def test_an_out_that_overlaps_a_torch_tensor_is_refused(torch):
    memory = torch.zeros((45, 20), device="cuda")
    with pytest.raises(tilecast.TilecastError, match="clear of the input's memory"):
        tilecast.transform(memory[:20], "ab", "ba", out=memory[19:39])


@pytest.mark.extended
def test_a_torch_tensor_on_the_last_gpu_takes_nothing_from_cupys_pool(torch, cupy):
    device, transfer = torch.cuda.device_count() - 1, Transfer("aBc3b", "aBc16b", (4, 51, 130))
    source, expected = transfer.arrays()
    pool = cupy.get_default_memory_pool()
    with cupy.cuda.Device(device):
        pool.free_all_blocks()
        before = pool.total_bytes()
    result = tilecast.transform(torch.from_numpy(source).cuda(device), **transfer.arguments)
    assert result.device.index == device
    assert_same_bits(result.cpu().numpy(), expected)
    with cupy.cuda.Device(device):
        assert pool.total_bytes() == before


@pytest.mark.extended
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float8_e4m3fn"])
def test_torch_tensors_on_their_own_stream(torch, dtype):
    values = torch.arange(2 * 20 * 30 * 31, device="cuda").reshape(2, 20, 30, 31) % 97 / 4
    late = torch.zeros_like(values)
    tilecast.transform(late, "NCHW", "NHWC", dst_dtype=dtype)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(_CYCLES // 8)
        late.copy_(values)
        result = tilecast.transform(late, "NCHW", "NHWC", dst_dtype=dtype)
        back = tilecast.transform(result, "NHWC", "NCHW", dst_dtype="float32")
    torch.cuda.synchronize()
    assert (result.device, result.dtype) == (values.device, getattr(torch, dtype))
    assert torch.equal(result.float(), values.permute(0, 2, 3, 1).to(result.dtype).float())
    assert torch.equal(back, values.to(result.dtype).float())


def test_host_arrays_from_many_threads():
    transfer = Transfer("ND", "FRACTAL_NZ", (1030, 3003), "float32", "float16")
    with concurrent.futures.ThreadPoolExecutor(4) as callers:
        list(callers.map(lambda _: check_transfer(transfer, "cuda"), range(4)))


def test_a_host_tensor_larger_than_the_memory_allowed(cupy):
    source = noise(1 << 28).view(np.uint16).reshape(8192, 16384)
    pool = cupy.get_default_memory_pool()
    pool.free_all_blocks()
    limit = pool.get_limit()
    pool.set_limit(pool.total_bytes() + (64 << 20))
    try:
        result = tilecast.transform(source, "ND", "FRACTAL_NZ", backend="cuda")
    finally:
        pool.set_limit(limit)
    assert np.array_equal(result, source.reshape(512, 16, 1024, 16).transpose(2, 0, 1, 3))


@pytest.mark.parametrize("target", ["ab", "ba"])
def test_more_than_2_to_the_31_elements(cupy, target):
    rows, columns = 46_349, 46_351
    if cupy.cuda.runtime.memGetInfo()[0] < 4 * rows * columns:
        pytest.skip("needs 9 GB of free device memory")
    down, across = (cupy.asarray(noise(size, size)) for size in (rows, columns))
    result = tilecast.transform(down[:, None] ^ across, "ab", target)
    result ^= down[:, None] if target == "ab" else down
    result ^= across if target == "ab" else across[:, None]
    assert not any(result[start : start + 4096].any() for start in range(0, len(result), 4096))
