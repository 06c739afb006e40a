"""The safetensors header: read with every byte of the file accounted for, and written."""

import collections
import json
import math
import operator
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TypeGuard

from tilecast._buffers import Bytes
from tilecast._errors import Code, TilecastError, quote
from tilecast._formats import foreign, npy
from tilecast._shapes import MAX_SIZE, MAX_STORED_RANK, Shape, show_shape
from tilecast_kernels.dtypes import DTYPES

PREFIX_SIZE = 8
MAX_TEXT_SIZE = 100_000_000  # The format's own limit.
_METADATA = "__metadata__"
DTYPE_NAMES = {
    "BOOL": "bool",
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "BF16": "bfloat16",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
    "F6_E2M3": "float6_e2m3fn",
    "F6_E3M2": "float6_e3m2fn",
    "F4": "float4_e2m1fn",
}
CODES = {name: code for code, name in DTYPE_NAMES.items()}
# The 6-bit floats are not converted, but a checkpoint that has some can still be packed.
BITS = {code: DTYPES[name].bits if name in DTYPES else 6 for code, name in DTYPE_NAMES.items()}


class Entry(NamedTuple):
    name: str
    code: str
    shape: Shape
    start: int  # From the end of the header.
    nbytes: int


class Header(NamedTuple):
    entries: list[Entry]  # In the header's order, which gives each tensor its index.
    metadata: dict[str, str]
    size: int  # Where the data begins.
    nbytes: int  # Of the data.


def is_safetensors(data: Bytes) -> bool:
    length = int.from_bytes(bytes(data[:PREFIX_SIZE]), "little")
    opening = bytes(data[PREFIX_SIZE : PREFIX_SIZE + 2])
    return 2 <= length <= MAX_TEXT_SIZE and opening in (b'{"', b"{}", b"{\n", b"{\r", b"{ ")


def header_size(data: Bytes) -> int:
    """Where the data begins. `foreign.PREFIX_SIZE` bytes let a refusal say what else this is."""
    prefix = bytes(data[: foreign.PREFIX_SIZE])
    if len(prefix) < PREFIX_SIZE:
        raise _cut_short(len(prefix))
    length = int.from_bytes(prefix[:PREFIX_SIZE], "little")
    if length <= MAX_TEXT_SIZE:
        return PREFIX_SIZE + length
    if npy.is_npy(prefix):
        raise invalid("It is a .npy file.", "header", "One tensor is converted, not packed.")
    fault, hint = foreign.identify(prefix) or (
        f"Its header claims {length} bytes; the limit is {MAX_TEXT_SIZE}.",
        "Check that it is a safetensors file.",
    )
    raise invalid(fault, "header", hint)


def read_header(data: Bytes) -> Header:
    """`data` is the start of a file, `header_size` bytes of it or more."""
    size = header_size(data)
    if len(data) < size:
        raise _cut_short(len(data))
    try:
        text = bytes(data[PREFIX_SIZE:size]).decode()
        fields = json.loads(text, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise invalid(f"Its header is not JSON in UTF-8: {error}.", "header") from None
    if not isinstance(fields, dict):
        raise invalid("Its header is not a JSON object.", "header")
    metadata = fields.pop(_METADATA, None)
    metadata = {} if metadata is None else metadata
    if not isinstance(metadata, dict) or not all(map(_is_text, (*metadata, *metadata.values()))):
        raise invalid(f"Its {_METADATA} does not map text to text.", _METADATA)
    entries = [_read_entry(index, *item) for index, item in enumerate(fields.items())]
    return Header(entries, metadata, size, _covered_size(entries))


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        ((key, _),) = collections.Counter(key for key, _ in pairs).most_common(1)
        raise invalid(f"Its header has the key {quote(key)} twice.", "header")
    return fields


def _is_text(value: object) -> bool:
    """JSON can spell half a surrogate pair, which no UTF-8 file can hold."""
    if not isinstance(value, str):
        return False
    return value.isascii() or value.encode(errors="ignore").decode() == value


def is_shape(value: object) -> TypeGuard[list[int]]:
    if not isinstance(value, list) or len(value) > MAX_STORED_RANK:
        return False
    count = 1
    for extent in value:
        if type(extent) is not int or extent < 0:
            return False
        count *= extent or 1
    return count <= MAX_SIZE


def _read_entry(index: int, name: str, fields: object) -> Entry:
    if not _is_text(name):
        raise invalid(f"The name of tensor {index} is not Unicode text.", "header")
    if not isinstance(fields, dict):
        raise _faulty(index, name, "is not described by a JSON object", "header")
    code, shape, offsets = fields.get("dtype"), fields.get("shape"), fields.get("data_offsets")
    if not isinstance(code, str) or code not in BITS:
        fault = f"has the dtype {quote(code)}, which safetensors does not have"
        raise _faulty(index, name, fault, "dtype")
    if not is_shape(shape):
        fault = f"has no shape of at most {MAX_STORED_RANK} extents and 2^63 values"
        raise _faulty(index, name, fault, "shape")
    start, stop = offsets if isinstance(offsets, list) and len(offsets) == 2 else (None, None)
    if type(start) is not int or type(stop) is not int:
        raise _faulty(index, name, "has no pair of data_offsets", "data_offsets")
    bits = math.prod(shape) * BITS[code]
    if not 0 <= start <= stop <= MAX_SIZE or bits != 8 * (stop - start):
        fault = (
            f"is {code} of the shape {show_shape(tuple(shape))}, which takes {bits / 8:.17g} "
            f"bytes, but its data_offsets are {quote(offsets)}"
        )
        raise _faulty(index, name, fault, "data_offsets")
    return Entry(name, code, tuple(shape), start, stop - start)


def _faulty(index: int, name: str, fault: str, place: str) -> TilecastError:
    return invalid(f"The tensor {quote(name)} {fault}.", place, tensor=name, index=index)


def _covered_size(entries: list[Entry]) -> int:
    end = 0
    for entry in sorted(entries, key=operator.attrgetter("start", "nbytes")):
        if entry.start != end:
            fault = "overlaps another" if entry.start < end else "follows a gap in the data"
            raise _faulty(entries.index(entry), entry.name, fault, "data_offsets")
        end += entry.nbytes
    return end


def check_size(header: Header, nbytes: int) -> None:
    """`nbytes` follow the header."""
    if nbytes != header.nbytes:
        raise TilecastError(
            "size_mismatch",
            f"The safetensors header promises {header.nbytes} bytes of data, but {nbytes} "
            "follow it.",
            component="safetensors",
            operation="read safetensors",
            hint="The file was cut short: download or copy it again."
            if nbytes < header.nbytes
            else "Nothing may follow the last tensor: download or copy the file again.",
            expected=header.nbytes,
            actual=nbytes,
        )


def header_for(entries: Iterable[Entry], metadata: Mapping[str, str]) -> bytes:
    fields: dict[str, object] = {_METADATA: metadata} if metadata else {}
    for name, code, shape, start, nbytes in entries:
        if name == _METADATA or not _is_text(name):
            detail = f"A tensor in a safetensors file cannot be named {quote(name)}."
            raise _unwritable("invalid_request", detail, parameter="tensor")
        fields[name] = {"dtype": code, "shape": shape, "data_offsets": (start, start + nbytes)}
    text = json.dumps(
        fields, ensure_ascii=False, check_circular=False, separators=(",", ":")
    ).encode()
    text += b" " * (-len(text) % 8)
    if len(text) > MAX_TEXT_SIZE:
        detail = f"The result's header takes {len(text)} bytes; the limit is {MAX_TEXT_SIZE}."
        raise _unwritable("too_large", detail, limit=MAX_TEXT_SIZE)
    return len(text).to_bytes(PREFIX_SIZE, "little") + text


def _unwritable(code: Code, detail: str, **fields: Any) -> TilecastError:
    return TilecastError(
        code, detail, component="safetensors", operation="write safetensors", **fields
    )


def _cut_short(size: int) -> TilecastError:
    hint = "Download or copy it again."
    return invalid(f"It ends inside its header, after {size} bytes.", "header", hint)


def invalid(fault: str, place: str, hint: str | None = None, **fields: Any) -> TilecastError:
    return TilecastError(
        "invalid_file",
        f"The safetensors data cannot be read. {fault}",
        component="safetensors",
        operation="read safetensors",
        hint=hint,
        place=place,
        **fields,
    )
