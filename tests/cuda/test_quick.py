"""The quick way through a cast with terms gives the exact bits, or says that it cannot."""

import numpy as np
import pytest

from tests.cuda.scaled_steps import E4M3, F32, FP4, cast_of
from tests.cuda.shim import OneThread, Program
from tests.cuda.steps import check_steps
from tests.support.transfers import assert_same_bits
from tests.support.values import boundary_values
from tilecast_kernels.cuda.launch import Launch
from tilecast_kernels.nest import Loop, Nest
from tilecast_kernels.program import Step

_DIVIDE = OneThread("""
struct Arguments { i64 size; };
extern "C" __global__ void transfer(const char* src, char* dst, const Arguments args) {
  const f32 *a = (const f32*)src, *b = a + args.size;
  for (i64 k = 0; k < args.size; ++k)
    ((f32*)dst)[k] = quick_quotient(a[k], b[k], quick_inverse(b[k]));
}
""")
_BITS = 24
_REACH = 8


def hardest_divisions(divisors):
    """Significands a and b whose quotient is within 8 / 2b of an ulp from a tie.

    One correction errs by less than that, so it can round no other quotient wrongly.
    """
    twos = divisors & -divisors
    odd, inverse = divisors // twos, divisors // twos
    for _ in range(4):  # Each of Newton's steps doubles the bits of an inverse modulo 2**64.
        inverse = inverse * (2 - odd * inverse)
    for bits in (_BITS, _BITS + 1):  # The quotient is over 1, or under it.
        period = (1 << bits) // twos
        for miss in range(-_REACH, _REACH + 1):
            least = (miss // twos * inverse) % period
            for lap in range(2 * _REACH):
                tie = (1 << _BITS) + least + lap * period
                a = (divisors * tie - miss) >> bits
                fits = (miss % twos == 0) & (twos <= _REACH) & (tie >> _BITS == 1) & (tie % 2 == 1)
                fits &= a >> (_BITS - 1) == 1
                yield np.stack([a[fits], divisors[fits]])


def quick_quotients(operands):
    operands = np.ascontiguousarray(operands, np.float32)
    with Program([_DIVIDE], "undefined") as program:
        launch = Launch(_DIVIDE, 1, (operands.shape[1],))
        return program.run(launch, operands, np.empty_like(operands[0])), operands


def test_the_quotients_nearest_to_a_tie_are_rounded_correctly():
    ends = np.r_[(1 << 23) : (1 << 23) + 2000, (1 << 24) - 2000 : (1 << 24)]
    divisors = np.r_[ends, np.random.default_rng(0).integers(1 << 23, 1 << 24, 20_000)]
    significands = np.concatenate(list(hardest_divisions(divisors)), axis=1)
    result, (a, b) = quick_quotients(significands / 2**23)
    assert (a * (1 / b) != a / b).sum() > 20_000, "these are not hard"
    assert_same_bits(result, a / b)


def test_a_quotient_is_exact_or_tiny_or_nan():
    patterns = np.random.default_rng(0).integers(1 << 32, size=(2, 300_000), dtype=np.uint32)
    patterns[0, :2000] &= 0x80000000
    result, (a, b) = quick_quotients(patterns.view(np.float32))
    with np.errstate(all="ignore"):
        exact = a / b
    is_tiny = (abs(exact) < 2.0**-65) & (abs(result) < 2.0**-65)
    is_right = (np.signbit(result) == np.signbit(exact)) & ((result == exact) | is_tiny)
    assert (is_right | np.isnan(result)).all()
    assert is_right[(b > 2.0**-35) & (b < 2.0**15) & (abs(exact) < 1e38)].all()


_CASTS = (
    *(cast_of(F32, dst, dst_scale=F32) for dst in ("float16", "bfloat16", E4M3, "int8")),
    *(cast_of(F32, dst, pairs=True, dst_scale=F32) for dst in (FP4, "uint4")),
    *(
        cast_of(src, FP4, pairs=True, dst_scale=F32)._replace(drops_negative_zero=True)
        for src in (F32, "bfloat16")
    ),
)


@pytest.mark.parametrize("scales", [(1, 1.9), pytest.param((0.3, 3e4), marks=pytest.mark.extended)])
def test_each_encoder_at_every_rounding_boundary(scales):
    """With no NaN or infinity among the values, which would send their threads the exact way."""
    sources = {}
    for cast in _CASTS:
        src, dst = (dtype.single or dtype for dtype in (cast.src, cast.dst))
        if src.bits == 16:
            values = np.arange(1 << 16, dtype=np.uint16).view(src.numpy)
        else:
            values = boundary_values(F32, dst.name)
        with np.errstate(invalid="ignore"):
            values = values[abs(values.astype(np.float32)) < 1e37]
        values = values[:: 1 + values.size // 70_000].copy()
        size = values.nbytes // 64 * 64 // cast.src.itemsize
        loops = (
            Loop(len(scales), 0, size, operand_strides=(1,)),
            Loop(size, 1, 1, operand_strides=(0,)),
        )
        step = Step(Nest(loops, (), size, len(scales) * size), cast)
        sources[step] = values.view(np.uint8)[: step.src_nbytes]
    jobs = [(step, (0, 0)) for step in sources]
    launches = check_steps(jobs, "undefined", lambda step: [sources[step], np.float32(scales)])
    assert {launch.kernel.family for launch in launches} == {"tiles"}
