"""How well warps use the sectors that they touch, and the banks of shared memory."""

import numpy as np
import pytest

import tilecast
from benchmarks.jobs import SCHEMES
from benchmarks.suite import Case
from tests.cuda.scaled_steps import WEIGHT, job_steps, scheme_step
from tests.cuda.shim import ACCESS, Library, traffic
from tests.cuda.steps import SUITE, WIDER, reduced_step, steps_of
from tilecast._quantization.dequantize import plan_dequantize
from tilecast_kernels.cuda import families
from tilecast_kernels.cuda.families import plan_launch, plan_launches


def transfers(cases):
    return {case.label: reduced_step(case, 150_000) for case in cases}


def scaled():
    """The benchmark's jobs and schemes, on fewer rows."""
    steps = job_steps()
    for scheme in SCHEMES:
        steps[f"quantise to {scheme}"] = scheme_step(scheme, WEIGHT)
        quantized = tilecast.quantize(np.ones(WEIGHT, np.float32), scheme, backend="numpy")
        conversion, _ = plan_dequantize(quantized, "bfloat16", None)
        (steps[f"dequantise from {scheme}"],) = conversion.executable.program.steps
    return steps


@pytest.mark.parametrize(
    ("make_steps", "most_passes"),
    [
        pytest.param(lambda: transfers(SUITE), 2.7, id="suite"),
        pytest.param(lambda: transfers(WIDER), 4, id="wider"),
        pytest.param(scaled, 4, id="scaled", marks=pytest.mark.extended),
    ],
)
def test_nine_tenths_of_each_sector_is_used(make_steps, most_passes):
    """With `pytest -s` this prints the table of docs/internals/cuda.md."""
    steps = make_steps()
    library = Library([plan_launches(step)[0].kernel for step in steps.values()])
    found = {label: traffic.measure(library, step) for label, step in steps.items()}
    for label, figures in found.items():
        print(f"| {label} |", *(f"{figure:.2f} |" for figure in figures))
    assert not {label: f for label, f in found.items() if min(f.fetched, f.stored) < 0.9}
    assert not {label: f for label, f in found.items() if max(f[2:]) > most_passes}


def test_the_count_sees_a_strided_read(monkeypatch):
    monkeypatch.setattr(families, "TILES_MIN_SIZE", 1 << 30)
    (step,) = steps_of(Case("ab", "ba", "float32", "float32", (64, 64)).plan())
    assert traffic.measure(Library([plan_launch(step).kernel]), step)[:2] == (4 / 32, 1)


@pytest.mark.parametrize(
    ("size", "stride", "expected"), [(4, 4, 1), (1, 1, 1), (4, 8, 2), (2, 128, 32), (16, 32, 2)]
)
def test_the_count_sees_bank_conflicts(size, stride, expected):
    warp = np.zeros(32, ACCESS)
    warp["thread"], warp["size"], warp["address"] = np.arange(32), size, np.arange(32) * stride
    assert traffic.passes(warp) == expected
