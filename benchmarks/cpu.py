"""Throughput on the CPU beside a memory copy, NumPy, PyTorch and oneDNN.

python -m benchmarks.cpu [--cases suite|large|reverse|other] [--chart FILE.svg]
"""

import argparse
import functools
from statistics import geometric_mean

import numpy as np

import tilecast
from benchmarks import onednn, peers
from benchmarks.chart import draw
from benchmarks.suite import CASES, OTHER_CASES
from benchmarks.targets import verdict
from benchmarks.timing import interleaved_medians, memory_copy
from tilecast_kernels.dtypes import DTYPES
from tilecast_kernels.llvm.backend import details

PEERS = {"NumPy": peers.numpy_peer, "PyTorch": peers.torch_peer, "oneDNN": peers.onednn_peer}
SETS = {
    "suite": CASES,
    "large": [case.with_traffic(1.05e9) for case in CASES],
    "reverse": [case.reversed() for case in CASES],
    "other": [*OTHER_CASES, *(case.reversed() for case in OTHER_CASES)],
}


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


def measure(case, rounds, with_peers):
    plan = case.plan()
    src = source_for(plan)
    out = np.empty(plan.dst.shape, DTYPES[plan.dst.dtype].numpy)
    contenders = {}
    for name, peer in PEERS.items() if with_peers else ():
        try:
            contenders[name] = peer(plan, src, out)
        except onednn.UnimplementedError:
            continue
    contenders["out="] = functools.partial(plan, src, out=out)

    expected = None
    for name, run in contenders.items():
        out.view(np.uint8).fill(0xA5)
        run()
        expected = out.copy() if expected is None else expected
        if not np.array_equal(out.view(np.uint8), expected.view(np.uint8)):
            raise SystemExit(f"{name} and NumPy disagree on {case.label}")

    contenders["tilecast"] = functools.partial(tilecast.transform, src, **case.arguments())
    contenders["tilecast"]()
    contenders["copy"] = memory_copy(src.nbytes + out.nbytes)
    return interleaved_medians(contenders, rounds, pause=0.02), src.nbytes + out.nbytes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", choices=SETS, default="suite")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--chart", help="write the shares of the copy to this SVG file")
    arguments = parser.parse_args()

    print(", ".join(f"{key}: {value}" for key, value in details().items()), "\n")
    # At over 1 GB a case, the peers would take minutes to say what the suite says.
    peer_names = [] if arguments.cases == "large" else list(PEERS)
    names = ["tilecast", "out=", *peer_names]
    print(f"| Transfer | ms | GB/s | {' | '.join(names)} |")
    print("|---" + "|--:" * (len(names) + 2) + "|")
    shares, leads = {}, []
    for case in SETS[arguments.cases]:
        times, traffic = measure(case, arguments.rounds, bool(peer_names))
        ours = times["tilecast"]
        shares[case.label] = row = {n: times["copy"] / times[n] for n in names if n in times}
        leads.append(min(times.get(name, np.inf) for name in PEERS) / ours)
        cells = " | ".join(f"{row[name]:.2f}" if name in row else "-" for name in names)
        print(
            f"| {case.label} | {ours * 1e3:.1f} | {traffic / ours / 1e9:.0f} | {cells} |",
            flush=True,
        )
    means = [geometric_mean(row[n] for row in shares.values() if n in row) for n in names]
    print(f"| **Geometric mean** | | | {' | '.join(f'**{mean:.2f}**' for mean in means)} |\n")
    if peer_names:
        print(f"Over the best peer: {geometric_mean(leads):.1f}, and at least {min(leads):.1f}")
    else:
        verdict("Share of a copy, geometric mean", means[0], least=0.95)
        verdict(
            "Share of a copy, least", min(row["tilecast"] for row in shares.values()), least=0.7
        )
    if arguments.chart:
        drawn = {label: {n: row[n] for n in row if n != "out="} for label, row in shares.items()}
        draw(drawn, arguments.chart)


if __name__ == "__main__":
    main()
