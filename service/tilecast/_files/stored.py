"""Stored format 1: a safetensors file whose metadata says what its packed tensors are.

Every later release must read what this one writes. docs/checkpoints.md is the specification.
"""

import dataclasses
import json
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tilecast._dtypes import packed_nbytes
from tilecast._errors import TilecastError, quote
from tilecast._formats import safetensors
from tilecast._formats.record import Original, Tensor
from tilecast._formats.safetensors import BITS, CODES, DTYPE_NAMES, Entry, Header, invalid, is_shape
from tilecast._shapes import Shape, show_shape
from tilecast._version import __version__
from tilecast_kernels.dtypes import DTYPES

KEY = "tilecast"
VERSION = 1
_FIELDS = (
    "format", "dtype", "shape", "logical_shape", "original_format", "original_dtype",
    "original_shape",
)  # fmt: skip
_STALE = "Another program has changed the file since it was packed: pack the original again."


class Contents(NamedTuple):
    tensors: list[Tensor]
    metadata: dict[str, str]  # Without our entry.
    has_entry: bool


def read(header: Header, origin: int) -> Contents:
    """`origin` is where the data begins in the bytes that the tensors will be read from."""
    metadata = dict(header.metadata)
    text = metadata.pop(KEY, None)
    records = {} if text is None else _read_records(text)
    tensors = []
    for index, entry in enumerate(header.entries):
        name, code, shape, start, nbytes = entry
        tensor = Tensor(name, index, origin + start, nbytes, DTYPE_NAMES[code], shape)
        tensors.append(_recorded(tensor, entry, records.pop(name)) if name in records else tensor)
    if records:
        missing = quote(next(iter(records)))
        raise invalid(f"Its {KEY} entry lists {missing}, which it does not hold.", KEY, _STALE)
    return Contents(tensors, metadata, text is not None)


def _read_records(text: str) -> dict[str, Any]:
    try:
        document = json.loads(text)
    except (ValueError, RecursionError):
        document = None
    version = document.get("version") if isinstance(document, dict) else None
    if type(version) is not int or version < 1:
        raise invalid(f"Its {KEY} entry is not a JSON object with a version.", KEY)
    if version > VERSION:
        raise invalid(
            f"It is in stored format {quote(version)}, and the newest version that tilecast "
            f"{__version__} reads is {VERSION}.",
            KEY,
            "Upgrade tilecast.",
        )
    records = document.get("tensors")
    if not isinstance(records, dict):
        raise invalid(f"Its {KEY} entry has no table of tensors.", KEY)
    return records


def _recorded(tensor: Tensor, entry: Entry, record: object) -> Tensor:
    def faulty(fault: str, hint: str | None = None) -> TilecastError:
        detail = f"In its {KEY} entry, {quote(tensor.name)} {fault}."
        return invalid(detail, KEY, hint, tensor=tensor.name, index=tensor.index)

    fields: dict[str, Any] = {}
    for key in _FIELDS:
        value = record.get(key) if isinstance(record, dict) else None
        if key.endswith("shape") and is_shape(value):
            fields[key] = tuple(value)
        elif not key.endswith("shape") and isinstance(value, str) and value.isascii():
            fields[key] = value
        else:
            raise faulty(f"has no valid {key}")
    original = Original(*(fields.pop(f"original_{key}") for key in Original._fields))
    tensor = dataclasses.replace(tensor, **fields, original=original)
    if _stored_as(tensor) != (entry.code, entry.shape) or not _fills(tensor):
        raise faulty(
            f"is {quote(tensor.dtype)} of the shape {show_shape(fields['shape'])}, but the file "
            f"holds {entry.code} {show_shape(entry.shape)}",
            _STALE,
        )
    return tensor


def _fills(tensor: Tensor) -> bool:
    """A dtype of a later release passes: it is refused only if it is to be converted."""
    dtype = DTYPES.get(tensor.dtype or "")
    return not dtype or packed_nbytes(dtype, math.prod(tensor.shape or ())) == tensor.nbytes


def _stored_as(tensor: Tensor) -> tuple[str, Shape]:
    shape = tensor.shape or ()
    code = CODES.get(tensor.dtype or "")
    if code is None or math.prod(shape) * BITS[code] % 8:
        return "U8", (tensor.nbytes,)
    return code, shape


def needs_record(tensor: Tensor) -> bool:
    """Whether safetensors alone cannot say its dtype and shape."""
    return DTYPE_NAMES[_stored_as(tensor)[0]] != tensor.dtype


def _record(tensor: Tensor) -> dict[str, object]:
    values = (tensor.format, tensor.dtype, tensor.shape, tensor.logical_shape, *tensor.original)
    return dict(zip(_FIELDS, values, strict=True))


def lay_out(
    tensors: Sequence[Tensor], metadata: Mapping[str, str], *, has_entry: bool = False
) -> tuple[bytes, list[int]]:
    """The header, and the order of the tensors' data: the widest first, so that all is aligned."""
    stored = [_stored_as(tensor) for tensor in tensors]
    order = sorted(range(len(tensors)), key=lambda place: -max(8, BITS[stored[place][0]]))
    entries, start = {}, 0
    for place in order:
        tensor = tensors[place]
        entries[place] = Entry(tensor.name, *stored[place], start, tensor.nbytes)
        start += tensor.nbytes
    records = {t.name: _record(t) for t in tensors if t.format}
    if records or has_entry:
        document = {"version": VERSION, "tensors": records}
        metadata = {**metadata, KEY: json.dumps(document, separators=(",", ":"))}
    return safetensors.header_for((entries[p] for p in range(len(tensors))), metadata), order
