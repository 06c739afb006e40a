"""Regions of POSIX shared memory, which clients on this machine register by name."""

import os
import re
import stat
import weakref
from pathlib import Path

from tilecast._errors import Code, TilecastError, closest, quote
from tilecast._executor import guarded
from tilecast._executor.buffers import Buffer

MAX_REGIONS = 256
MAX_REGION_BYTES = 1 << 36  # All regions together then leave most of the address space free.
MAX_NAME_LENGTH = 255
_FOLDER = Path("/dev/shm")  # Where Linux's shm_open keeps its objects.
# One name with no slash inside it. Those that begin with "sem." are semaphores.
_KEY = re.compile(r"/?(?!\.\.?\Z|sem\.)([^/\0\ud800-\udfff]{1,255})")
_REGISTER_AGAIN = "Unregister the region, make it anew, and register it again."


class Region:
    """It stays mapped for as long as a request holds it, even once it is unregistered."""

    def __init__(self, name: str, key: str, offset: int, nbytes: int) -> None:
        self.name, self.key, self.offset, self.nbytes = name, key, offset, nbytes
        self.registered = True
        try:
            self._map(_path_of(key))
        except OSError as error:
            detail = f"The shared memory {quote(key)} cannot be opened: {error.strerror}."
            hint = (
                "Make it first. The server must see the same /dev/shm, and may read and write it."
            )
            raise _refusal("key", detail, hint) from None

    def _map(self, path: Path) -> None:
        self._descriptor = os.open(path, os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY)
        weakref.finalize(self, os.close, self._descriptor)
        status = os.fstat(self._descriptor)
        if not stat.S_ISREG(status.st_mode):
            raise _refusal("key", f"{quote(self.key)} is not shared memory.")
        if status.st_size < self.offset + self.nbytes:
            raise _refusal(
                "byte_size",
                f"The shared memory {quote(self.key)} has {status.st_size} bytes, but offset and "
                f"byte_size call for {self.offset + self.nbytes}.",
            )
        self.identity = status.st_dev, status.st_ino  # Two keys may name the same memory.
        # Inputs are read through pages that cannot be written.
        self._reading, self._writing = (
            guarded.GuardedMapping(self._descriptor, self.offset, self.nbytes, writable=writable)
            for writable in (False, True)
        )

    @property
    def readable(self) -> Buffer:
        return self._reading.data

    @property
    def writable(self) -> Buffer:
        return self._writing.data

    def check_intact(self) -> None:
        """Call this before each use, and again after it."""
        status = os.fstat(self._descriptor)
        hint = _REGISTER_AGAIN
        if not self.registered:
            fault, hint = "was unregistered while it was in use", "Register it again."
        elif status.st_nlink == 0:
            fault = "has been unlinked"
        elif status.st_size < self.offset + self.nbytes:
            fault = f"has shrunk to {status.st_size} bytes, from {self.offset + self.nbytes}"
        elif self._reading.faulted or self._writing.faulted:
            fault = "lost pages while it was in use: it shrank, or /dev/shm is full"
        else:
            return
        raise _refusal("shared_memory_region", f"The region {quote(self.name)} {fault}.", hint)


class Regions:
    """Changed on the event loop only."""

    def __init__(self) -> None:
        if not guarded.SUPPORTED:
            raise TilecastError(
                "invalid_request",
                "Shared memory needs Linux, on x86-64 or 64-bit Arm.",
                component="shared_memory",
                operation="start the server",
                hint="Leave --shared-memory out.",
                parameter="shared_memory",
            )
        self._by_name: dict[str, Region] = {}

    def all(self) -> list[Region]:
        return list(self._by_name.values())

    def register(self, name: str, key: str, offset: int, nbytes: int) -> None:
        if len(name) > MAX_NAME_LENGTH:
            raise _refusal("name", f"A region's name has at most {MAX_NAME_LENGTH} characters.")
        if name in self._by_name:
            detail = f"A region is already registered as {quote(name)}."
            raise _refusal("name", detail, "Unregister it first, or choose another name.")
        if len(self._by_name) >= MAX_REGIONS:
            detail = f"There can be at most {MAX_REGIONS} regions."
            hint = "Unregister some, or keep several tensors in one region at different offsets."
            raise _error("too_large", detail, hint, limit=MAX_REGIONS)
        if nbytes > MAX_REGION_BYTES:
            detail = f"A region has at most {MAX_REGION_BYTES} bytes."
            hint = "Register a part of the memory, with offset and byte_size."
            raise _error("too_large", detail, hint, limit=MAX_REGION_BYTES)
        self._by_name[name] = Region(name, key, offset, nbytes)

    def unregister(self, name: str) -> None:
        """As in Triton, a name that is not registered is no error."""
        if region := self._by_name.pop(name, None):
            region.registered = False

    def find(self, name: str) -> Region:
        if (region := self._by_name.get(name)) is None:
            near = closest(name, list(self._by_name))
            hint = "Register it first, and again after the server restarts."
            raise _refusal(
                "shared_memory_region",
                f"No region is registered as {quote(name)}.",
                f"{hint} A similar name is {quote(near[0])}." if near else hint,
            )
        return region


def _path_of(key: str) -> Path:
    if not (match := _KEY.fullmatch(key)):
        detail = f"The key {quote(key)} is not the name of POSIX shared memory."
        raise _refusal("key", detail, "Give the name that shm_open takes, such as /frames.")
    return _FOLDER / match[1]


def _error(code: Code, detail: str, hint: str | None, **fields: int | str) -> TilecastError:
    return TilecastError(
        code, detail, component="shared_memory", operation="use shared memory", hint=hint, **fields
    )


def _refusal(parameter: str, detail: str, hint: str | None = None) -> TilecastError:
    return _error("invalid_request", detail, hint, parameter=parameter)
