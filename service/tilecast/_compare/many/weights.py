"""A quantised checkpoint's weight, as the float32 tensor that it stands for."""

from tilecast._buffers import Array
from tilecast._checkpoints.quantized.decoding import real_values
from tilecast._checkpoints.quantized.weights import Weight
from tilecast._compare.sources import Source
from tilecast._formats.record import Tensor
from tilecast._planner.transfer import Descriptor
from tilecast._shapes import product


class WeightSource(Source):
    def __init__(self, weight: Weight) -> None:
        self._weight = weight
        self.path = weight.path
        nbytes = 4 * product(weight.shape)
        self.tensor = Tensor(weight.name, weight.tensor.index, 0, nbytes, "float32", weight.shape)

    def read(self, stored: Descriptor) -> tuple[Array, bool]:
        return real_values(self._weight, "float32"), False
