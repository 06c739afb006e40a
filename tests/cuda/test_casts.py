"""Each cast as it is rendered for CUDA, against the exact reference."""

import itertools
import re

import numpy as np
import pytest

from tests.cuda.nvrtc import compile_source
from tests.cuda.scaled_steps import CASTS, scheme_casts
from tests.cuda.shim import OneThread, Program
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
    return dict.fromkeys(OneThread(t + _LOOP) for t in (text, text.replace("__CUDA_ARCH__", "750")))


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


_EVERY_FUNCTION = """
__global__ void each(const Src* src, Dst* dst, f32* quick, Operands<TERMS> operands) {
  dst[0] = convert(src[0], load_terms(operands));
  quick[0] = quick_value(src[1], load_terms(operands));
  const auto extremes = *(const Extremes<EXTREMES>*)operands.at[TERMS];
  dst[1] = convert(src[2], find_terms(extremes, load_given(operands), operands));
}
"""
_FLOAT_ARITHMETIC = re.compile(r"\b(?:add|sub|mul|div|rcp|fma|mad)\.[\w.]*f(?:32|64)\b")
# The fused steps inside one correctly rounded division, which test_quick.py holds to its bits.
_DIVISION = re.compile(r"\{ \.reg \.f32 guess, excess;[^}]*\}")


def float_arithmetic(source, arch):
    ptx = compile_source(source, arch, "ptx")[0].decode()
    return set(_FLOAT_ARITHMETIC.findall(_DIVISION.sub("", ptx)))


@pytest.mark.parametrize("arch", [90, pytest.param(75, marks=pytest.mark.extended)])
def test_scale_arithmetic_names_its_rounding_and_is_neither_fused_nor_flushed(arch):
    schemes = [(cast, rule) for cast, rule, _ in scheme_casts("bfloat16").values()]
    parts = [read(name) for name in ("hardware.cuh", *HEADERS)]
    for index, pair in enumerate([*((cast, None) for cast in CASTS), *schemes]):
        parts += [f"namespace k{index} {{", casts.render(*pair), _EVERY_FUNCTION, "}"]
    exact = {f"{name}.rn.f32" for name in ("add", "sub", "mul", "div")} | {
        "mul.rn.f64",
        "sub.rn.f64",
    }
    assert float_arithmetic("\n".join(parts), arch) == exact


def test_the_operators_of_c_would_be_fused_and_flushed():
    source = "__global__ void plain(float* x) { x[0] = x[1] * x[2] + x[3]; }"
    assert float_arithmetic(source, 90) == {"fma.rn.ftz.f32"}
