"""As much of torch on CUDA as tilecast touches, over the fake GPU, with torch's own checks."""

import contextlib
import types

import numpy as np

from tests.cuda.fake_gpu import Stream


class OutOfMemoryError(RuntimeError):
    pass


class Tensor:
    is_cuda, layout = True, "strided"
    is_quantized = is_nested = requires_grad = False

    def __init__(self, array, device):
        self.array, self.device = array, device
        self.shape, self.dtype = array.shape, array.dtype

    def _itself(self):
        return self

    detach = resolve_conj = resolve_neg = untyped_storage = _itself

    def is_conj(self):
        return False

    is_neg = is_conj

    def __getitem__(self, index):
        return Tensor(self.array[index], self.device)

    def view(self, dtype):
        return Tensor(self.array.view(dtype), self.device)

    def element_size(self):
        return self.array.itemsize

    def data_ptr(self):
        return self.array.data.ptr


class FakeTorch:
    """Its tensors are on the second GPU, and the first is current."""

    Tensor, strided = Tensor, "strided"
    device = types.SimpleNamespace(type="cuda", index=1)
    jit = types.SimpleNamespace(is_tracing=lambda: False)
    autograd = types.SimpleNamespace(graph=types.SimpleNamespace(increment_version=lambda _: None))

    def __init__(self, gpu):
        self._gpu, self.stream = gpu, Stream(gpu)
        self.current_device, self.allocated, self.is_full = 0, [], False
        self.cuda = types.SimpleNamespace(
            OutOfMemoryError=OutOfMemoryError,
            device=self._on_device,
            current_stream=lambda device: types.SimpleNamespace(cuda_stream=self.stream.ptr),
        )
        for name in ("uint8", "int8", "int16", "int32", "float32", "complex64", "complex128"):
            setattr(self, name, np.dtype(name))

    @contextlib.contextmanager
    def _on_device(self, device):
        previous, self.current_device = self.current_device, device.index
        try:
            yield
        finally:
            self.current_device = previous

    def tensor(self, array):
        return Tensor(self._gpu.put(array), self.device)

    def empty(self, shape, dtype, device):
        if self.is_full:
            raise OutOfMemoryError("CUDA out of memory.")
        memory = self._gpu.own_memory(int(np.prod(shape)) * dtype.itemsize)
        self.allocated.append(memory.mem.size)
        return Tensor(self._gpu.cupy.ndarray(shape, dtype, memory), device)

    def export(self, tensor):
        """What `cupy.from_dlpack` gives: an array that knows nothing of the memory's owner."""
        if tensor.device.index != self.current_device:
            raise BufferError("Can't export tensors on a different CUDA device index.")
        cupy, array = self._gpu.cupy, tensor.array
        memory = cupy.cuda.UnownedMemory(array.data.ptr, array.nbytes, array, 0)
        pointer = cupy.cuda.MemoryPointer(memory, 0)
        return cupy.ndarray(array.shape, array.dtype, pointer, array.strides)
