"""The shorter ways to the same bits, on this CPU with its tables and without them."""

import inspect
from unittest import mock

import numpy as np
import pytest

from tests.llvm.steps import cast, rows_in_groups
from tilecast_kernels import numpy_backend
from tilecast_kernels.llvm import codec, jobs, runner, tile_writer

SMALL_FLOATS = ("float4_e2m1fn", "float8_e4m3fn", "float8_e5m2", "float8_e5m2fnuz")
CASTS = [
    *(cast("float32", dst) for dst in ("bfloat16", *SMALL_FLOATS)),
    *(cast(src, "bfloat16", src_scale="float32") for src in ("float32", *SMALL_FLOATS)),
    cast("float8_e4m3fn", "float8_e5m2"),
]


@pytest.fixture(params=["as found", "with no tables"])
def codecs(request):
    if request.param == "as found":
        yield
        return
    with (
        mock.patch.object(tile_writer, "codec_for", return_value=codec._ANYWHERE),
        mock.patch.object(jobs, "_compile_tile", inspect.unwrap(jobs._compile_tile)),
    ):
        yield


@pytest.mark.usefixtures("codecs")
@pytest.mark.parametrize("cast", CASTS, ids=lambda cast: f"{cast.src.name}-{cast.dst.name}")
def test_every_high_half_with_low_halves_at_and_round_a_tie(cast):
    source = np.arange(256, dtype=np.uint8)
    if cast.src.bits == 32:
        lows = np.uint32([0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF])
        source = (np.arange(1 << 16, dtype=np.uint32)[:, None] << 16) | lows
    step = rows_in_groups(cast, None, source.shape, source.size)
    ours, expected = np.zeros((2, source.size), cast.dst.raw)
    scales = [np.float32([1.0]) for _ in cast.terms]
    runner.prepare_step(step)(source, ours, scales)
    numpy_backend.prepare_step(step)(source, expected, scales)
    np.testing.assert_array_equal(ours, expected)
