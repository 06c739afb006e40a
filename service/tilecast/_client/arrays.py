"""Callers' arrays on their way to a server and back. They are copied only where they must be."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from tilecast._arrays import Arrays
from tilecast._buffers import Array, Bytes
from tilecast._client.reply import Reply
from tilecast._engine.buffers import check_out, copy_into
from tilecast._engine.run import out_of_memory
from tilecast._formats import npy
from tilecast._shapes import Shape
from tilecast_kernels.dtypes import DType


def on_host(array: Any) -> Array:
    host: Array = array if isinstance(array, np.ndarray) else array.get()
    return host


def bytes_of(array: Array) -> memoryview:
    """Little-endian, and in C's order."""
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="), order="C")
    return array.ravel().view(np.uint8).data


def as_npy(array: Array, dtype: DType) -> list[Bytes]:
    is_fortran = array.flags.f_contiguous and not array.flags.c_contiguous
    header = npy.header_for(array.shape, dtype, fortran_order=is_fortran)
    return [header, bytes_of(array.T if is_fortran else array)]


class Landing:
    """Where a result arrives: in `out` itself, unless that has gaps or is on a GPU."""

    def __init__(
        self,
        arrays: Arrays,
        shape: Shape,
        dtype: DType,
        out: Any = None,
        inputs: Iterable[Any] = (),
    ) -> None:
        self.shape, self.dtype, self._arrays = shape, dtype, arrays
        try:
            if out is None:
                out = arrays.empty(shape, dtype)
                view = out if type(out) is np.ndarray else arrays.view(out, "out")
            else:
                view = check_out(out, inputs, shape, dtype, arrays)
            is_direct = view.flags.c_contiguous and not arrays.on_gpu
            self._host = view if is_direct else np.empty(shape, view.dtype)
        except MemoryError as error:
            raise out_of_memory(shape) from error
        self._out, self._view = out, view
        self.memory = bytes_of(self._host)

    def read_npy(self, reply: Reply) -> None:
        reply.expect(npy.header_for(self.shape, self.dtype))
        reply.read_into(self.memory)
        reply.expect_end()

    def result(self) -> Any:
        """Once `memory` is filled."""
        if self._host is not self._view:
            with self._arrays.current():
                copy_into(self._view, self._arrays.module.asarray(self._host))
        return self._out
