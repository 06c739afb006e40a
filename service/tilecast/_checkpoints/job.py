"""A whole checkpoint: every refusal comes while planning, and the index is written last."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from tilecast._checkpoints import folders, shard
from tilecast._checkpoints.shard import Advance, Shard
from tilecast._checkpoints.task import Task
from tilecast._errors import TilecastError
from tilecast._files import disk, stream
from tilecast._files.convert import KINDS_BY_SUFFIX
from tilecast._files.opening import TensorFile, open_safetensors
from tilecast._files.reading import FileReader, MemoryReader, Reader

# Writes the shards, and says of each whether it had to.
Writer = Callable[[Sequence[Shard], Advance], list[bool]]


class Job(NamedTuple):
    checkpoint: folders.Checkpoint
    target: Path
    shards: list[Shard]


class Outcome(NamedTuple):
    written: list[bool]  # For each shard; False if it was done already.
    kept: list[str]  # Companions of which OUT has a version of its own.


def read_headers(checkpoint: folders.Checkpoint) -> list[TensorFile]:
    files = [open_safetensors(checkpoint.folder / name) for name in checkpoint.shards]
    if index := checkpoint.index:
        names = ({tensor.name for tensor in file.tensors} for file in files)
        with disk.accessing(checkpoint.folder / index.name, "read"):
            index.check_shards(dict(zip(checkpoint.shards, names, strict=True)))
    return files


def plan(source: Path, out: str, task: Task, backend: str) -> Job:
    checkpoint = folders.find(source)
    files = read_headers(checkpoint)
    with disk.accessing(source, "read"):
        tensors = [tensor for file in files for tensor in file.tensors]
        task.check_choices(tensors, has_entry=any(file.has_entry for file in files))
    target, paths = _targets(checkpoint, out)
    index = checkpoint.index and target / checkpoint.index.name
    shards = []
    for file, path in zip(files, paths, strict=True):
        with disk.accessing(file.path, "read"):
            pieces = [task.screen(task.plan(tensor), file.data) for tensor in file.tensors]
            output = stream.as_safetensors(pieces, file.metadata, has_entry=not task.unpacks)
        assert isinstance(file.data, FileReader)
        shards.append(Shard(file.path, path, file.data, output, backend, index))
    return Job(checkpoint, target, shards)


def _targets(checkpoint: folders.Checkpoint, out: str) -> tuple[Path, list[Path]]:
    """OUT, and where each shard goes."""
    target = Path(out)
    names = [*checkpoint.shards, *([checkpoint.index.name] if checkpoint.index else [])]
    inputs = [checkpoint.folder / name for name in names]
    with disk.accessing(target, "write"):
        if not (out.endswith(("/", os.sep)) or target.is_dir()):
            _check_suffix(target, checkpoint.is_folder)
            if not checkpoint.is_folder:
                disk.check_outputs([target], inputs)
                return target, [disk.behind_link(target)]
        disk.check_outputs([target / name for name in names], inputs)
        present = folders.visible_names(target) if checkpoint.is_folder and target.exists() else []
        for name in present:
            if name.endswith((folders.SHARD_SUFFIX, folders.INDEX_SUFFIX)) and name not in names:
                raise _unfit_target(
                    f"{target} holds {name}, which is not part of this checkpoint, and which a "
                    "loader might take for it.",
                    "Choose an empty OUT, or move that file away.",
                )
    return target, [target / name for name in checkpoint.shards]


def _check_suffix(target: Path, is_folder: bool) -> None:
    """A name must not promise another kind of file than the one that it gets."""
    kind = KINDS_BY_SUFFIX.get(target.suffix.lower())
    if kind and is_folder:
        raise _unfit_target(
            f"IN is a folder, and so is its result, but {target} is the name of a file.",
            "Name a folder as OUT, or one safetensors file as IN. Shards are never merged.",
        )
    if kind not in (None, "safetensors"):
        raise _unfit_target(
            f"The result is a safetensors file, but {target} is the name of another kind.",
            "End OUT in .safetensors. convert writes one tensor as .npy or raw bytes.",
        )


def _unfit_target(detail: str, hint: str) -> TilecastError:
    return TilecastError(
        "invalid_request", detail, component="checkpoint", hint=hint, parameter="OUT"
    )


def write_here(shards: Sequence[Shard], advance: Advance) -> list[bool]:
    return [shard.write(each, advance) for each in shards]


def run(job: Job, writer: Writer, advance: Advance) -> Outcome:
    checkpoint = job.checkpoint
    for each in job.shards:
        if job.target in each.target.parents:
            with disk.accessing(each.target.parent, "make the folder"):
                each.target.parent.mkdir(parents=True, exist_ok=True)
    written = writer(job.shards, advance)
    kept = [
        name
        for name in checkpoint.companions
        if not _copy(checkpoint.folder / name, job.target / name)
    ]
    if index := checkpoint.index:
        total = sum(each.output.nbytes - len(each.output.header) for each in job.shards)
        text, path = index.with_total_size(total), job.target / index.name
        if not _holds(path, MemoryReader(text)):
            with disk.replacing(path, len(text)) as file:
                file.write(text)
    return Outcome(written, kept)


def _copy(source: Path, target: Path) -> bool:
    """False where the target has other contents, which may be the user's own work and so stay."""
    data = FileReader(source)
    if os.path.lexists(target):
        return _holds(target, data)
    with disk.replacing(target, len(data)) as file:
        file.writelines(chunk.data for chunk in data.slices(0, len(data)))
    return True


def _holds(path: Path, data: Reader) -> bool:
    with disk.accessing(path, "read"):
        if not path.is_file() or len(held := FileReader(path)) != len(data):
            return False
        pairs = zip(held.slices(0, len(data)), data.slices(0, len(data)), strict=True)
        return all(ours.tobytes() == theirs.tobytes() for ours, theirs in pairs)
