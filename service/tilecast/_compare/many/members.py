"""List the tensors of one side: a folder, a checkpoint or a file."""

import collections
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from tilecast._compare.many import checkpoints, names
from tilecast._compare.sources import FileSource, Source
from tilecast._errors import TilecastError
from tilecast._files.folder import files_in, is_text
from tilecast._files.opening import TensorFile, candidates, open_file


class Member(NamedTuple):
    name: str
    source: Source | TilecastError  # The error of a file that cannot be read.
    aliases: tuple[str, ...] = ()  # The most telling first.
    own_name: str = ""  # What it goes by if another has its name.
    moment: tuple[int, ...] = ()  # When a device made it, if that is known.


def members_of_file(file: TensorFile) -> list[Member]:
    if checkpoints.is_quantized(file):
        return _of(checkpoints.in_quantized_file(file))
    if file.kind == "dump" or any(tensor.index is None for tensor in file.tensors):
        return list(_named_after(file, file.path.name, None))
    return _by_their_names(file)


def members_of_folder(path: Path, inner: str | None, *, has_header: bool) -> list[Member]:
    """`inner` is the tensor to take from each dump, in place of its outputs."""
    if checkpoints.is_checkpoint(path):
        return _of(checkpoints.in_checkpoint(path))
    members: list[Member] = []
    for name in files_in(path):
        if not is_text(name):
            members += _in_folder(path, name, inner, has_header)
    uses = collections.Counter(member.name for member in members)
    return [each._replace(name=each.own_name) if uses[each.name] > 1 else each for each in members]


def _by_their_names(file: TensorFile) -> list[Member]:
    return [Member(tensor.name, FileSource(file, tensor)) for tensor in file.tensors]


def _of(sources: checkpoints.Sources) -> list[Member]:
    return [Member(name, source) for name, source in sources.items()]


def _in_folder(folder: Path, name: str, inner: str | None, has_header: bool) -> Iterable[Member]:
    try:
        return _named_after(open_file(folder / name, has_header=has_header), name, inner)
    except TilecastError as error:
        may_be_a_dump = names.without_suffix(name) == name
        run = names.run_of_dump(name.rpartition("/")[2]) if may_be_a_dump else None
        return [_lone(name, error, run)]


def _named_after(file: TensorFile, name: str, inner: str | None) -> Iterator[Member]:
    stem = names.without_suffix(name)
    if file.kind == "dump":
        yield from _in_dump(file, name, inner)
    elif len(file.tensors) == 1 and not names.is_shard(name):
        (tensor,) = file.tensors
        member = _lone(name, FileSource(file, tensor))
        held = [] if tensor.index is None else [f"{stem}/{tensor.name}", tensor.name]
        yield member._replace(aliases=(*member.aliases, *held))
    else:
        for member in _by_their_names(file):
            whole = f"{stem}/{member.name}"
            yield member._replace(aliases=(whole, member.name), own_name=f"{name}/{member.name}")


def _lone(name: str, source: Source | TilecastError, run: names.Run | None = None) -> Member:
    """A file of one tensor, which goes by the file's name."""
    stem = names.without_suffix(name)
    base = stem.rpartition("/")[2]
    aliases = [stem, name, names.without_any_suffix(name)]
    run = run or names.run_of_converted_dump(base) or names.run_of_golden(base)
    if run is None:
        return Member(stem, source, tuple(aliases), name)
    aliases += _of_output(stem.removesuffix(base), run.operator, run.output)
    return Member(stem, source, tuple(aliases), name, run.moment)


def _in_dump(file: TensorFile, name: str, inner: str | None) -> Iterator[Member]:
    stem = names.without_suffix(name)
    base = stem.rpartition("/")[2]
    prefix, run = stem.removesuffix(base), names.run_of_dump(base)
    operator, moment = (run.operator, run.moment) if run else (base, ())
    tensors = candidates(file) if inner is None else [t for t in file.tensors if t.name == inner]
    for output, tensor in enumerate(tensors):
        ending = f":{output}" if len(tensors) > 1 else ""
        aliases = (
            stem + ending,
            f"{stem}/{tensor.name}",
            *_of_output(prefix, operator, output),
            *names.names_of_output(file.metadata["operator"], output),
        )
        source = FileSource(file, tensor)
        yield Member(prefix + operator + ending, source, aliases, name + ending, moment)


def _of_output(prefix: str, operator: str, output: int) -> list[str]:
    """A device writes its dumps several folders down, under the time of the run."""
    bare = names.names_of_output(operator, output)
    return [*(prefix + name for name in bare), *bare]
