"""A weight's real values, a band of rows at a time. The library does all the arithmetic."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tilecast._buffers import Array
from tilecast._checkpoints.bench import Bench, as_value
from tilecast._checkpoints.quantized.conventions import Packing
from tilecast._checkpoints.quantized.weights import Sides, Weight, is_in_words
from tilecast._engine.values import Value
from tilecast._quantization.quantize import largest_magnitude
from tilecast_kernels.arithmetic import ceil_div
from tilecast_kernels.dtypes import DTYPES

_BAND_VALUES = 1 << 20  # So that a band is still in the cache when it is written.
_WORD_BYTES = 4
_SMALL_SCALE = 65504 / 448  # The largest float16 over the largest code.


class Band(NamedTuple):
    """Rows of one matrix of a weight."""

    matrix: int
    start: int
    stop: int

    @property
    def height(self) -> int:
        return self.stop - self.start


class Decoder:
    """It reads a plain weight as it is. Threads may share it."""

    def __init__(self, weight: Weight, bench: Bench) -> None:
        self._weight, self._bench = weight, bench
        *batch, self.rows, self.columns = (1, 1, *weight.shape)
        self._matrices = math.prod(batch) if math.prod(weight.shape) else 0

    def bands(self, multiple: int = 1) -> Iterator[Band]:
        """Each starts at a multiple of this many rows."""
        height = max(1, _BAND_VALUES // max(1, self.columns) // multiple) * multiple
        for matrix in range(self._matrices):
            for start in range(0, self.rows, height):
                yield Band(matrix, start, min(start + height, self.rows))

    def first_value(self, band: Band) -> int:
        """Its place among all the weight's values."""
        return (band.matrix * self.rows + band.start) * self.columns

    @property
    def exact_dtype(self) -> str:
        """The narrowest of which the band's values can be had for quantising with no loss."""
        dtype = self._weight.stored.dtype
        return dtype if dtype in ("float16", "bfloat16") else "float32"

    def decode(self, band: Band, dtype: str, out: Array | None = None) -> Array:
        """With no `out`, the result is good until this thread decodes again."""
        stored, bench, shape = self._weight.stored, self._bench, (band.height, self.columns)
        values = stored.read(self.first_value(band), math.prod(shape), bench.scratch["codes"])
        if out is None and dtype == stored.dtype:
            return values.reshape(shape)
        out = bench.take("values", shape, dtype) if out is None else out
        return bench.convert(
            values.reshape(shape), src_dtype=stored.dtype, dst_dtype=dtype, out=out
        )


class _QuantizedDecoder(Decoder):
    """It holds the side tensors, as [matrices, bands of blocks, groups]."""

    def __init__(self, weight: Weight, sides: Sides, bench: Bench) -> None:
        super().__init__(weight, bench)
        self._sides, self._convention = sides, sides.convention
        self._coded_shape = self.rows, self.columns
        if self._convention.transposes:
            self._coded_shape = self.columns, self.rows
        self._grid = tuple(map(ceil_div, self._coded_shape, sides.block))
        self._words = None
        if self._convention.is_in_columns:  # A band would be scattered all over the file.
            self._words = bench.reorder(weight.stored.read().reshape(weight.stored.shape), "ba")
        self._scale = self._read_scale()
        self._zero_point = self._read_zero_point() if sides.has_zero_points else None
        self._global_scale = self._read_global_scale()
        self._group_index = self._read_group_index()

    def _read_scale(self) -> Array:
        stored = self._sides.scale
        scale = stored.read().reshape(stored.shape)
        if self._convention.is_in_columns:
            scale = self._bench.reorder(scale, "ba")
        return scale.reshape(-1, *self._grid)

    def _read_zero_point(self) -> Array:
        stored, convention = self._sides.zero_point, self._convention
        assert stored
        points, offset = stored.read().reshape(stored.shape), convention.code_offset
        if is_in_words(stored, convention):
            if convention.is_in_columns:
                points = self._bench.reorder(points, "ba")
            points = self._rows_from_words(points.reshape(-1, self._grid[1]))
            points = points.reshape(self._matrices, -1, self._grid[1])[:, : self._grid[0]]
            offset = convention.zero_point_offset
        wide = "int32" if points.itemsize > 1 else "int16"
        points = self._bench.convert(points, src_zero_point=-offset, dst_dtype=wide)
        return points.reshape(-1, *self._grid)

    def _rows_from_words(self, words: Array) -> Array:
        """Each word holds codes of rows that follow one another. A code then takes a byte."""
        dtype = self._convention.dtype
        codes = words.view(np.uint8).reshape(*words.shape, _WORD_BYTES)
        if dtype == "uint4":
            codes = self._bench.convert(codes, src_dtype="uint4_x2", dst_dtype="uint8")
        if self._convention.packing is Packing.WORDS_ALONG_N:
            rows = self._bench.reorder(codes.reshape(*words.shape, 2, 4), "adcb")
        else:
            rows = self._bench.reorder(codes, "acb")
        return rows.reshape(-1, words.shape[1])

    def _read_global_scale(self) -> dict[str, Array]:
        """As the parameter that applies it to the other scales."""
        if (stored := self._sides.global_scale) is None:
            return {}
        value = self._bench.convert(stored.read(), src_dtype=stored.dtype, dst_dtype="float32")
        return {"dst_scale" if self._convention.global_divides else "src_scale": value.reshape(())}

    def _read_group_index(self) -> Array | None:
        """None where the groups are in order."""
        if self._sides.group_index is None:
            return None
        index = self._sides.group_index.read()
        in_order = np.arange(index.size) // self._sides.block[1]
        return None if index[0] == -1 or (index == in_order).all() else index.astype(np.intp)

    @property
    def exact_dtype(self) -> str:
        return "float32"

    def bands(self, multiple: int = 1) -> Iterator[Band]:
        own = self._sides.block[0] if self._grid[0] > 1 else 1
        if self._convention.packing is Packing.WORDS_ALONG_N:
            own = 2 * _WORD_BYTES
        if self._convention.transposes:  # Each row of the result needs every row of the codes.
            own = self.rows
        return super().bands(math.lcm(own, multiple))

    def decode(self, band: Band, dtype: str, out: Array | None = None) -> Array:
        if out is None:
            out = self._bench.take("values", (band.height, self.columns), dtype)
        if self._convention.transposes:
            band = Band(band.matrix, 0, self.columns)
        codes, src_dtype = self._codes(band)
        operands = self._operands(band)
        may_overflow = dtype == "float16" and not self._is_small(operands["src_scale"])
        return self._bench.convert(
            codes,
            src_format="ab",
            dst_format="ba" if self._convention.transposes else "ab",
            src_dtype=src_dtype,
            src_shape=(band.height, self._coded_shape[1]),
            dst_dtype=dtype,
            overflow="error" if may_overflow else "default",
            out=out,
            **operands,
        )

    def _is_small(self, scale: Value) -> bool:
        """Whether no code can take it past float16, which spares a look at every value."""
        wide = self._bench.convert(scale.bits, src_dtype=scale.dtype.name, dst_dtype="float32")
        return largest_magnitude(wide, DTYPES["float32"], self._bench.backend) <= _SMALL_SCALE

    def _codes(self, band: Band) -> tuple[Array, str]:
        """Rows of bytes, and what they hold."""
        dtype, stored = DTYPES[self._convention.dtype], self._weight.stored
        rows, columns = self._coded_shape
        if self._words is None:
            per_row = math.prod(stored.shape) // (self._matrices * rows)
            first = (band.matrix * rows + band.start) * per_row
            codes = stored.read(first, band.height * per_row, self._bench.scratch["codes"])
        elif self._convention.packing is Packing.WORDS_ALONG_K:
            codes = self._words[band.start : band.stop]
        else:
            each = 2 * _WORD_BYTES
            words = self._words[band.start // each : band.stop // each]
            return self._rows_from_words(words), "uint8"
        codes = codes.view(np.uint8).reshape(band.height, -1)
        codes = codes[:, : ceil_div(columns * dtype.bits, 8)]  # The last word may have room left.
        if dtype.bits == 4:
            return codes, f"{dtype.name}_x2"
        return codes.view(dtype.carrier), dtype.name

    def _operands(self, band: Band) -> dict[str, Any]:
        height, width = self._sides.block
        blocks = slice(band.start // height, ceil_div(band.stop, height))

        def of_band(side: Array) -> Array:
            part: Array = side[band.matrix if len(side) > 1 else 0, blocks]
            return part if self._group_index is None else part.take(self._group_index, axis=1)

        scale, dtype = of_band(self._scale), self._sides.scale.dtype
        dtype = "float8_e8m0fnu" if dtype == "uint8" else dtype
        if self._global_scale:
            scale = self._bench.convert(
                scale, src_dtype=dtype, dst_dtype="float32", **self._global_scale
            )
            dtype = "float32"
        zero_point = self._convention.code_offset or None
        return {
            "src_scale": as_value(scale, dtype),
            "src_zero_point": zero_point if self._zero_point is None else of_band(self._zero_point),
            "scale_block": (min(height, band.height), width if self._group_index is None else 1),
        }


def decoder_for(weight: Weight, bench: Bench) -> Decoder:
    if weight.sides is None or not math.prod(weight.shape):
        return Decoder(weight, bench)
    return _QuantizedDecoder(weight, weight.sides, bench)


def real_values(weight: Weight, dtype: str) -> Array:
    """The whole weight, as an array of the dtype's carrier."""
    values = np.empty(math.prod(weight.shape), DTYPES[dtype].carrier)
    with weight.stored.blamed():
        decoder = decoder_for(weight, Bench("auto"))
        for band in decoder.bands():
            rows = values[decoder.first_value(band) :][: band.height * decoder.columns]
            decoder.decode(band, dtype, rows.reshape(band.height, decoder.columns))
    return values.reshape(weight.shape)
