"""A program that is ready to run, and the bound on what all such programs hold."""

import collections
import logging
import math
import sys

from tilecast._dispatch import (
    LLVM_MIN_BYTES,
    Outcome,
    backend_named,
    choose,
    fastest_on_cpu,
    gpu_refusal,
)
from tilecast_kernels.casts.recipes import recipe
from tilecast_kernels.cuda import faults
from tilecast_kernels.program import Buffers, Program, Runner, Step, held_bytes

_KEPT_BYTES = 32 << 20
_BYTES_OF_A_STEP = 16 << 10  # Its Python objects, besides any tables that its runner reports.
# A small program moves to compiled code once it has lost so many microseconds on NumPy. The
# first compile in a process also loads LLVM.
_PATIENCE, _FIRST_PATIENCE = 500, 4000
_COMPILED_CALL = 8  # Microseconds.

logger = logging.getLogger("tilecast")
_compiles_small_programs = True


def never_compile_small_programs() -> None:
    """For a command, which ends too soon to gain, and a server, where the pause would show."""
    global _compiles_small_programs
    _compiles_small_programs = False


class Executable:
    """A program, with each backend's runner made when it is first needed."""

    def __init__(self, program: Program, traffic: int) -> None:
        self.program = program
        self.traffic = traffic  # Bytes read plus written.
        self._runners: dict[str, Runner] = {}
        self._calls = 0
        self._loss = 0.0  # Microseconds that each call on NumPy loses.
        self._cpu_backend: str | None = None

    def runner(self, name: str) -> Runner:
        runner = self._runners.get(name)
        if runner is None:
            runner = self._runners[name] = backend_named(name).prepare(self.program)
            nbytes = held_bytes(runner) + _BYTES_OF_A_STEP * len(self.program.steps)
            _kept.add(self._runners, name, nbytes)
        return runner

    def cpu_runner(self) -> Runner:
        name = self._cpu_backend or self._choose_cpu()
        return self._runners.get(name) or self.runner(name)

    def _choose_cpu(self) -> str:
        """For one more call under `auto`."""
        if self._cpu_backend is None and (
            self.traffic >= LLVM_MIN_BYTES or self._has_lost_enough()
        ):
            self._cpu_backend = fastest_on_cpu()
        return self._cpu_backend or "numpy"

    def _has_lost_enough(self) -> bool:
        self._calls += 1
        if self._calls == 2 and _compiles_small_programs:
            self._loss = sum(_numpy_time(step) - _COMPILED_CALL for step in self.program.steps)
            if self._loss <= 0:
                self._cpu_backend = "numpy"
        patience = _PATIENCE if sys.modules.get("llvmlite") else _FIRST_PATIENCE
        return self._loss * self._calls > patience

    def run(self, buffers: Buffers, backend: str, on_gpu: bool) -> Outcome:
        name = choose(backend, self.traffic, on_gpu)
        if backend == "auto" and name == "numpy":
            name = self._choose_cpu()
        try:
            self.runner(name)(buffers)
        except faults.GpuError as error:
            if backend != "auto" or on_gpu:
                raise gpu_refusal(error, on_gpu) from error
            name = self._choose_cpu()
            logger.warning("The GPU gave up (%s: %s); using %s.", error.fault, error, name)
            self.runner(name)(buffers)
            return Outcome(name, error.fault)
        return Outcome(name)


def _numpy_time(step: Step) -> float:
    """Roughly, in microseconds. It is not measured, so that the choice can be repeated."""
    extents = [loop.extent for loop in step.nest.loops] or [1]
    count = math.prod(extents)
    if step.cast.is_move:
        is_run = not step.nest.loops or step.nest.loops[-1].src_stride == 1
        return 1 + count * (0.0001 if is_run else 0.0006) + count / extents[-1] * 0.004
    operations = sum(bool(node.args) for node in recipe(step.cast)) + 30 * bool(step.rule)
    return 3 + operations * (1 + count * 0.0003)


class _KeptRunners:
    """The oldest are dropped, and made again if they are needed again."""

    def __init__(self) -> None:
        self._entries: collections.deque[tuple[dict[str, Runner], str, int]] = collections.deque()
        self._nbytes = 0

    def add(self, runners: dict[str, Runner], name: str, nbytes: int) -> None:
        self._entries.append((runners, name, nbytes))
        self._nbytes += nbytes
        # The newest stays, whatever its size. Other threads may be dropping entries too.
        while self._nbytes > _KEPT_BYTES and len(self._entries) > 1:
            try:
                runners, name, nbytes = self._entries.popleft()
            except IndexError:
                return
            self._nbytes -= nbytes
            runners.pop(name, None)


_kept = _KeptRunners()
