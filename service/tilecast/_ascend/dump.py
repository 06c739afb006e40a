"""Ascend operator dumps: a length, a protobuf header, then inputs, outputs and scratch memory."""

import math
from typing import Any, NamedTuple

from tilecast._ascend.schema import DTYPE_NAMES, FORMAT_NAMES, SCHEMA
from tilecast._buffers import Bytes
from tilecast._errors import TilecastError
from tilecast._formats.record import Original, Tensor
from tilecast._formats.safetensors import is_shape
from tilecast._layouts.catalogue import COMMON_ORDERS
from tilecast._shapes import Shape
from tilecast_kernels.dtypes import DTYPES

_PREFIX_SIZE = 8
_MAX_HEADER_SIZE = 1 << 20  # A tensor takes under 100 bytes of it.
# Activations may carry the number of groups too, but it does not change how they are stored.
_WEIGHT_FORMATS = ("FRACTAL_Z", "FRACTAL_Z_C04", "FRACTAL_Z_3D", "FRACTAL_Z_3D_TRANSPOSE")


class DumpTensor(Tensor):
    """Its bytes may run on past its values, and its original shape may have no axis order."""

    @property
    def is_absent(self) -> bool:
        """An optional input that the operator was not given has a description but no bytes."""
        is_empty = self.dtype in DTYPES and self.shape is not None and math.prod(self.shape) == 0
        return not self.nbytes and not is_empty


class Dump(NamedTuple):
    operator: str
    tensors: list[Tensor]


def read(data: Bytes) -> Dump | None:
    """None for what is not a dump. The format has no magic, so its header must make sense."""
    length = int.from_bytes(bytes(data[:_PREFIX_SIZE]), "little")
    start = _PREFIX_SIZE + length
    if not 0 < length <= _MAX_HEADER_SIZE or start > len(data):
        return None
    header = SCHEMA.parse("Header", bytes(data[_PREFIX_SIZE:start]))
    if header is None:
        return None
    tensors: list[Tensor] = []
    for role, described in (("input", header.inputs), ("output", header.outputs)):
        for number, fields in enumerate(described):
            tensors.append(_tensor(f"{role}.{number}", len(tensors), start, fields))
            start += fields.size
    end = start + sum(part.size for part in (*header.buffers, *header.workspaces))
    every = (*header.inputs, *header.outputs)
    has_dtype = any(fields.dtype and (fields.size or fields.HasField("shape")) for fields in every)
    # Some writers leave out every dtype. Then it takes more to tell a dump from raw values.
    has_sizes = any(fields.size for fields in every)
    if not has_dtype and not (has_sizes and (header.operator or end == len(data))):
        return None
    _check_size(end, len(data))
    return Dump(header.operator.decode(errors="replace"), tensors)


def _tensor(name: str, index: int, start: int, fields: Any) -> Tensor:
    shape = _shape(fields.shape)
    original_shape = _shape(fields.original_shape) or None
    # Newer formats carry the number of groups, and C0, above their low byte.
    format = FORMAT_NAMES.get(fields.format & 0xFF, f"dump format {fields.format & 0xFF}")
    groups = fields.groups or (fields.format >> 8) & 0xFFFF
    if groups > 1 and format in _WEIGHT_FORMATS:
        format += f":groups={groups}"
    if format in COMMON_ORDERS and shape is not None and len(shape) != len(format):
        format = "ND"  # NCHW is also what a tensor of any rank has when nobody set its format.
    dtype = DTYPE_NAMES.get(fields.dtype, f"dump dtype {fields.dtype}") if fields.dtype else None
    original = Original(_original_order(fields), shape=original_shape)
    return DumpTensor(
        name, index, start, fields.size, dtype, shape, format=format, original=original
    )


def _shape(message: Any) -> Shape | None:
    """None where an extent was still unknown when the dump was taken."""
    extents = list(message.extents)
    return tuple(extents) if is_shape(extents) else None


def _original_order(fields: Any) -> str | None:
    """Only outputs may say it. NCHW is number 0, so it is the message's presence that counts."""
    if not hasattr(fields, "origin") or not fields.HasField("origin"):
        return None
    order = FORMAT_NAMES.get(fields.origin.format)
    return order if order in COMMON_ORDERS else None


def _check_size(expected: int, actual: int) -> None:
    if expected != actual:
        raise TilecastError(
            "size_mismatch",
            f"The dump's header accounts for {expected} bytes, but the file has {actual}.",
            component="dump",
            operation="read a dump",
            hint="Copy it from the device again, in binary mode, once the run has ended.",
            expected=expected,
            actual=actual,
        )
