"""Callers' arrays at the border: NumPy, CuPy and torch, seen without a copy where possible."""

import contextlib
import math
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from tilecast._dispatch import gpu_faults_as_refusals, require
from tilecast._dtypes import parse_dtype
from tilecast._errors import TilecastError, invalid_parameter, quote
from tilecast._shapes import Shape
from tilecast._tracing import why_untraceable
from tilecast_kernels import memory
from tilecast_kernels.dtypes import DType

_CUPY_BFLOAT16_NUMPY = "2.1.2"


class Arrays:
    """NumPy arrays, and whatever NumPy reads as one. Subclasses adapt other libraries."""

    on_gpu = False

    def view(self, tensor: Any, parameter: str) -> Any:
        """A NumPy or CuPy array over the same memory."""
        # `np.ma` would be imported here, which is slow, and which a fork could leave half done.
        masked = getattr(sys.modules.get("numpy.ma"), "MaskedArray", ())
        if isinstance(tensor, (masked, bytes, str)) or tensor is None:
            raise _not_an_array(tensor, parameter)
        try:
            foreign = hasattr(tensor, "__dlpack__") and not hasattr(tensor, "__array__")
            return np.from_dlpack(tensor) if foreign else np.asarray(tensor)
        except (ValueError, TypeError, RuntimeError, BufferError) as error:
            raise _not_an_array(tensor, parameter) from error

    def dtype_of(self, tensor: Any, view: Any) -> np.dtype[Any]:
        dtype: np.dtype[Any] = view.dtype
        return dtype

    def result_dtype(self, dtype: DType) -> Any:
        return dtype.numpy

    def empty(self, shape: Shape, dtype: DType) -> Any:
        nbytes = math.prod(shape) * dtype.itemsize
        if not memory.is_reused(nbytes):
            return np.empty(shape, self.result_dtype(dtype))
        return memory.allocate(nbytes).view(self.result_dtype(dtype)).reshape(shape)

    def accepts_out(self, out: Any) -> bool:
        return isinstance(out, np.ndarray)

    def will_write(self, out: Any) -> None:
        """Tell the library that the caller's `out` is about to change."""

    def current(self) -> contextlib.AbstractContextManager[object]:
        """Make the caller's device and stream current. All that touches a GPU belongs inside."""
        return contextlib.nullcontext()

    @property
    def module(self) -> Any:
        return sys.modules["cupy"] if self.on_gpu else np


class CarrierArrays(Arrays):
    """NumPy arrays whose values nobody looks at."""

    def result_dtype(self, dtype: DType) -> Any:
        return dtype.carrier


class _CupyArrays(Arrays):
    on_gpu = True

    def __init__(self, array: Any) -> None:
        self._device = array.device

    def view(self, tensor: Any, parameter: str) -> Any:
        # A kernel that touched such an array would take the whole CUDA context down.
        if tensor.data.ptr % tensor.dtype.alignment:
            raise invalid_parameter(
                parameter,
                f"{parameter} starts at an address that is not a multiple of its element's size.",
                "Copy the bytes to an array of their own before viewing them as this dtype.",
            )
        return tensor

    def empty(self, shape: Shape, dtype: DType) -> Any:
        return self.module.empty(shape, self.result_dtype(dtype))

    def result_dtype(self, dtype: DType) -> Any:
        if dtype.name == "bfloat16" and np.lib.NumpyVersion(np.__version__) < _CUPY_BFLOAT16_NUMPY:
            raise TilecastError(
                "backend_unavailable",
                f"CuPy has no bfloat16 with NumPy {np.__version__}.",
                component="cuda",
                hint=f"Install NumPy {_CUPY_BFLOAT16_NUMPY} or later.",
            )
        # Of ml_dtypes' types CuPy has only bfloat16; the others travel as bytes.
        return dtype.numpy if dtype.in_numpy or dtype.itemsize > 1 else dtype.raw

    def accepts_out(self, out: Any) -> bool:
        return isinstance(out, self.module.ndarray) and out.device == self._device

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        with gpu_faults_as_refusals(), self.module.cuda.Device(self._device.id):
            yield


class _TorchTensors(Arrays):
    def __init__(self, tensor: Any) -> None:
        self._torch = sys.modules["torch"]
        self._device = tensor.device
        self.on_gpu = tensor.is_cuda

    def view(self, tensor: Any, parameter: str) -> Any:
        torch = self._torch
        dense = tensor.layout == torch.strided and not (tensor.is_quantized or tensor.is_nested)
        if tensor.device.type not in ("cpu", "cuda") or not dense:
            raise invalid_parameter(
                parameter,
                f"{parameter} is not a dense torch tensor on the CPU or a CUDA device.",
                "Make it one, with .cpu(), .to_dense() or .int_repr().",
            )
        if reason := why_untraceable(tensor):
            raise invalid_parameter(
                parameter,
                f"{parameter} cannot be converted here: {reason}.",
                "Call tilecast before or after the traced function. Only torch.compile can "
                "have the call inside, as a graph break.",
            )
        tensor = tensor.detach().resolve_conj().resolve_neg()
        # DLPack consumers know neither bfloat16 nor float8.
        if tensor.dtype not in (torch.complex64, torch.complex128):
            tensor = tensor.view(getattr(torch, f"int{8 * tensor.element_size()}"))
        return self.module.from_dlpack(tensor)

    def dtype_of(self, tensor: Any, view: Any) -> np.dtype[Any]:
        return parse_dtype(tensor.dtype, "the tensor's dtype").numpy

    def result_dtype(self, dtype: DType) -> Any:
        # torch computes on no type with one 4-bit value to a byte.
        return getattr(self._torch, "uint8" if dtype.bits == 4 else dtype.name, self._torch.uint8)

    def empty(self, shape: Shape, dtype: DType) -> Any:
        nbytes = math.prod(shape) * dtype.itemsize
        if not self.on_gpu and memory.is_reused(nbytes):
            storage = self._torch.from_numpy(memory.allocate(nbytes)).untyped_storage()
            tensor = self._torch.empty(0, dtype=self.result_dtype(dtype), device=self._device)
            return tensor.set_(storage, 0, shape)
        try:
            return self._torch.empty(shape, dtype=self.result_dtype(dtype), device=self._device)
        except RuntimeError as error:
            if self.on_gpu:
                raise
            raise MemoryError(str(error)) from error  # On the CPU, torch has no class for it.

    def accepts_out(self, out: Any) -> bool:
        return (
            isinstance(out, self._torch.Tensor)
            and out.device == self._device
            and not (out.is_conj() or out.is_neg() or out.requires_grad)
        )

    def will_write(self, out: Any) -> None:
        # So that `backward` refuses, as after `copy_`, where it has saved the old values.
        self._torch.autograd.graph.increment_version(out)

    def current(self) -> contextlib.AbstractContextManager[object]:
        return self._on_its_gpu() if self.on_gpu else contextlib.nullcontext()

    @contextlib.contextmanager
    def _on_its_gpu(self) -> Iterator[None]:
        cuda = self._torch.cuda
        # torch keeps a current device of its own. Setting that sets CuPy's too, and unlike
        # CuPy, torch makes no context on an unused GPU when it sets the device back.
        with gpu_faults_as_refusals(), cuda.device(self._device):
            require("cuda")
            from tilecast_kernels.cuda.current import as_guest

            with as_guest(cuda.current_stream(self._device).cuda_stream, self._allocate):
                yield

    def _allocate(self, nbytes: int) -> tuple[int, object]:
        block = self._torch.empty(nbytes, dtype=self._torch.uint8, device=self._device)
        return block.data_ptr(), block


def _not_an_array(tensor: Any, parameter: str) -> TilecastError:
    return invalid_parameter(
        parameter,
        f"{parameter} is a {quote(type(tensor).__name__)}, which is not a plain array.",
        "Pass a NumPy, CuPy or torch array; for raw bytes, use numpy.frombuffer.",
    )


_NUMPY = Arrays()


def _is_from(library: str, kind: str, tensor: Any) -> bool:
    """A library that is not imported, or that another thread is still importing, made nothing."""
    return isinstance(tensor, getattr(sys.modules.get(library), kind, ()))


def arrays_like(tensor: Any) -> Arrays:
    if type(tensor) is np.ndarray:
        return _NUMPY
    if _is_from("torch", "Tensor", tensor):
        return _TorchTensors(tensor)
    if _is_from("cupy", "ndarray", tensor):
        return _CupyArrays(tensor)
    return _NUMPY
