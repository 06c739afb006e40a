"""Where a thread works on one band of rows after another."""

import collections
import math
import threading
from typing import Any, cast

import numpy as np

from tilecast._arrays import CarrierArrays
from tilecast._buffers import Array
from tilecast._engine.conversion import Conversion, conversion_for_array
from tilecast._engine.run import execute, using_threads
from tilecast._engine.values import Operands, Value, check_values, read_arguments
from tilecast._files.reading import Scratch
from tilecast._shapes import Shape
from tilecast_kernels.dtypes import DTYPES


class Bench(threading.local):
    """Arrays are of their dtypes' carriers, since ml_dtypes can take a second to load."""

    def __init__(self, backend: str, threads: int | None = None) -> None:
        """`threads` is the most that one conversion may use."""
        self.backend, self._threads = backend, threads
        self.scratch: dict[str, Scratch] = collections.defaultdict(Scratch)

    def take(self, purpose: str, shape: Shape, dtype: str) -> Array:
        """Good until this thread names the same purpose again."""
        memory = self.scratch[purpose].take(math.prod(shape) * DTYPES[dtype].itemsize)
        return memory.view(DTYPES[dtype].carrier).reshape(shape)

    def convert(self, array: Array, out: Array | None = None, **parameters: Any) -> Array:
        """`tilecast.transform`."""
        request, values = read_arguments(parameters)
        conversion = conversion_for_array(request, array.shape, array.dtype)
        return self.run(conversion, array, check_values(conversion.transfer, values), out)

    def run(
        self, conversion: Conversion, array: Array, operands: Operands, out: Array | None
    ) -> Array:
        with using_threads(self._threads):
            done = execute(conversion, array, out, self.backend, CarrierArrays(), operands=operands)
        return cast(Array, done[0])

    def reorder(self, array: Array, axes: str) -> Array:
        """Move the bits, so that the axes a, b, c... come in this order."""
        bits = array.view(f"u{array.itemsize}")
        moved = self.convert(bits, src_format="".join(sorted(axes)), dst_format=axes)
        return np.ndarray(moved.shape, array.dtype, moved)


def as_value(array: Array, dtype: str) -> Value:
    """A scale whose array only carries its bits."""
    return Value(np.asarray(array, order="C").view(DTYPES[dtype].raw), DTYPES[dtype])
