"""The user's file: what its first bytes say it is, and the fields that a `.npy` fills in."""

import contextlib
import math
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from tilecast._ascend import dump
from tilecast._dtypes import parse_dtype, stored_dtype
from tilecast._engine.fitting import request_for_array
from tilecast._errors import TilecastError
from tilecast._formats import foreign, npy, safetensors
from tilecast._layouts.parse import parse_format
from tilecast._planner.request import make_request
from tilecast._shapes import Shape, parse_shape, squeezed

_OTHER_TENSOR_FILES = {
    ".npz": "a .npz archive",
    ".safetensors": "a safetensors file",
    ".onnx": "an ONNX model",
    ".pb": "a protobuf file",
}
_SOURCE_FIELDS = ("src_format", "src_dtype", "dst_format", "dst_shape", "logical_shape")


class Upload(NamedTuple):
    """Without a name, the copied lines make a tensor of zeros to stand in for the file."""

    name: str | None
    is_npy: bool
    # "C" or "F" for a .npy of float8_e5m2, which NumPy saves under a name that it cannot load.
    unloadable_order: str | None = None


def suffix_of(name: str | None) -> str:
    return PurePosixPath(name or "").suffix.lower()


def shape_text(shape: Shape) -> str:
    return ",".join(map(str, shape)) or "()"


def describe(name: str | None, start: bytes, typed: dict[str, str]) -> dict[str, Any]:
    """From the file's `start`. It is told apart as `tilecast convert` does, which repeats the job.

    Besides `fields`, the result has what the page must say of the file when it asks for a picture.
    """
    if not start:
        raise _unusable("The file is empty.", "Check the program that wrote it.")
    suffix = suffix_of(name)
    if suffix == ".raw":
        return {"body_format": "raw", "fields": {}}
    if suffix != ".npy" and not npy.is_npy(start):
        _refuse_other_kinds(suffix, start, has_header="src_offset" in typed)
        return {"body_format": "raw", "fields": {}}
    header = npy.read_header(start)
    described = {"body_format": "npy", "fields": _header_fields(header, typed)}
    if b"f1'" in start[: header.size]:
        described["unloadable_order"] = "F" if header.fortran_order else "C"
    return described


def _refuse_other_kinds(suffix: str, start: bytes, *, has_header: bool) -> None:
    if kind := _other_tensor_file(suffix, start):
        raise _unusable(
            f"It is {kind}, and this page takes one tensor, as a .npy or as raw bytes.",
            "The command reads such files: `tilecast convert FILE tensor.npy --tensor NAME` takes "
            "a tensor out.",
        )
    if not has_header and (other := foreign.identify(start[: foreign.PREFIX_SIZE])):
        fault, remedy = other
        raise _unusable(fault, f"{remedy} If it is raw data after all, end its name in .raw.")


def _other_tensor_file(suffix: str, start: bytes) -> str | None:
    if safetensors.is_safetensors(start):
        return _OTHER_TENSOR_FILES[".safetensors"]
    try:
        is_dump = dump.read(start) is not None
    except TilecastError:  # It has a dump's header, and the rest is not here.
        is_dump = True
    return "an Ascend dump" if is_dump else _OTHER_TENSOR_FILES.get(suffix)


def _unusable(detail: str, hint: str) -> TilecastError:
    return TilecastError("invalid_file", detail, component="files", hint=hint, place="magic")


def _header_fields(header: npy.Header, typed: dict[str, str]) -> dict[str, str]:
    """What a `.npy` says of itself. The typed fields keep only what it cannot say."""
    dtype, stated = _dtype(header, typed), typed.get("src_shape", "")
    shape = header.shape
    with contextlib.suppress(TilecastError):  # A field that cannot be read is just replaced.
        if len(shape) == 1 and _is_buffer(typed):
            return {"src_dtype": dtype, "src_shape": stated}
    with contextlib.suppress(TilecastError):
        if parse_dtype(dtype).single:  # Its shapes count values, and the header's counts bytes.
            request = make_request(**{name: typed.get(name) for name in _SOURCE_FIELDS})
            counted = request_for_array(request, shape, header.dtype).src_shape
            return {"src_dtype": dtype, "src_shape": stated or shape_text(counted or shape)}
    with contextlib.suppress(TilecastError):
        if stated and shape and _is_same_tensor(shape, parse_shape(stated, "src_shape")):
            return {"src_dtype": dtype, "src_shape": stated}
    return {"src_dtype": dtype, "src_shape": shape_text(shape)}


def _dtype(header: npy.Header, typed: dict[str, str]) -> str:
    with contextlib.suppress(TilecastError):
        named = parse_dtype(typed.get("src_dtype", ""))
        # Void is what NumPy makes of ml_dtypes' types, and of no others.
        is_lost = header.dtype == f"V{named.itemsize}" and not named.in_numpy
        if is_lost or (header.dtype == "uint8" and _is_buffer(typed)):
            return named.name
        if named.single:
            return stored_dtype(header.dtype, named.name).name
    return "" if header.dtype.kind == "V" else stored_dtype(header.dtype, None).name


def _is_buffer(typed: dict[str, str]) -> bool:
    """Whether the data is flat, with a header or gaps, so that its length is no shape."""
    return "src_offset" in typed or any(parse_format(typed.get("src_format", "ND")).gaps)


def _is_same_tensor(own: Shape, stated: Shape) -> bool:
    return own == (math.prod(stated),) or squeezed(own) == squeezed(stated)
