"""Two steps with a reordering between them become one, and give the same result."""

import numpy as np
import pytest

import tilecast
from tilecast_kernels.llvm.fusing import fused


def plans(shape, groups):
    packed = {"src_format": "NCHW", "dst_format": f"FRACTAL_Z:groups={groups}", "src_shape": shape}
    there = tilecast.plan(**packed, src_dtype="float32", dst_dtype="float16")
    unpacked = {"src_format": packed["dst_format"], "dst_format": "NCHW", "dst_shape": shape}
    return there, tilecast.plan(**unpacked, src_dtype="float16", dst_dtype="float32")


@pytest.mark.parametrize(("shape", "groups"), [((64, 1, 7, 7), 64), ((64, 4, 3, 3), 16)])
def test_grouped_weights_need_no_scratch_either_way(shape, groups):
    for plan in plans(shape, groups):
        program = plan._conversion.executable.program
        assert program.scratch
        assert (len(fused(program).steps), fused(program).scratch) == (1, ())


@pytest.mark.parametrize("per_group", [(1, 1), (4, 4), (3, 5), (2, 16), (32, 32)])
@pytest.mark.parametrize("groups", [2, 16, 21])
def test_the_result_is_that_of_two_steps(groups, per_group):
    shape = (groups * per_group[0], per_group[1], 3, 2)
    array = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    for plan in plans(shape, groups):
        expected = plan(array, backend="numpy")
        out = np.full_like(expected, np.nan)
        np.testing.assert_array_equal(plan(array, out=out, backend="llvm"), expected)
        array = expected
