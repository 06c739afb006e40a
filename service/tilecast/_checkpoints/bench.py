"""Where a thread works on one band of rows after another."""

import collections
import math
import threading
from typing import Any

from tilecast._arrays import CarrierArrays
from tilecast._buffers import Array
from tilecast._engine.conversion import conversion_for_array
from tilecast._engine.run import execute
from tilecast._files.reading import Scratch
from tilecast._planner.request import make_request
from tilecast._shapes import Shape
from tilecast_kernels.dtypes import DTYPES


class Bench(threading.local):
    """Arrays are of their dtypes' carriers, since ml_dtypes can take a second to load."""

    def __init__(self, backend: str) -> None:
        self.backend = backend
        self.scratch: dict[str, Scratch] = collections.defaultdict(Scratch)

    def take(self, purpose: str, shape: Shape, dtype: str) -> Array:
        """Good until this thread names the same purpose again."""
        memory = self.scratch[purpose].take(math.prod(shape) * DTYPES[dtype].itemsize)
        return memory.view(DTYPES[dtype].carrier).reshape(shape)

    def convert(self, array: Array, *formats: str, out: Array | None = None, **more: Any) -> Array:
        """`tilecast.transform`."""
        conversion = conversion_for_array(make_request(*formats, **more), array.shape, array.dtype)
        result: Array = execute(conversion, array, out, self.backend, CarrierArrays())[0]
        return result
