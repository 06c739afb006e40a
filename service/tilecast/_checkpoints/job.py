"""A whole checkpoint: every refusal comes while planning, and the index is written last."""

import contextlib
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from tilecast._checkpoints import folders, shard
from tilecast._checkpoints.shard import Advance, Contents, Done, Shard
from tilecast._errors import TilecastError
from tilecast._files import disk
from tilecast._files.convert import KINDS_BY_SUFFIX
from tilecast._files.reading import FileReader, MemoryReader, Reader

Writer = Callable[[Sequence[Shard], Advance], list[Done]]


class Job(NamedTuple):
    """Names are relative to the checkpoint's folder, and to the target."""

    checkpoint: folders.Checkpoint
    target: Path
    shards: list[Shard]
    companions: list[str]
    documents: dict[str, bytes]  # Those that describe the shards, and so are written after them.

    @property
    def nbytes(self) -> int:
        return sum(each.contents.nbytes for each in self.shards)

    @property
    def left_behind(self) -> list[str]:
        dropped = set(self.checkpoint.companions).difference(self.companions, self.documents)
        return sorted([*self.checkpoint.left_behind, *dropped])


class Outcome(NamedTuple):
    done: list[Done]  # For each shard.
    kept: list[str]  # Companions of which OUT has a version of its own.


def plan(
    checkpoint: folders.Checkpoint,
    out: str,
    contents: Mapping[str, Contents],
    backend: str,
    *,
    documents: Mapping[str, bytes] | None = None,
    dropped: Collection[str] = (),
    renames: bool = False,
) -> Job:
    """`contents` is by the shard's name. With `renames`, the index is made anew from it."""
    documents = dict(documents or {})
    if index := checkpoint.index:
        total = sum(each.nbytes - len(each.header) for each in contents.values())
        weight_map = {tensor: name for name, each in contents.items() for tensor in each.starts}
        documents[index.name] = index.rewritten(total, weight_map if renames else None)
    target, paths = _targets(checkpoint, out, list(contents), list(documents))
    vouchers = tuple(target / name for name in documents)
    shards = [
        Shard(checkpoint.folder / name, path, each, backend, vouchers)
        for (name, each), path in zip(contents.items(), paths, strict=True)
    ]
    companions = [
        name for name in checkpoint.companions if name not in documents and name not in dropped
    ]
    return Job(checkpoint, target, shards, companions, documents)


def _targets(
    checkpoint: folders.Checkpoint, out: str, shards: list[str], documents: list[str]
) -> tuple[Path, list[Path]]:
    """OUT, and where each shard goes."""
    target, names = Path(out), [*shards, *documents]
    is_folder = checkpoint.is_folder or bool(documents)
    with disk.accessing(target, "write"):
        inputs = [checkpoint.folder / name for name in (*checkpoint.shards, *documents)]
        inputs = [path for path in inputs if path.exists()]
        if not (out.endswith(("/", os.sep)) or target.is_dir()):
            _check_suffix(target, is_folder)
            if not is_folder:
                disk.check_outputs([target], inputs)
                return target, [disk.behind_link(target)]
        disk.check_outputs([target / name for name in names], inputs)
        present = folders.visible_names(target) if is_folder and target.exists() else []
        for name in present:
            if name.endswith((folders.SHARD_SUFFIX, folders.INDEX_SUFFIX)) and name not in names:
                raise foreign_file(target, name)
    return target, [target / name for name in shards]


def foreign_file(target: Path, name: str) -> TilecastError:
    return _unfit_target(
        f"{target} holds {name}, which is not part of this checkpoint, and which a loader might "
        "take for it.",
        "Choose an empty OUT, or move that file away.",
    )


def _check_suffix(target: Path, is_folder: bool) -> None:
    """A name must not promise another kind of file than the one that it gets."""
    kind = KINDS_BY_SUFFIX.get(target.suffix.lower())
    if kind and is_folder:
        raise _unfit_target(
            f"The result is a folder, but {target} is the name of a file.",
            "Name a folder as OUT. Shards are never merged, and a config needs a file of its own.",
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


def write_here(shards: Sequence[Shard], advance: Advance) -> list[Done]:
    return [shard.write(each, advance) for each in shards]


def run(job: Job, writer: Writer, advance: Advance) -> Outcome:
    made = _make_folders(job, [each.target for each in job.shards])
    try:
        done = writer(job.shards, advance)
    except BaseException:
        for folder in reversed(made):
            with contextlib.suppress(OSError):  # One with a finished shard stays, for a rerun.
                folder.rmdir()
        raise
    _make_folders(job, [job.target / name for name in job.companions])
    source = job.checkpoint.folder
    kept = [name for name in job.companions if not _copy(source / name, job.target / name)]
    for name, text in job.documents.items():
        if not _holds(job.target / name, MemoryReader(text)):
            with disk.replacing(job.target / name, len(text)) as file:
                file.write(text)
    return Outcome(done, kept)


def _make_folders(job: Job, files: Sequence[Path]) -> list[Path]:
    """Those that are new."""
    made = []
    for folder in dict.fromkeys(path.parent for path in files if job.target in path.parents):
        with disk.accessing(folder, "make the folder"):
            made += [] if folder.is_dir() else [folder]
            folder.mkdir(parents=True, exist_ok=True)
    return made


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
