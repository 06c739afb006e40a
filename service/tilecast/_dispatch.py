"""Choose a backend for a program, and fall back where the caller allows it."""

import contextlib
import importlib
import logging
import os
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple, Protocol, cast, get_args

from tilecast._errors import Code, TilecastError, invalid_parameter, quote
from tilecast._sizes import parse_size
from tilecast_kernels.cuda import backend as cuda
from tilecast_kernels.cuda import faults
from tilecast_kernels.lazy import once
from tilecast_kernels.program import Buffers, Program, Runner

# The list of backends, fastest first, and where in tilecast_kernels each one is.
BackendChoice = Literal["auto", "cuda", "llvm", "numpy"]
_MODULES = {"cuda": "cuda.backend", "llvm": "llvm.backend", "numpy": "numpy_backend"}
BACKEND_CHOICES: tuple[str, ...] = get_args(BackendChoice)
BACKENDS = BACKEND_CHOICES[1:]
BACKEND_HELP = f"One of {', '.join(BACKEND_CHOICES)}. Only auto falls back to another."

# Bytes read plus written from which a compile repays itself within a few hundred calls.
LLVM_MIN_BYTES = 1 << 17
# The same for host data's trip to a GPU and back. docs/gpu.md gives the reasoning.
GPU_MIN_BYTES = 1 << 26
_GPU_MIN_BYTES_VARIABLE = "TILECAST_GPU_MIN_BYTES"
_GPU_FAULTS: dict[str, tuple[Code, str, dict[str, Any]]] = {
    "out_of_memory": ("too_large", "The GPU ran out of memory", {"limit": None}),
    "compile_failed": ("backend_unavailable", "A CUDA kernel did not compile", {}),
    "device_error": ("backend_unavailable", "The GPU reported an error", {}),
}

logger = logging.getLogger("tilecast")
_gpu_min_bytes: int | None = None


class Backend(Protocol):
    """What each backend's module has."""

    REMEDY: str | None  # What to install where it is unavailable.

    def unavailable_reason(self) -> str | None: ...

    def details(self) -> dict[str, str]: ...

    def prepare(self, program: Program) -> Runner: ...


class Outcome(NamedTuple):
    backend: str
    fallback: str | None = None  # Why the GPU gave up on this call, as one of a few fixed words.


@once
def backend_named(name: str) -> Backend:
    return cast(Backend, importlib.import_module(f"tilecast_kernels.{_MODULES[name]}"))


def unavailable_reason(name: str) -> str | None:
    return backend_named(name).unavailable_reason()


def gpu_failed() -> bool:
    """Whether an error has taken the GPU out of use for the rest of this process."""
    return faults.poisoned_by() is not None


def set_gpu_min_bytes(nbytes: int) -> None:
    """From how many bytes, read plus written, `auto` sends host data to a GPU.

    With a threshold set, here or by its variable, `auto` may also start CUDA.
    """
    global _gpu_min_bytes
    _gpu_min_bytes = nbytes


@once
def _gpu_min_bytes_variable() -> int | None:
    text = os.environ.get(_GPU_MIN_BYTES_VARIABLE, "").strip()
    try:
        return parse_size(text) if text else None
    except ValueError as error:
        detail = f"{_GPU_MIN_BYTES_VARIABLE} is {quote(text)}, which is {error}."
        raise invalid_parameter(_GPU_MIN_BYTES_VARIABLE, detail) from None


def _suits_the_gpu(traffic: int) -> bool:
    chosen = _gpu_min_bytes_variable() if _gpu_min_bytes is None else _gpu_min_bytes
    if chosen is not None:
        return traffic >= chosen
    # Starting CUDA takes over a second, and denies it to every child that is forked later.
    return traffic >= GPU_MIN_BYTES and cuda.is_running()


def require(name: str) -> None:
    if name != "auto" and (reason := unavailable_reason(name)):
        raise TilecastError(
            "backend_unavailable",
            f"The {name} backend cannot run: {reason}.",
            component=name,
            hint="Use backend=auto, or run `tilecast doctor` to see what to install.",
        )


class Executable:
    """A program, with each backend's runner made when it is first needed."""

    def __init__(self, program: Program, traffic: int) -> None:
        self.program = program
        self.traffic = traffic  # Bytes read plus written.
        self._runners: dict[str, Runner] = {}

    def runner(self, name: str) -> Runner:
        if name not in self._runners:
            self._runners[name] = backend_named(name).prepare(self.program)
        return self._runners[name]

    def run(self, buffers: Buffers, backend: str, on_gpu: bool) -> Outcome:
        name = choose(backend, self.traffic, on_gpu)
        try:
            self.runner(name)(buffers)
        except faults.GpuError as error:
            if backend != "auto" or on_gpu:
                raise _gpu_refusal(error, on_gpu) from error
            name = _choose_cpu(self.traffic)
            logger.warning("The GPU gave up (%s: %s); using %s.", error.fault, error, name)
            self.runner(name)(buffers)
            return Outcome(name, error.fault)
        return Outcome(name)


@contextlib.contextmanager
def gpu_faults_as_refusals() -> Iterator[None]:
    """For all work on a caller's device arrays: allocations and copies can fail as kernels do."""
    try:
        yield
    except Exception as error:
        if isinstance(fault := faults.translate(error), faults.GpuError):
            raise _gpu_refusal(fault, on_gpu=True) from error
        raise


def _gpu_refusal(error: faults.GpuError, on_gpu: bool) -> TilecastError:
    code, summary, fields = _GPU_FAULTS[error.fault]
    remedy = "Move the array to the CPU" if on_gpu else "Use backend=auto, which falls back"
    hint = f"{remedy}, or run `tilecast doctor`."
    detail = f"{summary}: {str(error).rstrip('.')}."
    return TilecastError(code, detail, component="cuda", hint=hint, **fields)


def choose(backend: str, traffic: int, on_gpu: bool = False) -> str:
    """The backend that runs a transfer of `traffic` bytes, read plus written."""
    if on_gpu:
        if backend not in ("auto", "cuda"):
            raise invalid_parameter(
                "backend",
                f"The array is on a GPU, and the {backend} backend runs on the CPU.",
                "Use backend=auto or backend=cuda, or move the array to the CPU.",
            )
        backend = "cuda"
    if backend != "auto":
        require(backend)
        return backend
    if _suits_the_gpu(traffic) and unavailable_reason("cuda") is None:
        return "cuda"
    return _choose_cpu(traffic)


def _choose_cpu(traffic: int) -> str:
    if traffic >= LLVM_MIN_BYTES and unavailable_reason("llvm") is None:
        return "llvm"
    return "numpy"
