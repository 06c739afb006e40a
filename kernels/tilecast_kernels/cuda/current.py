"""Set, for a while, the stream and the allocator that CuPy uses on this thread."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import cupy


@contextlib.contextmanager
def on_stream(stream: Any) -> Iterator[None]:
    """Leaving `with stream:` would undo a `use()` that the caller had made before."""
    previous = cupy.cuda.get_current_stream()
    stream.use()
    try:
        yield
    finally:
        previous.use()


class _ForeignStream(NamedTuple):
    """Speaks the CUDA stream protocol for versions of torch that do not."""

    handle: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle


@contextlib.contextmanager
def as_guest(stream_handle: int, allocate: Callable[[int], tuple[int, object]]) -> Iterator[None]:
    """Use another library's stream and memory. `allocate` gives an address and what owns it."""
    device = cupy.cuda.runtime.getDevice()

    def allocator(nbytes: int) -> Any:
        address, owner = allocate(nbytes)
        return cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(address, nbytes, owner, device), 0)

    stream = cupy.cuda.Stream.from_external(_ForeignStream(stream_handle))
    with on_stream(stream), cupy.cuda.using_allocator(allocator):
        yield
