"""Slabs, each run by the NumPy backend, make up the whole."""

import math
import random

import numpy as np
import pytest

import tilecast
from tests.cuda.steps import SUITE, WIDER, expected_bytes, noise, random_steps, steps_of
from tilecast._planner.steps import Access, lower
from tilecast_kernels import numpy_backend
from tilecast_kernels.cuda import slabs


def run_slab(slab, src, dst):
    """On copies of exactly the windows' sizes."""
    places = {"src": src[slab.starts["src"] :], "dst": dst[slab.starts["dst"] :]}
    copies = {name: np.full(window.nbytes, 0xCD, np.uint8) for name, window in slab.windows.items()}

    def carry(window, source, target):
        if window.mover:
            numpy_backend.prepare_step(window.mover)(source, target, ())
        else:
            target[: window.nbytes] = source[: window.nbytes]

    if "src" in copies:
        assert copies["src"].nbytes == slab.step.src_nbytes
        carry(slab.windows["src"], places["src"], copies["src"])
    numpy_backend.prepare_step(slab.step)(copies.get("src"), copies["dst"], ())
    carry(slab.windows["dst"], copies["dst"], places["dst"])


@pytest.mark.parametrize("seed", range(4))
def test_slabs_write_every_element_once(seed):
    rng, cut = random.Random(seed), 0
    for step in (step for _ in range(75) for step in random_steps(rng, 20_000)):
        if step.nest.sparse:
            continue
        src, dst = noise(step.src_nbytes), np.zeros(step.dst_nbytes, np.uint8)
        writes = np.zeros_like(dst)
        parts = list(slabs.split(step, max(1, step.dst_nbytes // rng.choice((2, 5, 20)))))
        for slab in parts:
            other = ~dst
            run_slab(slab, src, dst)
            run_slab(slab, src, other)
            writes += dst == other
        assert (writes == 1).all(), step.nest
        assert (dst == expected_bytes([step], src)).all(), step.nest
        cut += len(parts) > 1
    assert cut > 50


def assert_even_slabs(step, nbytes):
    parts = [slab.step for slab in slabs.split(step, nbytes)]
    assert max(max(part.src_nbytes, part.dst_nbytes) for part in parts) <= 1.5 * nbytes
    assert len(set(parts)) <= 4
    return parts


@pytest.mark.parametrize("case", SUITE + WIDER, ids=lambda case: case.label)
def test_slabs_keep_to_their_size(case):
    (step,) = steps_of(case.plan())
    assert_even_slabs(step, 1 << 20)


@pytest.mark.parametrize("whole_width", [8001, 8192, 40_000])
@pytest.mark.parametrize("target", ["NCHW", "NHWC"])
def test_a_cropped_view_is_cut_like_a_dense_one(target, whole_width):
    shape, nbytes = (2, 4096, 8000, 3), 16 << 20
    plan = tilecast.plan("NHWC", target, src_dtype="uint8", dst_dtype="float32", src_shape=shape)
    strides = (4100 * whole_width * 3, whole_width * 3, 3, 1)
    (step,) = lower(plan._conversion.transfer, Access(strides)).steps
    parts = assert_even_slabs(step, nbytes)
    assert len(parts) <= 1.5 * plan.dst.nbytes / nbytes
    assert sum(part.src_nbytes for part in parts) <= 1.5 * math.prod(shape)
