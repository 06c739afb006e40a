"""Choose a backend for a program, and fall back where the caller allows it."""

import importlib
import logging
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol, cast

from tilecast._errors import TilecastError
from tilecast_kernels.nest import Runner, Step

BACKENDS = ("cuda", "llvm", "numpy")
BACKEND_CHOICES = ("auto", *BACKENDS)
# Bytes read plus written from which a compile repays itself within a few hundred calls.
LLVM_MIN_BYTES = 1 << 17
_MODULES = {"cuda": "cuda.backend", "llvm": "llvm.backend", "numpy": "numpy_backend"}

logger = logging.getLogger("tilecast")


class Backend(Protocol):
    def unavailable_reason(self) -> str | None: ...

    def prepare(self, steps: Sequence[Step]) -> Runner: ...


class Outcome(NamedTuple):
    backend: str
    fallback: str | None = None  # Why the GPU gave up on this call, as one of a few fixed words.


def _backend(name: str) -> Backend:
    return cast(Backend, importlib.import_module(f"tilecast_kernels.{_MODULES[name]}"))


def unavailable_reason(name: str) -> str | None:
    return _backend(name).unavailable_reason()


def require(name: str) -> None:
    if name != "auto" and (reason := unavailable_reason(name)):
        raise TilecastError(
            "backend_unavailable",
            f"The {name} backend cannot run: {reason}.",
            component=name,
            hint="Use backend=auto, or run `tilecast doctor` to see what to install.",
        )


class Program:
    """Steps, with each backend's runner made when it is first needed."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self.steps = steps
        self.traffic = steps[0].src_nbytes + steps[-1].dst_nbytes
        self._runners: dict[str, Runner] = {}

    def runner(self, name: str) -> Runner:
        if name not in self._runners:
            self._runners[name] = _backend(name).prepare(self.steps)
        return self._runners[name]

    def run(self, src: Any, dst: Any, backend: str, on_gpu: bool) -> Outcome:
        name = choose(backend, self.traffic, on_gpu)
        self.runner(name)(src, dst)
        return Outcome(name)


def choose(backend: str, traffic: int, on_gpu: bool = False) -> str:
    """The backend that runs a transfer of `traffic` bytes, read plus written."""
    if backend != "auto":
        require(backend)
        return backend
    if traffic >= LLVM_MIN_BYTES and unavailable_reason("llvm") is None:
        return "llvm"
    return "numpy"
