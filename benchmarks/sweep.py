"""Hundreds of seeded, realistic transfers, to find those that are slow.

python -m benchmarks.sweep [--count 300] [--seed 0] [--largest 1e9] [--only NUMBER ...]
"""

import argparse
import functools
import math
import random
import statistics
from typing import Any, NamedTuple

import numpy as np

import tilecast
from benchmarks import peers
from benchmarks.jobs import weight
from benchmarks.targets import verdict
from benchmarks.timing import interleaved_medians, memory_copy
from tilecast_kernels.dtypes import DTYPES

ACTIVATIONS = ("NCHW", "NHWC") * 3 + ("NC1HWC0", "NC1HWC0", "NC4HW4", "CHW32", "HWC8", "nChw8c")
LAYOUTS = {
    "image": (("NHWC", "NHWC", "NCHW"), ("NCHW", "NCHW", "NHWC", "CHW4", "NC1HWC0")),
    "activation": (ACTIVATIONS, ACTIVATIONS),
    "filter": (("NCHW", "HWCN"), ("FRACTAL_Z", "FRACTAL_Z", "NHWC", "OIhw16i16o", "OIhw4i16o4i")),
    "matrix": (("ab", "ab", "FRACTAL_NZ"), ("ab", "ab", "FRACTAL_NZ", "FRACTAL_ZZ")),
}
FLOATS = ("float32", "float16", "bfloat16")
CASTS = (
    *((name, name) for name in (*FLOATS, "int8")),
    ("float32", "float16"), ("float32", "bfloat16"), ("float16", "float32"),
    ("bfloat16", "float32"), ("bfloat16", "float16"), ("float64", "float32"),
    ("float32", "int8"), ("float16", "int8"), ("int8", "float32"), ("int8", "float16"),
    ("bfloat16", "float8_e4m3fn"), ("float8_e4m3fn", "bfloat16"), ("int32", "float32"),
)  # fmt: skip
VIEWS = {
    "a crop": lambda x: x[..., 1:-1, :],
    "a mirror": lambda x: x[..., ::-1, :],
    "a reversed last axis": lambda x: x[..., ::-1],
}


class Trial(NamedTuple):
    formats: tuple[str, str]
    dtypes: tuple[str, str]
    shape: tuple[int, ...]  # Logical.
    view: str | None
    options: dict[str, Any]

    @property
    def label(self):
        extras = [*filter(None, [self.view]), *self.options]
        parts = " to ".join(self.formats), " to ".join(dict.fromkeys(self.dtypes))
        return ", ".join([*parts, "x".join(map(str, self.shape)), *extras])


def _shape(kind, count, rng):
    def extent(size):
        """Half of real extents are multiples of a large power of two."""
        size = max(1, round(size))
        return size // 64 * 64 if size > 64 and rng.random() < 0.5 else size

    if kind == "matrix":
        rows = extent(math.sqrt(count) * rng.choice((0.1, 0.5, 1, 2)))
        return rows, extent(count / rows)
    if kind == "filter":
        side = rng.choice((1, 3, 3, 5))
        outputs = extent(math.sqrt(count) / side * rng.choice((1, 1.4)))
        return outputs, extent(count / outputs / side**2), side, side
    channels = rng.choice((3, 3, 3, 4) if kind == "image" else (24, 64, 80, 128, 255, 256, 512))
    sides = (224, 299, 640, 1080) if kind == "image" else (7, 13, 14, 20, 28, 56, 80)
    side = min(rng.choice(sides), max(3, math.isqrt(int(count) // channels)))
    return max(1, round(count / channels / side**2)), channels, side, side


def random_trial(rng, largest):
    kind = rng.choice(("image", "activation", "activation", "filter", "matrix"))
    formats = tuple(map(rng.choice, LAYOUTS[kind]))
    dtypes = ("uint8", rng.choice((*FLOATS, "uint8"))) if kind == "image" else rng.choice(CASTS)
    if kind == "matrix" and formats == ("ab", "ab") and rng.random() < 0.5:
        formats = ("ab", "ba")
    nbytes = 1e4 * (largest / 1e4) ** rng.random()
    shape = _shape(kind, nbytes / sum(DTYPES[name].itemsize for name in dtypes), rng)
    options, axis = {}, int(kind in ("image", "activation"))
    widths = [DTYPES[name].itemsize for name in dtypes]
    if kind == "image" and dtypes[1] != "uint8" and rng.random() < 0.7:
        options = {"mean": [120.0] * shape[1], "std": [58.0] * shape[1]}
    elif 1 in widths and widths[0] != widths[1] and rng.random() < 0.7:
        role = "src_scale" if widths[0] == 1 else "dst_scale"
        each = np.linspace(0.5, 2, shape[axis], dtype=np.float32)
        options = rng.choice(({role: 0.7}, {role: each, "scale_axis": axis}))
    if kind == "image" and rng.random() < 0.4:
        options["flip"] = rng.choice("CCWH")
    is_plain = formats[0] in ("NCHW", "NHWC", "ab")
    view = rng.choice(list(VIEWS)) if is_plain and rng.random() < 0.15 else None
    return Trial(formats, dtypes, shape, view, options)


def _source(trial):
    plain = "ab" if len(trial.shape) == 2 else "NCHW"
    dtype = DTYPES[trial.dtypes[0]]
    stored = tilecast.plan(plain, trial.formats[0], src_dtype=dtype.name, src_shape=trial.shape).dst
    shape = list(stored.shape)
    shape[-2] += 2 * (trial.view == "a crop")
    values = np.abs(weight((1_000_003,), np.float32, spread=30)).astype(dtype.numpy)
    return VIEWS.get(trial.view, np.asarray)(np.resize(values, shape)), stored


@np.errstate(all="ignore")
def in_numpy(trial, source, plan):
    """Unpack, do the arithmetic, cast and pack, with no more copies than a careful user makes."""
    options = trial.options
    read, write = (peers.Blocking(end.format, trial.shape) for end in (plan.src, plan.dst))
    x = source.reshape(read.stored).transpose(read.to_logical).reshape(read.padded)
    x = x[tuple(map(slice, trial.shape))]
    x = np.flip(x, "NCHW".index(options["flip"])) if "flip" in options else x
    along = (-1, *[1] * (x.ndim - 1 - options.get("scale_axis", 1)))
    for role, operation in (
        ("src_scale", np.multiply),
        ("mean", np.subtract),
        ("std", np.divide),
        ("dst_scale", np.divide),
    ):
        if role in options:
            x = operation(x, np.float32(options[role]).reshape(along), dtype=np.float32)
    if "dst_scale" in options and plan.dst.dtype == "int8":
        x = np.rint(x, out=x).clip(-128, 127, out=x)
    if write.padded != trial.shape:
        x = np.pad(x, [(0, p - n) for p, n in zip(write.padded, trial.shape, strict=True)])
    return (
        x.reshape(write.split)
        .transpose(write.to_stored)
        .astype(DTYPES[plan.dst.dtype].numpy, order="C")
    )


class Result(NamedTuple):
    label: str
    traffic: int
    share: float  # Of a copy's speed.
    over_numpy: float


def measure(number, trial):
    source, stored = _source(trial)
    arguments = {"dst_dtype": trial.dtypes[1], "logical_shape": trial.shape, **trial.options}
    formats = stored.format, trial.formats[1]
    plan = tilecast.plan(*formats, src_dtype=stored.dtype, src_shape=stored.shape, **arguments)
    call = functools.partial(tilecast.transform, source, *formats, **arguments)
    traffic = source.nbytes + call().nbytes
    rounds = max(5, min(100, 10**8 // traffic))
    call()
    times = interleaved_medians({"ours": call, "copy": memory_copy(traffic)}, rounds)
    numpy = functools.partial(in_numpy, trial, source, plan)
    times |= interleaved_medians({"NumPy": numpy}, rounds if traffic < 10**7 else 1)
    ours = times["ours"]
    return Result(f"{number}: {trial.label}", traffic, times["copy"] / ours, times["NumPy"] / ours)


def report(results):
    large = sorted((r for r in results if r.traffic >= 10**6), key=lambda result: result.share)
    small = [result.over_numpy for result in results if result.traffic < 10**6]
    print("| The ten worst from 1 MB up | MB | Share of a copy | Over NumPy |\n|---|--:|--:|--:|")
    for result in large[:10]:
        figures = f"{result.traffic / 1e6:.0f} | {result.share:.2f} | {result.over_numpy:.1f}"
        print(f"| {result.label} | {figures} |")
    print(f"\n{len(large)} transfers from 1 MB up; median share {large[len(large) // 2].share:.2f}")
    verdict("The worst tenth's share is at most", large[len(large) // 10].share, least=0.4)
    slowest = min(large, key=lambda result: result.over_numpy)
    verdict(f"Least speed over NumPy's ({slowest.label})", slowest.over_numpy, least=1)
    if small:
        print(f"{len(small)} under 1 MB; median speed over NumPy's {statistics.median(small):.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--largest", type=float, default=1e9, help="bytes read plus written")
    parser.add_argument("--only", type=int, nargs="+", help="the numbers of the trials to run")
    arguments = parser.parse_args()
    rng = random.Random(arguments.seed)
    trials = [random_trial(rng, arguments.largest) for _ in range(arguments.count)]
    report([measure(number, trials[number]) for number in arguments.only or range(len(trials))])


if __name__ == "__main__":
    main()
