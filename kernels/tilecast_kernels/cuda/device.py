"""Run steps on device memory, on the current device and stream, without waiting for them."""

import functools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import cupy
import numpy as np
from numpy.typing import NDArray

from tilecast_kernels.cuda import faults
from tilecast_kernels.cuda.families import MOST_SHARED_BYTES, extremes_nbytes, plan_launches
from tilecast_kernels.cuda.launch import ENTRY, OPTIONS, SECTOR, Kernel, Launch, Task
from tilecast_kernels.lazy import no_fork
from tilecast_kernels.program import Buffers, Program, Runner, Step, StepRunner, in_sequence

_CACHED_KERNELS = 256
_RESERVED_SHARED_BYTES = 1 << 10  # For what a kernel keeps beside its tile.


def prepare(program: Program) -> Runner:
    """The runner takes each buffer's address."""
    unscratched = program._replace(scratch=())
    run_steps = in_sequence(unscratched, _prepare_step, cupy.cuda.alloc, operator.add)

    def run(addresses: Buffers) -> None:
        # The pool hands a freed block only to later work on the same stream.
        scratch = {name: cupy.cuda.alloc(nbytes) for name, nbytes in program.scratch}
        run_steps({**addresses, **{name: block.ptr for name, block in scratch.items()}})

    return run if program.scratch else run_steps


class _Ready(NamedTuple):
    """A launch whose kernel is compiled."""

    function: Any
    blocks: int
    kernel: Kernel
    arguments: NDArray[np.void]  # With zeros for the addresses that end them.

    def start(self, src: int, dst: int, addresses: Sequence[int]) -> None:
        arguments = self.arguments
        if any(addresses):
            arguments = arguments.copy()
            arguments.view(np.uint64)[-len(addresses) :] = addresses
        self.function(
            (self.blocks,),
            (self.kernel.threads,),
            (np.uint64(src), np.uint64(dst), arguments),
            shared_mem=self.kernel.launch_shared_bytes,
        )


def _prepare_step(step: Step) -> StepRunner:
    @functools.cache
    def bind(src_phase: int, dst_phase: int, device: int) -> tuple[list[_Ready], int]:
        shared_bytes = _shared_bytes(device) if step.rule else MOST_SHARED_BYTES
        launches = plan_launches(step, src_phase, dst_phase, shared_bytes)
        in_parts = any(launch.kernel.task == Task.MEASURE for launch in launches)
        ready = [_ready(launch, len(step.cast.terms) + 1, device) for launch in launches]
        return ready, extremes_nbytes(step) if in_parts else 0

    def run(src: int, dst: int | None, operands: Sequence[int]) -> None:
        dst = dst or 0
        launches, scratch_nbytes = bind(src % SECTOR, dst % SECTOR, cupy.cuda.runtime.getDevice())
        if dst and step.nest.sparse:
            _clear(dst, step.dst_nbytes)
        extremes = 0
        if scratch_nbytes:
            scratch = cupy.cuda.alloc(scratch_nbytes)
            extremes = scratch.ptr
            _clear(extremes, scratch_nbytes)
        for launch in launches:
            launch.start(src, dst, (*operands, extremes) if step.nest.holds_data else ())

    return run


def _clear(address: int, nbytes: int) -> None:
    cupy.cuda.runtime.memsetAsync(address, 0, nbytes, cupy.cuda.get_current_stream().ptr)


def _shared_bytes(device: int) -> int:
    runtime = cupy.cuda.runtime
    offered = runtime.deviceGetAttribute(runtime.cudaDevAttrMaxSharedMemoryPerBlockOptin, device)
    return min(int(offered) - _RESERVED_SHARED_BYTES, MOST_SHARED_BYTES)


def _ready(launch: Launch, addresses: int, device: int) -> _Ready:
    words = np.array([*launch.words, *[0] * addresses], np.uint64)
    # CuPy passes an array of one structured element by value.
    arguments = words.view([("words", np.uint64, words.shape)])
    return _Ready(_compile(launch.kernel, device), launch.blocks, launch.kernel, arguments)


@functools.lru_cache(maxsize=_CACHED_KERNELS)
def _compile(kernel: Kernel, device: int) -> Any:
    function = cupy.RawKernel(kernel.source, ENTRY, options=OPTIONS)
    try:
        with no_fork:  # Threads that want the same kernel then find it in CuPy's cache.
            function.compile()
    except Exception as error:  # Missing headers and an unwritable cache raise plain errors.
        raise faults.translate(error, otherwise="compile_failed") from error
    if kernel.launch_shared_bytes:
        function.max_dynamic_shared_size_bytes = kernel.launch_shared_bytes
    return function
