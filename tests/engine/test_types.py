"""What a caller's type checker and `help` see."""

import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import tilecast
from tilecast._planner.parameters import PARAMETERS, VALUE_PARAMETERS

PROGRAM = """
import numpy as np
import tilecast

class Tensor:
    def __dlpack_device__(self) -> tuple[int, int]: return 1, 0

x = np.ones(3, np.float32)
plan = tilecast.plan(src_dtype="float32", src_shape=(3,))
shape: tuple[int, ...] = plan.dst.shape
end: tilecast.Descriptor = plan.dst
same: Tensor = tilecast.transform(Tensor(), "NCHW", "NHWC", rounding="nearest")
wrong: str = tilecast.transform(x)  # refused
also_wrong: str = plan(Tensor())  # refused
tilecast.transform(x, rounding="neerest")  # refused
plan(x, backend="gpu")  # refused
"""


def test_the_signatures_follow_the_table_of_parameters():
    own = {"self", "array", "out", "backend", "threads"}
    for function, names in (
        (tilecast.transform, PARAMETERS),
        (tilecast.plan, PARAMETERS),
        (tilecast.Plan.__call__, VALUE_PARAMETERS),
    ):
        assert [name for name in inspect.signature(function).parameters if name not in own] == [
            *names
        ]


@pytest.mark.extended
def test_a_type_checker_sees_mistakes(tmp_path):
    pytest.importorskip("mypy")
    (tmp_path / "program.py").write_text(PROGRAM)
    root = Path(__file__).parents[2]
    environment = {**os.environ, "MYPYPATH": f"{root / 'service'}{os.pathsep}{root / 'kernels'}"}
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", "program.py"]
    report = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    faulted = {int(line) for line in re.findall(r"program.py:(\d+): error", report.stdout)}
    marked = {n for n, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# refused")}
    assert faulted == marked, report.stdout
