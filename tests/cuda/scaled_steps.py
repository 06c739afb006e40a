"""Steps with operands, flips, gaps, pairs and rules, most of which no planner made."""

import random

import numpy as np

import tilecast
from benchmarks.jobs import JOBS
from tests.cuda.steps import random_steps, steps_of
from tilecast_kernels.arithmetic import ceil_div
from tilecast_kernels.casts.policy import Term, settle
from tilecast_kernels.casts.scales import ScaleRule
from tilecast_kernels.cuda.launch import SECTOR
from tilecast_kernels.cutting import Box, part, whole
from tilecast_kernels.dtypes import DTYPES, pair_of
from tilecast_kernels.nest import Bound, Loop, Nest, simplify
from tilecast_kernels.program import DST, Step


def cast_of(src, dst, *, rounding=None, pairs=False, nibble=None, **terms):
    terms = tuple(Term(role, DTYPES[name]) for role, name in terms.items())
    cast = settle(DTYPES[src], DTYPES[dst], rounding, "default", terms)._replace(nibble=nibble)
    if not pairs:
        return cast
    src, dst = (pair_of(dtype, packed=dtype.bits == 4) for dtype in (cast.src, cast.dst))
    return cast._replace(src=src, dst=dst)


F32, E8M0, E4M3, FP4 = "float32", "float8_e8m0fnu", "float8_e4m3fn", "float4_e2m1fn"
CASTS = (
    cast_of("uint8", "float16", mean=F32, std=F32),
    cast_of("uint8", "int8", mean=F32, std=F32, dst_scale=F32, dst_zero_point="int8"),
    cast_of("int8", F32, src_zero_point="int8", src_scale=F32),
    cast_of(E4M3, "bfloat16", src_scale=F32),
    cast_of("bfloat16", "int8", dst_scale="bfloat16"),
    cast_of(F32, "uint8", rounding="trunc", dst_scale=F32, dst_zero_point=F32),
    cast_of(F32, "float8_e5m2", dst_scale=E8M0),
    cast_of(F32, F32, mean=F32, std=F32),
    cast_of("float16", "int16", dst_scale="float16"),
    cast_of("int32", "float64", src_scale="float64", mean=F32),
    cast_of("bfloat16", FP4, pairs=True, dst_scale=E4M3, global_multiplier=F32),
    cast_of(F32, "uint4", pairs=True, dst_scale=F32, early_zero_point="uint4"),
    cast_of(FP4, "bfloat16", pairs=True, src_scale=E4M3, global_divisor=F32),
    cast_of("int4", F32, pairs=True, src_zero_point="int4", src_scale="float16"),
    cast_of("uint4", "float16", nibble="high", src_scale="float16"),
    cast_of("float16", "int4", pairs=True),
    cast_of(FP4, F32, nibble="low"),
    cast_of("uint8", "uint8"),
    cast_of(F32, "float16"),
)

# As float32, a group of these takes more than 48 KiB.
LARGE_GROUPS = (("fp8_block", (130, 256)), ("int8_channel", (3, 14336)))
WEIGHT = (128, 1024)


def job_steps():
    """The benchmark's jobs on fewer rows, by their labels."""
    smaller = (
        {"src_shape": (1, 64, 640, 3)},
        {"src_shape": (1, 64, 640, 3)},
        {"dst_shape": (1, 47, 52, 52)},
        {"src_shape": WEIGHT, "src_scale": np.ones((1, 8))},
        {"src_shape": WEIGHT, "dst_scale": np.ones(128)},
    )
    steps = {}
    for job, changes in zip(JOBS, smaller, strict=True):
        (steps[job.label],) = steps_of(tilecast.plan(**job.arguments | changes))
    return steps


def scheme_casts(src):
    """Each scheme's cast and rule, and the rows and columns of its group. 0 is all of them."""
    int4 = {"src": src, "dst": "int4", "pairs": True, "dst_scale": F32}
    fp4 = {"src": src, "dst": FP4, "pairs": True}
    return {
        "fp8_tensor": (cast_of(src, E4M3, dst_scale=F32), ScaleRule("ratio", 448), (0, 0)),
        "fp8_block": (cast_of(src, E4M3, dst_scale=F32), ScaleRule("ratio", 448), (128, 128)),
        "int8_channel": (cast_of(src, "int8", dst_scale=src), ScaleRule("ratio", 127), (1, 0)),
        "int4_group": (cast_of(**int4), ScaleRule("ratio", 7.5, 2**-23), (1, 128)),
        "asymmetric": (cast_of(**int4, early_zero_point="int4"), ScaleRule("range", 15), (1, 128)),
        "mxfp8": (cast_of(src, E4M3, dst_scale=E8M0), ScaleRule("up"), (1, 32)),
        "mxfp4": (cast_of(**fp4, dst_scale=E8M0), ScaleRule("floor"), (1, 32)),
        "nvfp4": (
            cast_of(**fp4, dst_scale=E4M3, global_multiplier=F32)._replace(
                drops_negative_zero=True
            ),
            ScaleRule("ratio", 6),
            (1, 16),
        ),
    }


def _operand_strides(cast, stride):
    return tuple(0 if term.role.startswith("global") else stride for term in cast.terms)


def scheme_step(name, shape, src="bfloat16"):
    """Quantise a dense matrix, which may end in ragged groups."""
    cast, rule, group = scheme_casts(src)[name]
    per_element = 2 if cast.src.single else 1
    rows, columns = shape[0], shape[1] // per_element
    high, wide = group[0] or rows, group[1] // per_element or columns
    across, inside = ceil_div(columns, wide), _operand_strides(cast, 0)
    loops = (
        Loop(ceil_div(rows, high), *[high * columns] * 2, 0, high, _operand_strides(cast, across)),
        Loop(high, columns, columns, 0, 1, inside),
        Loop(across, wide, wide, 1, wide, _operand_strides(cast, 1)),
        Loop(wide, 1, 1, 1, 1, inside),
    )
    bounds = Bound(rows, rows), Bound(columns, columns)
    return Step(simplify(Nest(loops, bounds, rows * columns, rows * columns)), cast, rule=rule)


def _flipped(rng, nest):
    loops = [
        loop._replace(src_stride=-loop.src_stride) if rng.random() < 0.5 else loop
        for loop in nest.loops
    ]
    return nest._replace(loops=tuple(loops))


def _with_gaps(rng, nest):
    """Each step of one loop, and so of those outside it, goes twice as far in the target."""
    wider = rng.choice(nest.loops).dst_stride
    loops = [
        loop._replace(dst_stride=2 * loop.dst_stride) if loop.dst_stride >= wider else loop
        for loop in nest.loops
    ]
    return nest._replace(loops=tuple(loops))


def _dense_over_some(rng, nest, share):
    strides, size = [0] * len(nest.loops), 1
    for index in rng.sample(range(len(strides)), len(strides)):
        if rng.random() < share:
            strides[index], size = size, size * nest.loops[index].extent
    return strides


def _with_operands(rng, nest, cast, rule):
    if rule:
        by_loop = [_operand_strides(cast, stride) for stride in _dense_over_some(rng, nest, 0.5)]
    else:
        by_term = [_dense_over_some(rng, nest, rng.choice((0, 0.4))) for _ in cast.terms]
        by_loop = [tuple(each[index] for each in by_term) for index in range(len(nest.loops))]
    loops = zip(nest.loops, by_loop, strict=True)
    return nest._replace(loops=tuple(loop._replace(operand_strides=own) for loop, own in loops))


def _random_box(rng, nest):
    starts = [rng.randrange(loop.extent) * (rng.random() < 0.2) for loop in nest.loops]
    room = [loop.extent - start for loop, start in zip(nest.loops, starts, strict=True)]
    return Box(tuple(starts), tuple(n - rng.randrange(n) * (rng.random() < 0.2) for n in room))


def _random_step(rng, nest):
    cast, rule, dst = rng.choice(CASTS), None, DST
    if rng.random() < 0.35:
        casts = scheme_casts(rng.choice(("bfloat16", "float16", F32)))
        cast, rule, _ = rng.choice(list(casts.values()))
        dst = rng.choice((DST, DST, DST, None))
    nest = _flipped(rng, nest) if rng.random() < 0.4 else nest
    nest = _with_gaps(rng, nest) if rng.random() < 0.2 else nest
    nest = _with_operands(rng, nest, cast, rule)
    if not rule and rng.random() < 0.05:
        nest = nest._replace(bounds=(*nest.bounds, Bound(0, 1)))
    # A part spans just what it touches, so it also sets the sizes and the offset.
    piece = part(nest, _random_box(rng, nest) if rng.random() < 0.2 else whole(nest))
    if piece is None or (rule and not piece.nest.holds_data):
        return None
    return Step(simplify(piece.nest), cast, dst=dst, rule=rule)


def random_scaled_jobs(seed, count, size=30_000):
    rng, jobs = random.Random(seed), []
    while len(jobs) < count:
        nest = random_steps(rng, size)[-1].nest
        if nest.loops and not nest.sparse and (step := _random_step(rng, nest)):
            sizes = step.cast.src.itemsize, step.cast.dst.itemsize
            phases = (rng.randrange(0, SECTOR, size) * (rng.random() < 0.25) for size in sizes)
            jobs.append((step, tuple(phases)))
    return jobs
