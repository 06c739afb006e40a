"""The CUDA backend beside a device copy and its peers: python benchmarks/gpu.py [--help]"""

import argparse
import functools
import statistics
import sys
from pathlib import Path

_ROOT = Path(__file__).resolve().parents[1]
if __name__ == "__main__":  # So that it runs from a checkout with nothing installed.
    sys.path[:1] = [str(_ROOT / folder) for folder in (".", "service", "kernels")]

import numpy as np  # noqa: E402

from benchmarks.suite import CASES, OTHER_CASES  # noqa: E402
from benchmarks.timing import interleaved_medians  # noqa: E402
from tilecast._dispatch import unavailable_reason  # noqa: E402
from tilecast_kernels.cuda.backend import details  # noqa: E402
from tilecast_kernels.dtypes import DTYPES  # noqa: E402

CALLS_PER_TIMING = 5
HEAD_START_COPIES = 20
CROSSOVER_CASE = CASES[3]


def cpu_backend():
    return "numpy" if unavailable_reason("llvm") else "llvm"


def with_batch(case, batch):
    return case._replace(shape=(batch, *case.shape[1:]))


def host_arrays(plan):
    """Small whole numbers, which every peer casts alike, and the CPU's result for them."""
    pattern = np.random.default_rng(0).integers(100, size=1_000_003)
    src = np.resize(pattern.astype(DTYPES[plan.src.dtype].numpy), plan.src.shape)
    return src, plan(src, backend=cpu_backend())


def same_bytes(a, b):
    return np.array_equal(a.view(np.uint8), b.view(np.uint8))


def device_medians(cupy, contenders, rounds):
    """Seconds on the device. Queued copies give Python a head start, so its time is not counted."""
    start, stop = cupy.cuda.Event(), cupy.cuda.Event()
    times = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, run in contenders.items():
            for _ in range(HEAD_START_COPIES):
                contenders["copy"]()
            start.record()
            for _ in range(CALLS_PER_TIMING):
                run()
            stop.record()
            stop.synchronize()
            times[name].append(cupy.cuda.get_elapsed_time(start, stop) / 1e3 / CALLS_PER_TIMING)
    return {name: statistics.median(samples) for name, samples in times.items()}


def measure_on_device(cupy, case, peers, rounds):
    """Bytes per second for each contender that gives the right result."""
    plan = case.plan()
    host_src, expected = host_arrays(plan)
    traffic = host_src.nbytes + expected.nbytes
    src = cupy.asarray(host_src.view(np.uint8))
    src = src if host_src.itemsize == 1 and "float8" in plan.src.dtype else src.view(host_src.dtype)
    out = plan(src)
    halves = [cupy.zeros(traffic // 2, np.uint8) for _ in range(2)]

    def checked(run):
        out.view(np.uint8).fill(0xA5)
        run()
        if not same_bytes(out.view(np.uint8).get(), expected):
            raise AssertionError(f"wrong result for {case.label}")
        return run

    contenders = {
        "copy": lambda: halves[0].data.copy_from_device_async(halves[1].data, traffic // 2),
        "tilecast": checked(lambda: plan(src, out=out)),
        "fresh output": lambda: plan(src),
    }
    for name, peer in peers.items():
        try:
            contenders[name] = checked(peer(plan, src, out))
        except Exception as error:  # Not installed, or not able to do this case.
            print(f"{name} left out: {type(error).__name__}: {error}"[:160], file=sys.stderr)
    medians = device_medians(cupy, contenders, rounds)
    return {name: traffic / seconds for name, seconds in medians.items()}


def measure_from_host(cupy, case, rounds):
    """Bytes per second, beside an upload and then a download of pinned memory."""
    import cupyx

    plan = case.plan()
    src, expected = host_arrays(plan)
    pinned_src, pinned_out = (
        cupyx.empty_pinned(array.nbytes, np.uint8).view(array.dtype).reshape(array.shape)
        for array in (src, expected)
    )
    pinned_src[...] = src
    up, down = (cupy.cuda.alloc(array.nbytes) for array in (src, expected))
    out = np.zeros_like(expected)

    def round_trip():
        up.copy_from_host(pinned_src.ctypes.data, src.nbytes)
        down.copy_to_host(pinned_out.ctypes.data, expected.nbytes)

    contenders = {
        "round trip": round_trip,
        "pageable": functools.partial(plan, src, out=out, backend="cuda"),
        "pinned": functools.partial(plan, pinned_src, out=pinned_out, backend="cuda"),
        "CPU": functools.partial(plan, src, out=out, backend=cpu_backend()),
    }
    for name, result in (("pageable", out), ("pinned", pinned_out)):
        contenders[name]()
        if not same_bytes(result, expected):
            raise AssertionError(f"wrong result for {case.label}")
    medians = interleaved_medians(contenders, rounds)
    return {name: (src.nbytes + out.nbytes) / seconds for name, seconds in medians.items()}


def report(cases, measure, floor, others):
    """Print each contender's share of the floor's speed, and return the shares."""
    print(f"\n| Transfer | {floor}, GB/s | {' | '.join(others)} |")
    print("|---" * (len(others) + 2) + "|")
    shares = {name: {} for name in others}
    for case in cases:
        speeds = measure(case)
        for name in speeds.keys() & shares.keys():
            shares[name][case] = speeds[name] / speeds[floor]
        cells = (f"{shares[name][case]:.2f}" if name in speeds else "-" for name in others)
        print(f"| {case.label} | {speeds[floor] / 1e9:.0f} | {' | '.join(cells)} |", flush=True)
    cells = (f"{mean(found):.2f}" if found else "-" for found in shares.values())
    print(f"| Geometric mean | | {' | '.join(cells)} |\n")
    return shares


def mean(shares, cases=None):
    return statistics.geometric_mean(shares[case] for case in cases or shares)


def verdict(target, met):
    print(f"{target}: {'met' if met else 'MISSED'}")


def report_crossover(cupy, rounds):
    """The least size from which the GPU is the faster at every size tried."""
    crossover = None
    for batch in (1 << power for power in range(9)):
        case = with_batch(CROSSOVER_CASE, batch)
        plan, speeds = case.plan(), measure_from_host(cupy, case, rounds)
        traffic, gain = plan.src.nbytes + plan.dst.nbytes, speeds["pageable"] / speeds["CPU"]
        print(f"{traffic / 2**20:6.0f} MiB: the GPU is {gain:.2f} times as fast as {cpu_backend()}")
        crossover = (crossover or traffic) if gain > 1 else None
    if crossover:
        print(f"Crossover: TILECAST_GPU_MIN_BYTES={crossover}")
    else:
        print("No crossover: set TILECAST_GPU_MIN_BYTES above your largest tensor.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--all", action="store_true", help="add reverse and ragged transfers")
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--scale", type=int, default=4, help="of the first axis, on the device")
    options = parser.parse_args()
    if reason := unavailable_reason("cuda"):
        sys.exit(f"This benchmark needs a GPU: {reason}.")

    import cupy

    from benchmarks.gpu_peers import PEERS

    print("; ".join(f"{name}: {value}" for name, value in details().items()))
    peers = {} if options.no_peers else PEERS
    cases = (*CASES, *(case.reversed() for case in CASES), *OTHER_CASES) if options.all else CASES
    shares = report(
        [with_batch(case, case.shape[0] * options.scale) for case in dict.fromkeys(cases)],
        lambda case: measure_on_device(cupy, case, peers, options.rounds),
        "copy",
        ["tilecast", "fresh output", *peers],
    )
    ours = shares["tilecast"]
    verdict("At least 0.9 of the device copy", mean(ours) >= 0.9)
    verdict("No case under 0.7", min(ours.values()) >= 0.7)
    for name in filter(shares.get, peers):
        verdict(f"Ahead of {name} on its cases", mean(ours, shares[name]) > mean(shares[name]))

    measure = functools.partial(measure_from_host, cupy, rounds=options.rounds)
    shares = report(CASES, measure, "round trip", ["pageable", "pinned", "CPU"])
    verdict("At least 0.8 of a pinned round trip", mean(shares["pageable"]) >= 0.8)
    report_crossover(cupy, options.rounds)


if __name__ == "__main__":
    main()
