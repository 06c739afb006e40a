"""Open a tensor file of any kind, and pick a tensor from it."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from tilecast._ascend import dump
from tilecast._errors import TilecastError, closest, quote
from tilecast._files import disk, onnx, stored
from tilecast._files.reading import FileReader, Reader
from tilecast._formats import foreign, npy, safetensors
from tilecast._formats.onnx import kind_of as kind_of_onnx
from tilecast._formats.record import NpyTensor, Tensor

_NAMES_SHOWN = 6
_NAMES_SEARCHED = 5000  # difflib takes about a second over this many.
_ZIP_MAGIC, _EMPTY_ZIP_MAGIC = b"PK\x03\x04", b"PK\x05\x06"
_ONNX_SUFFIXES = (".onnx", ".pb")
# What to say of a file that is not what its name promises.
_PROMISED = {
    ".npz": ("It is not a zip archive, as a .npz is.", "Save or copy it again."),
    ".onnx": ("It is not a whole ONNX model.", "Download or copy it again."),
    ".pb": (
        "It is not a whole ONNX tensor or model. TensorFlow's graphs are not read.",
        "Copy it again, or save its tensors with safetensors or numpy.save.",
    ),
}


class TensorFile(NamedTuple):
    path: Path
    kind: str  # npy, npz, raw, safetensors, dump, onnx or onnx_tensor.
    data: Reader
    tensors: list[Tensor]
    metadata: dict[str, str]
    has_entry: bool = False  # Of stored format 1.


def open_file(path: Path, *, has_header: bool = False) -> TensorFile:
    return open_data(path, FileReader(path), has_header=has_header)


def open_data(path: Path, data: Reader, *, has_header: bool = False) -> TensorFile:
    """The contents say what a file is, unless its name ends in `.raw`.

    `has_header` is the user's word that raw values follow a header, be it a picture's.
    """
    with disk.accessing(path, "read"):
        if path.suffix.lower() != ".raw":
            if described := _read_described(path, data):
                return described
            if not has_header:
                _refuse_foreign(path, data)
        return TensorFile(path, "raw", data, [Tensor(path.stem, None, 0, len(data))], {})


def _read_described(path: Path, data: Reader) -> TensorFile | None:
    suffix = path.suffix.lower()
    if npy.is_npy(data):
        return _read_npy(path, data)
    if safetensors.is_safetensors(data) or suffix == ".safetensors":
        return _read_safetensors(path, data)
    if data[: len(_ZIP_MAGIC)] in (_ZIP_MAGIC, _EMPTY_ZIP_MAGIC):
        from tilecast._files import npz  # zipfile is slow to import.

        arrays = npz.read(data)
        return TensorFile(path, "npz", *arrays, {}) if arrays else None
    if suffix == ".npy":
        return _read_npy(path, data)
    if found := dump.read(data):
        return TensorFile(path, "dump", data, found.tensors, {"operator": found.operator})
    if kind := kind_of_onnx(data, is_named_so=suffix in _ONNX_SUFFIXES):
        read = onnx.read_model if kind == "onnx" else onnx.read_tensor
        return TensorFile(path, kind, *read(path, data), {})
    return None


def _refuse_foreign(path: Path, data: Reader) -> None:
    """What is known to be something else is never read as raw values."""
    other = foreign.identify(data[: foreign.PREFIX_SIZE]) or _PROMISED.get(path.suffix.lower())
    if other:
        fault, remedy = other
        hint = f"{remedy} If it is raw data after all, end its name in .raw."
        raise _unreadable(f"The file cannot be read. {fault}", hint)


def open_safetensors(path: Path) -> TensorFile:
    data = FileReader(path)
    with disk.accessing(path, "read"):
        return _read_safetensors(path, data)


def _read_safetensors(path: Path, data: Reader) -> TensorFile:
    header = safetensors.read_header(data)
    safetensors.check_size(header, len(data) - header.size)
    return TensorFile(path, "safetensors", data, *stored.read(header, header.size))


def _read_npy(path: Path, data: Reader) -> TensorFile:
    header = npy.read_header(data)
    npy.check_size(header, len(data) - header.size)
    return TensorFile(path, "npy", data, [NpyTensor.of(path.stem, None, header.size, header)], {})


def undescribed(file: TensorFile, flags: str) -> TilecastError:
    """The refusal of raw bytes that the user has said nothing about."""
    detail = (
        f"The file is not a .npy, a .npz, a safetensors or ONNX file or an intact Ascend dump, "
        f"and its {len(file.data)} bytes do not say what they hold."
    )
    hint = f"If they are raw values, give {flags}."
    if not len(file.data):
        detail, hint = "The file is empty.", "Check the program that wrote it."
    if file.path.suffix.lower() not in (".bin", ".raw"):
        return _unreadable(detail, hint)
    return TilecastError(
        "invalid_request", detail, component="raw", hint=hint, parameter="src_dtype"
    )


def _unreadable(detail: str, hint: str) -> TilecastError:
    return TilecastError("invalid_file", detail, component="files", hint=hint, place="magic")


def pick(file: TensorFile, name: str | None, flag: str = "--tensor") -> Tensor:
    """With no name: a file's only tensor, or a dump's only output."""
    tensors = file.tensors
    if tensors and tensors[0].index is None:
        return tensors[0]
    names = [tensor.name for tensor in tensors]
    if name is not None:
        if name in names:
            return tensors[names.index(name)]
        raise not_found(f"There is no tensor named {quote(name)}.", name, names)
    if len(found := candidates(file)) == 1:
        return found[0]
    if not names:
        raise holds_nothing(file)
    raise _no_one_tensor(
        f"The file holds {len(names)} tensors: {_listed(names)}.", f"Choose one with {flag}."
    )


def holds_nothing(file: TensorFile) -> TilecastError:
    hint = "Only the main graph's initializers are read, and not the values of Constant nodes."
    return _no_one_tensor("The file holds 0 tensors.", hint if file.kind == "onnx" else None)


def _no_one_tensor(detail: str, hint: str | None) -> TilecastError:
    return TilecastError(
        "invalid_request", detail, component="files", hint=hint, parameter="tensor"
    )


def candidates(file: TensorFile) -> list[Tensor]:
    """The tensors that a user may mean without naming one."""
    outputs = [t for t in file.tensors if file.kind == "dump" and t.name.startswith("output")]
    return outputs or file.tensors


def not_found(detail: str, wanted: str, names: Sequence[str]) -> TilecastError:
    stem = wanted.strip("*'\" ").casefold()
    searched = [name for name in names[:_NAMES_SEARCHED] if len(name) < 256]
    near = [name for name in searched if stem in name.casefold()][:3] or closest(wanted, searched)
    return TilecastError(
        "tensor_not_found",
        detail,
        component="files",
        operation="find the tensors",
        hint=f"The nearest names are {_listed(near)}."
        if near
        else f"The names are {_listed(names) or 'none'}.",
        suggestions=near,
    )


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(map(quote, names[:_NAMES_SHOWN])) + more
