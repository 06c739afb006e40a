"""Callers' arrays at the border: NumPy, CuPy and torch, seen without a copy where possible."""

import contextlib
import sys
from typing import Any, NamedTuple

import numpy as np

from tilecast._dispatch import require
from tilecast._dtypes import parse_dtype
from tilecast._errors import TilecastError, invalid_parameter, quote
from tilecast._shapes import Shape
from tilecast_kernels.dtypes import DType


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
        return np.empty(shape, self.result_dtype(dtype))

    def accepts_out(self, out: Any) -> bool:
        return isinstance(out, np.ndarray)

    def current(self) -> contextlib.AbstractContextManager[object]:
        """Make the caller's device and stream current."""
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
        # Of ml_dtypes' types CuPy has only bfloat16; the others travel as bytes.
        return dtype.numpy if dtype.in_numpy or dtype.itemsize > 1 else dtype.raw

    def accepts_out(self, out: Any) -> bool:
        return isinstance(out, self.module.ndarray) and out.device == self._device

    def current(self) -> contextlib.AbstractContextManager[object]:
        device: contextlib.AbstractContextManager[object] = self.module.cuda.Device(self._device.id)
        return device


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
        return self._torch.empty(shape, dtype=self.result_dtype(dtype), device=self._device)

    def accepts_out(self, out: Any) -> bool:
        return (
            isinstance(out, self._torch.Tensor)
            and out.device == self._device
            and not (out.is_conj() or out.is_neg() or out.requires_grad)
        )

    def current(self) -> contextlib.AbstractContextManager[object]:
        stack = contextlib.ExitStack()
        if self.on_gpu:
            require("cuda")  # Which also imports CuPy.
            cuda = self.module.cuda
            stream = _ForeignStream(self._torch.cuda.current_stream(self._device).cuda_stream)
            stack.enter_context(cuda.Device(self._device.index))
            stack.enter_context(cuda.Stream.from_external(stream))
        return stack


class _ForeignStream(NamedTuple):
    """Speaks the CUDA stream protocol for versions of torch that do not."""

    handle: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle


def _not_an_array(tensor: Any, parameter: str) -> TilecastError:
    return invalid_parameter(
        parameter,
        f"{parameter} is a {quote(type(tensor).__name__)}, which is not a plain array.",
        "Pass a NumPy, CuPy or torch array; for raw bytes, use numpy.frombuffer.",
    )


_NUMPY = Arrays()


def arrays_like(tensor: Any) -> Arrays:
    """A library that has not been imported cannot have made the tensor."""
    if (torch := sys.modules.get("torch")) and isinstance(tensor, torch.Tensor):
        return _TorchTensors(tensor)
    if (cupy := sys.modules.get("cupy")) and isinstance(tensor, cupy.ndarray):
        return _CupyArrays(tensor)
    return _NUMPY
