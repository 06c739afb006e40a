"""One quantised tensor as a safetensors file, as `/v1/quantize` replies with it.

Users save these, so every later release must read what this one writes. docs/http.md is the
specification.
"""

import json
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tilecast._arrays import arrays_like
from tilecast._buffers import Array, Bytes
from tilecast._dtypes import parse_dtype
from tilecast._engine.run import transform_tensor
from tilecast._engine.values import Value, value_of_array
from tilecast._errors import quote
from tilecast._formats import safetensors
from tilecast._formats.safetensors import BITS, CODES, DTYPE_NAMES, Entry, Header, invalid
from tilecast._planner.request import Request
from tilecast._quantization.dequantize import plan_dequantize
from tilecast._quantization.quantized import Quantized
from tilecast._shapes import Shape
from tilecast._version import __version__
from tilecast_kernels.casts.policy import Role
from tilecast_kernels.dtypes import DTYPES, DType

KEY = "tilecast.quantized"
VERSION = 1
_NEEDED, _OPTIONAL = ("values", "scale"), ("zero_point", "global_scale")
_FROM_QUANTIZE = "Send a file that /v1/quantize wrote, as it is."


class Record(NamedTuple):
    """The fields of a `Quantized` that are not arrays."""

    scheme: str
    logical_shape: Shape
    format: str
    scale_format: str


def name_of(role: Role) -> str:
    """The entry that holds an operand of quantising or dequantising."""
    if role.startswith("global"):
        return "global_scale"
    return "zero_point" if role.endswith("zero_point") else "scale"


def lay_out(
    record: Record, arrays: Mapping[str, tuple[Shape, DType]]
) -> tuple[bytes, dict[str, Entry]]:
    """The header, and where each array lies after it. The widest go first, so all are aligned."""
    entries, end = {}, 0
    for name, (shape, dtype) in sorted(arrays.items(), key=lambda item: -item[1][1].itemsize):
        nbytes = math.prod(shape) * dtype.itemsize
        entries[name] = Entry(name, CODES[dtype.name], shape, end, nbytes)
        end += nbytes
    text = json.dumps({"version": VERSION, **record._asdict()}, separators=(",", ":"))
    return safetensors.header_for(entries.values(), {KEY: text}), entries


def to_safetensors(q: Quantized) -> list[Bytes]:
    """The file in parts, which are the arrays' own memory where that is possible."""
    conversion, operands = plan_dequantize(q, "float32", None)
    given = {name_of(role): value for role, value in operands.values.items()}
    given["values"] = _codes(q.values, conversion.transfer.src_dtype)
    parts = {name: writable(value) for name, value in given.items()}
    record = Record(q.scheme, q.logical_shape or (), q.format, q.scale_format)
    header, entries = lay_out(record, {name: (v.bits.shape, v.dtype) for name, v in parts.items()})
    return [header, *(parts[name].bits.reshape(-1).view(np.uint8).data for name in entries)]


def _codes(values: Any, dtype: DType) -> Value:
    """4-bit values come out in pairs, as bytes or as the words that they were in."""
    if dtype.bits == 4:
        values = transform_tensor(Request(dst_dtype=f"{dtype.name}_x2"), {}, values)[0]
    arrays = arrays_like(values)
    with arrays.current():
        array = arrays.view(values, "values")
        if (dtype.single or dtype).bits == 4:
            dtype = DTYPES["uint8" if array.itemsize == 1 else "int32"]
        return value_of_array(array.view(dtype.raw), "values")._replace(dtype=dtype)


def writable(value: Value) -> Value:
    """On the host, and in a dtype of whole bytes that safetensors has."""
    if value.on_gpu:
        value = value._replace(bits=value.bits.get())
    if value.dtype.bits == 4 or value.dtype.name not in CODES:
        return Value(value.numbers.astype(np.float32).view(np.uint32), DTYPES["float32"])
    return value


def read(header: Header, data: Bytes) -> Quantized:
    """`data` follows the header. None of it is read."""
    record = _read_record(header.metadata.get(KEY))
    names = {entry.name for entry in header.entries}
    if missing := [name for name in _NEEDED if name not in names]:
        raise invalid(f"It has no tensor named {missing[0]}.", "header", _FROM_QUANTIZE)
    if others := sorted(names.difference(_NEEDED, _OPTIONAL)):
        detail = f"It has {quote(others[0])}, which is no part of a quantised tensor."
        raise invalid(detail, "header", _FROM_QUANTIZE)
    arrays: dict[str, Any] = {entry.name: _array(entry, data) for entry in header.entries}
    return Quantized(**arrays, **record._asdict())


def _array(entry: Entry, data: Bytes) -> Array:
    if not 8 <= BITS[entry.code] <= 32:
        detail = f"Its {entry.name} is {entry.code}, and must have 8, 16 or 32 bits."
        raise invalid(detail, "dtype", "4-bit values go two to a U8, and scales are at most F32.")
    dtype = parse_dtype(DTYPE_NAMES[entry.code]).numpy
    return np.ndarray(entry.shape, dtype, data, entry.start)


def _read_record(text: str | None) -> Record:
    if text is None:
        hint = f"{_FROM_QUANTIZE} For a quantised checkpoint, run `tilecast dequantize`."
        raise invalid(f"Its metadata has no {KEY}, to say how it is quantised.", KEY, hint)
    try:
        fields = json.loads(text)
    except (ValueError, RecursionError):
        fields = None
    version = fields.pop("version", None) if isinstance(fields, dict) else None
    if type(version) is not int or version < 1:
        raise invalid(f"Its {KEY} is not a JSON object with a version.", KEY)
    if version > VERSION:
        raise invalid(
            f"Its {KEY} has the version {quote(version)}, and the newest that tilecast "
            f"{__version__} reads is {VERSION}.",
            KEY,
            "Upgrade tilecast.",
        )
    # A member that is not understood could change what the values mean.
    if set(fields) != set(Record._fields):
        raise invalid(f"Its {KEY} must have just version, {', '.join(Record._fields)}.", KEY)
    for name, value in fields.items():
        if not (safetensors.is_shape(value) if name == "logical_shape" else isinstance(value, str)):
            raise invalid(f"Its {KEY} has no valid {name}.", KEY)
    return Record(**{**fields, "logical_shape": tuple(fields["logical_shape"])})
