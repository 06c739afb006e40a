"""What a conversion costs besides its bytes: small calls, compiles, and memory. For Linux.

python -m benchmarks.overheads
"""

import functools
import multiprocessing
import random
import re
import time
from pathlib import Path

import numpy as np

import tilecast
from benchmarks.suite import CASES, OTHER_CASES
from benchmarks.timing import interleaved_medians
from tilecast_kernels.dtypes import DTYPES


def in_new_process(function, *arguments):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def memory(field):
    return 1024 * int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1])


def buffers(plan):
    return [np.ones(end.shape, DTYPES[end.dtype].numpy) for end in (plan.src, plan.dst)]


def small_call(src_format, dst_format, shape, axes):
    x = np.ones(shape, np.float32)
    plan = tilecast.plan(src_format, dst_format, src_dtype="float32", src_shape=shape)
    calls = range(2000)
    times = interleaved_medians(
        {
            "plan": lambda: [plan(x) is None for _ in calls],
            "numpy": lambda: [x.transpose(axes).copy() is None for _ in calls],
        },
        rounds=15,
    )
    print(
        f"Small tensor, {src_format} to {dst_format}: {times['plan'] / len(calls) * 1e6:.1f} us, "
        f"{times['plan'] / times['numpy']:.2f} times NumPy's transpose and copy"
    )


def first_call(case):
    """In a new process, so it includes loading LLVM and compiling the driver."""
    plan = case.plan()
    src, out = buffers(plan)
    start = time.perf_counter()
    plan(src, out=out)
    return time.perf_counter() - start


def time_and_extra_memory(case):
    CASES[10]._replace(shape=(512, 512)).plan()(np.ones((512, 512), np.float32))  # Loads LLVM.
    plan = case.plan()
    src, out = buffers(plan)
    before = memory("VmRSS")
    run = functools.partial(plan, src, out=out)
    seconds = interleaved_medians({"run": run}, rounds=9)["run"]
    return seconds, (memory("VmHWM") - before) / (src.nbytes + out.nbytes)


def resident_after_many_shapes():
    choose = random.Random(0)
    formats = ("NHWC", "NC1HWC0", "FRACTAL_Z", "FRACTAL_NZ", "HWCN")
    data, sizes = np.ones(1 << 23, np.float32), {}
    for count in range(1, 6001):
        shape = [choose.randint(2, top) for top in (40, 100, 40, 40)]
        x = data[: np.prod(shape)].reshape(shape)
        dtype = choose.choice(("float16", "float32", "int8"))
        tilecast.transform(x, "NCHW", choose.choice(formats), dst_dtype=dtype)
        if count % 1000 == 0:
            sizes[count] = memory("VmRSS")
    return sizes


def main():
    small_call("NCHW", "NHWC", (1, 3, 32, 32), (0, 2, 3, 1))
    small_call("NHWC", "NCHW", (1, 32, 32, 3), (0, 3, 1, 2))

    firsts = sorted(in_new_process(first_call, case) for case in (*CASES, *OTHER_CASES))
    print(
        f"First call in a new process: median {firsts[len(firsts) // 2] * 1e3:.0f} ms, "
        f"slowest {firsts[-1] * 1e3:.0f} ms"
    )

    for case in (CASES[4], CASES[9]):
        larger = case._replace(shape=(10 * case.shape[0], *case.shape[1:]))
        (seconds, extra), (longer, larger_extra) = (
            in_new_process(time_and_extra_memory, each) for each in (case, larger)
        )
        print(
            f"{case.label}: extra memory {extra:.1%}; at ten times the size "
            f"{longer / seconds:.1f} times the time and extra memory {larger_extra:.1%}"
        )

    sizes = in_new_process(resident_after_many_shapes)
    print("Resident MB after so many shapes:", {n: size // 10**6 for n, size in sizes.items()})


if __name__ == "__main__":
    main()
