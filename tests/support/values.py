"""Source values for casts: all of a narrow type, and a wide one's at each rounding boundary."""

import functools

import numpy as np

from tests.support.casts import (
    BITS,
    FLOATS,
    INTEGERS,
    bits_of,
    from_bits,
    numpy_dtype,
)

_SAMPLED_CODES = 2048


def random_bits(shape, name, seed=0):
    """Any bit pattern, NaN payloads and a 4-bit value's unused nibble included."""
    dtype = numpy_dtype(name)
    data = np.random.default_rng(seed).bytes(int(np.prod(shape)) * dtype.itemsize)
    return np.frombuffer(bytearray(data), dtype).reshape(shape)


def cast_inputs(src, dst):
    """Every bit pattern of a real `src` of up to 16 bits, and else its boundary values."""
    if BITS[src] <= 16:
        return from_bits(np.arange(256 ** numpy_dtype(src).itemsize), src)
    return boundary_values(src, dst)


def boundary_values(src, dst):
    """A 32- or 64-bit `src` at and beside each point where a cast to `dst` changes its answer.

    That is every such point for a float of up to 16 bits, and for wider targets a sample that
    holds both ends of each binade.
    """
    points = np.concatenate([_boundaries(dst if dst in FLOATS else None), _powers_of_two()])
    near = _nearby_floats(points, src) if src in FLOATS else _nearby_integers(points, src)
    return np.concatenate([near, random_bits(4096, src)])


def _powers_of_two():
    return np.concatenate([[0], np.ldexp(1.0, np.arange(-1074, 1024)), [np.inf, np.nan]])


@functools.cache
@np.errstate(all="ignore")
def _boundaries(dst):
    """Non-negative values of a float type, or of the integers, and the points halfway between."""
    if dst is None:
        ends = np.ldexp(1.0, np.arange(65))[:, None] + np.arange(-2, 2.5, 0.5)
        return np.concatenate([np.arange(0, 260, 0.5), np.abs(ends).ravel()])
    form = FLOATS[dst]
    if form.bits <= 16:
        codes = np.arange(form.largest + 1)
    else:
        starts = np.arange(0, form.largest + 2, 2**form.mantissa, dtype=np.int64)
        sample = np.random.default_rng(0).integers(form.largest, size=_SAMPLED_CODES)
        codes = np.concatenate([(starts[:, None] + np.arange(-2, 3)).ravel(), sample])
        codes = codes.clip(0, form.largest)
    values = from_bits(codes, dst).astype(np.float64)
    half_steps = np.ldexp(0.5, np.maximum(codes >> form.mantissa, 1) - form.bias - form.mantissa)
    return np.concatenate([values, values + half_steps])


@np.errstate(all="ignore")
def _nearby_floats(points, src):
    codes = bits_of(points.astype(src))
    codes = np.concatenate([codes - 1, codes, codes + 1])
    return np.concatenate([codes, codes ^ 2 ** (BITS[src] - 1)]).view(src)


def _nearby_integers(points, src):
    whole = np.unique(points[points < 2.0**64].astype(np.uint64))
    # Past 2**53 a float cannot name the ties of float64 itself.
    ties = [2**top + odd * 2 ** (top - 53) for top in range(53, 64) for odd in (1, 3, 2**53 - 1)]
    whole = np.concatenate([whole, np.array(ties, np.uint64)])
    whole = whole[whole <= 2 ** INTEGERS[src] - 1]
    whole = np.concatenate([whole - 1, whole, whole + 1])
    return from_bits(np.concatenate([whole, -whole]), src)
