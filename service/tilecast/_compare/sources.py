"""Where a compared tensor's stored values come from: a file, or a caller's array."""

import abc
import contextlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tilecast._buffers import Array
from tilecast._compare.values import Values
from tilecast._files import disk
from tilecast._files.opening import TensorFile
from tilecast._files.reading import Scratch
from tilecast._files.tensor import naming, read_source
from tilecast._formats import npy
from tilecast._formats.record import NpyTensor, Tensor
from tilecast._planner.transfer import Descriptor
from tilecast_kernels.dtypes import DTYPES

_READ_WHOLE_BELOW = 1 << 20  # Bytes.


class Source(abc.ABC):
    tensor: Tensor  # What is recorded of it.
    path: Path | None = None

    @abc.abstractmethod
    def read(self, stored: Descriptor) -> tuple[Array, bool]:
        """What a conversion from `stored` takes, and whether that is raw bytes."""

    def values(self, stored: Descriptor) -> Values:
        """For a tensor of whole bytes that needs no conversion."""
        dtype = DTYPES[stored.dtype]
        flat = np.ascontiguousarray(self.read(stored)[0]).reshape(-1)
        if not flat.dtype.isnative:
            flat = flat.astype(flat.dtype.newbyteorder("="))
        return Values.of(flat.view(dtype.carrier).reshape(stored.shape), dtype)

    @contextlib.contextmanager
    def named(self) -> Iterator[None]:
        """Say in any refusal which file and which tensor it is about."""
        place = contextlib.nullcontext() if self.path is None else disk.accessing(self.path, "read")
        with place, naming(self.tensor):
            yield


class FileSource(Source):
    def __init__(self, file: TensorFile, tensor: Tensor) -> None:
        self.file = file
        self.tensor = tensor
        self.path = file.path

    def read(self, stored: Descriptor) -> tuple[Array, bool]:
        return read_source(self.tensor, self.file.data, stored)

    def values(self, stored: Descriptor) -> Values:
        tensor, data, dtype = self.tensor, self.file.data, DTYPES[stored.dtype]
        header = tensor.header if isinstance(tensor, NpyTensor) else None
        is_rearranged = header is not None and (header.fortran_order or header.big_endian)
        # A compressed member can only be read from its start.
        if is_rearranged or tensor.nbytes < _READ_WHOLE_BELOW or self.file.kind == "npz":
            return super().values(stored)

        def band(start: int, stop: int, scratch: Scratch) -> Array:
            first, nbytes = tensor.start + start * dtype.itemsize, (stop - start) * dtype.itemsize
            return data.read(first, nbytes, scratch).view(dtype.carrier)

        return Values(stored.shape, dtype, band)


class ArraySource(Source):
    """An array says of itself what the header of a `.npy` would."""

    def __init__(self, array: Array) -> None:
        self._array = array
        dtype = array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")
        header = npy.Header(array.shape, dtype, fortran_order=False, big_endian=False, size=0)
        self.tensor = NpyTensor("", None, 0, array.nbytes, dtype.name, array.shape, header=header)

    def read(self, stored: Descriptor) -> tuple[Array, bool]:
        return self._array, False
