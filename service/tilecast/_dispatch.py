"""The backends, and the choice among them."""

import contextlib
import importlib
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple, Protocol, cast, get_args

from tilecast._errors import Code, TilecastError, invalid_parameter
from tilecast._variables import size_variable
from tilecast_kernels.cuda import backend as cuda
from tilecast_kernels.cuda import faults
from tilecast_kernels.lazy import once
from tilecast_kernels.program import Program, Runner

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


def fastest_on_cpu() -> str:
    return "numpy" if unavailable_reason("llvm") else "llvm"


def gpu_failed() -> bool:
    """Whether an error has taken the GPU out of use for the rest of this process."""
    return faults.poisoned_by() is not None


def set_gpu_min_bytes(nbytes: int) -> None:
    """From how many bytes, read plus written, `auto` sends host data to a GPU.

    With a threshold set, here or by its variable, `auto` may also start CUDA.
    """
    global _gpu_min_bytes
    _gpu_min_bytes = nbytes


def suits_the_gpu(traffic: int) -> bool:
    chosen = size_variable(_GPU_MIN_BYTES_VARIABLE) if _gpu_min_bytes is None else _gpu_min_bytes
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


@contextlib.contextmanager
def gpu_faults_as_refusals() -> Iterator[None]:
    """For all work on a caller's device arrays: allocations and copies can fail as kernels do."""
    try:
        yield
    except Exception as error:
        if isinstance(fault := faults.translate(error), faults.GpuError):
            raise gpu_refusal(fault, on_gpu=True) from error
        raise


def gpu_refusal(error: faults.GpuError, on_gpu: bool) -> TilecastError:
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
    if suits_the_gpu(traffic) and unavailable_reason("cuda") is None:
        return "cuda"
    return fastest_on_cpu() if traffic >= LLVM_MIN_BYTES else "numpy"
