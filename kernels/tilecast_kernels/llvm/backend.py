"""The llvm backend's entry points. Importing this module does not load llvmlite."""

import sys

from tilecast_kernels.lazy import once
from tilecast_kernels.llvm.fusing import fused
from tilecast_kernels.memory import allocate
from tilecast_kernels.program import Program, Runner, in_sequence
from tilecast_kernels.threads import thread_count

REMEDY = "Run `pip install llvmlite`."
_NOTABLE_FEATURES = ("avx2", "f16c", "avx512f", "neon", "sve")


@once
def unavailable_reason() -> str | None:
    if sys.maxsize < 2**32 or sys.byteorder != "little":
        return "it needs a 64-bit little-endian CPU"
    try:
        from tilecast_kernels.llvm import jit, runner  # noqa: F401  While no fork can happen.

        jit.check_execution()
    except ImportError:
        return "llvmlite is not installed"
    except OSError as error:
        return f"llvmlite cannot run here ({error})"
    # Without the instruction, float16 would call a runtime library that the JIT does not have.
    if jit.host().triple.startswith("x86") and "f16c" not in _features():
        return "the CPU has no F16C instructions"
    return None


def _features() -> list[str]:
    from tilecast_kernels.llvm import jit

    return [name for name in _NOTABLE_FEATURES if name in jit.host().enabled]


def details() -> dict[str, str]:
    """What was found, for `tilecast doctor`."""
    if unavailable_reason():
        return {}
    from tilecast_kernels.llvm import jit

    return {
        "LLVM": jit.llvm_version(),
        "CPU": jit.host().cpu,
        "CPU features": " ".join(_features()),
        "threads": str(thread_count()),
    }


def prepare(program: Program) -> Runner:
    from tilecast_kernels.llvm.runner import prepare_step

    return in_sequence(fused(program), prepare_step, allocate)
