"""Steps that no planner made: any strides, operands, gaps and rules, against the NumPy backend."""

import pytest

from tests.llvm.steps import CASTS, MODES, SCHEMES, check, random_step, rows_in_groups
from tilecast_kernels.llvm import backend
from tilecast_kernels.program import Program, held_bytes

WORK = [*((cast, None) for cast in CASTS), *SCHEMES.values()]
ROUNDS = [0, 1, *(pytest.param(number, marks=pytest.mark.extended) for number in range(2, 12))]


@pytest.mark.parametrize("round_", ROUNDS)
def test_random_steps(round_):
    for seed, (cast, rule) in enumerate(WORK, round_ * len(WORK)):
        step = random_step(seed, cast, rule)
        for mode in MODES:
            check(step, seed, mode)


@pytest.mark.parametrize("scheme", ["fp8", "asymmetric"])
def test_groups_that_threads_must_share(scheme):
    step = rows_in_groups(*SCHEMES[scheme], (3, 70_001), 70_001)
    for seed, mode in enumerate(MODES):
        check(step, seed, mode)


def test_a_runner_tells_the_bytes_that_its_tables_hold():
    cast, rule = SCHEMES["fp8"]
    small, large = (
        held_bytes(backend.prepare(Program((rows_in_groups(cast, rule, shape, 32),))))
        for shape in ((4, 64), (1 << 20, 1 << 16))
    )
    claims = (1 << 36) // (4 << 20)
    assert 0 < small < 4096
    assert 16 * claims < large < 200 * claims
