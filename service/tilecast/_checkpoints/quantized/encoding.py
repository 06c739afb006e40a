"""The work that quantises one weight, a band of rows at a time."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tilecast._buffers import Array
from tilecast._checkpoints.bench import Bench, as_value
from tilecast._checkpoints.quantized.decoding import Band, Decoder, decoder_for
from tilecast._checkpoints.quantized.refusals import unquantizable
from tilecast._checkpoints.quantized.targets import Target
from tilecast._checkpoints.quantized.weights import Weight, codes_per_element
from tilecast._checkpoints.quantized.works import new_tensor
from tilecast._checkpoints.work import Chore, Site, Tally
from tilecast._engine.values import Operands, Value
from tilecast._errors import TilecastError, quote
from tilecast._files.reading import FileReader
from tilecast._formats.record import Tensor
from tilecast._quantization import planning
from tilecast._quantization.quantize import largest_magnitude, one_scale
from tilecast._quantization.schemes import Scheme
from tilecast_kernels.arithmetic import ceil_div
from tilecast_kernels.casts.policy import Role
from tilecast_kernels.dtypes import DTYPES

_FLOAT32 = DTYPES["float32"]
_NIBBLES_IN_A_WORD = 8
_SAFE_SUMS = 1e-20, 1e30  # Outside these, squares may have left the range of float32.


class Family:
    """Weights that share a scale for the whole tensor. They may lie in any shards."""

    def __init__(self, weights: Sequence[Weight]) -> None:
        self.weights = weights
        self._largest: float | None = None

    def largest_magnitude(self, bench: Bench) -> float:
        if self._largest is None:
            self._largest = max(_largest_magnitude(weight, bench) for weight in self.weights)
        return self._largest


def _largest_magnitude(weight: Weight, bench: Bench) -> float:
    largest = 0.0
    with weight.stored.blamed():
        decoder = decoder_for(weight, bench)
        dtype = decoder.exact_dtype
        for band in decoder.bands():
            found = largest_magnitude(decoder.decode(band, dtype), DTYPES[dtype], bench.backend)
            if math.isnan(found):
                raise _not_finite(weight)
            largest = max(largest, found)
    return largest


class _Coded(NamedTuple):
    """A band as the library gives it."""

    codes: Array
    operands: dict[Role, Value]


class Quantizing(NamedTuple):
    weight: Weight
    target: Target
    family: Family

    @property
    def inputs(self) -> list[FileReader]:
        return [data for weight in self.family.weights for data in weight.inputs]

    @property
    def recipe(self) -> str:
        sources = [weight.recipe for weight in (self.weight, *self.family.weights)]
        return repr((self.target.scheme.text, sources))

    @property
    def results(self) -> list[Tensor]:
        return list(self._tensors().values())

    def _tensors(self) -> dict[str, Tensor]:
        """By the field of the convention that names each."""
        scheme, convention = self.target.scheme, self.target.convention
        rows, columns = self.weight.shape
        bands, groups = planning.groups_of(scheme.block, (rows, columns), None, _FLOAT32).counts
        scale_dtype = "uint8" if scheme.scale_dtype.kind == "exponent" else scheme.scale_dtype.name
        elements = ceil_div(columns, codes_per_element(convention))
        kinds = {
            "codes": (convention.stored_as, (rows, elements)),
            "scale": (scale_dtype, (bands, groups) if scheme.block else (1,)),
        }
        if scheme.has_zero_point:
            kinds["zero_point"] = "int32", (ceil_div(rows, _NIBBLES_IN_A_WORD), groups)
        if scheme.global_scale:
            kinds["global_scale"] = "float32", (1,)
        if convention.shape:
            kinds["shape"] = "int64", (2,)
        return {
            field: new_tensor(self.weight.name + getattr(convention, field), *kind)
            for field, kind in kinds.items()
        }

    def chores(self, site: Site) -> Iterator[Chore]:
        scheme, tensors = self.target.scheme, self._tensors()

        def put(field: str, row: int, array: Array) -> None:
            tensor = tensors[field]
            offset = row * tensor.nbytes // (tensor.shape or (1,))[0]
            site.put(site.starts[tensor.name] + offset, array.reshape(-1).view(np.uint8))

        shared = self._shared_scale(site.bench)
        for role, value in shared.items():
            put("scale" if role == "dst_scale" else "global_scale", 0, value.bits)
        if "shape" in tensors:
            put("shape", 0, np.array(self.weight.shape, np.int64))

        def write(decoder: Decoder, band: Band) -> Tally:
            bench, dtype = site.bench, decoder.exact_dtype
            with self.weight.stored.blamed():
                values = decoder.decode(band, dtype)
                coded = _quantize(values, dtype, scheme, shared, bench)
                tally = _measure(values, dtype, coded, scheme, bench)
                if not math.isfinite(tally.part):
                    raise _not_finite(self.weight)
            put("codes", band.start, self._stored_codes(coded.codes, bench))
            if scheme.block:
                put("scale", band.start // scheme.block[0], coded.operands["dst_scale"].bits)
            if points := coded.operands.get("early_zero_point"):
                words = _zero_points_in_words(points.bits.view(np.int8), bench)
                put("zero_point", band.start // _NIBBLES_IN_A_WORD, words)
            return tally

        with self.weight.stored.blamed():
            decoder = decoder_for(self.weight, site.bench)
        rows_together = _NIBBLES_IN_A_WORD if scheme.has_zero_point else (*scheme.block, 1)[0]
        for band in decoder.bands(rows_together):
            yield functools.partial(write, decoder, band)

    def _shared_scale(self, bench: Bench) -> dict[Role, Value]:
        """What the scheme finds for the whole tensor, from a tensor of its largest magnitude."""
        scheme = self.target.scheme
        if scheme.block and not scheme.global_scale:
            return {}
        extreme = np.array([[self.family.largest_magnitude(bench)]], np.float32)
        if not scheme.global_scale:
            return _quantize(extreme, "float32", scheme, {}, bench).operands
        scale = one_scale(scheme.global_scale.rule, extreme, _FLOAT32, bench.backend)
        return {scheme.global_scale.role: as_value(np.array(scale, np.float32), "float32")}

    def _stored_codes(self, codes: Array, bench: Bench) -> Array:
        convention, columns = self.target.convention, self.weight.shape[1]
        if not convention.code_offset:
            return codes
        words = bench.take("words", (len(codes), ceil_div(columns, _NIBBLES_IN_A_WORD)), "int32")
        words[:, -1] = 0  # The last may have room left.
        bench.convert(
            codes,
            src_dtype="int4_x2",
            src_shape=(len(codes), columns),
            dst_zero_point=convention.code_offset,
            dst_dtype="uint4_x2",
            out=words.view(np.uint8)[:, : codes.shape[1]],
        )
        return words


def _quantize(
    values: Array, dtype: str, scheme: Scheme, shared: dict[Role, Value], bench: Bench
) -> _Coded:
    conversion, groups = planning.quantizing(scheme, values.shape, DTYPES[dtype], None, None)
    storage = conversion.transfer.dst_storage
    codes = bench.take("result", storage.array_shape, "uint8").view(storage.dtype.carrier)
    if scale := shared.get("dst_scale"):
        bench.convert(values, codes, src_dtype=dtype, dst_scale=scale, dst_dtype=scheme.dtype.name)
        return _Coded(codes, shared)
    operands = {
        role: shared.get(role) or Value(np.empty(groups.stored_shape, own.raw), own)
        for role, own in conversion.transfer.cast.terms
    }
    return _Coded(bench.run(conversion, values, Operands(operands), codes), operands)


def _zero_points_in_words(points: Array, bench: Bench) -> Array:
    """Unsigned, with those of eight rows in a word."""
    rows, groups = points.shape
    padded = np.zeros((ceil_div(rows, _NIBBLES_IN_A_WORD), _NIBBLES_IN_A_WORD, groups), np.uint8)
    unsigned = padded.reshape(-1, groups)[:rows]
    bench.convert(
        points, unsigned, dst_zero_point=-DTYPES["int4"].integer_range[0], dst_dtype="uint8"
    )
    return bench.convert(padded, src_format="abc", dst_format="acb", dst_dtype="uint4_x2")


def _measure(values: Array, dtype: str, coded: _Coded, scheme: Scheme, bench: Bench) -> Tally:
    """The sums of the squares of the errors, and of the values."""
    operands: dict[str, Any] = {
        "src_scale": coded.operands["dst_scale"],
        "src_zero_point": coded.operands.get("early_zero_point"),
        "scale_block": scheme.block or None,
    }
    if scheme.global_scale:
        scale, divisor = operands["src_scale"], coded.operands[scheme.global_scale.role]
        operands["src_scale"] = bench.convert(
            scale.bits, src_dtype=scale.dtype.name, dst_scale=divisor, dst_dtype="float32"
        )
    errors = bench.convert(
        coded.codes,
        bench.take("errors", values.shape, "float32"),
        src_dtype=planning.values_dtype(scheme).name,
        src_shape=values.shape,
        dst_dtype="float32",
        **operands,
    )
    if dtype != "float32":
        wide = bench.take("wide", values.shape, "float32")
        values = bench.convert(values, wide, src_dtype=dtype, dst_dtype="float32")
    with np.errstate(all="ignore"):
        errors -= values
        return Tally(_sum_of_squares(errors), _sum_of_squares(values))


def _sum_of_squares(array: Array) -> float:
    total = float(np.einsum("ij,ij->i", array, array).sum(dtype=np.float64))
    if _SAFE_SUMS[0] < total < _SAFE_SUMS[1]:
        return total
    return float(np.einsum("ij,ij", array, array, dtype=np.float64))


def _not_finite(weight: Weight) -> TilecastError:
    return unquantizable(
        "invalid_file",
        f"{quote(weight.name)} has a NaN, an infinity or a value too large for its scale's dtype.",
        f"Check the checkpoint, or leave this weight unquantised with --exclude {weight.name}.",
        place="values",
    )
