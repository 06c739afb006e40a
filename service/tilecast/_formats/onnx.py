"""ONNX's TensorProto, alone in a `.pb` file or as an initializer of a model.

The protobuf library parses a whole message or nothing. So the fields are walked here to find
where the values lie, and the library is given the rest: a model is listed without being loaded.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tilecast._buffers import Bytes
from tilecast._dtypes import packed_nbytes
from tilecast._errors import TilecastError, quote
from tilecast._formats.protobuf import LENGTH, VARINT, Field, Schema, fields_of
from tilecast._formats.safetensors import is_shape
from tilecast._shapes import MAX_SIZE, Shape, show_shape
from tilecast_kernels.dtypes import DTYPES

DTYPE_NAMES = {
    1: "float32", 2: "uint8", 3: "int8", 4: "uint16", 5: "int16", 6: "int32", 7: "int64",
    8: "string", 9: "bool", 10: "float16", 11: "float64", 12: "uint32", 13: "uint64",
    14: "complex64", 15: "complex128", 16: "bfloat16", 17: "float8_e4m3fn", 18: "float8_e4m3fnuz",
    19: "float8_e5m2", 20: "float8_e5m2fnuz", 21: "uint4", 22: "int4", 23: "float4_e2m1fn",
    24: "float8_e8m0fnu", 25: "uint2", 26: "int2",
}  # fmt: skip
_SCHEMA = Schema(
    Pair={"key": (1, "bytes"), "value": (2, "bytes")},
    Tensor={
        "extents": (1, "*int64"),
        "dtype": (2, "int32"),
        "segments": (3, "*bytes"),
        "floats": (4, "*fixed32"),  # As bits, so that a NaN keeps its payload.
        "int32s": (5, "*int32"),
        "int64s": (7, "*int64"),
        "name": (8, "bytes"),
        "raw": (9, "bytes"),
        "doubles": (10, "*fixed64"),
        "uint64s": (11, "*uint64"),
        "external": (13, "*Pair"),
        "location": (14, "int32"),
    },
)
# The list that holds each dtype's values where they are not raw. All others are in `int32s`.
_LISTS = {
    "float32": "floats", "complex64": "floats", "float64": "doubles", "complex128": "doubles",
    "int64": "int64s", "uint32": "uint64s", "uint64": "uint64s",
}  # fmt: skip
_LIST_TYPES = {"floats": "u4", "doubles": "u8", "int32s": "i4", "int64s": "i8", "uint64s": "u8"}
_RAW_FIELD = 9
_RAW_LIST_FIELDS = {4: "floats", 10: "doubles"}  # Packed, these are the raw bytes too.
_DTYPE_FIELD, _LAST_TENSOR_FIELD = 2, 16
_VERSION_FIELD, _GRAPH_FIELD, _OPSET_FIELD, _INITIALIZER_FIELD = 1, 7, 8, 5
_EXTERNAL = 1
_MOST_FIELDS = 200  # Of a tensor or a model as they are written, with their values packed.


class Inline(NamedTuple):
    start: int  # In the file.


class External(NamedTuple):
    location: str  # From the file's folder.
    start: int


class Entry(NamedTuple):
    name: str
    dtype: str
    shape: Shape
    nbytes: int
    values: Inline | External | bytes | None  # None for a dtype that we do not convert.


def kind_of(data: Bytes, *, is_named_so: bool) -> str | None:
    """`onnx`, `onnx_tensor` or None. There is no magic, so without the name all must add up."""
    fields = list(itertools.islice(fields_of(data, 0, len(data)), _MOST_FIELDS))
    keys = {(field.number, field.wire_type) for field in fields}
    is_whole = bool(fields) and fields[-1].stop == len(data)
    if (_DTYPE_FIELD, VARINT) in keys:
        return "onnx_tensor" if is_named_so or (is_whole and _adds_up(data, fields)) else None
    if {(_VERSION_FIELD, VARINT), (_GRAPH_FIELD, LENGTH)} <= keys:
        return "onnx" if is_named_so or (is_whole and (_OPSET_FIELD, LENGTH) in keys) else None
    return None


def _adds_up(data: Bytes, fields: list[Field]) -> bool:
    if any(field.number > _LAST_TENSOR_FIELD for field in fields):
        return False
    try:
        return read_tensor(data, 0, len(data)).nbytes > 0
    except TilecastError as error:
        if error.code == "io_error":
            raise
        return False


def read_initializers(data: Bytes) -> list[Entry]:
    """Those of the main graph."""
    entries = [
        read_tensor(data, initializer.start, initializer.stop)
        for graph in _messages(data, 0, len(data), _GRAPH_FIELD)
        for initializer in _messages(data, graph.start, graph.stop, _INITIALIZER_FIELD)
    ]
    names = set()
    for entry in entries:
        if entry.name in names:
            raise invalid(f"It has two initializers named {quote(entry.name)}.", "name")
        names.add(entry.name)
    return entries


def _messages(data: Bytes, start: int, stop: int, number: int) -> Iterator[Field]:
    end = start
    for field in fields_of(data, start, stop):
        end = field.stop
        if (field.number, field.wire_type) == (number, LENGTH):
            yield field
    if end != stop:
        raise _damaged()


def read_tensor(data: Bytes, start: int, stop: int) -> Entry:
    bulk = _bulk_of(data, start, stop)
    encoded = data[start : bulk.key] + data[bulk.stop : stop] if bulk else data[start:stop]
    message = _SCHEMA.parse("Tensor", bytes(encoded))
    if message is None:
        raise _damaged()
    name, extents = message.name.decode(errors="replace"), list(message.extents)
    if message.segments:
        raise invalid("It is a sequence, or one segment of a tensor.", "segment")
    if not is_shape(extents) or not message.dtype:
        raise invalid(f"The tensor {quote(name)} has no valid shape and dtype.", "header")
    dtype, shape = DTYPE_NAMES.get(message.dtype, f"ONNX dtype {message.dtype}"), tuple(extents)
    if dtype not in DTYPES:
        return Entry(name, dtype, shape, 0, None)
    expected = packed_nbytes(DTYPES[dtype], math.prod(shape))
    values, nbytes = _locate(message, dtype, bulk, expected)
    if nbytes != expected:
        raise invalid(
            f"The tensor {quote(name)} is {dtype} of the shape {show_shape(shape)}, which takes "
            f"{expected} bytes, but it has {nbytes}.",
            "data",
        )
    return Entry(name, dtype, shape, nbytes, values)


def _bulk_of(data: Bytes, start: int, stop: int) -> Field | None:
    """The one field that has all the values as raw bytes, if there is such a field."""
    fields = list(itertools.islice(fields_of(data, start, stop), _MOST_FIELDS))
    found = [field for field in fields if field.number in (_RAW_FIELD, *_RAW_LIST_FIELDS)]
    if len(found) == 1 and found[0].wire_type == LENGTH and fields[-1].stop == stop:
        return found[0]
    return None


def _locate(
    message: Any, dtype: str, bulk: Field | None, expected: int
) -> tuple[Inline | External | bytes, int]:
    """Where the values are, and how many bytes they take."""
    list_name = _LISTS.get(dtype, "int32s")
    if message.location == _EXTERNAL:
        return _external(message, expected)
    if bulk and _RAW_LIST_FIELDS.get(bulk.number, list_name) == list_name:
        return Inline(bulk.start), bulk.stop - bulk.start
    if message.raw:
        return message.raw, len(message.raw)
    # Each number has one value's bits, one half of a complex value, or a pair of 4-bit values.
    numbers = np.array(getattr(message, list_name), _LIST_TYPES[list_name])
    values = numbers.astype(f"<u{DTYPES[dtype].component.itemsize}").tobytes()
    return values, len(values)


def _external(message: Any, expected: int) -> tuple[External, int]:
    pairs = {pair.key: pair.value for pair in message.external}
    numbers = pairs.get(b"offset", b"0"), pairs.get(b"length", b"%d" % expected)
    if not all(text.isdigit() and len(text) <= len(str(MAX_SIZE)) for text in numbers):
        raise invalid("An offset or a length of its external data is no number.", "external_data")
    location = pairs.get(b"location", b"").decode(errors="replace")
    return External(location, int(numbers[0])), int(numbers[1])


def _damaged() -> TilecastError:
    return invalid("It is cut short or damaged.", "header", "Download or copy it again.")


def invalid(fault: str, place: str, hint: str | None = None) -> TilecastError:
    return TilecastError(
        "invalid_file",
        f"The ONNX data cannot be read. {fault}",
        component="onnx",
        operation="read ONNX",
        hint=hint,
        place=place,
    )
