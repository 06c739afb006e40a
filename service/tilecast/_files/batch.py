"""The files of one `convert`: one, a pipe's, or a folder's. All are planned before any writing."""

import fnmatch
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from tilecast._buffers import Array
from tilecast._errors import TilecastError, quote
from tilecast._files import disk, pipes, stream
from tilecast._files.convert import KINDS_BY_SUFFIX, output_kind, plan_output
from tilecast._files.folder import files_in
from tilecast._files.opening import TensorFile, candidates, open_data
from tilecast._files.reading import FileReader, MemoryReader, Reader, allocate
from tilecast._planner.request import Request

# A result's name has its own suffix in place of one of these, and after any other.
_INPUT_SUFFIXES = (*KINDS_BY_SUFFIX, ".npz", ".pb", ".onnx")
# What lies beside tensors in a folder, and is left out unless a pattern asks for it.
_TEXT_SUFFIXES = (".txt", ".md", ".json", ".csv", ".toml", ".yaml", ".yml", ".log", ".py", ".sh")


class Wishes(NamedTuple):
    """What the user asks of each file."""

    request: Request
    tensor: str | None = None
    suffix: str | None = None
    include: Sequence[str] = ()
    exclude: Sequence[str] = ()


class Item(NamedTuple):
    file: TensorFile
    target: Path | None  # None is the standard output.
    output: stream.Output


class Batch(NamedTuple):
    items: list[Item]
    is_folder: bool = False
    left_out: Sequence[str] = ()  # The names of a folder's text files.

    @property
    def nbytes(self) -> int:
        return sum(item.output.nbytes for item in self.items)


def plan(source: str, target: str, wishes: Wishes) -> Batch:
    if wishes.suffix is not None:
        wishes = wishes._replace(suffix=_checked_suffix(wishes.suffix))
    if source != pipes.NAME and os.path.isdir(source):  # noqa: PTH112 - It raises no error.
        batch = _plan_folder(Path(source), target, wishes)
    else:
        batch = Batch([_plan_file(source, target, wishes)])
    targets = [item.target for item in batch.items if item.target]
    disk.check_outputs(targets, [path for item in batch.items for path in item.file.data.paths])
    return batch


def _checked_suffix(text: str) -> str:
    suffix = f".{text.strip().removeprefix('.')}"
    if suffix.lower() not in KINDS_BY_SUFFIX:
        hint = "Use .npy, .safetensors, or .bin for raw bytes."
        raise _refusal("suffix", f"--suffix cannot be {quote(text)}.", hint)
    return suffix


def _plan_file(source: str, target: str, wishes: Wishes) -> Item:
    if wishes.include or wishes.exclude:
        detail = "--include and --exclude choose among a folder's files, and IN is no folder."
        raise _refusal("include", detail, "To choose a tensor of a file, give --tensor.")
    path = None if target == pipes.NAME else Path(target)
    if path is None:
        pipes.check_output()
    elif wishes.suffix and KINDS_BY_SUFFIX[wishes.suffix.lower()] != output_kind(path):
        detail = f"--suffix is {wishes.suffix}, but OUT is named {quote(path.name)}."
        raise _refusal("suffix", detail, "Leave --suffix out: it is for a folder or a pipe.")
    if source == pipes.NAME:
        file = _open(pipes.INPUT, MemoryReader(pipes.read_input()), wishes)
    else:
        file = _open(Path(source), FileReader(Path(source)), wishes)
    kind = output_kind(path) if path else KINDS_BY_SUFFIX[_suffix_for(file, wishes).lower()]
    return Item(file, path, plan_output(file, wishes.tensor, wishes.request, kind))


def _open(path: Path, data: Reader, wishes: Wishes) -> TensorFile:
    return open_data(path, data)


def _suffix_for(file: TensorFile, wishes: Wishes) -> str:
    """Unless the user says, the input's own kind, or the nearest that can be written."""
    if wishes.suffix:
        return wishes.suffix
    if file.kind == "raw":
        return ".raw" if file.path.suffix.lower() == ".raw" else ".bin"
    is_one = wishes.tensor is not None or len(candidates(file)) == 1
    if file.kind in ("npy", "onnx_tensor") or (file.kind == "dump" and is_one):
        return ".npy"
    return ".safetensors"


def _plan_folder(source: Path, out: str, wishes: Wishes) -> Batch:
    target = Path(out)
    with disk.accessing(target, "write"):
        is_file = target.exists() or target.suffix.lower() in KINDS_BY_SUFFIX
        if out == pipes.NAME or (is_file and not target.is_dir()):
            detail = f"IN is a folder, and so is its result, but {quote(out)} is not."
            raise _refusal("OUT", detail, "Name a folder as OUT, and give the kind with --suffix.")
    names, left_out = _choose(source, target, wishes)
    items: dict[Path, Item] = {}
    for name in names:
        file = _open(source / name, FileReader(source / name), wishes)
        is_replaced = file.path.suffix.lower() in _INPUT_SUFFIXES
        stem = name.removesuffix(file.path.suffix) if is_replaced else name
        path = target / (stem + _suffix_for(file, wishes))
        if path in items:
            detail = f"Both {items[path].file.path} and {file.path} would be written to {path}."
            raise _refusal("include", detail, "Choose one of them with --include or --exclude.")
        output = plan_output(file, wishes.tensor, wishes.request, output_kind(path))
        items[path] = Item(file, path, output)
    return Batch(list(items.values()), True, left_out)


def _choose(source: Path, target: Path, wishes: Wishes) -> tuple[list[str], list[str]]:
    """The names to convert, and those of the text files that are left out."""
    names = files_in(source)
    inner = Path(os.path.relpath(os.path.realpath(target), os.path.realpath(source))).as_posix()
    names = [name for name in names if not name.startswith(f"{inner}/")]  # An earlier run's.
    for pattern in wishes.include:
        if not any(_matches(name, [pattern]) for name in names):
            detail = f"No file in {source} matches {quote(pattern)}."
            raise _refusal("include", detail, _names_hint(names))
    chosen = [name for name in names if not _matches(name, wishes.exclude)]
    if wishes.include:
        chosen, texts = [name for name in chosen if _matches(name, wishes.include)], []
    else:
        texts = [name for name in chosen if name.lower().endswith(_TEXT_SUFFIXES)]
        chosen = [name for name in chosen if not name.lower().endswith(_TEXT_SUFFIXES)]
    if not chosen:
        raise _refusal("IN", f"There is no file to convert in {source}.", _names_hint(names))
    return chosen, texts


def _matches(name: str, patterns: Sequence[str]) -> bool:
    """By its path from the folder, or by its own name."""
    return any(
        fnmatch.fnmatchcase(text, pattern)
        for pattern in patterns
        for text in (name, PurePosixPath(name).name)
    )


def _names_hint(names: Sequence[str]) -> str | None:
    return f"It has names such as {', '.join(map(quote, names[:3]))}." if names else None


def _refusal(parameter: str, detail: str, hint: str | None) -> TilecastError:
    return TilecastError(
        "invalid_request",
        detail,
        component="files",
        operation="choose the files",
        hint=hint,
        parameter=parameter,
    )


def write(batch: Batch, convert: stream.Convert, advance: Callable[[int], object]) -> None:
    buffer = allocate(max(item.output.buffer_nbytes for item in batch.items))
    for item in batch.items:
        chunks = _chunks(item, convert, buffer)
        if item.target is None:
            pipes.write_output(item.output.header, chunks, advance)
            continue
        if batch.is_folder:
            with disk.accessing(item.target.parent, "make the folder"):
                item.target.parent.mkdir(parents=True, exist_ok=True)
        with disk.replacing(disk.behind_link(item.target), item.output.nbytes) as written:
            advance(written.write(item.output.header))
            for chunk in chunks:
                advance(written.write(chunk.data))


def _chunks(item: Item, convert: stream.Convert, buffer: Array) -> Iterator[Array]:
    with disk.accessing(item.file.path, "read"):  # Or a refusal would name OUT.
        yield from stream.chunks(item.output.pieces, item.file.data, convert, buffer)
