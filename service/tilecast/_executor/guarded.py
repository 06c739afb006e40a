"""Mappings of memory that another process may cut short at any moment.

Touching a page that is gone, or one that a full /dev/shm cannot supply, raises SIGBUS, which
would end the server. Our handler puts blank memory in place of the whole mapping and marks it.
The conversion then runs on harmlessly, and its caller finds the mark.

The handler may be Python because the signal is synchronous: it comes in the middle of a loop that
moves a tensor's bytes, never inside the allocator or the interpreter's own bookkeeping.
"""

import ctypes
import functools
import mmap
import platform
import signal
import sys
import weakref
from typing import Any

import numpy as np

from tilecast._executor.buffers import Buffer

# The structures and numbers below are Linux's for these machines, in glibc and musl alike.
SUPPORTED = sys.platform == "linux" and platform.machine() in ("x86_64", "aarch64")
_SA_SIGINFO = 4
_MAP_FIXED = 0x10
_MAP_NORESERVE = 0x4000


class _Action(ctypes.Structure):
    _fields_ = (
        ("handler", ctypes.c_void_p),
        ("mask", ctypes.c_ulong * 16),
        ("flags", ctypes.c_int),
        ("restorer", ctypes.c_void_p),
    )


class _Information(ctypes.Structure):
    _fields_ = (
        ("number", ctypes.c_int),
        ("error", ctypes.c_int),
        ("code", ctypes.c_int),  # Above zero for a fault, and else the signal was sent.
        ("address", ctypes.c_size_t),
    )


_displaced = _Action()
# Replaced and never changed, since the handler may read it in any thread.
_mappings: tuple["weakref.ref[GuardedMapping]", ...] = ()


class GuardedMapping:
    """Whoever uses `data` must keep this object alive, and look at `faulted` afterwards."""

    def __init__(self, descriptor: int, offset: int, nbytes: int, *, writable: bool) -> None:
        global _mappings
        _install_handler()
        lead = offset % mmap.ALLOCATIONGRANULARITY
        self._protection = mmap.PROT_READ | (mmap.PROT_WRITE if writable else 0)
        pages = mmap.mmap(descriptor, lead + nbytes, prot=self._protection, offset=offset - lead)
        whole = np.frombuffer(pages, np.uint8)
        self._addresses = range(whole.ctypes.data, whole.ctypes.data + whole.size)
        self.data: Buffer = whole[lead:]
        self.faulted = False
        _mappings = (*(each for each in _mappings if each()), weakref.ref(self))

    def absorb_fault(self, address: int) -> bool:
        """Whether the address is ours, and can now be touched."""
        if address not in self._addresses:
            return False
        self.faulted = True
        # Private pages cost nothing to read, and shared ones do not count against RLIMIT_DATA.
        sharing = mmap.MAP_SHARED if self._protection & mmap.PROT_WRITE else mmap.MAP_PRIVATE
        flags = sharing | mmap.MAP_ANONYMOUS | _MAP_FIXED | _MAP_NORESERVE
        start, nbytes = self._addresses.start, len(self._addresses)
        return bool(_libc().mmap(start, nbytes, self._protection, flags, -1, 0) == start)


@functools.cache
def _libc() -> ctypes.CDLL:
    libc = ctypes.CDLL(None)
    size, number = ctypes.c_size_t, ctypes.c_int
    libc.mmap.argtypes = (size, size, number, number, number, ctypes.c_long)
    libc.mmap.restype = size
    return libc


def _on_bus_error(number: int, information: Any, context: int) -> None:
    if information.contents.code > 0:
        for reference in _mappings:
            if (mapping := reference()) and mapping.absorb_fault(information.contents.address):
                return
    # It is not ours, so it gets what it would have got without us.
    _libc().sigaction(number, ctypes.byref(_displaced), None)
    signal.raise_signal(number)


_HANDLER = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.POINTER(_Information), ctypes.c_void_p)(
    _on_bus_error
)


def _install_handler() -> None:
    """Called for every mapping, in case a library has put its own handler there since."""
    ours = _Action(ctypes.cast(_HANDLER, ctypes.c_void_p), flags=_SA_SIGINFO)
    before = _Action()
    _libc().sigaction(signal.SIGBUS, ctypes.byref(ours), ctypes.byref(before))
    if before.handler != ours.handler:
        ctypes.pointer(_displaced)[0] = before
