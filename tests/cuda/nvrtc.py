"""Compile kernels as CuPy would, with no driver."""

import functools
import io

import pytest

from tilecast_kernels.cuda.launch import OPTIONS

# What CuPy adds to a caller's options.
CUPY_OPTIONS = ("-ftz=true", "--device-as-default-execution-space")


@functools.cache
def compile_source(source, arch, output="cubin"):
    """The cubin or the PTX, and the compiler's log."""
    compiler = pytest.importorskip("cupy.cuda.compiler")
    target = f"-arch={'sm' if output == 'cubin' else 'compute'}_{arch}"
    log = io.StringIO()
    program = compiler._NVRTCProgram(source, "kernel.cu", method=output)
    # A cached result would come with no report from ptxas.
    code, _ = program.compile((*OPTIONS, *CUPY_OPTIONS, target, "-Xptxas=-v", "--no-cache"), log)
    return code, log.getvalue()
