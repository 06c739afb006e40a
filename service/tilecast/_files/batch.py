"""The files of one `convert`: one, a pipe's, or a folder's. All are planned before any writing."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from tilecast._engine.values import Values
from tilecast._errors import TilecastError, quote, with_further_hint
from tilecast._files import disk, pipes, stream
from tilecast._files.convert import KINDS_BY_SUFFIX, output_kind, plan_output
from tilecast._files.folder import TENSOR_SUFFIXES, files_in, is_text, matches
from tilecast._files.opening import TensorFile, candidates, open_data, open_file
from tilecast._files.reading import MemoryReader
from tilecast._planner.request import Request
from tilecast._warnings import TilecastWarning

_OWN_EXTENTS = "In --src-shape, -1 stands for each file's own extent, as in 1,-1,-1,3."
_TO_LEAVE = "To go on without this file, give --exclude or --on-unsupported skip."


class Wishes(NamedTuple):
    """What the user asks of each file."""

    request: Request
    values: Values
    value_paths: Sequence[Path]  # The files that some of them came from.
    tensor: str | None = None
    suffix: str | None = None
    include: Sequence[str] = ()
    exclude: Sequence[str] = ()
    skips: bool = False  # Whether a folder's other files go on when one is refused.

    def output(self, file: TensorFile, kind: str) -> stream.Output:
        return plan_output(file, self.tensor, self.request, kind, self.values)


class Item(NamedTuple):
    file: TensorFile
    target: Path | None  # None is the standard output.
    output: stream.Output
    makes_folder: bool = False  # Whether the target's folder is made if it is missing.


class Batch(NamedTuple):
    items: list[Item]
    is_folder: bool = False
    left_out: Sequence[str] = ()  # The names of a folder's text files.
    skipped: Sequence[TilecastError] = ()
    warnings: Sequence[TilecastWarning] = ()  # About the values, once they have been written.

    @property
    def nbytes(self) -> int:
        return sum(item.output.nbytes for item in self.items)


def plan(source: str, target: str, wishes: Wishes) -> Batch:
    if wishes.suffix is not None:
        wishes = wishes._replace(suffix=_checked_suffix(wishes.suffix))
    if source != pipes.NAME and _is_folder(source):
        batch = _plan_folder(Path(source), target, wishes)
    else:
        batch = Batch([_plan_file(source, target, wishes)])
    targets = [item.target for item in batch.items if item.target]
    sources = [path for item in batch.items for path in item.file.data.paths]
    disk.check_outputs(targets, [*sources, *wishes.value_paths])
    return batch


def _is_folder(name: str) -> bool:
    return os.path.isdir(name)  # noqa: PTH112 - It raises no error.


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
    path = Path(target)
    if target == pipes.NAME:
        pipes.check_output()
        file = _open(source, wishes)
        kind = KINDS_BY_SUFFIX[_suffix_for(file, wishes).lower()]
        return Item(file, None, wishes.output(file, kind))
    if path.suffix.lower() not in KINDS_BY_SUFFIX and (target.endswith("/") or _is_folder(target)):
        file = _open(source, wishes)
        return _in_folder(file, path / file.path.name, wishes)
    kind = output_kind(path)
    if wishes.suffix and KINDS_BY_SUFFIX[wishes.suffix.lower()] != kind:
        detail = f"--suffix is {wishes.suffix}, but OUT is named {quote(path.name)}."
        raise _refusal("suffix", detail, "Leave --suffix out: it is for a folder or a pipe.")
    file = _open(source, wishes)
    return Item(file, path, wishes.output(file, kind))


def _open(source: str | Path, wishes: Wishes) -> TensorFile:
    has_header = wishes.request.src_offset is not None
    if source == pipes.NAME:
        return open_data(pipes.INPUT, MemoryReader(pipes.read_input()), has_header=has_header)
    return open_file(Path(source), has_header=has_header)


def _in_folder(file: TensorFile, namesake: Path, wishes: Wishes) -> Item:
    # A result's name has its own suffix in place of a known one, and after any other.
    stem = namesake.stem if namesake.suffix.lower() in TENSOR_SUFFIXES else namesake.name
    path = namesake.with_name(stem + _suffix_for(file, wishes))
    output = wishes.output(file, output_kind(path))
    return Item(file, path, output, makes_folder=True)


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
    refusals: dict[Path, TilecastError] = {}
    external: set[Path] = set()
    for name in names:
        try:
            file = _open(source / name, wishes)
            external.update(path for path in file.data.paths if path != file.path)
            items[file.path] = _in_folder(file, target / name, wishes)
        except TilecastError as error:
            refusals[source / name] = error
    # A model's external data is converted with the model, and is no tensor file of its own.
    planned = [item for path, item in items.items() if path not in external]
    skipped = [error for path, error in refusals.items() if path not in external]
    if skipped and not (wishes.skips and planned):
        raise _for_the_folder(skipped, len(planned))
    _check_distinct(planned)
    return Batch(planned, True, left_out, skipped)


def _choose(source: Path, target: Path, wishes: Wishes) -> tuple[list[str], list[str]]:
    """The names to convert, and those of the text files that are left out."""
    names = files_in(source)
    of_values = {_name_in(source, path) for path in wishes.value_paths if path.suffix == ".npy"}
    earlier = _earlier_results(source, target, names)
    names = [name for name in names if not (name.startswith(earlier) or name in of_values)]
    for pattern in wishes.include:
        if not any(matches(name, [pattern]) for name in names):
            detail = f"No file in {source} matches {quote(pattern)}."
            raise _refusal("include", detail, _names_hint(names))
    chosen = [name for name in names if not matches(name, wishes.exclude)]
    if wishes.include:
        chosen, texts = [name for name in chosen if matches(name, wishes.include)], []
    else:
        texts = [name for name in chosen if is_text(name)]
        chosen = [name for name in chosen if not is_text(name)]
    if not chosen:
        raise _refusal("IN", f"There is no file to convert in {source}.", _names_hint(names))
    return chosen, texts


def _earlier_results(source: Path, target: Path, names: Sequence[str]) -> tuple[str, ...]:
    """How the names begin of what lies in OUT, where that is inside IN or behind its links."""

    def is_in_target(path: Path) -> bool:
        return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(target))

    folders = () if is_in_target(source) else {name.rpartition("/")[0] for name in names}
    return tuple(f"{folder}/" for folder in folders if is_in_target(source / folder))


def _name_in(folder: Path, path: Path) -> str:
    return Path(os.path.relpath(os.path.realpath(path), os.path.realpath(folder))).as_posix()


def _names_hint(names: Sequence[str]) -> str | None:
    return f"It has names such as {', '.join(map(quote, names[:3]))}." if names else None


def _for_the_folder(refusals: Sequence[TilecastError], others: int) -> TilecastError:
    first = refusals[0]
    if first.code == "shape_mismatch" and "src_shape" in first.detail:
        first = with_further_hint(first, _OWN_EXTENTS)
    if not others:  # Then it is the flags that are at fault.
        return first
    share = f"It is the first of {len(refusals)} that are refused." if len(refusals) > 1 else None
    return with_further_hint(first, share, _TO_LEAVE)


def _check_distinct(items: Sequence[Item]) -> None:
    sources: dict[Path | None, Path] = {}
    for file, target, *_ in items:
        if (other := sources.setdefault(target, file.path)) != file.path:
            detail = f"Both {other} and {file.path} would be written to {target}."
            raise _refusal("include", detail, "Choose one of them with --include or --exclude.")


def _refusal(parameter: str, detail: str, hint: str | None) -> TilecastError:
    return TilecastError(
        "invalid_request",
        detail,
        component="files",
        operation="choose the files",
        hint=hint,
        parameter=parameter,
    )
