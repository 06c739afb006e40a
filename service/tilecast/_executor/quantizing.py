"""Quantising and dequantising, as pieces of work."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tilecast._arrays import arrays_like
from tilecast._dispatch import Outcome
from tilecast._engine.conversion import Conversion, conversion_for
from tilecast._engine.values import Operands, Value, ValuesLike
from tilecast._executor.buffers import Buffer
from tilecast._executor.work import Convert, Held, Work
from tilecast._formats import quantized
from tilecast._planner.request import GivenValue, value_dtype
from tilecast._quantization import planning
from tilecast._quantization.dequantize import check_codes, plan_dequantize
from tilecast._quantization.quantize import given_global_scale, quantize_into, weights_dtype
from tilecast._quantization.quantized import Quantized
from tilecast._quantization.schemes import Scheme
from tilecast_kernels.dtypes import DType


class Quantize(Work):
    """`source` says what the source holds. The target is the arrays that follow `header`."""

    def __init__(
        self,
        source: Conversion,
        held: Held | None,
        scheme: Scheme,
        *,
        dst_format: str | None,
        scale_format: str | None,
        global_scale: ValuesLike,
    ) -> None:
        shape = source.src.logical_shape
        planning.check_rank(shape, 2)
        dtype = weights_dtype(value_dtype(source.transfer.src_dtype), "src_dtype")
        plain = planning.with_named_axes(None, len(shape), "src_format")
        to_weights = source.request._replace(
            src_format=source.src.format, dst_format=plain, dst_dtype=dtype.name
        )
        self._reading = Convert(conversion_for(to_weights), held)
        self._weights = Held(shape, dtype.numpy)
        self._is_as_sent = _holds_weights(source, held, dtype)
        self._held = held
        self.src_nbytes = self._reading.src_nbytes

        self._scheme = scheme
        self._global_scale = given_global_scale(global_scale, scheme)
        self._conversion, groups = planning.quantizing(
            scheme, shape, dtype, dst_format, scale_format
        )
        self.warnings = self._conversion.warnings
        transfer = self._conversion.transfer
        self._arrays = {
            quantized.name_of(role): (groups.shape_of(role), each)
            for role, each in transfer.cast.terms
        }
        self._arrays["values"] = transfer.dst_storage.array_shape, transfer.dst_storage.dtype
        values_format = planning.format_of(self._conversion, dst_format)
        record = quantized.Record(scheme.text, shape, values_format, groups.format)
        self.header, self._entries = quantized.lay_out(record, self._arrays)
        self.dst_nbytes = sum(entry.nbytes for entry in self._entries.values())

    def scratch_nbytes(self, source_start: int, target_start: int) -> int:
        nbytes = self._conversion.scratch_nbytes
        if self._is_as_sent:
            return nbytes + (self._held.read_nbytes if self._held else 0)
        return nbytes + self._weights.nbytes + self._reading.scratch_nbytes(source_start, 0)

    def run(self, sources: Sequence[Buffer], target: Buffer, backend: str) -> Outcome:
        if self._is_as_sent:
            array = (self._held or self._weights).array_in(sources[0]).view(self._weights.dtype)
        else:
            buffer = np.empty(self._weights.nbytes, np.uint8)
            self._reading.run(sources, buffer, backend)
            array = self._weights.array_in(buffer)
        results = {
            name: np.ndarray(shape, dtype.numpy, target, self._entries[name].start)
            for name, (shape, dtype) in self._arrays.items()
        }
        scales = {
            role: Value(results[quantized.name_of(role)].view(dtype.raw), dtype)
            for role, dtype in self._conversion.transfer.cast.terms
        }
        return quantize_into(
            self._conversion,
            self._scheme,
            array,
            results["values"],
            scales,
            self._global_scale,
            backend,
            arrays_like(array),
        )[1]


class Dequantize(Convert):
    """Only the shapes and dtypes of `q` count. Its arrays come as sources, in `names`' order."""

    def __init__(
        self, q: Quantized, dst_dtype: str, dst_format: str | None, *, raw_target: bool
    ) -> None:
        conversion, operands = plan_dequantize(q, dst_dtype, dst_format)
        carried = [
            GivenValue(role, value.dtype.name, value.bits.shape)
            for role, value in operands.values.items()
        ]
        self._q, self._codes = q, Held(q.values.shape, q.values.dtype)
        super().__init__(conversion, self._codes, raw_target=raw_target, carried=carried)
        self.warnings = (*self.warnings, *operands.warnings)
        self.names = ("values", *(quantized.name_of(value.role) for value in carried))

    def _operands_in(self, sources: Sequence[Buffer]) -> Operands:
        operands = Operands(self._with_carried(sources[1:]))
        q = replace(self._q, values=self._codes.array_in(sources[0]))
        self.warnings = (*self.warnings, *check_codes(q, self.conversion, operands))
        return operands


def _holds_weights(source: Conversion, held: Held | None, dtype: DType) -> bool:
    """Whether the source is already a plain array that scales can be found from."""
    end = source.src
    if (end.format, end.dtype, source.request.src_offset) != ("ND", dtype.name, None):
        return False
    return held is None or (held.shape == end.shape and held.dtype.itemsize == dtype.itemsize)
