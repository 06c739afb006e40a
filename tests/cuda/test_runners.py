"""The code that talks to CuPy, on the fake GPU."""

import concurrent.futures

import numpy as np
import pytest

import tilecast
from tests.support.transfers import Transfer, assert_same_bits, check_transfer

RAGGED = Transfer("ND", "FRACTAL_NZ", (70, 1003), "float32", "float16")
TWO_STEPS = Transfer("aBc3b", "aBc16b", (4, 51, 130))
SPARSE = Transfer("NCHW", "C1HWNCoC0", (1, 20, 3, 3))


@pytest.fixture
def host(fake_gpu, monkeypatch):
    """The host path, scaled down so that small tensors take many slabs."""
    from tilecast_kernels.cuda import host, lanes

    monkeypatch.setattr(lanes, "PINNED_BYTES", 1 << 14)
    monkeypatch.setattr(host, "SMALLEST_SLAB_BYTES", 1 << 14)
    monkeypatch.setattr(host, "FRUGAL_SLAB_BYTES", 1 << 10)
    return host


@pytest.mark.parametrize("transfer", [RAGGED, TWO_STEPS, SPARSE], ids=["one", "two", "sparse"])
def test_device_arrays_stay_on_the_callers_stream(fake_gpu, cupy, transfer):
    source, expected = transfer.arrays()
    with cupy.cuda.Stream() as stream:
        result = tilecast.transform(fake_gpu.put(source), **transfer.arguments)
    assert isinstance(result, cupy.ndarray)
    assert fake_gpu.launches == [stream] * (2 if transfer is TWO_STEPS else 1)
    assert not fake_gpu.copies
    assert (fake_gpu.peek(result).view(np.uint8) == 0xA5).all(), "something waited for the stream"
    stream.synchronize()
    assert_same_bits(fake_gpu.peek(result), expected)


def test_device_views_may_be_strided_and_start_anywhere(fake_gpu):
    source = np.arange(90 * 101, dtype=np.uint16).reshape(90, 101)
    out = fake_gpu.empty(1 + 98 * 89, np.uint16)[1:].reshape(98, 89)
    tilecast.transform(fake_gpu.put(source)[1:, 3:], "ab", "ba", out=out)
    fake_gpu.null_stream.synchronize()
    assert_same_bits(fake_gpu.peek(out), source[1:, 3:].T)


def test_a_device_array_between_elements_is_refused(fake_gpu):
    array = fake_gpu.put(np.zeros(9, np.uint8))[1:].view(np.float32)
    with pytest.raises(tilecast.TilecastError, match="not a multiple of its element's size"):
        tilecast.transform(array, dst_dtype="float16")


@pytest.mark.parametrize("backend", ["numpy", "llvm"])
def test_a_device_array_needs_the_cuda_backend(fake_gpu, backend):
    with pytest.raises(tilecast.TilecastError, match="is on a GPU") as caught:
        tilecast.transform(fake_gpu.put(np.zeros(4)), dst_dtype="float16", backend=backend)
    assert (caught.value.code, caught.value.parameter) == ("invalid_request", "backend")


def test_host_data_shares_a_few_pinned_buffers(fake_gpu, host):
    with concurrent.futures.ThreadPoolExecutor(3) as callers:
        list(callers.map(lambda _: check_transfer(RAGGED, "cuda"), range(3)))
    assert len(fake_gpu.launches) > 3 * host.lanes.LANES
    assert len(set(fake_gpu.launches)) == len(fake_gpu.pinned) <= host.lanes.LANES
    assert fake_gpu.null_stream not in fake_gpu.launches
    assert fake_gpu.used == 0


def test_a_sparse_target_is_zeroed(host):
    check_transfer(SPARSE, "cuda")


def test_a_view_that_overlaps_itself_is_cut_and_goes_up_once(fake_gpu, host):
    windows = np.lib.stride_tricks.sliding_window_view(np.arange(20_000, dtype=np.uint32), 3)
    assert_same_bits(tilecast.transform(windows, "ab", "ba", backend="cuda"), windows.T)
    assert len(fake_gpu.launches) > host.lanes.LANES
    assert sum(n for _, n in fake_gpu.copies) < 1.01 * (20_000 * 4 + windows.nbytes)


def test_what_lies_between_steps_stays_on_the_device(fake_gpu, host):
    check_transfer(TWO_STEPS, "cuda")
    assert sum(n for _, n in fake_gpu.copies) == sum(a.nbytes for a in TWO_STEPS.arrays())


@pytest.mark.parametrize("transfer", [RAGGED, TWO_STEPS], ids=["one", "two"])
def test_a_tensor_larger_than_device_memory_converts(fake_gpu, host, transfer):
    fake_gpu.capacity = host.lanes.LANES * 6 * host.FRUGAL_SLAB_BYTES
    assert fake_gpu.capacity < transfer.arrays()[0].nbytes
    check_transfer(transfer, "cuda")


def test_pinned_arrays_are_not_staged(fake_gpu, host):
    source, out = (fake_gpu.pin(1 << 16).view(np.uint16) for _ in range(2))
    source[:] = np.arange(source.size)
    tilecast.transform(source, out=out, backend="cuda")
    assert_same_bits(out, source)
    for address, _ in fake_gpu.copies:
        assert any(0 <= address - array.ctypes.data < array.nbytes for array in (source, out))
