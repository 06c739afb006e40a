"""The records that Python fills in and machine code reads. Both take the layout from here.

Offsets and strides count bytes, and a field that names a table or a function is its address.
"""

import ctypes
from array import array
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

LINE_BYTES = 64
# A stream is one buffer that a walk steps through.
SRC_STREAM, DST_STREAM, FIRST_OPERAND_STREAM = 0, 1, 2
STREAMS = 8
MAX_OPERANDS = STREAMS - FIRST_OPERAND_STREAM
MAX_LEVELS = 64  # Each at least doubles the count of elements.

Word = ctypes.c_int64
Position = Word * STREAMS  # An address, an offset or a stride for each stream.


class Level(ctypes.Structure):
    """A loop of a walk. Strips start at `count` indices: 0, `take`, twice that, up to `last`."""

    _fields_ = (
        ("extent", Word),
        ("tile_take", Word),  # How much of it one tile holds.
        ("take", Word),  # How much one strip holds.
        ("last", Word),
        ("count", Word),
        ("stride", Position),
    )


class Walk(ctypes.Structure):
    """Loops round one tile, the innermost first. Each of their points is a strip of tiles."""

    _fields_ = (
        ("tile", Word),
        ("offsets", Word),  # Of the tile's rows and columns.
        ("offset_count", Word),
        ("operand_offsets", Word),
        ("start", Position),
        ("levels", Word),
        ("level_count", Word),
        ("strip_count", Word),
        ("along", Word),  # The numbers of the two levels through which a strip's own loops run.
        ("across", Word),
    )


class Strip(ctypes.Structure):
    """Where one strip starts. A tile that prefetches does so this far `ahead` of its source."""

    _fields_ = (("position", Position), ("ahead", Word))


class DirectJob(ctypes.Structure):
    _fields_ = (("walks", Word), ("strip_count", Word), ("strips_per_claim", Word))


class Read(ctypes.Structure):
    _fields_ = (("offset", Word), ("length", Word))


FIRST_PIECE, LAST_PIECE = 1, 2


class Write(ctypes.Structure):
    """A piece of a run of the result. `ends` says whether it is the first, the last or both."""

    _fields_ = (("stage_offset", Word), ("dst_offset", Word), ("length", Word), ("ends", Word))


class Kind(ctypes.Structure):
    """All that blocks of one shape have in common."""

    _fields_ = (
        ("walks", Word),
        ("strip_count", Word),
        ("reads", Word),
        ("read_count", Word),
        ("writes", Word),
        ("write_count", Word),
        ("has_padding", Word),
        ("carry", Word),  # The length of the written runs if another block can continue them.
    )


class Block(ctypes.Structure):
    _fields_ = (("start", Position), ("kind", Word))


class Claim(ctypes.Structure):
    _fields_ = (("start", Position), ("blocks", Word), ("block_count", Word))


class PipelineJob(ctypes.Structure):
    """After the last claim comes one more, of a single block of the `idle` kind."""

    _fields_ = (
        ("claims", Word),
        ("claim_count", Word),
        ("idle", Word),
        ("stage_nbytes", Word),
    )


class Tables:
    """Owns the memory that a job's records point to."""

    def __init__(self) -> None:
        self._tables: list[Any] = []
        self.nbytes = 0

    def numbers(self, numbers: Iterable[int] | bytes) -> int:
        table = array("q", numbers)
        self._keep(table)
        return table.buffer_info()[0]

    def records(self, records: Iterable[ctypes.Structure]) -> int:
        return self.numbers(b"".join(map(bytes, records)))

    def columns(self, record: type[ctypes.Structure], count: int, **fields: ArrayLike) -> int:
        """`count` records, given field by field."""
        table: NDArray[np.int64] = np.zeros((count, ctypes.sizeof(record) // 8), np.int64)
        for name, values in fields.items():
            first = getattr(record, name).offset // 8
            column = np.asarray(values)
            column = column if column.ndim == 2 else column[:, None]
            table[:, first : first + column.shape[1]] = column
        self._keep(table)
        return table.ctypes.data

    def _keep(self, table: Any) -> None:
        self._tables.append(table)
        self.nbytes += table.__sizeof__()
