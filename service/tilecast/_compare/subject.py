"""One of the two tensors of a comparison, with what is known of it so far."""

import contextlib
import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tilecast._arrays import CarrierArrays
from tilecast._ascend.dump import DumpTensor
from tilecast._compare.golden_errors import misdescribed
from tilecast._compare.measures import Tolerance
from tilecast._compare.parameters import PREFIXES, Description, Role
from tilecast._compare.sources import FileSource, Source
from tilecast._compare.standard import one_step
from tilecast._compare.values import Values
from tilecast._dtypes import parse_dtype, stored_dtype
from tilecast._engine.conversion import Conversion, conversion_for
from tilecast._engine.run import execute
from tilecast._errors import TilecastError
from tilecast._files.tensor import plan_for_tensor
from tilecast._formats.record import NpyTensor, Tensor
from tilecast._layouts.parse import parse_format
from tilecast._planner.parameters import as_text
from tilecast._planner.request import Request
from tilecast._shapes import Shape, product
from tilecast._warnings import TilecastWarning
from tilecast_kernels.dtypes import DType
from tilecast_kernels.lazy import cached_property


@dataclass(frozen=True)
class Subject:
    role: Role
    source: Source
    known: Description
    borrows_order: bool = False  # Its plain format is only the other's.

    @property
    def tensor(self) -> Tensor:
        return self.source.tensor

    @property
    def format(self) -> str:
        return self.known.format or "ND"

    @property
    def is_array(self) -> bool:
        """Otherwise it is read as bytes, with 4-bit values two to a byte."""
        return isinstance(self.tensor, NpyTensor)

    @property
    def is_raw(self) -> bool:
        return isinstance(self.source, FileSource) and self.source.file.kind == "raw"

    @property
    def is_buffer(self) -> bool:
        """Whether its own shape, if it has one, is only that of the memory round its values."""
        if self.known.offset is not None or any(parse_format(self.format).gaps):
            return True
        return self.is_array and self.tensor.dtype == "uint8" and self.dtype.itemsize > 1

    @property
    def shape(self) -> Shape | None:
        """As stored, in values."""
        if self.known.shape is not None or self.is_buffer:
            return self.known.shape
        shape = self.tensor.shape
        if shape and self.dtype.single and product(shape):
            return (*shape[:-1], 2 * self.tensor.nbytes // product(shape[:-1]))
        return shape

    @cached_property
    def dtype(self) -> DType:
        parameter, named = self.parameter("dtype"), self.known.dtype
        if isinstance(self.tensor, NpyTensor):
            return stored_dtype(self.tensor.header.dtype, named, parameter, may_be_bytes=True)
        return parse_dtype(named or self.tensor.dtype, parameter)

    @property
    def value_dtype(self) -> DType:
        return self.dtype.single or self.dtype

    @property
    def held_count(self) -> int:
        """How many values it stores, whatever the user says of its shape."""
        dtype = self.dtype
        if isinstance(self.tensor, DumpTensor) and self.tensor.shape is not None:
            return min(product(self.tensor.shape), self.tensor.nbytes * 8 // dtype.bits)
        bits = 8 * dtype.itemsize if self.is_array and not dtype.single else self.value_dtype.bits
        return self.tensor.nbytes * 8 // bits

    @property
    def step(self) -> Tolerance:
        scaling = self.known.scaling
        return one_step(self.value_dtype) if scaling is None else scaling.step(self.value_dtype)

    @property
    def request(self) -> Request:
        """With this tensor as the source."""
        known = self.known
        return Request(
            known.format,
            src_dtype=known.dtype,
            src_shape=known.shape,
            logical_shape=known.logical_shape,
            src_offset=known.offset,
        )

    def lacks_a_scale(self, other: "Subject") -> bool:
        """Whether it holds bare integers beside real values."""
        if self.value_dtype.kind not in ("int", "uint") or self.known.scaling is not None:
            return False
        return other.value_dtype.kind == "float" or other.known.scaling is not None

    def parameter(self, word: str) -> str:
        return f"{PREFIXES[self.role]}_{word}"

    def spell(self, **parameters: Any) -> str:
        """As flags for a file, and as keywords for an array. A value of `...` is left open."""
        is_flag = self.source.path is not None
        words = []
        for name, value in parameters.items():
            word = f"--{name.replace('_', '-')}" if is_flag else name
            if value is not ...:
                word += f" {as_text(value)}" if is_flag else f"={value!r}"
            words.append(word)
        return (" " if is_flag else ", ").join(words)

    def knowing(self, **facts: Any) -> "Subject":
        return dataclasses.replace(self, known=self.known._replace(**facts))

    def plan_to(self, format: str, shape: Shape | None = None) -> Conversion:
        """A stored shape that the user gives may regroup the extents that the file has."""
        request = self.request._replace(src_format=self.format, dst_format=format, dst_shape=shape)
        if self.dtype.single:
            request = request._replace(dst_dtype=self.value_dtype.name, src_shape=self.shape)
        tensor, stated = self.tensor, self.known.shape
        regroups = stated is not None and tensor.shape not in (None, stated)
        if regroups and product(stated or ()) == product(tensor.shape or ()):
            tensor = dataclasses.replace(tensor, shape=(product(stated or ()),))
        with self.refusing():
            return plan_for_tensor(tensor, request)

    @contextlib.contextmanager
    def refusing(self) -> Iterator[None]:
        """A refusal says which file it is about, and names this tensor's own parameters."""
        with self.source.named():
            try:
                yield
            except TilecastError as error:
                if self.role == "GOLDEN" and (own := misdescribed(self.tensor, self.known, error)):
                    raise own from error
                raise

    def values(self, conversion: Conversion) -> Values:
        """As the conversion's plain result, and still unscaled."""
        src = conversion.src
        with self.source.named():
            if src == conversion.dst and self.dtype.bits >= 8 and not self.is_buffer:
                return self.source.values(src)
            stored, is_raw = self.source.read(src)
            if stored.shape != src.shape and not self.dtype.single:
                stored = stored.reshape(-1)
            plain = execute(conversion, stored, arrays=CarrierArrays(), src_raw=is_raw)[0]
            return Values.of(plain, self.value_dtype)

    def real_values(self, conversion: Conversion) -> tuple[Values, tuple[TilecastWarning, ...]]:
        values, scaling, format = self.values(conversion), self.known.scaling, conversion.dst.format
        if scaling is None:
            return values, ()
        with self.source.named():
            warnings = scaling.check(PREFIXES[self.role], values, format)
            return scaling.apply(values, format), warnings

    def stored_values(self) -> Values:
        """Every value in the order in which it is stored, whatever the layout."""
        flat = Request(src_dtype=self.dtype.name, src_shape=(self.held_count,))
        return self.values(conversion_for(flat))
