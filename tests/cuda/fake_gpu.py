"""The real CuPy, with the calls that need a driver answered by host memory and the shim.

Work that is put on a stream happens only when that stream is waited for, so a missing wait shows.
"""

import contextlib
import ctypes
import functools
import gc
import inspect
import threading
import types
import weakref
from typing import NamedTuple

import numpy as np

from tests.cuda.shim import Library
from tilecast import _dispatch
from tilecast._engine import conversion
from tilecast_kernels.cuda import backend, faults
from tilecast_kernels.cuda.launch import HEADERS, read
from tilecast_kernels.lazy import once

_ALIGNMENT = 256


class _Kernel(NamedTuple):
    body: str
    threads: int


@functools.cache
def _library(kernel):
    return Library([kernel])


def _afresh(cached):
    return once(inspect.unwrap(cached))


class Stream:
    def __init__(self, gpu, non_blocking=False):
        self._gpu, self.ptr, self.queue = gpu, len(gpu.streams), []
        gpu.streams.append(self)

    def __enter__(self):
        self.use()
        return self

    def __exit__(self, *error):
        self._gpu.null_stream.use()  # As in CuPy, which forgets an earlier `use`.

    def use(self):
        self._gpu.local.stream = self

    def synchronize(self):
        while self.queue:
            self.queue.pop(0)()
        self._gpu.fail_at("synchronize")


class FakeGpu:
    def __init__(self, cupy):
        self.cupy, self.local, self.streams = cupy, threading.local(), []
        self.null_stream = Stream(self)
        self.failures = {}  # From the name of a call to the exception that it raises.
        self.capacity, self.used = 1 << 40, 0
        self.copies, self.launches, self.pinned, self._kept = [], [], [], []
        self._lock, self._pool_allocator = threading.RLock(), cupy.cuda.get_allocator()

    def fail_at(self, call):
        if call in self.failures:
            raise self.failures[call]

    def current_stream(self):
        return getattr(self.local, "stream", self.null_stream)

    def _memory(self, nbytes):
        self._kept.append(np.full(nbytes + _ALIGNMENT, 0xA5, np.uint8))
        return self._kept[-1][-self._kept[-1].ctypes.data % _ALIGNMENT :][:nbytes]

    def own_memory(self, nbytes):
        """Memory that is not from CuPy's pool."""
        return self._pointer_to(self._memory(nbytes))

    def _pointer_to(self, owner):
        memory = self.cupy.cuda.UnownedMemory(owner.ctypes.data, owner.size, owner, 0)
        return self.cupy.cuda.MemoryPointer(memory, 0)

    def alloc(self, nbytes):
        allocator = self.cupy.cuda.get_allocator()
        if allocator != self._pool_allocator:
            return allocator(nbytes)
        self.fail_at("alloc")
        with self._lock:
            if self.used + nbytes > self.capacity:
                raise self.cupy.cuda.memory.OutOfMemoryError(nbytes, self.used, self.capacity)
            self.used += nbytes
            owner = self._memory(nbytes)
        weakref.finalize(owner, self._free, nbytes)
        return self._pointer_to(owner)

    def _free(self, nbytes):
        with self._lock:
            self.used -= nbytes

    def pin(self, nbytes):
        self.pinned.append(memory := self._memory(nbytes))
        return memory

    def _memory_type(self, address):
        return int(any(0 <= address - m.ctypes.data < m.size for m in self.pinned))

    def empty(self, shape, dtype):
        nbytes = int(np.prod(shape)) * np.dtype(dtype).itemsize
        return self.cupy.ndarray(shape, dtype, self.alloc(max(nbytes, 1)))

    def put(self, array):
        result = self.empty(array.shape, array.dtype)
        ctypes.memmove(result.data.ptr, array.tobytes(), array.nbytes)
        return result

    @staticmethod
    def peek(array):
        """What a contiguous array holds now, without waiting for any stream."""
        data = ctypes.string_at(array.data.ptr, array.nbytes)
        return np.frombuffer(data, array.dtype).reshape(array.shape)

    def _memcpy(self, to, source, nbytes, kind, stream):
        runtime = self.cupy.cuda.runtime
        host = {runtime.memcpyHostToDevice: source, runtime.memcpyDeviceToHost: to}[kind]
        assert self._memory_type(host) and self._memory_type(host + nbytes - 1), "not pinned"
        self.copies.append((host, nbytes))
        self.streams[stream].queue.append(lambda: ctypes.memmove(to, source, nbytes))

    def _memset(self, to, value, nbytes, stream):
        self.streams[stream].queue.append(lambda: ctypes.memset(to, value, nbytes))

    def _raw_kernel(self, source, name, options=()):
        def launch(grid, block, arguments, shared_mem=0):
            self.fail_at("launch")
            src, dst, packed = arguments
            assert type(src) is type(dst) is np.uint64 and packed.size == 1 and grid[0] > 0
            kernel = _Kernel(source.partition(read(HEADERS[-1]))[2], *block)
            job = kernel, range(*grid), packed.view(np.uint64).copy(), int(src), int(dst)
            self.launches.append(stream := self.current_stream())
            with self._lock:
                stream.queue.append(functools.partial(_library(kernel).run, *job))

        launch.compile = lambda: self.fail_at("probe" if name == "probe" else "compile")
        return launch

    def install(self, monkeypatch):
        from tilecast_kernels.cuda import lanes

        cupy, gpu = self.cupy, self

        class PinnedMemory(cupy.cuda.PinnedMemory):
            def __init__(self, size):
                self.size, self.ptr = size, gpu.pin(size).ctypes.data

            def __del__(self):
                pass

        def device_count():
            self.fail_at("getDeviceCount")
            return 1

        def attributes(address):
            return types.SimpleNamespace(type=self._memory_type(address))

        def stream(non_blocking=False):
            with self._lock:
                return Stream(self)

        stream.from_external = lambda foreign: self.streams[foreign.__cuda_stream__()[1]]

        for owner, replacements in {
            cupy: {
                "RawKernel": self._raw_kernel,
                "empty": self.empty,
                "get_default_memory_pool": lambda: types.SimpleNamespace(
                    free_all_blocks=gc.collect
                ),
            },
            cupy.cuda: {
                "alloc": self.alloc,
                "Memory": self.alloc,
                "PinnedMemory": PinnedMemory,
                "Device": contextlib.nullcontext,
                "Stream": stream,
                "get_current_stream": self.current_stream,
            },
            cupy.cuda.runtime: {
                "getDeviceCount": device_count,
                "getDevice": lambda: 0,
                "deviceGetAttribute": lambda attribute, device: 48 << 10,  # Shared memory.
                "setDevice": lambda device: None,
                "memcpyAsync": self._memcpy,
                "memsetAsync": self._memset,
                "pointerGetAttributes": attributes,
            },
            lanes: {"_idle_lanes": _afresh(lanes._idle_lanes)},
            backend: {"_state": backend._State(), "_probe": _afresh(backend._probe)},
            faults: {"_poisoned_by": None},
            _dispatch: {
                "_gpu_min_bytes": None,
                "size_variable": _afresh(_dispatch.size_variable),
            },
        }.items():
            for name, replacement in replacements.items():
                monkeypatch.setattr(owner, name, replacement)


def forget_gpu():
    """Drop whatever was learned about a GPU or bound to one."""
    from tilecast_kernels.cuda import device

    for cached in (
        device._compile,
        conversion.conversion_for,
        conversion._executable_for_views,
    ):
        cached.cache_clear()
