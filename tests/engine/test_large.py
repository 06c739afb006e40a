"""Sizes at which kernels change their ways, and buffers that end where memory does."""

import ctypes
import mmap

import numpy as np
import pytest
from hypothesis import given, settings

import tilecast
from tests.support.transfers import Transfer, assert_same_bits, check_transfer, transfers


# Each result is over 8 MiB, which takes several threads and streaming stores.
@pytest.mark.parametrize(
    "transfer",
    [
        Transfer("NCHW", "NHWC", (3, 64, 112, 112), "float32"),
        Transfer("NHWC", "NCHW", (8, 131, 97, 101), "int8"),
        Transfer("NHWC", "NCHW", (15, 3, 224, 224), "uint8", "float32"),
        Transfer("NCHW", "NHWC", (29, 3, 223, 227), "float16"),
        Transfer("NCHW", "NC1HWC0", (6, 256, 56, 56), "float16"),
        Transfer("NCHW", "NC1HWC0", (12, 100, 57, 57), "float32", "float16"),
        Transfer("NCHW", "NC1HWC0", (6, 3, 224, 224), "float32", "float16"),
        Transfer("NC1HWC0", "NCHW", (22, 2048, 7, 7), "float16", "float32"),
        Transfer("NCHW", "FRACTAL_Z", (1000, 500, 3, 3), "bfloat16"),
        Transfer("NCHW", "OIhw4i16o4i", (1024, 1000, 3, 3), "int8"),
        Transfer("ND", "FRACTAL_NZ", (1024, 4352), "bfloat16"),
        Transfer("FRACTAL_NZ", "ND", (1099, 4003), "float16"),
        Transfer("ND", "SCALE_128x4", (5000, 1790), "uint8"),
        Transfer("ND", "ND", (2_200_003,), "int16", "float32"),
        Transfer("ab", "ba", (1001, 1099), "float64"),
    ],
    ids=lambda t: f"{t.src_format}-{t.dst_format}-{'x'.join(map(str, t.shape))}",
)
def test_large_transfers(transfer, backend):
    check_transfer(transfer, backend)


def fenced(array, at_end):
    """A copy that starts or ends at a page that may not be touched."""
    page = mmap.PAGESIZE
    inside = -(-array.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, inside + 2 * page), np.uint8)
    for fence in (memory, memory[-page:]):
        address = ctypes.c_void_p(fence.ctypes.data)
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(page), 0) == 0
    start = page + (inside - array.nbytes) * at_end
    data = memory[start : start + array.nbytes]
    data[:] = np.frombuffer(array.tobytes(), np.uint8)
    return data.view(array.dtype).reshape(array.shape)


@settings(max_examples=150)
@given(transfers() | transfers(size=50_000))
def test_no_byte_outside_either_array_is_touched(backend, transfer):
    source, expected = transfer.arrays()
    for at_end in (False, True):
        out = fenced(np.zeros_like(expected), at_end)
        tilecast.transform(fenced(source, at_end), **transfer.arguments, out=out, backend=backend)
        assert_same_bits(out, expected)
