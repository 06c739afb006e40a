"""Each cast as it is rendered for CUDA, against the exact reference."""

import itertools
from typing import NamedTuple

import numpy as np
import pytest

from tests.cuda.nvrtc import compile_source
from tests.cuda.shim import Program
from tests.support import casts as reference
from tests.support.transfers import assert_same_bits
from tests.support.values import cast_inputs
from tilecast_kernels.casts.policy import settle
from tilecast_kernels.cuda import casts
from tilecast_kernels.cuda.launch import HEADERS, Launch, read
from tilecast_kernels.dtypes import DTYPES

_LOOP = """
struct Arguments { i64 size; };
extern "C" __global__ void transfer(const char* src, char* dst, const Arguments args) {
  for (i64 k = 0; k < args.size; ++k) ((Dst*)dst)[k] = convert(((const Src*)src)[k], {});
}
"""


class Loop(NamedTuple):
    body: str
    threads: int = 1


def policies():
    """Each distinct cast, with a policy that leads to it."""
    found = {}
    for src, dst in itertools.permutations(reference.REAL, 2):
        roundings = reference.roundings(src, dst)
        for policy in itertools.product(roundings, ("default", "saturate", "ieee")):
            found.setdefault(settle(DTYPES[src], DTYPES[dst], *policy), policy)
    return found


def loops(cast):
    """With the conversion instructions of newer GPUs, and without."""
    text = casts.render(cast)
    return dict.fromkeys(Loop(t + _LOOP) for t in (text, text.replace("__CUDA_ARCH__", "750")))


def test_every_value_through_every_cast():
    every = policies()
    with Program([loop for cast in every for loop in loops(cast)], "undefined") as program:
        for cast, policy in every.items():
            values = cast_inputs(cast.src.name, cast.dst.name)
            expected = reference.cast(values, cast.dst.name, *policy).values
            for loop in loops(cast):
                result = program.run(
                    Launch(loop, 1, (values.size,)), values, np.empty_like(expected)
                )
                assert_same_bits(result, expected, f"{cast.src.name} to {cast.dst.name} {policy}")


@pytest.mark.parametrize(
    "arch", [90, *(pytest.param(arch, marks=pytest.mark.extended) for arch in (75, 120))]
)
def test_every_cast_compiles_with_no_conversion_that_flushes_subnormals(arch):
    parts = [read(name) for name in ("hardware.cuh", *HEADERS)]
    for index, cast in enumerate(policies()):
        kernel = "__global__ void one(const Src* src, Dst* dst) { *dst = convert(*src, {}); }"
        parts += [f"namespace k{index} {{", casts.render(cast), kernel, "}"]
    ptx = compile_source("\n".join(parts), arch, "ptx")[0].decode()
    conversions = {word for word in ptx.split() if word.startswith("cvt.")}
    assert {"cvt.f64.f32", "cvt.rn.f32.f64", "cvt.rn.f16.f32", "cvt.f32.f16"} <= conversions
    # Rounding to a whole number gives zero for a subnormal in either mode.
    flushing = {word for word in conversions if ".ftz" in word}
    assert all(word.startswith(("cvt.rni.", "cvt.rzi.")) for word in flushing), flushing
