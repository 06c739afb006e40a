"""Convert host arrays on a GPU.

A few lanes, each a thread with its own stream and pinned buffer, take one slab at a time through
upload, kernel and download. So one slab's copies overlap another's, in both directions.
"""

import functools
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent import futures
from typing import Any

import cupy
import numpy as np
from numpy.typing import NDArray

from tilecast_kernels.cuda import device, faults, slabs
from tilecast_kernels.program import Buffers, Program, Runner, Step, StepRunner, in_sequence

# One core copies far more slowly than PCIe, so staging needs several.
LANES = max(3, min(8, os.cpu_count() or 1))
PINNED_BYTES = 16 << 20
# A slab must outlast the Python that starts it.
SMALLEST_SLAB_BYTES = 4 << 20
FRUGAL_SLAB_BYTES = 1 << 20
_SLABS_PER_LANE = 3

_threads = futures.ThreadPoolExecutor(LANES, thread_name_prefix="tilecast-cuda")
_local = threading.local()


class _Lane:
    def __init__(self) -> None:
        self.stream = cupy.cuda.Stream(non_blocking=True)
        memory = cupy.cuda.PinnedMemoryPointer(cupy.cuda.PinnedMemory(PINNED_BYTES), 0)
        self._pinned = np.frombuffer(memory, np.uint8, PINNED_BYTES)

    def upload(self, array: NDArray[Any], address: int) -> None:
        """The copy is still under way on return."""
        for count, piece in enumerate(_pieces(array, PINNED_BYTES)):
            if count:
                self.stream.synchronize()
            staged = self._staging_for(piece)
            if staged is not piece:
                np.copyto(staged, piece)
            self._copy(address, staged.ctypes.data, piece, cupy.cuda.runtime.memcpyHostToDevice)
            address += piece.nbytes

    def download(self, address: int, array: NDArray[Any]) -> None:
        for piece in _pieces(array, PINNED_BYTES):
            staged = self._staging_for(piece)
            self._copy(staged.ctypes.data, address, piece, cupy.cuda.runtime.memcpyDeviceToHost)
            self.stream.synchronize()
            if staged is not piece:
                np.copyto(piece, staged)
            address += piece.nbytes

    def _copy(self, to: int, source: int, piece: NDArray[Any], kind: int) -> None:
        cupy.cuda.runtime.memcpyAsync(to, source, piece.nbytes, kind, self.stream.ptr)

    def _staging_for(self, piece: NDArray[Any]) -> NDArray[Any]:
        """Memory that the caller has pinned needs no staging."""
        if piece.flags.c_contiguous and _is_pinned(piece):
            return piece
        return self._pinned[: piece.nbytes].view(piece.dtype).reshape(piece.shape)


def _is_pinned(array: NDArray[Any]) -> bool:
    runtime, start = cupy.cuda.runtime, array.ctypes.data
    return all(
        runtime.pointerGetAttributes(address).type == runtime.memoryTypeHost
        for address in (start, start + array.nbytes - 1)
    )


def _pieces(array: NDArray[Any], nbytes: int) -> Iterator[NDArray[Any]]:
    """Views of at most `nbytes`, in order."""
    rows = nbytes // (array.nbytes // len(array))
    if rows:
        yield from (array[start : start + rows] for start in range(0, len(array), rows))
    else:
        for row in array:
            yield from _pieces(row, nbytes)


def _on_lanes(jobs: Iterable[Callable[[_Lane], None]]) -> None:
    """Returns, or raises, only once no lane can touch the caller's arrays any more."""
    device_id = cupy.cuda.runtime.getDevice()
    pending: list[futures.Future[None]] = []
    try:
        pending.extend(_threads.submit(_on_this_lane, job, device_id) for job in jobs)
        for future in pending:
            future.result()
    finally:
        futures.wait([future for future in pending if not future.cancel()])


def _on_this_lane(job: Callable[[_Lane], None], device_id: int) -> None:
    cupy.cuda.runtime.setDevice(device_id)
    lanes: dict[int, _Lane] = _local.__dict__.setdefault("lanes", {})
    if device_id not in lanes:
        lanes[device_id] = _Lane()
    lane = lanes[device_id]
    with lane.stream:
        try:
            job(lane)
        finally:
            lane.stream.synchronize()


def prepare(program: Program) -> Runner:
    """Where device memory runs out, the runner tries again, step by step and in small slabs."""
    steps = program.steps
    fallback = _slab_by_slab(program, FRUGAL_SLAB_BYTES)
    share = max(steps[0].src_nbytes, steps[0].dst_nbytes) // (_SLABS_PER_LANE * LANES)
    slab_bytes = min(max(share, SMALLEST_SLAB_BYTES), PINNED_BYTES)
    usual = _whole(program) if len(steps) > 1 else _slab_by_slab(program, slab_bytes)

    def run(buffers: Buffers) -> None:
        try:
            return usual(buffers)
        except Exception as error:
            if getattr(faults.translate(error), "fault", None) != "out_of_memory":
                raise
        cupy.get_default_memory_pool().free_all_blocks()  # Each lane's stream has kept some.
        return fallback(buffers)

    return run


def _device_buffer(nbytes: int) -> Any:
    """In few sizes, so that the pool reuses what it holds."""
    return cupy.cuda.alloc(1 << (nbytes - 1).bit_length())


def _slab_by_slab(program: Program, slab_bytes: int) -> Runner:
    prepare_step = functools.partial(_in_slabs, slab_bytes=slab_bytes)
    return in_sequence(program, prepare_step, lambda nbytes: np.empty(nbytes, np.uint8))


def _in_slabs(step: Step, slab_bytes: int) -> StepRunner:
    nest, cast = step.nest, step.cast

    @functools.cache
    def plan() -> list[tuple[slabs.Slab, Runner]]:
        parts = list(slabs.split(step, slab_bytes))
        runners = {part: device.prepare(Program((part,))) for part in {slab.step for slab in parts}}
        return [(slab, runners[slab.step]) for slab in parts]

    def run(src: Any, dst: Any, operands: Sequence[Any]) -> None:
        source = np.ndarray(nest.src_size, cast.src.raw, src)
        target = np.ndarray(nest.dst_size, cast.dst.raw, dst)

        def convert(slab: slabs.Slab, runner: Runner, lane: _Lane) -> None:
            before, after = map(_device_buffer, (slab.step.src_nbytes, slab.step.dst_nbytes))
            lane.upload(source.reshape(slab.src.shape)[slab.src.box], before.ptr)
            runner({"src": before.ptr, "dst": after.ptr})
            lane.download(after.ptr, target.reshape(slab.dst.shape)[slab.dst.box])

        _on_lanes(functools.partial(convert, *job) for job in plan())

    return run


def _whole(program: Program) -> Runner:
    """Several steps, with what lies between them kept on the device."""
    steps, runner = program.steps, device.prepare(program)

    def run(buffers: Buffers) -> None:
        source = np.ndarray(steps[0].src_nbytes, np.uint8, buffers["src"])
        target = np.ndarray(steps[-1].dst_nbytes, np.uint8, buffers["dst"])
        # Not from the pool, whose blocks belong to one stream.
        before, after = cupy.cuda.Memory(source.size), cupy.cuda.Memory(target.size)

        def upload(start: int, lane: _Lane) -> None:
            lane.upload(source[start : start + PINNED_BYTES], before.ptr + start)

        def download(start: int, lane: _Lane) -> None:
            lane.download(after.ptr + start, target[start : start + PINNED_BYTES])

        _on_lanes(functools.partial(upload, at) for at in range(0, source.size, PINNED_BYTES))
        _on_lanes([lambda lane: runner({"src": before.ptr, "dst": after.ptr})])
        _on_lanes(functools.partial(download, at) for at in range(0, target.size, PINNED_BYTES))

    return run
