"""What only a real GPU can show. The conformance suite in tests/engine covers host arrays."""

import concurrent.futures
import itertools
import os
import random
import subprocess
import sys

import numpy as np
import pytest

import tilecast
from tests.cuda.inputs import inputs_for
from tests.cuda.scaled_steps import (
    LARGE_GROUPS,
    cast_of,
    job_steps,
    random_scaled_jobs,
    scheme_casts,
    scheme_step,
)
from tests.cuda.steps import (
    SUITE,
    assert_same_results,
    expected_bytes,
    expected_results,
    noise,
    program_of,
    random_jobs,
    random_plan,
    steps_of,
)
from tests.support.transfers import Transfer, assert_same_bits, check_transfer
from tilecast_kernels.arithmetic import round_up
from tilecast_kernels.cuda import backend
from tilecast_kernels.cuda.launch import SECTOR
from tilecast_kernels.nest import Loop, Nest
from tilecast_kernels.program import Program, Slot, Step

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


def check_step_on_device(cupy, step, phases=(0, 0)):
    """Every buffer is in a slot of one allocation, in which nothing else may change."""
    (src, *operands), dst = inputs_for(step), np.full(step.dst_nbytes, 0xA5, np.uint8)
    before = [src, dst, *operands]
    after = [src, *expected_results(step, src, dst, operands)]
    slots, end = [], 0
    for array, phase in itertools.zip_longest(before, phases, fillvalue=0):
        slots.append(Slot("src", round_up(end + GUARD, SECTOR) + phase))
        end = slots[-1].offset + array.nbytes

    def laid_out(arrays):
        memory = np.full(end + GUARD, 0x5A, np.uint8)
        for slot, array in zip(slots, arrays, strict=True):
            memory[slot.offset :][: array.nbytes] = array.view(np.uint8)
        return memory

    memory = cupy.asarray(laid_out(before))
    placed = step._replace(src=slots[0], dst=step.dst and slots[1], operands=tuple(slots[2:]))
    backend.prepare(Program((placed,)))({"src": memory})
    assert_same_results([memory.get()], [laid_out(after)], step, phases)


def test_random_steps_with_operands_flips_gaps_and_rules(cupy):
    for step, phases in random_scaled_jobs(0, 40):
        check_step_on_device(cupy, step, phases)


def test_benchmark_jobs(cupy):
    for step in job_steps().values():
        check_step_on_device(cupy, step)


@pytest.mark.parametrize("scheme", scheme_casts("bfloat16"))
def test_each_scheme(cupy, scheme):
    check_step_on_device(cupy, scheme_step(scheme, (300, 1024)))


@pytest.mark.parametrize(("scheme", "shape"), LARGE_GROUPS)
def test_groups_in_more_shared_memory_than_a_kernel_can_declare(cupy, scheme, shape):
    check_step_on_device(cupy, scheme_step(scheme, shape, "float32"))


@pytest.mark.parametrize("size", [1000, 4000], ids=["general", "tiles"])
def test_scale_arithmetic_is_neither_fused_nor_flushed(cupy, size):
    """NumPy rounds each operation, and keeps subnormals."""
    rng = np.random.default_rng(0)
    source = (rng.normal(size=size) * rng.choice([1, 1e-39], size)).astype(np.float32)
    scale = np.float32([0.3])
    for mean in (np.float32([1e-40]), np.float32([0.37])):
        cast = cast_of("float32", "float32", src_scale="float32", mean="float32")
        nest = Nest((Loop(size, 1, 1, operand_strides=(0, 0)),), (), size, size)
        arrays = {"src": source, "dst": np.zeros_like(source), "scale": scale, "mean": mean}
        buffers = {name: cupy.asarray(array) for name, array in arrays.items()}
        step = Step(nest, cast, operands=(Slot("scale"), Slot("mean")))
        backend.prepare(Program((step,)))(buffers)
        assert_same_bits(buffers["dst"].get(), source * scale - mean)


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


_COLD_START = """
import concurrent.futures, os, time
import numpy as np, tilecast

def convert(backend, delay=0):
    time.sleep(delay)
    source = np.arange(12_000, dtype="float32").reshape(100, 120)
    assert (tilecast.transform(source, "ab", "ba", backend=backend) == source.T).all()

with concurrent.futures.ThreadPoolExecutor(8) as callers:
    list(callers.map(convert, ["cuda"] * 8, [0, 0, 0, 0, 0.02, 0.05, 0.1, 0.2]))
if not os.fork():
    convert("auto")
    os._exit(0)
assert os.wait()[1] == 0
"""


def test_first_calls_from_many_threads_and_then_a_fork():
    environment = {"TILECAST_GPU_MIN_BYTES": "0", "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", _COLD_START]
    subprocess.run(command, env=os.environ | environment, check=True, timeout=120)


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
