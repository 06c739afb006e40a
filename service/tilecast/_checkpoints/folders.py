"""A checkpoint on disk: one file, or a folder of shards with an index and files to go with it."""

import contextlib
import itertools
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from tilecast._errors import TilecastError, quote
from tilecast._files import disk
from tilecast._files.opening import TensorFile, open_safetensors
from tilecast._files.reading import FileReader
from tilecast._formats.safetensors import MAX_TEXT_SIZE

SHARD_SUFFIX = ".safetensors"
INDEX_SUFFIX = ".safetensors.index.json"
# The same weights in other formats: beside packed ones, a loader might take them instead.
_OTHER_WEIGHTS = (
    SHARD_SUFFIX, ".index.json", ".bin", ".pt", ".pth", ".ckpt", ".h5", ".msgpack", ".ot",
    ".onnx", ".onnx_data", ".gguf", ".tflite", ".npz", ".keras", ".pdparams",
)  # fmt: skip
# A folder with more than this is somebody's work, and no part of the model.
_SIDE_FILES = 256
_SIDE_BYTES = 1 << 28


class Index(NamedTuple):
    name: str
    document: dict[str, Any]

    def rewritten(self, nbytes: int, weight_map: dict[str, str] | None = None) -> bytes:
        document = dict(self.document)
        if isinstance(metadata := document.get("metadata"), dict) and "total_size" in metadata:
            document["metadata"] = {**metadata, "total_size": nbytes}
        if weight_map is not None:
            document["weight_map"] = dict(sorted(weight_map.items()))
        return as_json(document)

    def check_shards(self, held: dict[str, set[str]]) -> None:
        """`held` has the names in each shard."""
        for name, shard in self.document["weight_map"].items():
            if name not in held[_normal(shard)]:
                fault = f"It puts {quote(name)} in {quote(shard)}, which has no such tensor."
                raise _invalid(fault, "The index may be of another revision than the shards.")


@dataclass(frozen=True)
class Checkpoint:
    """Names are relative to `folder`."""

    folder: Path
    shards: list[str]
    is_folder: bool
    index: Index | None
    companions: list[str]  # Configuration, tokenizer, licence, and the files of side folders.
    left_behind: list[str]


def is_checkpoint_folder(path: Path) -> bool:
    """Or the index of one, which chooses among several."""
    with disk.accessing(path, "read"):
        return path.is_dir() or path.name.endswith(".index.json")


def find(path: Path, out: Path | None = None) -> Checkpoint:
    """`out` may lie in the folder, and is then no part of it."""
    if not is_checkpoint_folder(path):
        return Checkpoint(path.parent, [path.name], False, None, [], [])
    with disk.accessing(path, "read"):
        folder = path if path.is_dir() else path.parent
        names = visible_names(folder)
        chosen = _choose(names) if path.is_dir() else path.name
    index = None if chosen.endswith(SHARD_SUFFIX) else _read_index(folder / chosen)
    with disk.accessing(folder / chosen, "read"):
        listed = dict.fromkeys(index.document["weight_map"].values()) if index else [chosen]
        for shard in listed:
            if not disk.is_inside(folder, shard):
                raise _invalid(
                    f"The shard {quote(shard)} is outside the checkpoint's folder.",
                    "Copy the shards themselves into the folder, and list them by their names.",
                )
        shards = sorted(set(map(_normal, listed)))
        taken = {chosen, *(shard.partition("/")[0] for shard in shards)}
        others = [name for name in names if name not in taken]
        companions = [
            name
            for name in others
            if not name.lower().endswith(_OTHER_WEIGHTS)
            and (folder / name).is_file()
            and disk.is_inside(folder, name)
        ]
        modules = _module_folders(folder) if "modules.json" in companions else set()
        for name in others:
            if (folder / name).is_dir() and disk.is_inside(folder, name):
                companions += _side_files(folder, name, name in modules, out)
    copied = {name.partition("/")[0] for name in companions}
    return Checkpoint(folder, shards, True, index, companions, sorted({*others} - copied))


def _module_folders(folder: Path) -> set[str]:
    """The folders that a sentence-transformers model loads, some of which hold weights."""
    with contextlib.suppress(ValueError, TypeError, KeyError, RecursionError):
        modules = json.loads(FileReader(folder / "modules.json")[:MAX_TEXT_SIZE])
        return {_normal(module["path"]).partition("/")[0] for module in modules}
    return set()


def _side_files(folder: Path, side: str, is_module: bool, out: Path | None) -> list[str]:
    """All that a subfolder holds, or nothing where it is another copy of the model."""
    if out and Path(os.path.realpath(out)).is_relative_to(os.path.realpath(folder / side)):
        return []
    names = list(itertools.islice(_walk(folder, side), None if is_module else _SIDE_FILES + 1))
    files = [name for name in names if (folder / name).is_file() and disk.is_inside(folder, name)]
    is_foreign = (
        len(names) > _SIDE_FILES
        or any(name.lower().endswith(_OTHER_WEIGHTS) for name in names)
        or sum((folder / name).stat().st_size for name in files) > _SIDE_BYTES
    )
    return [] if is_foreign and not is_module else sorted(files)


def _walk(folder: Path, side: str) -> Iterator[str]:
    for parent, subfolders, files in os.walk(folder / side):
        subfolders[:] = [name for name in subfolders if not name.startswith(".")]
        inside = Path(parent).relative_to(folder)
        yield from ((inside / name).as_posix() for name in files if not name.startswith("."))


def read_headers(checkpoint: Checkpoint) -> list[TensorFile]:
    files = [open_safetensors(checkpoint.folder / name) for name in checkpoint.shards]
    check_index(checkpoint, files)
    return files


def check_index(checkpoint: Checkpoint, files: list[TensorFile]) -> None:
    if index := checkpoint.index:
        names = ({tensor.name for tensor in file.tensors} for file in files)
        with disk.accessing(checkpoint.folder / index.name, "read"):
            index.check_shards(dict(zip(checkpoint.shards, names, strict=True)))


def index_beside(shard: Path) -> Index | None:
    """That of the checkpoint which a lone file is a shard of."""
    with contextlib.suppress(OSError, TilecastError):
        for name in visible_names(shard.parent):
            if name.endswith(INDEX_SUFFIX):
                index = _read_index(shard.parent / name)
                if shard.name in index.document["weight_map"].values():
                    return index
    return None


def names_beside(shard: Path) -> list[str]:
    """The tensors of all the shards, if an index lists this one."""
    index = index_beside(shard)
    return list(index.document["weight_map"]) if index else []


def as_json(document: object) -> bytes:
    return json.dumps(document, indent=2).encode() + b"\n"


def visible_names(folder: Path) -> list[str]:
    return sorted(path.name for path in folder.iterdir() if not path.name.startswith("."))


def _choose(names: list[str]) -> str:
    indexes = [name for name in names if name.endswith(INDEX_SUFFIX)]
    candidates = indexes or [name for name in names if name.endswith(SHARD_SUFFIX)]
    if len(candidates) == 1:
        return candidates[0]
    if indexes:
        fault, hint = f"{len(indexes)} indexes", f"Name one in its place, such as {indexes[0]}."
    elif candidates:
        fault = f"{len(candidates)} safetensors files but no *{INDEX_SUFFIX}"
        hint = "Add the index, or name one file in the folder's place."
    elif "snapshots" in names:
        fault, hint = "no safetensors file", "In a Hugging Face cache, name a folder in snapshots/."
    else:
        fault, hint = "no safetensors file", "Pickled .bin and .pt weights are never loaded."
    raise _invalid(f"The folder has {fault}.", hint, "folder")


def _read_index(path: Path) -> Index:
    encoded = FileReader(path)
    with disk.accessing(path, "read"):
        if len(encoded) > MAX_TEXT_SIZE:
            raise _invalid(f"Its index is over {MAX_TEXT_SIZE} bytes long.")
        try:
            document = json.loads(encoded[:])
        except (ValueError, RecursionError) as error:
            raise _invalid(f"Its index is not JSON: {error}.") from None
        shards = document.get("weight_map") if isinstance(document, dict) else None
        if not (shards and isinstance(shards, dict) and {*map(type, shards.values())} == {str}):
            raise _invalid("Its index has no weight_map from tensors to the names of shards.")
    return Index(path.name, document)


def _normal(shard: str) -> str:
    return str(PurePosixPath(shard))


def _invalid(fault: str, hint: str | None = None, place: str = "index") -> TilecastError:
    return TilecastError(
        "invalid_file",
        f"The checkpoint cannot be read. {fault}",
        component="checkpoint",
        operation="read a checkpoint",
        hint=hint,
        place=place,
    )
