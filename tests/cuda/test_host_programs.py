"""Any legal program goes through the host path, and every buffer ends as the NumPy backend's."""

import ctypes
import functools
import random

import numpy as np
import pytest

from tests.cuda.steps import noise
from tilecast_kernels import numpy_backend
from tilecast_kernels.arithmetic import ceil_div
from tilecast_kernels.casts.policy import Term, move, settle
from tilecast_kernels.casts.scales import ScaleRule
from tilecast_kernels.cuda import backend
from tilecast_kernels.dtypes import DTYPES
from tilecast_kernels.nest import Bound, Loop, Nest, simplify
from tilecast_kernels.program import DST, SRC, Program, Slot, Step

FLOAT32, FLOAT16, INT8 = DTYPES["float32"], DTYPES["float16"], DTYPES["int8"]
SCALE, ZERO_POINT = Term("dst_scale", FLOAT32), Term("early_zero_point", INT8)
WORK = [
    (move(FLOAT16), None),
    (
        settle(INT8, FLOAT32, None, "default", (Term("src_scale", FLOAT16), Term("mean", INT8))),
        None,
    ),
    (settle(FLOAT16, INT8, None, "default", (SCALE,)), ScaleRule("ratio", 127)),
    (settle(FLOAT16, INT8, None, "default", (SCALE, ZERO_POINT)), ScaleRule("range", 255)),
]
BUFFER_BYTES = 1 << 19


def random_strides(rng, extents, moving, gaps):
    """Strides that keep apart the points of the loops that are `moving`, and their span."""
    strides, span = [0] * len(extents), 1
    for index in rng.sample(moving, len(moving)):
        strides[index] = span + rng.choice(gaps)
        span = strides[index] * extents[index]
    return strides, 1 + sum((n - 1) * stride for n, stride in zip(extents, strides, strict=True))


def random_nest(rng, cast, rule):
    """Ragged and padded axes, gaps on both sides, and a source that is reversed or repeated."""
    digits, bounds = [], []
    for axis in range(rng.randint(1, 3)):
        valid, block = rng.choice((1, 3, 8, 13, 21)), rng.choice((1, 1, 4, 8))
        blocks = ceil_div(valid, block) + rng.choice((0, 0, 1))
        digits += [(blocks, axis, block), (block, axis, 1)]
        bounds.append(Bound(valid, rng.choice((valid, blocks * block))))
    extents, every = [digit[0] for digit in digits], range(len(digits))

    def some(share):
        return [index for index in every if rng.random() < share]

    reads, src_size = random_strides(rng, extents, some(0.9), (0, 0, 0, 5))
    flipped = some(0.2)
    offset = sum((extents[index] - 1) * reads[index] for index in flipped)
    reads = [-stride if index in flipped else stride for index, stride in enumerate(reads)]
    writes, dst_size = random_strides(rng, extents, every, rng.choice(((0,), (0, 0, 3))))
    operands = [random_strides(rng, extents, some(0.5), (0, 0, 2))[0] for _ in cast.terms]
    if rule:
        operands = operands[:1] * len(operands)
    loops = tuple(
        Loop(extent, reads[i], writes[i], axis, unit, tuple(each[i] for each in operands))
        for i, (extent, axis, unit) in enumerate(digits)
    )
    return Nest(loops, tuple(bounds), src_size, dst_size, rng.random() < 0.1, offset)


def random_step(rng):
    cast, rule = rng.choice(WORK)
    nest = random_nest(rng, cast, rule)
    if max(nest.src_size, nest.dst_size) * 4 > BUFFER_BYTES // 4:
        return random_step(rng)
    if not cast.terms and rng.random() < 0.3:
        nest = nest._replace(bounds=(Bound(0, nest.bounds[0].written), *nest.bounds[1:]))
    operands = tuple(Slot(term.role, rng.choice((0, 8))) for term in cast.terms)
    dst = None if rule and rng.random() < 0.3 else Slot("dst", rng.choice((0, 12)))
    return Step(simplify(nest), cast, Slot("src", rng.choice((0, 4))), dst, operands, rule)


def copying(nbytes, src, dst):
    return Step(Nest((Loop(nbytes, 1, 1),), (), nbytes, nbytes), move(INT8), src, dst)


def random_program(rng):
    """One step alone, or with a source and a result that lie in scratch."""
    step = random_step(rng)
    if rng.random() < 0.6 or not step.dst:
        return Program((step,))
    before, after = step.src_nbytes + step.src.offset, step.dst_nbytes + step.dst.offset
    steps = (
        copying(before, SRC, Slot("before")),
        copying(after, DST, Slot("after")),
        step._replace(src=Slot("before", step.src.offset), dst=Slot("after", step.dst.offset)),
        copying(after, Slot("after"), DST),
    )
    return Program(steps, (("before", before), ("after", after)))


def fresh_buffers():
    names = ("src", "dst", "src_scale", "mean", "dst_scale", "early_zero_point")
    # With this bit clear in every byte, no float is a NaN, whose payload arithmetic may change.
    return {name: noise(BUFFER_BYTES, seed) & 0xBF for seed, name in enumerate(names)}


def check_programs(seed, count):
    rng, start = random.Random(seed), fresh_buffers()
    for program in (random_program(rng) for _ in range(count)):
        actual, expected = ({name: each.copy() for name, each in start.items()} for _ in range(2))
        backend.prepare(program)(actual)
        numpy_backend.prepare(program)(expected)
        for name in start:
            assert np.array_equal(actual[name], expected[name]), (name, program)


@pytest.fixture
def small_slabs(cupy, monkeypatch):
    from tilecast_kernels.cuda import host

    monkeypatch.setattr(host, "SMALLEST_SLAB_BYTES", 200)
    monkeypatch.setattr(host, "FRUGAL_SLAB_BYTES", 100)


@pytest.fixture
def numpy_kernels(fake_gpu, monkeypatch):
    """The NumPy backend in the kernels' place, on the stream, so that nothing is compiled."""
    from tilecast_kernels.cuda import device, lanes

    def prepare(program):
        def launch(addresses):
            memory = ctypes.c_uint8 * BUFFER_BYTES
            buffers = {
                name: np.asarray(memory.from_address(at or 1)) for name, at in addresses.items()
            }
            fake_gpu.current_stream().queue.append(functools.partial(runner, buffers))

        runner = numpy_backend.prepare(program)
        return launch

    monkeypatch.setattr(device, "prepare", prepare)
    monkeypatch.setattr(lanes, "PINNED_BYTES", 1 << 11)


@pytest.mark.parametrize("seed", range(3))
def test_random_programs(numpy_kernels, small_slabs, seed):
    check_programs(seed, 40)


def test_random_programs_with_no_room_for_scratch(numpy_kernels, small_slabs, cupy, monkeypatch):
    def refuse(nbytes):
        raise cupy.cuda.runtime.CUDARuntimeError(2)

    monkeypatch.setattr(cupy.cuda, "Memory", refuse)
    check_programs(3, 30)


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(4))
def test_random_programs_on_the_device(small_slabs, seed):
    check_programs(seed, 10)
