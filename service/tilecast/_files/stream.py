"""An output file as a stream of bytes, made one tensor at a time through one buffer."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tilecast._arrays import CarrierArrays
from tilecast._buffers import Array
from tilecast._dispatch import BACKEND_CHOICES, require
from tilecast._engine.conversion import Conversion
from tilecast._engine.run import execute
from tilecast._errors import TilecastError, with_context
from tilecast._files import stored
from tilecast._files.reading import Reader, Scratch
from tilecast._files.tensor import naming, read_values
from tilecast._formats import raw
from tilecast._formats.record import Tensor
from tilecast._planner.parameters import check_choice
from tilecast._planner.transfer import Descriptor
from tilecast_kernels import stopping
from tilecast_kernels.dtypes import DTYPES

# Runs a plan on an array, into another of the result's carrier.
Convert = Callable[[Conversion, Array, Array], object]
_SLICE = 1 << 22
_ALIGNMENT = 64


class Piece(NamedTuple):
    source: Tensor
    result: Tensor
    conversion: Conversion | None = None  # None passes the bytes through.
    skipped: TilecastError | None = None  # Why it is passed through, though a rule chose it.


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
        rooms = (array_nbytes(piece.conversion.dst) for piece in self.pieces if piece.conversion)
        return max(rooms, default=0) + _ALIGNMENT


def array_nbytes(end: Descriptor) -> int:
    """In memory, where a 4-bit value takes a byte."""
    return math.prod(end.shape) * DTYPES[end.dtype].itemsize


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
    return lambda conversion, values, out: execute(
        conversion, values, out, backend, CarrierArrays()
    )


def chunks(
    pieces: Iterable[Piece], data: Reader, convert: Convert, buffer: Array
) -> Iterator[Array]:
    """The bytes after the header. Each chunk is good only until the next is asked for."""
    buffer = buffer[-buffer.ctypes.data % _ALIGNMENT :]
    scratch = Scratch()
    for source, result, conversion, _ in pieces:
        stopping.checkpoint()
        if conversion is None:
            yield from data.slices(source.start, source.nbytes, scratch)
            continue
        dtype = DTYPES[conversion.dst.dtype]
        out = np.ndarray(conversion.dst.shape, dtype.carrier, buffer)
        with naming(source):
            convert(conversion, read_values(source, data, conversion.src, scratch), out)
        if (
            result.nbytes == conversion.dst.nbytes
        ):  # Unlike in a .npy, 4-bit values then go in pairs.
            raw.to_bytes(out, dtype, may_overwrite=True)
        for start in range(0, result.nbytes, _SLICE):
            yield buffer[start : min(start + _SLICE, result.nbytes)]
    data.check_unchanged()
