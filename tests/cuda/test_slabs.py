"""Slabs, each run by the NumPy backend, make up the whole."""

import random

import numpy as np
import pytest

from tests.cuda.steps import SUITE, WIDER, expected_bytes, noise, random_steps, steps_of
from tilecast_kernels.cuda import slabs


def window_of(buffer, dtype, window):
    return buffer.view(dtype.raw).reshape(window.shape)[window.box]


@pytest.mark.parametrize("seed", range(4))
def test_slabs_write_every_element_once(seed):
    rng, cut = random.Random(seed), 0
    for step in (step for _ in range(75) for step in random_steps(rng, 20_000)):
        src, dst = noise(step.src_nbytes), np.zeros(step.dst_nbytes, np.uint8)
        writes = np.zeros_like(dst)
        parts = list(slabs.split(step, max(1, step.dst_nbytes // rng.choice((2, 5, 20)))))
        for slab in parts:
            piece = np.ascontiguousarray(window_of(src, step.cast.src, slab.src))
            assert piece.nbytes == slab.step.src_nbytes
            target = window_of(dst, step.cast.dst, slab.dst)
            target.flat = expected_bytes([slab.step], piece).view(target.dtype)
            window_of(writes, step.cast.dst, slab.dst)[...] += 1
        assert (writes.view(step.cast.dst.raw) == 1).all(), step.nest
        assert (dst == expected_bytes([step], src)).all(), step.nest
        cut += len(parts) > 1
    assert cut > 50


@pytest.mark.parametrize("case", SUITE + WIDER, ids=lambda case: case.label)
def test_slabs_keep_to_their_size(case):
    (step,) = steps_of(case.plan())
    parts = [slab.step for slab in slabs.split(step, 1 << 20)]
    assert max(max(part.src_nbytes, part.dst_nbytes) for part in parts) <= 1.5 * (1 << 20)
    assert len(set(parts)) <= 4
