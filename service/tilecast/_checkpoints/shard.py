"""Write one shard, unless what is there already is its result."""

import contextlib
import hashlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from tilecast._buffers import Array
from tilecast._files import disk, stream
from tilecast._files.reading import FileReader, allocate
from tilecast._version import __version__

Advance = Callable[[int], object]  # Told of each further count of bytes.
_RECEIPT = "user.tilecast.receipt"
_BOOT = Path("/proc/sys/kernel/random/boot_id")


class Shard(NamedTuple):
    source: Path
    target: Path
    data: FileReader  # The source, as it was when it was planned.
    output: stream.Output
    backend: str
    index_path: Path | None  # OUT's, which must not vouch for a mix of old shards and new.


def write(shard: Shard, advance: Advance = lambda nbytes: None) -> bool:
    """False if the shard was done already."""
    output = shard.output
    shard.data.check_unchanged()
    if _has_receipt(shard):
        advance(output.nbytes)
        return False
    written = not _is_identical(shard)
    if written:
        with disk.replacing(shard.target, output.nbytes) as file:
            advance(file.write(output.header))
            for chunk in _chunks(shard):
                advance(file.write(chunk.data))
            if shard.index_path:
                shard.index_path.unlink(missing_ok=True)
    else:
        advance(output.nbytes)
    with contextlib.suppress(AttributeError, OSError):
        os.setxattr(shard.target, _RECEIPT, _receipt(shard))
    return written


def _chunks(shard: Shard) -> Iterator[Array]:
    with disk.accessing(shard.source, "read"):
        buffer = allocate(shard.output.buffer_nbytes)
        yield from stream.chunks(
            shard.output.pieces, shard.data, stream.on_backend(shard.backend), buffer
        )


def _is_identical(shard: Shard) -> bool:
    """Another model of the same architecture has the same header, so every byte is compared."""
    with disk.accessing(shard.target, "read"):
        if not shard.target.is_file() or shard.target.stat().st_size != shard.output.nbytes:
            return False
        with shard.target.open("rb") as file:
            header = shard.output.header
            return file.read(len(header)) == header and all(
                file.read(chunk.size) == chunk.tobytes() for chunk in _chunks(shard)
            )


def _has_receipt(shard: Shard) -> bool:
    """An extended attribute spares that comparison, and leaves the result's bytes reproducible."""
    try:
        return os.getxattr(shard.target, _RECEIPT) == _receipt(shard)
    except (AttributeError, OSError):
        return False


def _receipt(shard: Shard) -> bytes:
    target = shard.target.stat()
    facts = (
        __version__,
        _BOOT.read_bytes(),  # A power cut may have kept the attribute and lost the data.
        shard.data.edition,
        (target.st_ino, target.st_size, target.st_mtime_ns),
        [piece.conversion and piece.conversion.request for piece in shard.output.pieces],
    )
    return hashlib.sha256(shard.output.header + repr(facts).encode()).digest()
