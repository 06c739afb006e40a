"""Write one shard, unless what is there already is its result."""

import array
import contextlib
import errno
import hashlib
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tilecast._buffers import Array
from tilecast._checkpoints.work import Put, Work, carry_out
from tilecast._errors import TilecastError
from tilecast._files import disk, stored
from tilecast._files.reading import FileReader
from tilecast._version import __version__

Advance = Callable[[int], object]  # Told of each further count of bytes.
_RECEIPT = "user.tilecast.receipt"
_BOOT = Path("/proc/sys/kernel/random/boot_id")


class Contents(NamedTuple):
    header: bytes
    works: Sequence[Work]
    starts: dict[str, int]  # Of each tensor in the file.
    nbytes: int


class Shard(NamedTuple):
    source: Path
    target: Path
    contents: Contents
    backend: str
    vouchers: tuple[Path, ...]  # OUT's index and config, which must not describe a mix of shards.
    may_be_original: bool = False  # Whether OUT holds this model already, perhaps the only copy.


class Done(NamedTuple):
    written: bool  # False if the shard was there already.
    shares: list[float]  # What each work has measured.


class _Differs(Exception):
    pass


def lay_out(works: Sequence[Work], metadata: Mapping[str, str], *, has_entry: bool) -> Contents:
    tensors = [tensor for work in works for tensor in work.results]
    header, order = stored.lay_out(tensors, metadata, has_entry=has_entry)
    starts, end = {}, len(header)
    for place in order:
        starts[tensors[place].name] = end
        end += tensors[place].nbytes
    return Contents(header, works, starts, end)


def write(shard: Shard, advance: Advance = lambda nbytes: None) -> Done:
    _check_unchanged(shard)
    if (shares := _read_receipt(shard)) is not None:
        advance(shard.contents.nbytes)
        return Done(False, shares)
    if (shares := _compare(shard)) is not None:
        advance(shard.contents.nbytes)
        done = Done(False, shares)
    else:
        if shard.may_be_original:
            _check_is_a_result(shard.target)
        done = Done(True, _replace(shard, advance))
    # An attribute may have room for only a thousand numbers, and most jobs measure nothing.
    measured = array.array("f", done.shares if any(done.shares) else ())
    with contextlib.suppress(AttributeError, OSError):
        os.setxattr(shard.target, _RECEIPT, b"")  # It marks a result, should the rest not fit.
        os.setxattr(shard.target, _RECEIPT, _digest(shard) + measured)
    return done


def _inputs(shard: Shard) -> list[FileReader]:
    return list({data.path: data for work in shard.contents.works for data in work.inputs}.values())


def _check_unchanged(shard: Shard) -> None:
    for data in _inputs(shard):
        data.check_unchanged()


def _make(shard: Shard, put: Put) -> list[float]:
    contents = shard.contents
    put(0, np.frombuffer(contents.header, np.uint8))
    with disk.accessing(shard.source, "read"):
        shares = carry_out(contents.works, contents.starts, put, shard.backend)
    _check_unchanged(shard)
    return shares


def _replace(shard: Shard, advance: Advance) -> list[float]:
    lock = threading.Lock()
    with disk.replacing(shard.target, shard.contents.nbytes) as file:

        def put(start: int, data: Array) -> None:
            with lock, disk.accessing(shard.target, "write"):
                file.seek(start)
                advance(file.write(data.data))

        shares = _make(shard, put)
        file.flush()
        for voucher in shard.vouchers:
            voucher.unlink(missing_ok=True)
    return shares


def _compare(shard: Shard) -> list[float] | None:
    """Another model of the same architecture has the same header, so every byte is compared."""
    with disk.accessing(shard.target, "read"):
        if not shard.target.is_file() or shard.target.stat().st_size != shard.contents.nbytes:
            return None
    held = FileReader(shard.target)

    def compare(start: int, data: Array) -> None:
        if held[start : start + data.size] != data.tobytes():
            raise _Differs

    try:
        return _make(shard, compare)
    except _Differs:
        return None


def _check_is_a_result(target: Path) -> None:
    """A file system that keeps no receipts cannot tell, and there any shard is replaced."""
    try:
        os.getxattr(target, _RECEIPT)
    except (AttributeError, OSError) as error:
        if getattr(error, "errno", None) != errno.ENODATA:
            return
        raise TilecastError(
            "invalid_request",
            f"{target} would be replaced, and it is not an earlier result of tilecast.",
            component="checkpoint",
            operation="write a checkpoint",
            hint="Check the order of IN and OUT. Choose an empty OUT, or delete that one first.",
            parameter="OUT",
        ) from None


def _read_receipt(shard: Shard) -> list[float] | None:
    """An extended attribute spares that comparison, and leaves the result's bytes reproducible."""
    try:
        receipt, digest = os.getxattr(shard.target, _RECEIPT), _digest(shard)
    except (AttributeError, OSError):
        return None
    if not receipt.startswith(digest):
        return None
    shares = array.array("f", receipt.removeprefix(digest)).tolist()
    return shares or [0.0] * len(shard.contents.works)


def _digest(shard: Shard) -> bytes:
    target = shard.target.stat()
    facts = (
        __version__,
        _BOOT.read_bytes(),  # A power cut may have kept the attribute and lost the data.
        [data.edition for data in _inputs(shard)],
        (target.st_ino, target.st_size, target.st_mtime_ns),
        [work.recipe for work in shard.contents.works],
    )
    return hashlib.sha256(shard.contents.header + repr(facts).encode()).digest()
