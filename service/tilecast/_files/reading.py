"""The bytes of an input. A file is copied, never mapped, so one that changes is only an error."""

import abc
import bisect
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tilecast._buffers import Array, Bytes
from tilecast._errors import TilecastError
from tilecast._files import disk

_ALIGNMENT = 64
_HEAD_SIZE = 4096  # Most headers are within it, and so take one read.
_SLICE = 1 << 22


def allocate(nbytes: int) -> Array:
    """Bytes that begin on a cache line."""
    try:
        memory = np.empty(nbytes + _ALIGNMENT, np.uint8)
    except (MemoryError, ValueError) as error:
        detail = f"There is not enough memory for a tensor of {nbytes} bytes."
        raise TilecastError("too_large", detail, component="memory", limit=None) from error
    start = -memory.ctypes.data % _ALIGNMENT
    return memory[start : start + nbytes]


class Scratch:
    """Memory that one thread uses again and again, since fresh pages cost more than a read."""

    def __init__(self) -> None:
        self._memory = np.empty(0, np.uint8)

    def take(self, nbytes: int) -> Array:
        """Good until the next call."""
        if nbytes > self._memory.size:
            self._memory = np.empty(0, np.uint8)  # So that the old and the new are not both held.
            self._memory = allocate(nbytes)
        return self._memory[:nbytes]


class Reader(abc.ABC):
    """Threads may share one. Header parsers slice it as they would slice bytes."""

    @abc.abstractmethod
    def __len__(self) -> int: ...

    @abc.abstractmethod
    def read_into(self, buffer: Array, start: int) -> None:
        """Fill a flat uint8 array with the bytes from `start` on."""

    def read(self, start: int, nbytes: int, scratch: Scratch | None = None) -> Array:
        """Flat uint8, which the caller must not write to."""
        buffer = allocate(nbytes) if scratch is None else scratch.take(nbytes)
        self.read_into(buffer, start)
        return buffer

    def slices(self, start: int, nbytes: int, scratch: Scratch | None = None) -> Iterator[Array]:
        """The same bytes in bounded memory. Each slice is good until the next is asked for."""
        scratch = scratch or Scratch()
        for offset in range(0, nbytes, _SLICE):
            yield self.read(start + offset, min(_SLICE, nbytes - offset), scratch)

    def check_unchanged(self) -> None:  # noqa: B027
        """Raise `io_error` if the bytes are no longer those that were opened."""

    @property
    def paths(self) -> list[Path]:
        """The files that it reads."""
        return []

    def __getitem__(self, span: slice) -> bytes:
        start, stop, _ = span.indices(len(self))
        return self.read(start, max(0, stop - start)).tobytes()


class MemoryReader(Reader):
    """Bytes that are already here, such as a request's body. `read` copies nothing."""

    def __init__(self, data: Bytes) -> None:
        self._data = np.frombuffer(data, np.uint8)

    def __len__(self) -> int:
        return self._data.size

    def read_into(self, buffer: Array, start: int) -> None:
        buffer[:] = self.read(start, buffer.size)

    def read(self, start: int, nbytes: int, scratch: Scratch | None = None) -> Array:
        return self._data[start : start + nbytes]


class JoinedReader(Reader):
    """Several readers, one after another, so that one number locates a tensor in any of them."""

    def __init__(self, first: Reader) -> None:
        self._parts, self._starts = [first], [0]

    def append(self, part: Reader) -> int:
        """Gives where the part begins."""
        self._starts.append(len(self))
        self._parts.append(part)
        return self._starts[-1]

    def __len__(self) -> int:
        return self._starts[-1] + len(self._parts[-1])

    @property
    def paths(self) -> list[Path]:
        return [path for part in self._parts for path in part.paths]

    def read_into(self, buffer: Array, start: int) -> None:
        """No tensor lies in two parts, so no read does."""
        if buffer.size:
            place = bisect.bisect_right(self._starts, start) - 1
            self._parts[place].read_into(buffer, start - self._starts[place])

    def check_unchanged(self) -> None:
        for part in self._parts:
            part.check_unchanged()


class Edition(NamedTuple):
    """What changes when a file is written to or replaced."""

    device: int
    inode: int
    nbytes: int
    modified_ns: int
    changed_ns: int  # Unlike the other time, a writer cannot set it back.

    @classmethod
    def of(cls, status: os.stat_result) -> "Edition":
        return cls(
            status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        )


class FileReader(Reader):
    """Every read gives the file as it was when this was made, or raises `io_error`.

    The file is open only during a read, so any number of readers may exist and none is closed.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._has_travelled = False
        with disk.accessing(path, "read"):
            disk.require_regular(path)
            self.edition = Edition.of(path.stat())
        self._head = self.read(0, min(_HEAD_SIZE, len(self))).tobytes()

    @property
    def paths(self) -> list[Path]:
        return [self.path]

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_has_travelled": True}

    def __len__(self) -> int:
        return self.edition.nbytes

    def __getitem__(self, span: slice) -> bytes:
        start, stop, _ = span.indices(len(self))
        return self._head[start:stop] if stop <= len(self._head) else super().__getitem__(span)

    def read_into(self, buffer: Array, start: int) -> None:
        with disk.accessing(self.path, "read"):
            # A pipe that has taken the file's name would otherwise keep us waiting.
            descriptor = os.open(self.path, os.O_RDONLY | os.O_NONBLOCK)
            try:
                filled = 0
                while filled < buffer.size:
                    count = os.preadv(descriptor, [buffer[filled:].data], start + filled)
                    if not count:
                        raise self._changed()
                    filled += count
                # A write sets the times before it moves a byte, so this vouches for the read.
                self._check(os.fstat(descriptor))
            finally:
                os.close(descriptor)

    def check_unchanged(self) -> None:
        with disk.accessing(self.path, "read"):
            self._check(self.path.stat())

    def _check(self, status: os.stat_result) -> None:
        now, then = Edition.of(status), self.edition
        # Machines that share a file agree only on its size and when it was modified.
        if self._has_travelled and (now.nbytes, now.modified_ns) == (then.nbytes, then.modified_ns):
            self.edition, self._has_travelled = now, False
        if now != self.edition:
            raise self._changed()

    def _changed(self) -> TilecastError:
        return TilecastError(
            "io_error",
            f"Cannot read {self.path}: it changed while it was being read.",
            component="disk",
            hint="Run this again once nothing is writing to the file.",
        )
