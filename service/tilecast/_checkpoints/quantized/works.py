"""The works that make a plain tensor of a checkpoint."""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tilecast._checkpoints.quantized.decoding import Band, Decoder, decoder_for
from tilecast._checkpoints.quantized.weights import Weight
from tilecast._checkpoints.work import Chore, Site
from tilecast._errors import TilecastError, quote
from tilecast._files.reading import FileReader
from tilecast._formats.record import Tensor
from tilecast._shapes import Shape
from tilecast_kernels.dtypes import DTYPES

_SLICE = 1 << 21


def new_tensor(name: str, dtype: str, shape: Shape) -> Tensor:
    return Tensor(name, None, 0, math.prod(shape) * DTYPES[dtype].itemsize, dtype, shape)


class Copied(NamedTuple):
    weight: Weight

    @property
    def inputs(self) -> list[FileReader]:
        return self.weight.inputs

    @property
    def results(self) -> list[Tensor]:
        return [self.weight.tensor]

    @property
    def recipe(self) -> str:
        return self.weight.recipe

    def chores(self, site: Site) -> Iterator[Chore]:
        for offset in range(0, self.weight.tensor.nbytes, _SLICE):
            yield functools.partial(self._copy, site, offset)

    def _copy(self, site: Site, offset: int) -> None:
        data, tensor = self.weight.stored
        nbytes = min(_SLICE, tensor.nbytes - offset)
        chunk = data.read(tensor.start + offset, nbytes, site.bench.scratch["values"])
        site.put(site.starts[tensor.name] + offset, chunk)


class Dequantized(NamedTuple):
    weight: Weight
    dtype: str

    @property
    def inputs(self) -> list[FileReader]:
        return self.weight.inputs

    @property
    def results(self) -> list[Tensor]:
        return [new_tensor(self.weight.name, self.dtype, self.weight.shape)]

    @property
    def recipe(self) -> str:
        return self.weight.recipe

    def chores(self, site: Site) -> Iterator[Chore]:
        with self.weight.stored.blamed():
            decoder = decoder_for(self.weight, site.bench)
        for band in decoder.bands():
            yield functools.partial(self._write, site, decoder, band)

    def _write(self, site: Site, decoder: Decoder, band: Band) -> None:
        with self.weight.stored.blamed():
            try:
                values = decoder.decode(band, self.dtype)
            except TilecastError as error:
                if error.code != "cast_overflow":
                    raise
                raise self._too_large(error) from error
        offset = decoder.first_value(band) * values.itemsize
        site.put(site.starts[self.weight.name] + offset, values.reshape(-1).view(np.uint8))

    def _too_large(self, cause: TilecastError) -> TilecastError:
        """The cause counts only one band's values."""
        return TilecastError(
            "cast_overflow",
            f"{quote(self.weight.name)} has values that do not fit in {self.dtype}.",
            component="checkpoint",
            operation="dequantise",
            hint="Use bfloat16 or float32.",
            count=None,
            first_index=None,
        )
