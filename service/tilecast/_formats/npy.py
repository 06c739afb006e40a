"""NumPy's `.npy` format, read in place: a header is checked before any data is touched."""

import ast
import math
import re
import warnings
from typing import Any, NamedTuple

import numpy as np

from tilecast._buffers import Bytes
from tilecast._errors import TilecastError, quote
from tilecast._formats import foreign
from tilecast._shapes import MAX_SIZE, MAX_STORED_RANK, Shape, show_shape
from tilecast_kernels.dtypes import DType

MAGIC = b"\x93NUMPY"
PREFIX_SIZE = 12  # Enough for `header_size` in every version.
MAX_HEADER_SIZE = PREFIX_SIZE + 10_000  # NumPy's own limit.
_ALIGNMENT = 64
_DESCR = re.compile(r"([<>|=]?)(b1|[iu][1248]|f(?:[1248]|16)|c(?:8|16|32)|V(?:[1248]|16))")
_PYTHON2_LONG = re.compile(r"(?<=[0-9])L(?=\s*[,)])")


class Header(NamedTuple):
    shape: Shape
    dtype: np.dtype[Any]  # In native order. Void where NumPy lost the type, `f1` included.
    fortran_order: bool
    big_endian: bool
    size: int  # Where the data begins.

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def is_npy(data: Bytes) -> bool:
    return bytes(data[: len(MAGIC)]) == MAGIC


def header_size(data: Bytes) -> int:
    """Where the data begins, from the first `PREFIX_SIZE` bytes."""
    prefix = bytes(data[:PREFIX_SIZE])
    if not MAGIC.startswith(prefix[: len(MAGIC)]):
        other = foreign.identify(bytes(data[: foreign.PREFIX_SIZE]))
        fault, hint = other or ("It does not begin with the .npy magic string.", None)
        raise _invalid(fault, "magic", hint)
    if len(prefix) < PREFIX_SIZE:
        raise _cut_short(len(prefix))
    if prefix[6:8] not in (b"\1\0", b"\2\0", b"\3\0"):
        raise _invalid(f"Its version is {prefix[6]}.{prefix[7]}, not 1.0, 2.0 or 3.0.", "version")
    start = _text_start(prefix)
    size = start + int.from_bytes(prefix[8:start], "little")
    if size > MAX_HEADER_SIZE:
        raise _invalid(f"Its header claims {size} bytes; the limit is {MAX_HEADER_SIZE}.", "header")
    return size


def _text_start(prefix: Bytes) -> int:
    return 10 if prefix[6] == 1 else 12


def read_header(data: Bytes) -> Header:
    """`data` is the start of a file, `header_size` bytes of it or more."""
    size = header_size(data)
    if len(data) < size:
        raise _cut_short(len(data))
    # Every header that is accepted is ASCII, so the versions' encodings need no telling apart.
    text = bytes(data[_text_start(data[:PREFIX_SIZE]) : size]).decode("latin-1")
    try:
        with warnings.catch_warnings(action="ignore"):
            fields = ast.literal_eval(_PYTHON2_LONG.sub("", text).strip())
    except (ValueError, SyntaxError, TypeError, OverflowError, MemoryError, RecursionError):
        fields = None
    if not isinstance(fields, dict) or set(fields) != {"descr", "fortran_order", "shape"}:
        raise _invalid("Its header is not a dict of descr, fortran_order and shape.", "header")
    if not isinstance(fields["fortran_order"], bool):
        raise _invalid("Its fortran_order is neither True nor False.", "fortran_order")
    dtype, big_endian = _read_descr(fields["descr"])
    shape = _read_shape(fields["shape"], dtype.itemsize)
    return Header(shape, dtype, fields["fortran_order"], big_endian, size)


def _read_descr(descr: object) -> tuple[np.dtype[Any], bool]:
    if not isinstance(descr, str):
        raise _invalid(
            "It holds records, not numbers.", "descr", "Save each field as an array of its own."
        )
    if descr.lstrip("<>|=").startswith("O"):
        raise _invalid(
            "It holds pickled Python objects, which are never loaded.",
            "descr",
            "Save a numeric array, as in numpy.save(path, numpy.asarray(x, dtype='float32')).",
        )
    if match := _DESCR.fullmatch(descr):
        order, code = match.groups()
        try:
            dtype = np.dtype("V1" if code == "f1" else code)
        except TypeError:  # Extended floats exist on some platforms only.
            pass
        else:
            return dtype, order == ">" and dtype.itemsize > 1
    raise _invalid(f"Its descr {quote(descr)} is not a numeric type.", "descr")


def _read_shape(shape: object, itemsize: int) -> Shape:
    if not isinstance(shape, tuple) or not all(type(n) is int and n >= 0 for n in shape):
        raise _invalid("Its shape is not a tuple of extents, each zero or more.", "shape")
    if len(shape) > MAX_STORED_RANK:
        raise _invalid(
            f"Its shape has {len(shape)} extents; the limit is {MAX_STORED_RANK}.", "shape"
        )
    if math.prod(filter(None, shape)) * itemsize > MAX_SIZE:
        raise _invalid("The size of its shape does not fit in 64 bits.", "shape")
    return shape


def check_size(header: Header, nbytes: int) -> None:
    """`nbytes` follow the header; NumPy would ignore a surplus, which hides a lying header."""
    if nbytes != header.nbytes:
        raise TilecastError(
            "size_mismatch",
            f"The .npy header promises {header.nbytes} bytes of data, for the shape "
            f"{show_shape(header.shape)}, but {nbytes} follow it.",
            component="npy",
            operation="read .npy",
            hint="The file was cut short: save or copy it again."
            if nbytes < header.nbytes
            else "A .npy holds one array and nothing after it: save each array on its own.",
            expected=header.nbytes,
            actual=nbytes,
        )


def view(header: Header, data: Bytes, *, may_overwrite: bool = False) -> np.ndarray[Any, Any]:
    """The array in the bytes after the header. Big-endian data is swapped, if allowed in place."""
    check_size(header, len(data))
    flat = np.frombuffer(data, header.dtype)
    if header.big_endian:
        # Void has no byte order of its own, yet ml_dtypes writes `>V2` for a swapped bfloat16.
        opaque = header.dtype.kind == "V" and header.dtype.itemsize <= 8
        numbers = flat.view(f"u{header.dtype.itemsize}") if opaque else flat
        flat = numbers.byteswap(inplace=may_overwrite).view(header.dtype)
    return flat.reshape(header.shape, order="F" if header.fortran_order else "C")


def header_for(shape: Shape, dtype: DType, *, fortran_order: bool = False) -> bytes:
    """What precedes the data. ml_dtypes' types are written as void, so that NumPy loads."""
    order = f"'fortran_order': {fortran_order}"
    text = f"{{'descr': '{dtype.carrier.str}', {order}, 'shape': {tuple(shape)}, }}"
    padded = text + " " * (-(len(text) + 11) % _ALIGNMENT) + "\n"
    return MAGIC + b"\1\0" + len(padded).to_bytes(2, "little") + padded.encode()


def _cut_short(size: int) -> TilecastError:
    hint = "Save or copy it again."
    return _invalid(f"It ends inside its header, after {size} bytes.", "header", hint)


def _invalid(fault: str, place: str, hint: str | None = None) -> TilecastError:
    return TilecastError(
        "invalid_file",
        f"The .npy data cannot be read. {fault}",
        component="npy",
        operation="read .npy",
        hint=hint,
        place=place,
    )
