"""Lanes carry bytes between the host and a GPU. Each has its own stream and pinned buffer."""

import contextlib
import queue
from collections import deque
from collections.abc import Callable, Iterable

import cupy
import numpy as np
from numpy.typing import NDArray

from tilecast_kernels import stopping
from tilecast_kernels.cuda.current import on_stream
from tilecast_kernels.lazy import once
from tilecast_kernels.threads import run_together, thread_count

Bytes = NDArray[np.uint8]
# One core copies far more slowly than PCIe, so staging needs several. Three can overlap an
# upload, a kernel and a download even on one core.
LANES = max(3, min(8, thread_count()))
PINNED_BYTES = 16 << 20


class Lane:
    def __init__(self) -> None:
        self.stream = cupy.cuda.Stream(non_blocking=True)
        memory = cupy.cuda.PinnedMemoryPointer(cupy.cuda.PinnedMemory(PINNED_BYTES), 0)
        self._pinned = np.frombuffer(memory, np.uint8, PINNED_BYTES)

    def room(self, nbytes: int) -> Bytes:
        """Memory that is free until the lane's next copy, and pinned if it is small enough."""
        if nbytes > self._pinned.size:
            return np.empty(nbytes, np.uint8)
        self.stream.synchronize()  # An upload may still be reading it.
        return self._pinned[:nbytes]

    def upload(self, data: Bytes, address: int) -> None:
        """The copy is still under way on return."""
        for start in range(0, data.size, self._pinned.size):
            piece = data[start : start + self._pinned.size]
            staged = self._staging_for(piece)
            if staged is not piece:
                staged[:] = piece
            kind = cupy.cuda.runtime.memcpyHostToDevice
            self._copy(address + start, staged.ctypes.data, piece.size, kind)

    def download(self, address: int, data: Bytes) -> None:
        for start in range(0, data.size, self._pinned.size):
            piece = data[start : start + self._pinned.size]
            staged = self._staging_for(piece)
            kind = cupy.cuda.runtime.memcpyDeviceToHost
            self._copy(staged.ctypes.data, address + start, piece.size, kind)
            self.stream.synchronize()
            if staged is not piece:
                piece[:] = staged

    def _copy(self, to: int, source: int, nbytes: int, kind: int) -> None:
        cupy.cuda.runtime.memcpyAsync(to, source, nbytes, kind, self.stream.ptr)

    def _staging_for(self, piece: Bytes) -> Bytes:
        return piece if _is_pinned(piece) else self.room(piece.size)


def _is_pinned(data: Bytes) -> bool:
    runtime, start = cupy.cuda.runtime, data.ctypes.data
    return all(
        runtime.pointerGetAttributes(address).type == runtime.memoryTypeHost
        for address in (start, start + data.size - 1)
    )


@once
def _idle_lanes(device: int) -> queue.LifoQueue[Lane | None]:
    """All calls share these. None stands for a lane that has not been needed yet."""
    idle: queue.LifoQueue[Lane | None] = queue.LifoQueue()
    for _ in range(LANES):
        idle.put(None)
    return idle


def _on_a_lane(job: Callable[[Lane], None], device: int) -> None:
    idle = _idle_lanes(device)
    lane = idle.get()
    try:
        lane = lane or Lane()
        try:
            with on_stream(lane.stream):
                job(lane)
        finally:
            lane.stream.synchronize()
    finally:
        idle.put(lane)


def on_lanes(jobs: Iterable[Callable[[Lane], None]]) -> None:
    """Returns, or raises, only once no lane can touch the caller's arrays any more."""
    device = cupy.cuda.runtime.getDevice()
    waiting = deque(jobs)

    def next_job() -> Callable[[Lane], None] | None:
        with contextlib.suppress(IndexError):
            return waiting.popleft()
        return None

    def work() -> None:
        try:
            while job := next_job():
                stopping.checkpoint()
                cupy.cuda.runtime.setDevice(device)
                _on_a_lane(job, device)
        finally:
            waiting.clear()  # After a failure or Ctrl-C, the other threads start nothing more.

    run_together(work, min(LANES, len(waiting)))
