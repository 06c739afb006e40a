"""How well warps use the sectors that they touch, and the banks of shared memory."""

import numpy as np
import pytest

from benchmarks.suite import Case
from tests.cuda.shim import ACCESS, Library, traffic
from tests.cuda.steps import SUITE, WIDER, reduced_step, steps_of
from tilecast_kernels.cuda import families
from tilecast_kernels.cuda.families import plan_launch


@pytest.mark.parametrize(
    ("cases", "most_passes"),
    [pytest.param(SUITE, 2.7, id="suite"), pytest.param(WIDER, 4, id="wider")],
)
def test_nine_tenths_of_each_sector_is_used(cases, most_passes):
    """With `pytest -s` this prints the table of docs/gpu.md."""
    steps = [reduced_step(case, 150_000) for case in cases]
    library = Library([plan_launch(step).kernel for step in steps])
    found = {c.label: traffic.measure(library, s) for c, s in zip(cases, steps, strict=True)}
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
