"""Seeded random steps, and a check of one against the NumPy backend on poisoned buffers."""

import ctypes
import math
import mmap
import random
import sys
from unittest import mock

import numpy as np

from tilecast_kernels import numpy_backend
from tilecast_kernels.arithmetic import ceil_div, round_up
from tilecast_kernels.casts.policy import Cast, Term, move, settle
from tilecast_kernels.casts.scales import ScaleRule
from tilecast_kernels.cutting import data_boxes, reach, whole, written_boxes
from tilecast_kernels.dtypes import DTYPES, pair_of
from tilecast_kernels.llvm import jobs, runner
from tilecast_kernels.nest import Bound, Loop, Nest, simplify
from tilecast_kernels.program import DST, Step

GUARD = 128  # Bytes on each side of a buffer.
# Limits that bring each way of running a step down to sizes that random tests can afford.
MODES = {
    "direct": (1 << 60, {}),
    "threads": (1 << 60, {"BYTES_PER_THREAD": 1}),
    "pipeline": (0, {"CLAIM_BYTES": 1 << 17}),
    "pipeline on threads": (0, {"BYTES_PER_THREAD": 1, "CLAIM_BYTES": 1 << 15}),
}


def cast(src, dst, **terms):
    terms = tuple(Term(role, DTYPES[dtype]) for role, dtype in terms.items())
    return settle(DTYPES[src], DTYPES[dst], None, "default", terms)


def paired(single):
    src, dst = (pair_of(end, packed=end.bits == 4) for end in (single.src, single.dst))
    return single._replace(src=src, dst=dst)


CASTS = (
    *(move(DTYPES[name]) for name in ("uint8", "uint16", "uint32", "uint64")),
    cast("float32", "float16"),
    cast("uint8", "float8_e8m0fnu"),
    cast("uint8", "float16", mean="float32", std="float32"),
    cast("uint8", "int8", mean="float32", dst_scale="float32", dst_zero_point="int8"),
    cast("int8", "float32", src_zero_point="int8", src_scale="float16"),
    cast("float8_e4m3fn", "bfloat16", src_scale="float8_e8m0fnu"),
    cast("float32", "int8", dst_scale="float32", dst_zero_point="int32")._replace(nearest=False),
    cast("int16", "float64", mean="float64"),
    cast("int4", "float16", src_scale="float16")._replace(nibble="high"),
    Cast(DTYPES["uint4"], DTYPES["uint4"], nibble="low"),
    paired(cast("bfloat16", "int4", dst_scale="bfloat16")),
    paired(cast("float4_e2m1fn", "bfloat16", src_scale="float8_e4m3fn", global_divisor="float32")),
)
SCHEMES = {
    "fp8": (cast("bfloat16", "float8_e4m3fn", dst_scale="float32"), ScaleRule("ratio", 448)),
    "int8": (cast("float32", "int8", dst_scale="bfloat16"), ScaleRule("ratio", 127)),
    "int4": (
        paired(cast("bfloat16", "int4", dst_scale="float32")),
        ScaleRule("ratio", 7.5, 2**-23),
    ),
    "asymmetric": (
        paired(cast("float16", "int4", dst_scale="float16", early_zero_point="int8")),
        ScaleRule("range", 15, 2**-7),
    ),
    "mxfp8": (cast("float16", "float8_e4m3fn", dst_scale="float8_e8m0fnu"), ScaleRule("up")),
    "mxfp4": (
        paired(cast("bfloat16", "float4_e2m1fn", dst_scale="float8_e8m0fnu")),
        ScaleRule("floor"),
    ),
    "nvfp4": (
        paired(
            cast("float32", "float4_e2m1fn", dst_scale="float8_e4m3fn", global_multiplier="float32")
        )._replace(drops_negative_zero=True),
        ScaleRule("ratio", 6),
    ),
}


def _axes(choose, size):
    """Each axis's extent, and the units of its digits."""
    axes = []
    for _ in range(choose.randint(1, 4)):
        extent = min(size, choose.choice((1, 2, 3, 3, 4, 7, 16, 20, 32, 57, 64, 130, 256, 999)))
        units = choose.choice(((1,), (1,), (1,), (1, 4), (1, 16), (1, 32), (1, 8, 32), (1, 3)))
        units = units if units[-1] <= size else (1,)
        size //= max(extent, units[-1])
        axes.append((extent, units))
    choose.shuffle(axes)
    return axes


def _lay_out(choose, digits, gaps):
    """Strides for digits, given as (axis, unit, extent), in their order or in another."""
    order = digits if choose.random() < 0.4 else choose.sample(digits, len(digits))
    strides, size = {}, choose.choice((1, 1, 1, 2)) if gaps else 1
    for digit in order:
        strides[digit] = size
        size = size * digit[-1] + (choose.choice((0, 0, 1, 13)) if gaps else 0)
    return strides


def _operand_strides(choose, axes, digits):
    """Along each axis the operand is constant, or changes from one of its digits up."""
    blocks = [choose.choice((*units, math.inf, math.inf)) for _, units in axes]
    strides = _lay_out(choose, [d for d in digits if d[1] >= blocks[d[0]]], gaps=False)
    return [strides.get(digit, 0) for digit in digits]


def random_step(seed, cast, rule=None, size=100_000):
    choose = random.Random(seed)
    axes, digits, bounds = _axes(choose, size), [], []
    for axis, (extent, units) in enumerate(axes):
        tops = (*units[1:], extent)
        digits += [(axis, unit, ceil_div(top, unit)) for unit, top in zip(units, tops, strict=True)]
        bounds.append(Bound(extent, choose.choice((extent, round_up(extent, units[-1])))))
    reads, writes = (_lay_out(choose, digits, choose.random() < 0.3) for _ in range(2))
    signs = [choose.choice((1, 1, 1, 1, 1, -1, -1, 0)) for _ in axes]
    found = _operand_strides(choose, axes, digits)
    operands = []
    for role, _ in cast.terms:
        own = found if rule else _operand_strides(choose, axes, digits)
        operands.append([0] * len(digits) if role.startswith("global") else own)
    loops = []
    for number, digit in enumerate(digits):
        axis, unit, extent = digit
        strides = tuple(operand[number] for operand in operands)
        loops.append(Loop(extent, reads[digit] * signs[axis], writes[digit], axis, unit, strides))

    nest = Nest(tuple(loops), tuple(bounds), 0, 0)
    first, last = reach(data_boxes(nest), nest.src_strides)
    dst_size = reach(written_boxes(nest), nest.dst_strides)[1] + 1
    nest = nest._replace(src_size=last - first + 1, dst_size=dst_size, src_offset=-first)
    if not rule and choose.random() < 0.05:
        nest = nest._replace(bounds=(Bound(0, bounds[0].written), *bounds[1:]))
    if choose.random() < 0.15:
        span = max(loop.extent * loop.dst_stride for loop in loops)
        nest = nest._replace(sparse=True, dst_size=choose.choice((dst_size, span, span)))
    nest = simplify(nest)
    return Step(nest, cast, dst=None if rule and choose.random() < 0.2 else DST, rule=rule)


def rows_in_groups(cast, rule, shape, group):
    """A step that quantises a dense matrix, whose rows are whole groups."""
    size, is_found = math.prod(shape), [not role.startswith("global") for role, _ in cast.terms]
    loops = (
        Loop(size // group, group, group, operand_strides=tuple(map(int, is_found))),
        Loop(group, 1, 1, operand_strides=(0,) * len(is_found)),
    )
    return Step(simplify(Nest(loops, (), size, size)), cast, rule=rule)


def _values(generator, dtype, count, wild):
    """Any bits at all, or floats of like size with a few zeros and infinities among them."""
    single = dtype.single or dtype
    if wild or single.format is None or single.bits < 16:
        return generator.integers(0, 256, count * dtype.itemsize, np.uint8)
    values = generator.normal(0, 3, count * dtype.itemsize // single.itemsize)
    values[: values.size // 5] *= generator.integers(2)
    values[generator.integers(values.size)] = generator.choice((1, -np.inf, np.nan, -40, 1))
    return values.astype(single.numpy).view(np.uint8)


def _fenced(array, at_the_end):
    """A copy, with a page that cannot be read just after it or just before it."""
    if sys.platform == "win32":
        return array
    page, room = mmap.PAGESIZE, round_up(array.size, mmap.PAGESIZE)
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    for fence in (memory, memory[-page:]):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(fence.ctypes.data), page, 0) == 0
    copy = memory[page + (room - array.size if at_the_end else 0) :][: array.size]
    copy[:] = array
    return copy


def check(step, seed, mode):
    """The result, the operands, and the bytes round and between them, are as NumPy leaves them."""
    generator, nest = np.random.default_rng(seed), step.nest
    wild = generator.random() < 0.3
    source = _fenced(_values(generator, step.cast.src, nest.src_size, wild), "threads" in mode)
    buffers = [generator.integers(1, 256, nest.dst_size * step.cast.dst.itemsize, np.uint8)]
    for number, term in enumerate(step.cast.terms):
        count = 1 + whole(nest).reach(nest.operand_strides(number))[1]
        buffers.append(_values(generator, term.dtype, count, wild))
    skip = GUARD + 8 * int(generator.integers(8))

    def results(run):
        memories = [np.pad(buffer, skip, constant_values=0xA5) for buffer in buffers]
        dst, *operands = (memory[skip:-skip] for memory in memories)
        run(source, dst if step.dst else None, operands)
        return memories

    pipeline_min_bytes, limits = MODES[mode]
    with (
        mock.patch.object(runner, "PIPELINE_MIN_BYTES", pipeline_min_bytes),
        mock.patch.dict(vars(jobs), limits),
    ):
        compiled = runner.prepare_step(step)
    expected = results(numpy_backend.prepare_step(step))
    for ours, theirs in zip(results(compiled), expected, strict=True):
        wrong = np.flatnonzero(ours != theirs) - skip
        assert not wrong.size, f"seed {seed}, {mode}: bytes {wrong[:8]} of {step}"
