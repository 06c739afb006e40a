"""Throughput on the CPU beside a memory copy, NumPy, PyTorch and oneDNN.

python -m benchmarks.cpu [--cases suite|reverse|other] [--chart FILE.svg]
"""

import argparse
import functools
from concurrent.futures import ThreadPoolExecutor
from statistics import geometric_mean

import numpy as np

from benchmarks import onednn, peers
from benchmarks.chart import draw
from benchmarks.suite import CASES, OTHER_CASES
from benchmarks.timing import interleaved_medians
from tilecast_kernels.dtypes import DTYPES
from tilecast_kernels.llvm.backend import details
from tilecast_kernels.threads import thread_count

PEERS = {"NumPy": peers.numpy_peer, "PyTorch": peers.torch_peer, "oneDNN": peers.onednn_peer}
SETS = {
    "suite": CASES,
    "reverse": [case.reversed() for case in CASES],
    "other": [*OTHER_CASES, *(case.reversed() for case in OTHER_CASES)],
}
POOL = ThreadPoolExecutor()


def source_for(plan):
    """Values whose cast every contender defines alike, with zeros as padding."""
    dtype, target = DTYPES[plan.src.dtype], DTYPES[plan.dst.dtype]
    values = np.random.default_rng(0).uniform(0, 100, 1_000_003)
    values = values if target.format else np.floor(values)
    tensor = np.resize(values.astype(dtype.numpy), plan.src.logical_shape)
    blocking = peers.Blocking(plan.src.format, tensor.shape)
    padded = np.zeros(blocking.padded, tensor.dtype)
    padded[tuple(map(slice, tensor.shape))] = tensor
    stored = padded.reshape(blocking.split).transpose(blocking.to_stored)
    return np.ascontiguousarray(stored).reshape(plan.src.shape)


def memory_copy(traffic):
    """The C library's copy of the same bytes, read plus written, on the same threads."""
    src, dst = (np.array_split(np.ones(traffic // 2, np.uint8), thread_count()) for _ in range(2))

    def run():
        others = [POOL.submit(np.copyto, *pair) for pair in zip(dst[1:], src[1:], strict=True)]
        np.copyto(dst[0], src[0])
        for other in others:
            other.result()

    return run


def measure(case, rounds):
    plan = case.plan()
    src = source_for(plan)
    out = np.empty(plan.dst.shape, DTYPES[plan.dst.dtype].numpy)
    contenders = {}
    for name, peer in PEERS.items():
        try:
            contenders[name] = peer(plan, src, out)
        except onednn.UnimplementedError:
            continue
    contenders["tilecast"] = functools.partial(plan, src, out=out, backend="llvm")

    expected = None
    for name, run in contenders.items():
        out.view(np.uint8).fill(0xA5)
        run()
        expected = out.copy() if expected is None else expected
        if not np.array_equal(out.view(np.uint8), expected.view(np.uint8)):
            raise SystemExit(f"{name} and NumPy disagree on {case.label}")

    contenders["fresh"] = functools.partial(plan, src, backend="llvm")
    contenders["copy"] = memory_copy(src.nbytes + out.nbytes)
    return interleaved_medians(contenders, rounds, pause=0.02), src.nbytes + out.nbytes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", choices=SETS, default="suite")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--chart", help="write the shares of the copy to this SVG file")
    arguments = parser.parse_args()

    print(", ".join(f"{key}: {value}" for key, value in details().items()), "\n")
    names = ["tilecast", *PEERS]
    print(f"| Transfer | ms | Fresh, ms | GB/s | {' | '.join(names)} | Over best peer |")
    print("|---" + "|--:" * (len(names) + 4) + "|")
    shares, leads = {}, []
    for case in SETS[arguments.cases]:
        times, traffic = measure(case, arguments.rounds)
        ours = times["tilecast"]
        shares[case.label] = row = {n: times["copy"] / times[n] for n in names if n in times}
        leads.append(min(times[name] for name in PEERS if name in times) / ours)
        cells = " | ".join(f"{row[name]:.2f}" if name in row else "-" for name in names)
        print(
            f"| {case.label} | {ours * 1e3:.1f} | {times['fresh'] * 1e3:.1f} "
            f"| {traffic / ours / 1e9:.0f} | {cells} | {leads[-1]:.1f} |",
            flush=True,
        )
    means = (geometric_mean(row[n] for row in shares.values() if n in row) for n in names)
    cells = " | ".join(f"**{mean:.2f}**" for mean in means)
    print(f"| **Geometric mean** | | | | {cells} | **{geometric_mean(leads):.1f}** |")
    if arguments.chart:
        draw(shares, arguments.chart)


if __name__ == "__main__":
    main()
