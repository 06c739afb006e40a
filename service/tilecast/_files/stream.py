"""An output file as a stream of bytes, made one tensor at a time through one buffer."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from tilecast._arrays import CarrierArrays
from tilecast._buffers import Array
from tilecast._dispatch import BACKEND_CHOICES, require
from tilecast._engine.conversion import Conversion
from tilecast._engine.run import execute
from tilecast._engine.values import NO_OPERANDS, Operands
from tilecast._errors import TilecastError, with_context
from tilecast._files import stored
from tilecast._files.reading import Reader, Scratch
from tilecast._files.tensor import Source, naming, read_source
from tilecast._formats.record import Tensor
from tilecast._planner.parameters import check_choice
from tilecast_kernels import stopping

_SLICE = 1 << 22
_ALIGNMENT = 64


class Piece(NamedTuple):
    source: Tensor
    result: Tensor
    conversion: Conversion | None = None  # None passes the bytes through.
    skipped: TilecastError | None = None  # Why it is passed through, though a rule chose it.
    operands: Operands = NO_OPERANDS

    @property
    def is_raw(self) -> bool:
        """Whether the result is raw bytes. In a .npy, each 4-bit value takes a whole one."""
        return self.conversion is None or self.result.nbytes == self.conversion.dst.nbytes


# Runs a piece's conversion, into the flat bytes of its result.
Convert = Callable[[Piece, Conversion, Source, Array], object]


class Output(NamedTuple):
    header: bytes
    pieces: list[Piece]  # In the order of their data.

    @property
    def nbytes(self) -> int:
        return len(self.header) + sum(piece.result.nbytes for piece in self.pieces)

    @property
    def pieces_by_index(self) -> list[Piece]:
        return sorted(self.pieces, key=lambda piece: piece.source.index or 0)

    @property
    def buffer_nbytes(self) -> int:
        rooms = (piece.result.nbytes for piece in self.pieces if piece.conversion)
        return max(rooms, default=0) + _ALIGNMENT


def as_safetensors(
    pieces: Sequence[Piece], metadata: Mapping[str, str], *, has_entry: bool = False
) -> Output:
    header, order = stored.lay_out([p.result for p in pieces], metadata, has_entry=has_entry)
    return Output(header, [pieces[place] for place in order])


def check_backend(backend: str) -> None:
    try:
        check_choice("backend", backend, BACKEND_CHOICES)
        require(backend)
    except TilecastError as error:
        with_context(error, "choose a backend")
        raise


def on_backend(backend: str) -> Convert:
    check_backend(backend)

    def convert(piece: Piece, conversion: Conversion, source: Source, out: Array) -> None:
        storage = conversion.transfer.dst_storage
        execute(
            conversion,
            source.array,
            out if piece.is_raw else out.view(storage.dtype.carrier).reshape(storage.shape),
            backend,
            CarrierArrays(),
            operands=piece.operands,
            src_raw=source.is_raw,
            dst_raw=piece.is_raw,
        )

    return convert


def chunks(
    pieces: Iterable[Piece], data: Reader, convert: Convert, buffer: Array
) -> Iterator[Array]:
    """The bytes after the header. Each chunk is good only until the next is asked for."""
    buffer = buffer[-buffer.ctypes.data % _ALIGNMENT :]
    scratch = Scratch()
    for piece in pieces:
        stopping.checkpoint()
        source, result, conversion, *_ = piece
        if conversion is None:
            yield from data.slices(source.start, source.nbytes, scratch)
            continue
        with naming(source):
            read = read_source(source, data, conversion.src, scratch)
            convert(piece, conversion, read, buffer[: result.nbytes])
        for start in range(0, result.nbytes, _SLICE):
            yield buffer[start : min(start + _SLICE, result.nbytes)]
    data.check_unchanged()
