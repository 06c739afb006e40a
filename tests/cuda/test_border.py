"""Callers' device arrays: their device, stream and memory, and faults outside the kernels."""

import sys
import types

import numpy as np
import pytest

import tilecast
from tests.cuda.fake_torch import FakeTorch
from tests.support.errors import refusal
from tests.support.transfers import Transfer, assert_same_bits
from tilecast import _dispatch

MATRIX = np.arange(600, dtype=np.int16).reshape(20, 30)
ILLEGAL_ADDRESS = 700


@pytest.fixture
def torch(fake_gpu, cupy, monkeypatch):
    torch = FakeTorch(fake_gpu)
    monkeypatch.setitem(sys.modules, "torch", torch)
    monkeypatch.delitem(sys.modules, "torch._dynamo", raising=False)
    monkeypatch.setattr(cupy, "from_dlpack", torch.export)
    return torch


@pytest.mark.parametrize("library", ["cupy", "torch"])
def test_a_library_that_another_thread_is_still_importing_is_no_obstacle(library, monkeypatch):
    monkeypatch.setitem(sys.modules, library, types.ModuleType(library))
    for array in (MATRIX, memoryview(MATRIX)):
        assert_same_bits(tilecast.transform(array, "ab", "ba"), MATRIX.T)


def test_a_tensor_on_the_second_gpu_is_probed_and_converted_there(fake_gpu, torch, monkeypatch):
    devices = set()
    monkeypatch.setattr(fake_gpu, "fail_at", lambda call: devices.add((call, torch.current_device)))
    result = tilecast.transform(torch.tensor(MATRIX), "ab", "ba")
    assert {(call, device) for call, device in devices if call in ("probe", "launch")} == {
        ("probe", 1),
        ("launch", 1),
    }
    assert (torch.current_device, fake_gpu.launches) == (0, [torch.stream])
    torch.stream.synchronize()
    assert_same_bits(fake_gpu.peek(result.array), MATRIX.T)


def test_an_out_that_overlaps_the_input_is_refused(torch):
    memory = torch.tensor(np.zeros((45, 20), np.int16))
    error = refusal("invalid_request", tilecast.transform, memory[:20], out=memory[19:39])
    assert error.parameter == "out"
    tilecast.transform(memory[:20], "ab", "ba", out=memory[20:40])


@pytest.mark.parametrize("on_host", [False, True])
def test_the_stream_that_the_caller_set_stays_current(fake_gpu, cupy, torch, on_host):
    stream = cupy.cuda.Stream()
    stream.use()
    tilecast.transform(MATRIX if on_host else torch.tensor(MATRIX), "ab", "ba", backend="cuda")
    assert cupy.cuda.get_current_stream() is stream


def test_scratch_for_a_torch_tensor_comes_from_torch(fake_gpu, torch):
    transfer = Transfer("aBc3b", "aBc16b", (4, 51, 130), "int16")
    source, expected = transfer.arrays()
    tensor = torch.tensor(source)
    fake_gpu.capacity = 0
    result = tilecast.transform(tensor, **transfer.arguments)
    assert torch.allocated == [expected.nbytes, source.nbytes]
    torch.stream.synchronize()
    assert_same_bits(fake_gpu.peek(result.array), expected)


def test_torch_running_out_of_memory_is_too_large(torch):
    torch.is_full = True
    assert refusal("too_large", tilecast.transform, torch.tensor(MATRIX)).component == "cuda"


def test_a_fault_in_allocating_the_result_takes_the_gpu_out_of_use(fake_gpu, cupy):
    array = fake_gpu.put(MATRIX)
    fake_gpu.failures["alloc"] = cupy.cuda.runtime.CUDARuntimeError(ILLEGAL_ADDRESS)
    assert refusal("backend_unavailable", tilecast.transform, array).component == "cuda"
    assert _dispatch.gpu_failed()


def test_bfloat16_in_cupy_names_the_numpy_that_it_needs(fake_gpu, monkeypatch):
    array = fake_gpu.put(MATRIX)
    monkeypatch.setattr(np, "__version__", "2.1.1")
    error = refusal("backend_unavailable", tilecast.transform, array, dst_dtype="bfloat16")
    assert "NumPy 2.1.2" in error.hint
