"""Run steps on device memory, on the current device and stream, without waiting for them."""

import functools
import operator
import threading
from collections.abc import Sequence
from typing import Any

import cupy
import numpy as np

from tilecast_kernels.cuda import faults
from tilecast_kernels.cuda.families import plan_launch
from tilecast_kernels.cuda.launch import ENTRY, OPTIONS, SECTOR, Kernel
from tilecast_kernels.program import Buffers, Program, Runner, Step, StepRunner, in_sequence

_CACHED_KERNELS = 256
_compiling = threading.Lock()


def prepare(program: Program) -> Runner:
    """The runner takes each buffer's address."""
    unscratched = program._replace(scratch=())
    run_steps = in_sequence(unscratched, _prepare_step, cupy.cuda.alloc, operator.add)

    def run(addresses: Buffers) -> None:
        # The pool hands a freed block only to later work on the same stream.
        scratch = {name: cupy.cuda.alloc(nbytes) for name, nbytes in program.scratch}
        run_steps({**addresses, **{name: block.ptr for name, block in scratch.items()}})

    return run if program.scratch else run_steps


def _prepare_step(step: Step) -> StepRunner:
    @functools.cache
    def bind(src_phase: int, dst_phase: int, device: int) -> tuple[Any, ...]:
        kernel, blocks, words = plan_launch(step, src_phase, dst_phase)
        # CuPy passes an array of one structured element by value.
        arguments = np.array(words, np.uint64).view([("words", np.uint64, (len(words),))])
        return _compile(kernel, device), (blocks,), (kernel.threads,), arguments

    def run(src: int, dst: int, operands: Sequence[int]) -> None:
        device = cupy.cuda.runtime.getDevice()
        function, grid, block, arguments = bind(src % SECTOR, dst % SECTOR, device)
        if step.nest.sparse:
            stream = cupy.cuda.get_current_stream()
            cupy.cuda.runtime.memsetAsync(dst, 0, step.dst_nbytes, stream.ptr)
        function(grid, block, (np.uint64(src), np.uint64(dst), arguments))

    return run


@functools.lru_cache(maxsize=_CACHED_KERNELS)
def _compile(kernel: Kernel, device: int) -> Any:
    function = cupy.RawKernel(kernel.source, ENTRY, options=OPTIONS)
    try:
        with _compiling:  # Threads that want the same kernel then find it in CuPy's cache.
            function.compile()
    except Exception as error:  # Missing headers and an unwritable cache raise plain errors.
        raise faults.translate(error, otherwise="compile_failed") from error
    return function
