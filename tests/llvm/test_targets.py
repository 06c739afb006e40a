"""The IR that runs here also compiles, to vector code, for CPUs that are not here."""

import functools
import re

import llvmlite.binding as llvm
import pytest

from benchmarks.suite import CASES, OTHER_CASES
from tilecast_kernels.casts.policy import Cast
from tilecast_kernels.dtypes import DTYPES
from tilecast_kernels.llvm import jit
from tilecast_kernels.llvm.runner import driver_source
from tilecast_kernels.llvm.schedule import make_schedule
from tilecast_kernels.llvm.tiles import Copy

X86, ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"
TARGETS = {
    "kunpeng-920": jit.Target(ARM, "tsv110", ""),
    "any-arm": jit.Target(ARM, "generic", ""),
    "avx2": jit.Target(X86, "haswell", ""),
    "avx512": jit.Target(X86, "sapphirerapids", ""),
}
VECTOR_REGISTER = re.compile(r"%[xyz]mm\d|\bq\d|\bv\d+\.")
CALL = re.compile(r"^\s*(callq?|blr?)\s", re.MULTILINE)
targets = pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)


def assembly(source, target):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    module, machine = jit.build(source, target)
    return machine.emit_assembly(module)


@functools.cache
def benchmark_tiles():
    tiles = {}
    for case in (*CASES, *OTHER_CASES):
        for step in case.plan()._conversion.executable.program.steps:
            make_schedule(step, 1 << 20, lambda tile: tiles.setdefault(tile, 0))
    return list(tiles)


@targets
def test_tiles_become_vector_code(target):
    assert len(benchmark_tiles()) > 20
    for tile in benchmark_tiles():
        code = assembly(tile.source(), target)
        fits_a_word = isinstance(tile, Copy) and tile.length * tile.cast.dst.itemsize <= 8
        assert fits_a_word or VECTOR_REGISTER.search(code), tile
        assert not CALL.search(code), tile


@targets
def test_the_driver_prefetches_and_streams(target):
    code = assembly(driver_source(), target)
    assert re.search(r"prefetcht|prfm", code)
    assert re.search(r"movnt|stnp", code)


@pytest.mark.extended
@targets
def test_no_cast_calls_a_runtime_library(target):
    """The JIT has none, so such a call would crash."""
    real = [dtype for dtype in DTYPES.values() if dtype.kind != "complex"]
    for src in real:
        for dst in real:
            cast = Cast(src, dst, nearest=dst.format is None, saturate=True)
            assert not CALL.search(assembly(Copy(cast, 8).source(), target)), cast
