"""The calls that people really write: no `out=`, new shapes, views, and sizes near a threshold.

python -m benchmarks.everyday [PART ...]
"""

import argparse
import functools
import itertools
import statistics
import time

import ml_dtypes
import numpy as np

import tilecast
from benchmarks.jobs import noise, weight
from benchmarks.targets import verdict
from benchmarks.timing import interleaved_medians, memory_copy


def plain_calls():
    for megabytes in (5, 50, 200, 1000):
        x = weight((megabytes * 10**6 // (64 * 56 * 56 * 4), 64, 56, 56), np.float32)
        out = tilecast.transform(x, "NCHW", "NHWC")
        call = functools.partial(tilecast.transform, x, "NCHW", "NHWC")

        def loop(call=call, **options):
            for _ in range(4):
                result = call(**options)  # As in a real loop, the last lives until this is made.
            return result

        loop()
        times = interleaved_medians({"plain": loop, "out": functools.partial(loop, out=out)}, 15)
        what = f"A loop of plain calls on {megabytes} MB, over the same with out="
        verdict(what, times["plain"] / times["out"], most=1.25)


def new_shapes():
    data, times = weight((3 * 800 * 224,), np.float32), {"ours": [], "NumPy": []}
    for height in np.random.default_rng(0).permutation(np.arange(150, 400)):
        x = data[: 3 * height * 224].reshape(1, 3, height, 224)
        start = time.perf_counter()
        tilecast.transform(x, "NCHW", "NHWC")
        middle = time.perf_counter()
        x.transpose(0, 2, 3, 1).copy()
        times["ours"].append(middle - start)
        times["NumPy"].append(time.perf_counter() - middle)
    ours, numpy = map(statistics.median, times.values())
    what = f"An image of a new height in {ours * 1e6:.0f} us, over NumPy's transpose and copy"
    verdict(what, ours / numpy, most=2)


def share_of_copy(source, *formats, **options):
    call = functools.partial(tilecast.transform, source, *formats, **options)
    # A broadcast source is hardly read.
    read = source.itemsize * np.prod(
        [n for n, s in zip(source.shape, source.strides, strict=True) if s]
    )
    copy = memory_copy(int(read) + call().nbytes)
    times = interleaved_medians({"ours": call, "copy": copy}, rounds=11)
    return times["copy"] / times["ours"]


def views():
    images = noise(64 * 640 * 640 * 3).reshape(64, 640, 640, 3)
    for name, view in (("x[..., ::-1]", images[..., ::-1]), ("x[:, :, ::-1]", images[:, :, ::-1])):
        for target in ("NHWC", "NCHW"):
            share = share_of_copy(view, "NHWC", target)
            verdict(f"{name} of uint8 images to {target}, as a share of a copy", share, least=0.6)


def _awkward_cases():
    half = {"dst_dtype": "float16"}
    depthwise = weight((65536, 1, 7, 7), np.float32)
    yield "Depthwise FRACTAL_Z", depthwise, ("NCHW", "FRACTAL_Z:groups=65536"), half
    yield "C1HWNCoC0 with a cast", weight((7, 7, 65536, 1), np.float32), ("HWCN", "C1HWNCoC0"), half
    bias = np.broadcast_to(weight((1, 256, 1, 1), np.float32), (64, 256, 56, 56))
    yield "A broadcast bias to NC1HWC0", bias, ("NCHW", "NC1HWC0"), half
    spaced = weight((64, 224, 224, 16), np.float32)[:, ::2, ::2]
    yield "x[:, ::2, ::2] to NCHW", spaced, ("NHWC", "NCHW"), {}
    blocks, shape = weight((32, 4, 56, 56, 48), np.float32), {"logical_shape": (32, 192, 56, 56)}
    yield "nChw48c to nChw32c", blocks, ("nChw48c", "nChw32c"), shape
    codes = weight(dtype=ml_dtypes.float8_e4m3fn, spread=60)
    yield "float8_e4m3fn to float8_e5m2", codes, (), {"dst_dtype": "float8_e5m2"}
    checked = {"dst_dtype": "int32", "overflow": "error"}
    yield "int64 to int32 with overflow=error", np.arange(1 << 24), (), checked


def awkward():
    for name, source, formats, options in _awkward_cases():
        verdict(f"{name}, as a share of a copy", share_of_copy(source, *formats, **options), 0.5)
    column = np.arange(1 << 25).reshape(-1, 1024)[:, 0]
    call = functools.partial(tilecast.transform, column, dst_dtype="int32")
    contenders = {"checked": functools.partial(call, overflow="error"), "unchecked": call}
    times = interleaved_medians(contenders, rounds=51)
    ratio = times["checked"] / times["unchecked"]
    verdict("overflow=error on x[:, 0], over the same with no check", ratio, most=3)


def thresholds():
    """Time per byte just under and just over each power of two, in traffic and in result."""
    transfers = {
        "a cast to float16": ((), {"dst_dtype": "float16"}, 6),
        "a cast to float8": ((), {"dst_dtype": "float8_e4m3fn"}, 5),
        "a transpose": (("ab", "ba"), {}, 8),
    }
    data, steps = weight((24 << 20,), np.float32), {}
    for (name, (formats, options, traffic)), power in itertools.product(
        transfers.items(), range(13, 26)
    ):
        for nbytes in {traffic, traffic - 4}:
            calls = {}
            for side in (0.97, 1.03):
                x = data[: int(side * 2**power / nbytes) // 24 * 24].reshape(-1, 24)
                calls[x.size] = functools.partial(tilecast.transform, x, *formats, **options)
            if max(calls) > data.size - 24:
                continue
            times = interleaved_medians(calls, rounds=max(15, min(300, 2 ** (28 - power))))
            under, over = (seconds / count for count, seconds in times.items())
            step = max(under / over, over / under)
            steps[f"{name} at {2**power >> 10} KiB"] = step
    worst = max(steps, key=steps.get)
    verdict(f"The largest step in time across a size ({worst})", steps[worst], most=1.5)


PARTS = {part.__name__: part for part in (plain_calls, new_shapes, views, awkward, thresholds)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=PARTS, help=", ".join(PARTS))
    for name in parser.parse_args().parts:
        PARTS[name]()


if __name__ == "__main__":
    main()
