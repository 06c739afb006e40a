"""`pack` and `unpack` as a job."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tilecast._checkpoints import folders, job, shard
from tilecast._checkpoints.task import Task
from tilecast._checkpoints.work import Chore, Site
from tilecast._files import disk, stream
from tilecast._files.opening import TensorFile
from tilecast._files.reading import FileReader, allocate
from tilecast._files.stream import Piece
from tilecast._formats.record import Tensor
from tilecast._warnings import TilecastWarning


class Streamed(NamedTuple):
    """All the tensors of one file. They go one at a time, since each is converted whole."""

    data: FileReader
    pieces: list[Piece]

    @property
    def inputs(self) -> list[FileReader]:
        return [self.data]

    @property
    def results(self) -> list[Tensor]:
        return [piece.result for piece in self.pieces]

    @property
    def recipe(self) -> str:
        return repr([piece.conversion and piece.conversion.request for piece in self.pieces])

    def chores(self, site: Site) -> Iterator[Chore]:
        yield lambda: self._stream(site)

    def _stream(self, site: Site) -> None:
        pieces = sorted(self.pieces, key=lambda piece: site.starts[piece.result.name])
        start = min(site.starts.values(), default=0)
        buffer = allocate(stream.Output(b"", pieces).buffer_nbytes)
        convert = stream.on_backend(site.bench.backend)
        for chunk in stream.chunks(pieces, self.data, convert, buffer):
            site.put(start, chunk)
            start += chunk.size


class Packing(NamedTuple):
    job: job.Job
    streams: list[Streamed]  # For each shard.
    warnings: list[TilecastWarning]


def plan(source: Path, out: str, task: Task, backend: str) -> Packing:
    checkpoint = folders.find(source, Path(out))
    files = folders.read_headers(checkpoint)
    tensors = [tensor for file in files for tensor in file.tensors]
    with disk.accessing(source, "read"):
        task.check_choices(tensors, has_entry=any(file.has_entry for file in files))
    streams, contents = [], {}
    for name, file in zip(checkpoint.shards, files, strict=True):
        with disk.accessing(file.path, "read"):
            streams.append(_streamed(file, task))
            contents[name] = shard.lay_out(streams[-1:], file.metadata, has_entry=not task.unpacks)
    planned = job.plan(checkpoint, out, contents, backend)
    names = [tensor.name for tensor in tensors]
    if not checkpoint.is_folder:
        names += folders.names_beside(source)
    warnings = task.warnings_for_all([(each.pieces, each.data) for each in streams], names)
    return Packing(planned, streams, warnings)


def _streamed(file: TensorFile, task: Task) -> Streamed:
    assert isinstance(file.data, FileReader)
    return Streamed(file.data, [task.screen(task.plan(each), file.data) for each in file.tensors])
