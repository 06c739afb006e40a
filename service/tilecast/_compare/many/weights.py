"""A quantised checkpoint's weight, as the float32 tensor that it stands for."""

import bisect
import threading

import numpy as np

from tilecast._buffers import Array
from tilecast._checkpoints.bench import Bench
from tilecast._checkpoints.quantized.decoding import decoder_for, real_values
from tilecast._checkpoints.quantized.weights import Weight
from tilecast._compare.sources import Source
from tilecast._compare.values import Values
from tilecast._files.reading import Scratch
from tilecast._formats.record import Tensor
from tilecast._planner.transfer import Descriptor
from tilecast._shapes import product
from tilecast_kernels.dtypes import DTYPES

_REAL = np.dtype(np.float32)


class WeightSource(Source):
    def __init__(self, weight: Weight) -> None:
        self._weight = weight
        self.path = weight.path
        nbytes = product(weight.shape) * _REAL.itemsize
        self.tensor = Tensor(weight.name, weight.tensor.index, 0, nbytes, _REAL.name, weight.shape)

    def read(self, stored: Descriptor) -> tuple[Array, bool]:
        return real_values(self._weight, _REAL.name), False

    def values(self, stored: Descriptor) -> Values:
        return Values(stored.shape, DTYPES[_REAL.name], _Decoding(self._weight).run)


class _Decoding:
    """Any run of a weight's values, from the bands of rows that hold it."""

    def __init__(self, weight: Weight) -> None:
        self._decoder = decoder_for(weight, Bench("auto"))
        self._bands = list(self._decoder.bands())
        self._starts = list(map(self._decoder.first_value, self._bands))
        self._latest = threading.local()  # The next run often begins in the same band.

    def run(self, start: int, stop: int, scratch: Scratch) -> Array:
        values = scratch.take((stop - start) * _REAL.itemsize).view(_REAL)
        filled = 0
        while filled < values.size:
            number = bisect.bisect_right(self._starts, start + filled) - 1
            first = start + filled - self._starts[number]
            part = self._decoded(number)[first : first + values.size - filled]
            values[filled : filled + part.size] = part
            filled += part.size
        return values

    def _decoded(self, number: int) -> Array:
        latest = self._latest
        if getattr(latest, "number", None) != number:
            latest.values = self._decoder.decode(self._bands[number], _REAL.name)
            latest.number = number
        return np.reshape(latest.values, -1).view(_REAL)
