"""The IR that runs here also compiles, to vector code, for CPUs that are not here."""

import functools
import re
from unittest import mock

import llvmlite.binding as llvm
import pytest

from benchmarks.jobs import JOBS
from benchmarks.suite import CASES, OTHER_CASES
from tests.llvm.steps import SCHEMES, rows_in_groups
from tilecast_kernels.casts.policy import Cast
from tilecast_kernels.dtypes import DTYPES
from tilecast_kernels.llvm import jit, jobs, pipeline_driver, runner
from tilecast_kernels.llvm.tile_code import Runs
from tilecast_kernels.llvm.tile_writer import Tile

X86, ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"
TARGETS = {
    "kunpeng-920": jit.Target(ARM, "tsv110", ""),
    "any-arm": jit.Target(ARM, "generic", ""),
    "avx2": jit.Target(X86, "haswell", ""),
    "avx512": jit.Target(X86, "skylake-avx512", ""),
    "avx512-vbmi": jit.Target(X86, "sapphirerapids", "+avx512f,+avx512bw,+avx512vbmi"),
}
VECTOR_REGISTER = re.compile(r"%[xyz]mm\d|\bq\d|\bv\d+\.")
CALL = re.compile(r"^\s*(callq?|blr?)\s", re.MULTILINE)
FUSED_OR_ESTIMATED = re.compile(r"\b(vfn?m(add|sub)|vrcp|fml[as]|fn?m(add|sub)|frecp)")
targets = pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)


def assembly(source, target):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    module, machine = jit.build(source, target)
    return machine.emit_assembly(module)


def tiles_of(steps):
    with mock.patch.object(jobs, "_compile_tile", return_value=jit.Compiled(0, None)) as compile_:
        for step in steps:
            runner.prepare_step(step)
    return list(dict.fromkeys(call.args[0] for call in compile_.call_args_list))


def steps_of(cases):
    return [step for case in cases for step in case.plan()._conversion.executable.program.steps]


@functools.cache
def benchmark_tiles():
    return tiles_of(steps_of((*CASES, *OTHER_CASES)))


@targets
def test_tiles_become_vector_code(target):
    assert len(benchmark_tiles()) > 20
    for tile in benchmark_tiles():
        code = assembly(tile.source(target), target)
        fits_a_word = (
            isinstance(tile.shape, Runs) and tile.shape.length * tile.cast.dst.itemsize <= 8
        )
        assert fits_a_word or VECTOR_REGISTER.search(code), tile
        assert not CALL.search(code), tile


@pytest.mark.extended
@targets
def test_scales_are_vector_code_that_rounds_every_operation(target):
    rules = [rows_in_groups(*scheme, (64, 1024), 32) for scheme in SCHEMES.values()]
    for tile in tiles_of([*steps_of(JOBS), *rules]):
        code = assembly(tile.source(target), target)
        assert VECTOR_REGISTER.search(code), tile
        assert not CALL.search(code), tile
        assert not FUSED_OR_ESTIMATED.search(code), tile


@targets
def test_the_driver_prefetches_and_streams(target):
    code = assembly(pipeline_driver.source(), target)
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
            assert not CALL.search(assembly(Tile(Runs(8), cast).source(target), target)), cast
