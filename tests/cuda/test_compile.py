"""NVRTC's view of the kernels."""

import re

import pytest

from benchmarks.jobs import JOBS
from benchmarks.suite import CASES, Case
from tests.cuda.nvrtc import compile_source
from tests.cuda.scaled_steps import scheme_casts, scheme_step
from tests.cuda.steps import SUITE, WIDER, random_jobs, steps_of
from tilecast_kernels.cuda.families import plan_launch, plan_launches

TINY = Case("NCHW", "FRACTAL_Z", "float64", "float8_e5m2fnuz", (3, 5, 1, 2))
HEAVY = Case("NCHW", "NC1HWC0", "int64", "float8_e4m3fnuz", (8, 100, 57, 57))
FROM_FLOAT8 = Case("NHWC", "NCHW", "float8_e4m3fn", "float8_e5m2", (8, 100, 57, 57))
extended = pytest.mark.extended


def kernel_of(case):
    (step,) = steps_of(case.plan())
    return plan_launch(step).kernel


def assert_compiles_cleanly(kernel, arch):
    log = compile_source(kernel.source, arch)[1]
    assert "0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads" in log, (kernel, log)
    assert not re.search(r"warning|error", log), (kernel, log)


@pytest.mark.parametrize("arch", [75, 90, 120])
def test_each_family_compiles_with_no_spills(arch):
    cases = [*(CASES if arch == 90 else CASES[4::5]), CASES[-1], TINY, HEAVY, FROM_FLOAT8]
    kernels = dict.fromkeys(map(kernel_of, cases))
    assert {kernel.family for kernel in kernels} == {"stream", "tiles", "general"}
    for kernel in kernels:
        assert_compiles_cleanly(kernel, arch)


def kernels_of_schemes():
    steps = [scheme_step(name, (4096, 14336)) for name in scheme_casts("bfloat16")]
    return [launch.kernel for step in steps for launch in plan_launches(step)]


@pytest.mark.parametrize("arch", [90, *(pytest.param(arch, marks=extended) for arch in (75, 120))])
def test_scaled_kernels_compile_with_no_spills(arch):
    steps = [step for job in JOBS for step in steps_of(job.plan())]
    kernels = [*(plan_launch(step).kernel for step in steps), *kernels_of_schemes()]
    for kernel in kernels[:: 4 if arch == 90 else 1]:
        assert_compiles_cleanly(kernel, arch)


@extended
def test_other_kernels_compile_with_no_spills():
    kernels = [plan_launch(step, *phases).kernel for step, phases in random_jobs(7, 30)]
    for kernel in [*map(kernel_of, SUITE + WIDER), *kernels]:
        assert_compiles_cleanly(kernel, 90)


@pytest.mark.parametrize("case", [*CASES, TINY], ids=lambda case: case.label)
def test_accesses_are_wide_and_nothing_divides(case):
    kernel = kernel_of(case)
    ptx = compile_source(kernel.source, 90, "ptx")[0].decode()
    assert not re.search(r"\b(div|rem)\.[su]64", ptx)
    assert not re.search(r"\b(ld|st)\.local", ptx)
    wide = r"\.global(\.nc)?\.(v4\.[ubf]32|v2\.[ubf]64)"
    if kernel.family == "tiles":
        assert re.search(r"cp\.async\.cg\.shared\.global .*, 16;", ptx)
        assert re.search(f"st{wide}", ptx)
    elif kernel.family == "stream":
        assert re.search(f"ld{wide}", ptx)


def test_tiles_fit_static_shared_memory():
    kernels = [plan_launch(step, *phases).kernel for step, phases in random_jobs(8, 300)]
    sizes = re.findall(r"SHARED_BYTES = (\d+)", "".join(kernel.definitions for kernel in kernels))
    assert 32 << 10 < max(map(int, sizes)) <= 48 << 10


def test_a_new_batch_size_needs_no_new_kernel():
    for case in CASES:
        other = case._replace(shape=(case.shape[0] + 64, *case.shape[1:]))
        assert kernel_of(other) == kernel_of(case), case.label
