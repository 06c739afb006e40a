"""The kernels' text on the CPU, under sanitizers, bit for bit against the NumPy backend."""

import hashlib
import mmap

import numpy as np
import pytest

import tilecast
from benchmarks.suite import CASES, Case
from tests.cuda.scaled_steps import job_steps, random_scaled_jobs, scheme_casts, scheme_step
from tests.cuda.shim import KernelFault, Library, Program
from tests.cuda.steps import (
    SUITE,
    WIDER,
    blank_target,
    check_steps,
    expected_bytes,
    noise,
    random_jobs,
    reduced_step,
    steps_of,
)
from tests.support import graphengine
from tilecast_kernels.cuda import families
from tilecast_kernels.cuda.families import plan_launch
from tilecast_kernels.cuda.launch import Task

ALIGNED = (0, 0)
MAP_NORESERVE = 0x4000  # Linux's; Python names it only from 3.13.
extended = pytest.mark.extended


def step_of(*case):
    (step,) = steps_of(Case(*case).plan())
    return step


@pytest.mark.parametrize(
    ("cases", "sanitizer"),
    [
        pytest.param(SUITE, "address", id="suite-address"),
        pytest.param(CASES, "thread", id="suite-thread"),
        pytest.param(WIDER, "address", id="wider-address"),
        pytest.param(SUITE[len(CASES) :] + WIDER, "thread", id="wider-thread", marks=extended),
    ],
)
def test_benchmark_transfers(cases, sanitizer):
    check_steps([(reduced_step(case, 40_000), ALIGNED) for case in cases], sanitizer)


@pytest.mark.parametrize(
    ("seed", "count", "sanitizer"),
    [
        (0, 50, "address"),
        (1, 10, "thread"),
        *(pytest.param(seed, 80, "address", marks=extended) for seed in (2, 3)),
        pytest.param(5, 20, "thread", marks=extended),
    ],
)
def test_random_plans(seed, count, sanitizer):
    check_steps(random_jobs(seed, count), sanitizer)


@pytest.mark.parametrize(
    ("seed", "count", "sanitizer"),
    [(0, 8, "address"), pytest.param(1, 30, "address", marks=extended)],
)
def test_random_steps_with_operands_flips_gaps_and_rules(seed, count, sanitizer):
    check_steps(random_scaled_jobs(seed, count), sanitizer)


def test_benchmark_jobs():
    launches = check_steps([(step, ALIGNED) for step in job_steps().values()], "address")
    assert any("LOOKS_UP = 1" in launch.kernel.definitions for launch in launches)


def test_each_scheme_but_one_scale_for_all_reads_its_source_once():
    steps = [scheme_step(name, (130, 416)) for name in scheme_casts("bfloat16")]
    launches = check_steps([(step, ALIGNED) for step in steps], "thread")
    in_one = Task.MEASURE | Task.FIND | Task.CAST
    expected = [Task.MEASURE, Task.FIND, Task.CAST, *[in_one] * (len(steps) - 1)]
    assert [launch.kernel.task for launch in launches] == expected


def test_pointers_aligned_only_to_the_element():
    cast = step_of("ND", "ND", "uint8", "float16", (1, 20_011))
    transpose = step_of("ab", "ba", "uint8", "float16", (64, 160))
    phases = [(src, dst) for src in (0, 1, 8, 16, 31) for dst in (0, 2, 16, 30)]
    launches = check_steps([(step, at) for step in (cast, transpose) for at in phases], "address")
    assert {launch.kernel.family for launch in launches} == {"stream", "tiles"}


def test_the_general_kernel(monkeypatch):
    monkeypatch.setattr(families, "TILES_MIN_SIZE", 1 << 30)
    jobs = [job for job in random_jobs(6, 60) if job[0].nest.dst_size < 30_000][:12]
    assert "general" in {launch.kernel.family for launch in check_steps(jobs, "address")}


class Mutant:
    def __init__(self, kernel, before, after):
        assert before in kernel.body
        self.body, self.threads = kernel.body.replace(before, after), kernel.threads


@pytest.mark.parametrize(
    ("before", "after", "sanitizer", "report"),
    [
        ("await_copies();\n  __syncthreads();", "await_copies();", "thread", "data race"),
        ("if (first + done < row.body) ", "", "address", "heap-buffer-overflow"),
        (" && from + CHUNK <= args.src_nbytes", "", "address", "heap-buffer-overflow"),
        ("(u64(src) + start) % SECTOR", "0", "address", "misaligned address"),
    ],
    ids=["barrier", "store bound", "load bound", "wide load"],
)
def test_the_shim_catches_a_broken_kernel(before, after, sanitizer, report):
    step = step_of("NCHW", "NC1HWC0", "float16", "float16", (1, 17, 25, 25))
    launch = plan_launch(step)
    broken = launch._replace(kernel=Mutant(launch.kernel, before, after))
    src = noise(step.src_nbytes)
    with Program([launch.kernel, broken.kernel], sanitizer) as program:
        assert (program.run(launch, src, blank_target(step)) == expected_bytes([step], src)).all()
        with pytest.raises(KernelFault, match=report):
            program.run(broken, src, blank_target(step))


def run_graphengine_cases(cases, sources):
    programs = [steps_of(tilecast.plan(**graphengine.arguments(case))) for case in cases]
    launches = {step: plan_launch(step) for steps in programs for step in steps}
    with Program([launch.kernel for launch in launches.values()], "undefined") as program:
        for steps, data in zip(programs, sources, strict=True):
            for step in steps:
                data = program.run(launches[step], data, blank_target(step))
            yield data.tobytes()


def test_graphengine_digests():
    cases = [parameter.values[0] for parameter in graphengine.digests()]
    results = run_graphengine_cases(cases, map(graphengine.digest_source, cases))
    for case, result in zip(cases, results, strict=True):
        assert hashlib.sha256(result).hexdigest() == case["sha256"], case


def test_graphengine_vectors():
    cases = [parameter.values[0] for parameter in graphengine.vectors()]
    if cases == [None]:
        pytest.skip(graphengine.NO_VECTORS)
    sources, expected = zip(*map(graphengine.vector_arrays, cases), strict=True)
    results = run_graphengine_cases(cases, sources)
    for case, result, wanted in zip(cases, results, expected, strict=True):
        assert result == wanted.tobytes(), case["name"]


def untouched(nbytes):
    """Memory that costs nothing until it is written."""
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | MAP_NORESERVE
    return np.frombuffer(mmap.mmap(-1, nbytes, flags), np.uint8)


@pytest.mark.parametrize("family", ["stream", "tiles", "general"])
def test_offsets_past_32_bits(family, monkeypatch):
    """Only the last blocks run, and they must move the far corner of the tensor."""
    rows, columns, corner = 70_001, 70_003, 20
    if family == "general":
        monkeypatch.setattr(families, "TILES_MIN_SIZE", 1 << 40)
    step = step_of("ab", "ab" if family == "stream" else "ba", "uint8", "uint8", (rows, columns))
    kernel, blocks, words = plan_launch(step)
    assert kernel.family == family
    src, dst = (untouched(rows * columns) for _ in range(2))
    # The last elements of the target, as a view of the source.
    feeding = src[-corner:] if family == "stream" else src.reshape(rows, columns)[-corner:, -1]
    feeding[:] = np.arange(1, corner + 1)
    last_blocks = range(blocks - 2, blocks)
    Library([kernel]).run(kernel, last_blocks, (*words, 0), src.ctypes.data, dst.ctypes.data)
    assert dst[-corner - 1 :].tolist() == list(range(corner + 1))
