"""Write the results of a planned `convert`, one file after another through one buffer."""

from collections.abc import Callable, Iterator

from tilecast._buffers import Array
from tilecast._engine.conversion import Conversion
from tilecast._errors import TilecastError, with_further_hint
from tilecast._files import cautions, disk, losses, pipes, stream
from tilecast._files.batch import Batch, Item
from tilecast._files.reading import allocate
from tilecast._files.tensor import Source

Advance = Callable[[int], object]  # Is told of the bytes that have been written.


def write(batch: Batch, convert: stream.Convert, advance: Advance, *, skips: bool) -> Batch:
    """Gives what was written. Values that do not fit, and a bad checksum, show only now."""
    buffer = allocate(max(item.output.buffer_nbytes for item in batch.items))
    written: list[Item] = []
    skipped = list(batch.skipped)
    tally = cautions.Tally()
    for item in batch.items:
        # Every dump has an output.0, so in a folder the file's name goes before a tensor's.
        prefix = f"{item.file.path.name}:" if batch.is_folder else ""
        chunks = _chunks(item, _watching(convert, prefix, tally), buffer)
        try:
            _write(item, chunks, advance, sweeps=not batch.is_folder)
            written.append(item)
        except TilecastError as error:
            if skips and batch.is_folder and error.code in ("cast_overflow", "invalid_file"):
                skipped.append(error)
            elif written:
                done = f"The files before it were written: {len(written)} of {len(batch.items)}."
                raise with_further_hint(error, done) from error
            else:
                raise
    if not written:
        raise skipped[-1]
    if batch.is_folder:
        disk.sweep([item.target for item in written if item.target])
    return batch._replace(items=written, skipped=skipped, warnings=tally.warnings())


def _watching(convert: stream.Convert, prefix: str, tally: cautions.Tally) -> stream.Convert:
    """Losses are judged while the values are at hand: an archive would be inflated twice."""

    def run(piece: stream.Piece, conversion: Conversion, source: Source, out: Array) -> None:
        convert(piece, conversion, source, out)
        name = piece.source.name if piece.source.index is None else prefix + piece.source.name
        tally.add(name, conversion, losses.estimate_in_memory(source, conversion, piece.operands))

    return run


def _write(item: Item, chunks: Iterator[Array], advance: Advance, *, sweeps: bool) -> None:
    if item.target is None:
        pipes.write_output(item.output.header, chunks, advance)
        return
    if item.makes_folder:
        with disk.accessing(item.target.parent, "make the folder"):
            item.target.parent.mkdir(parents=True, exist_ok=True)
    path = disk.behind_link(item.target)
    with disk.replacing(path, item.output.nbytes, sweeps=sweeps) as file:
        advance(file.write(item.output.header))
        for chunk in chunks:
            advance(file.write(chunk.data))


def _chunks(item: Item, convert: stream.Convert, buffer: Array) -> Iterator[Array]:
    with disk.accessing(item.file.path, "read"):  # Or a refusal would name OUT.
        yield from stream.chunks(item.output.pieces, item.file.data, convert, buffer)
