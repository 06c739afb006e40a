"""The CUDA backend beside a device copy and its peers: python benchmarks/gpu.py [--help]

The exit status is 1 if a target is missed or a result is wrong.
"""

import argparse
import functools
import sys
from pathlib import Path

_ROOT = Path(__file__).resolve().parents[1]
if __name__ == "__main__":  # So that it runs from a checkout with nothing installed.
    sys.path[:1] = [str(_ROOT / folder) for folder in (".", "service", "kernels")]

import numpy as np  # noqa: E402

from benchmarks.gpu_jobs import job_rows, scheme_rows  # noqa: E402
from benchmarks.gpu_timing import (  # noqa: E402
    device_speeds,
    mean,
    report,
    require_same_bytes,
    those_that_work,
    to_device,
)
from benchmarks.suite import CASES, OTHER_CASES  # noqa: E402
from benchmarks.targets import verdict  # noqa: E402
from benchmarks.timing import interleaved_medians  # noqa: E402
from tilecast._dispatch import fastest_on_cpu, unavailable_reason  # noqa: E402
from tilecast_kernels.cuda.backend import details  # noqa: E402
from tilecast_kernels.dtypes import DTYPES  # noqa: E402

CROSSOVER_CASE = CASES[3]


def with_batch(case, batch):
    return case._replace(shape=(batch, *case.shape[1:]))


def host_arrays(plan):
    """Small whole numbers, which every peer casts alike, and the CPU's result for them."""
    pattern = np.random.default_rng(0).integers(100, size=1_000_003)
    src = np.resize(pattern.astype(DTYPES[plan.src.dtype].numpy), plan.src.shape)
    return src, plan(src, backend=fastest_on_cpu())


def measure_on_device(cupy, case, peers, rounds):
    """Bytes per second for each contender that gives the right result."""
    plan = case.plan()
    host_src, expected = host_arrays(plan)
    src = to_device(cupy, host_src)
    out = plan(src)

    def checked(run):
        out.view(np.uint8).fill(0xA5)
        run()
        require_same_bytes(out, expected, case.label)
        return run

    contenders = {
        "tilecast": checked(lambda: plan(src, out=out)),
        "fresh output": lambda: plan(src),
        **those_that_work(peers, lambda peer: checked(peer(plan, src, out))),
    }
    return device_speeds(cupy, contenders, host_src.nbytes + expected.nbytes, rounds)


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
        "CPU": functools.partial(plan, src, out=out, backend=fastest_on_cpu()),
    }
    for name, result in (("pageable", out), ("pinned", pinned_out)):
        contenders[name]()
        require_same_bytes(result, expected, case.label)
    medians = interleaved_medians(contenders, rounds)
    return {name: (src.nbytes + out.nbytes) / seconds for name, seconds in medians.items()}


def report_crossover(cupy, rounds):
    """The least size from which the GPU is the faster at every size tried."""
    crossover = None
    for batch in (1 << power for power in range(9)):
        case = with_batch(CROSSOVER_CASE, batch)
        plan, speeds = case.plan(), measure_from_host(cupy, case, rounds)
        traffic, gain = plan.src.nbytes + plan.dst.nbytes, speeds["pageable"] / speeds["CPU"]
        cpu = fastest_on_cpu()
        print(f"{traffic / 2**20:6.0f} MiB: the GPU is {gain:.2f} times as fast as {cpu}")
        crossover = (crossover or traffic) if gain > 1 else None
    if crossover:
        print(f"Crossover: TILECAST_GPU_MIN_BYTES={crossover}")
    else:
        print("No crossover: set TILECAST_GPU_MIN_BYTES above your largest tensor.")


def judge(shares, peers, least):
    """Whether each target is met."""
    ours = shares["tilecast"]
    yield verdict("Share of the device copy, geometric mean", mean(ours), least=least)
    for name in filter(shares.get, peers):
        lead = mean(ours, shares[name]) / mean(shares[name])
        yield verdict(f"Over {name} on its cases", lead, least=1)


def run_transfers(cupy, options):
    from benchmarks.gpu_peers import PEERS

    peers = {} if options.no_peers else PEERS
    cases = (*CASES, *(case.reversed() for case in CASES), *OTHER_CASES) if options.all else CASES
    scaled = [with_batch(case, case.shape[0] * options.scale) for case in dict.fromkeys(cases)]
    rows = ((case.label, measure_on_device(cupy, case, peers, options.rounds)) for case in scaled)
    shares = report(rows, "copy", ["tilecast", "fresh output", *peers])
    yield from judge(shares, peers, least=0.9)
    yield verdict("Share of the device copy, least", min(shares["tilecast"].values()), least=0.7)


def run_beside_torch(cupy, options, rows_of, least):
    from benchmarks.gpu_peers import TORCH_PEERS

    peers = {} if options.no_peers else TORCH_PEERS
    shares = report(rows_of(cupy, peers, options.rounds), "copy", ["tilecast", *peers])
    yield from judge(shares, peers, least)


def run_from_host(cupy, options):
    rows = ((case.label, measure_from_host(cupy, case, options.rounds)) for case in CASES)
    shares = report(rows, "round trip", ["pageable", "pinned", "CPU"])
    yield verdict("Share of a pinned round trip", mean(shares["pageable"]), least=0.8)
    report_crossover(cupy, options.rounds)


PARTS = {
    "transfers": run_transfers,
    "jobs": functools.partial(run_beside_torch, rows_of=job_rows, least=0.85),
    "schemes": functools.partial(run_beside_torch, rows_of=scheme_rows, least=0.8),
    "host": run_from_host,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=PARTS, action="append", help="run just this part")
    parser.add_argument("--all", action="store_true", help="add reverse and ragged transfers")
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--scale", type=int, default=4, help="of a transfer's first axis")
    options = parser.parse_args()
    if reason := unavailable_reason("cuda"):
        sys.exit(f"This benchmark needs a GPU: {reason}.")

    import cupy

    print("; ".join(f"{name}: {value}" for name, value in details().items()))
    verdicts = [is_met for part in options.only or PARTS for is_met in PARTS[part](cupy, options)]
    if not all(verdicts):
        sys.exit(f"{verdicts.count(False)} of {len(verdicts)} targets were missed.")


if __name__ == "__main__":
    main()
