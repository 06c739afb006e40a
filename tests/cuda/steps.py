"""Steps to test the kernels on, and the check against the NumPy backend."""

import math
import random

import numpy as np

import tilecast
from benchmarks.suite import CASES, OTHER_CASES
from tests.cuda.inputs import inputs_for
from tests.cuda.shim import Program
from tilecast._planner.steps import Access, lower
from tilecast_kernels import numpy_backend, program
from tilecast_kernels.arithmetic import round_up
from tilecast_kernels.cuda.families import extremes_nbytes, plan_launches
from tilecast_kernels.cuda.launch import SECTOR
from tilecast_kernels.program import DST, SRC, Slot

SUITE = (*CASES, *(case.reversed() for case in CASES))
WIDER = (*OTHER_CASES, *(case.reversed() for case in OTHER_CASES))


def steps_of(plan):
    return plan._conversion.executable.program.steps


def program_of(steps):
    """Each step reads the result of the one before."""
    slots = [SRC, *(Slot(f"scratch{index}") for index in range(len(steps) - 1)), DST]
    placed = [
        step._replace(src=src, dst=dst)
        for step, src, dst in zip(steps, slots, slots[1:], strict=False)
    ]
    scratch = [(step.dst.buffer, step.dst_nbytes) for step in placed[:-1]]
    return program.Program(tuple(placed), tuple(scratch))


def reduced(case, size):
    """The case with about `size` elements. Extents keep their alignment and their rows' length."""
    shape = list(case.shape)
    for axis, least in ((0, 2 if case.shape[2:] > (5, 5) else 64), (1, 64), (2, 8)):
        if axis < len(shape) and (excess := math.prod(shape) / size) > 1:
            extent, period = shape[axis], 2 if least == 2 else 32
            fewer = max(least, int(extent / excess))
            shape[axis] = min(extent, fewer + (extent - fewer) % (8 if axis == 2 else period))
    return case._replace(shape=tuple(shape))


def reduced_step(case, size):
    (step,) = steps_of(reduced(case, size).plan())
    return step


def noise(nbytes, seed=0):
    return np.frombuffer(np.random.default_rng(seed).bytes(nbytes), np.uint8)


def expected_bytes(steps, src):
    dst = np.empty(steps[-1].dst_nbytes, np.uint8)
    numpy_backend.prepare(program_of(steps))({"src": src, "dst": dst})
    return dst


def blank_target(step):
    return np.full(step.dst_nbytes, 0 if step.nest.sparse else 0xA5, np.uint8)


def expected_results(step, src, dst, operands):
    """What the NumPy backend leaves in copies of the target and the operands."""
    dst, *operands = (array.copy() for array in (dst, *operands))
    numpy_backend.prepare_step(step)(src, dst if step.dst else None, operands)
    return [dst, *operands]


def assert_same_results(results, expected, *context):
    for index, (result, wanted) in enumerate(zip(results, expected, strict=True)):
        wrong = np.flatnonzero(result.view(np.uint8) != wanted.view(np.uint8))
        assert not wrong.size, f"bytes {wrong} of result {index} differ: {context}"


def check_steps(jobs, sanitizer, inputs=inputs_for):
    """Each job is a step, and the phases of its two pointers. Returns all their launches."""
    planned = [plan_launches(step, *phases) for step, phases in jobs]
    every = [launch for launches in planned for launch in launches]
    with Program([launch.kernel for launch in every], sanitizer) as program:
        for (step, phases), launches in zip(jobs, planned, strict=True):
            (src, *operands), dst = inputs(step), blank_target(step)
            expected = expected_results(step, src, dst, operands)
            measures = step.rule and step.nest.holds_data
            extremes = np.zeros(extremes_nbytes(step) if measures else 1, np.uint8)
            for launch in launches:
                given = [*operands[: len(launch.kernel.cast.terms)], extremes]
                dst = program.run(launch, src, dst, phases, given)
            assert_same_results([dst, *operands], expected, step, phases, launches)
    return every


_DTYPES = (
    *((name, name) for name in ("uint8", "uint8", "float16", "float16", "float32", "int64")),
    ("complex64", "complex64"),
    ("float32", "float16"),
    ("uint8", "float32"),
    ("float64", "int8"),
    ("float8_e8m0fnu", "float32"),  # Its zero bits are not a zero, so they cannot serve as padding.
)
_NAMES = ("NCHW", "NHWC", "NC1HWC0", "FRACTAL_Z", "FRACTAL_NZ", "C1HWNCoC0", "HWC8", "DLA_LINEAR")
_EXTENTS = (1, 2, 3, 3, 4, 5, 7, 8, 16, 17, 20, 31, 32, 33, 48, 64, 65, 100, 128, 131, 300, 1000)


def _random_format(rng, rank):
    if rank == 4 and rng.random() < 0.5:
        return rng.choice(_NAMES)
    axes = rng.sample("abcd"[:rank], rank)
    split = rng.choices(axes, k=rng.choice((0, 0, 1, 1, 2, 3)))
    blocks = [f"{rng.choice((2, 3, 4, 4, 8, 16, 16, 32, 48))}{axis}" for axis in split]
    return "".join([axis.upper() if axis in split else axis for axis in axes] + blocks)


def random_plan(rng, size=60_000):
    while True:
        rank = rng.choice((1, 2, 2, 3, 4, 4, 4))
        shape = rng.choices(_EXTENTS, k=rank - 1)
        shape.insert(rng.randrange(rank), max(1, rng.randrange(size) // math.prod(shape)))
        if rng.random() < 0.3:
            shape = [round_up(extent, 16) if extent > 8 else extent for extent in shape]
        src, dst = (_random_format(rng, rank) for _ in range(2))
        src_dtype, dst_dtype = rng.choice(_DTYPES)
        try:
            stored = tilecast.plan("abcd"[:rank], src, src_dtype=src_dtype, src_shape=shape).dst
            plan = tilecast.plan(
                stored.format,
                dst,
                src_dtype=src_dtype,
                dst_dtype=dst_dtype,
                src_shape=stored.shape,
                logical_shape=shape if len(stored.shape) != rank else None,
            )
        except tilecast.TilecastError:
            continue
        if max(math.prod(end.shape) for end in (plan.src, plan.dst)) <= 2 * size:
            return plan


def random_steps(rng, size=60_000):
    """Now and then from a view that is sliced, transposed or broadcast."""
    plan = random_plan(rng, size)
    if rng.random() < 0.8:
        return steps_of(plan)
    shape = plan.src.shape
    strides, span = [0] * len(shape), 1
    for axis in sorted(range(len(shape)), key=lambda axis: -axis + 2 * rng.random()):
        strides[axis] = span * rng.choice((0, 1, 1, 1, 1, 1, 2, 3))
        span = max(span, strides[axis] * shape[axis] + rng.choice((0, 0, 1, 5)))
    return lower(plan._conversion.transfer, Access(tuple(strides))).steps


def random_jobs(seed, count):
    rng, jobs = random.Random(seed), []
    while len(jobs) < count:
        for step in random_steps(rng):
            sizes = (step.cast.src.itemsize, step.cast.dst.itemsize)
            phases = [rng.randrange(0, SECTOR, size) * (rng.random() < 0.25) for size in sizes]
            jobs.append((step, tuple(phases)))
    return jobs
