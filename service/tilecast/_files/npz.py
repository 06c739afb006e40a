"""NumPy's `.npz`: a zip archive of `.npy` files. Nothing in it is ever unpickled."""

import contextlib
import io
import threading
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO

import numpy as np

from tilecast._buffers import Array
from tilecast._errors import TilecastError, quote
from tilecast._files.reading import JoinedReader, Reader, allocate
from tilecast._formats import npy
from tilecast._formats.record import NpyTensor, Tensor, UnreadableTensor

_SUFFIX = ".npy"
_STEP = 1 << 20
# The most that each of NumPy's two methods can shrink data by.
_BEST_RATIOS = {zipfile.ZIP_STORED: 1, zipfile.ZIP_DEFLATED: 1032}
# What zipfile raises for a damaged or encrypted archive.
_FAULTS = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, OSError)


def read(data: Reader) -> tuple[Reader, list[Tensor]] | None:
    """None for an archive of something else, such as torch.save writes."""
    archive = _Archive(data)
    members = archive.zip.infolist()
    if not all(member.filename.endswith(_SUFFIX) for member in members):
        return None
    if len({member.filename for member in members}) < len(members):
        raise _invalid("Two of its arrays have the same name.")
    joined = JoinedReader(data)
    return joined, [_tensor(archive, member, index, joined) for index, member in enumerate(members)]


def _tensor(
    archive: "_Archive", member: zipfile.ZipInfo, index: int, joined: JoinedReader
) -> Tensor:
    name = member.filename.removesuffix(_SUFFIX)
    packed_size = min(member.compress_size, len(archive.data))
    if member.file_size > packed_size * _BEST_RATIOS.get(member.compress_type, -1):
        raise _invalid(f"{quote(name)} is not stored as NumPy stores an array.")
    with archive.opened(member) as stream:
        head = stream.read(npy.MAX_HEADER_SIZE)
    try:
        header = npy.read_header(head)
        npy.check_size(header, member.file_size - header.size)
    except TilecastError as error:
        return UnreadableTensor(name, index, 0, member.file_size, error=error)
    start = joined.append(_Values(archive, member, header))
    return NpyTensor.of(name, index, start, header)


class _Archive:
    def __init__(self, data: Reader) -> None:
        self.data = data
        # Each thread's last array, for those who read one a part at a time.
        self.inflated = threading.local()
        self._lock = threading.Lock()
        with _refusing_damage():
            self.zip = zipfile.ZipFile(_AsFile(data))

    @contextlib.contextmanager
    def opened(self, member: zipfile.ZipInfo) -> Iterator[IO[bytes]]:
        with self._lock, _refusing_damage(), self.zip.open(member) as stream:
            yield stream


class _Values(Reader):
    """One array's bytes. They are always read to their end, which checks their CRC."""

    def __init__(self, archive: _Archive, member: zipfile.ZipInfo, header: npy.Header) -> None:
        self._archive, self._member, self._header = archive, member, header

    def __len__(self) -> int:
        return self._header.nbytes

    def read_into(self, buffer: Array, start: int) -> None:
        last = self._archive.inflated
        if getattr(last, "member", None) is not self._member:
            last.member = last.values = None
            if buffer.size == len(self):
                self._inflate(buffer)
                return
            last.values = allocate(len(self))
            self._inflate(last.values)
            last.member = self._member
        buffer[:] = last.values[start : start + buffer.size]

    def _inflate(self, buffer: Array) -> None:
        with self._archive.opened(self._member) as stream:
            stream.read(self._header.size)
            for start in range(0, buffer.size, _STEP):
                part = buffer[start : start + _STEP]
                if len(inflated := stream.read(part.size)) != part.size:
                    raise _invalid(f"{quote(self._member.filename)} ends early.")
                part[:] = np.frombuffer(inflated, np.uint8)


class _AsFile(io.RawIOBase):
    def __init__(self, data: Reader) -> None:
        self._data, self._position = data, 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, len(self._data))[whence]
        if position < 0:
            raise OSError("it points before its own start")
        self._position = position
        return position

    def read(self, size: int = -1) -> bytes:
        found = self._data[self._position : None if size < 0 else self._position + size]
        self._position += len(found)
        return found


@contextlib.contextmanager
def _refusing_damage() -> Iterator[None]:
    try:
        yield
    except _FAULTS as error:
        fault = f"It is cut short, damaged or encrypted: {quote(str(error))}."
        raise _invalid(fault, "Save or copy it again.") from None


def _invalid(fault: str, hint: str | None = None) -> TilecastError:
    return TilecastError(
        "invalid_file",
        f"The zip archive cannot be read. {fault}",
        component="npz",
        operation="read .npz",
        hint=hint,
        place="archive",
    )
