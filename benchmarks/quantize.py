"""`quantize` and `dequantize` on the CPU beside a copy, torchao, compressed-tensors and PyTorch.

python -m benchmarks.quantize [--no-peers] [SCHEME ...]
"""

import argparse
import functools
from statistics import geometric_mean

import numpy as np

import tilecast
from benchmarks import jobs, peers
from benchmarks.targets import verdict
from benchmarks.timing import interleaved_medians, memory_copy

PEERS = ("torchao", "compressed-tensors", "torch.compile")


def contenders_for(scheme, weight, with_peers):
    """For each direction."""
    q = tilecast.quantize(weight, scheme)
    copy = memory_copy(weight.nbytes + q.values.nbytes + q.scale.nbytes)
    there = {"copy": copy, "tilecast": functools.partial(tilecast.quantize, weight, scheme)}
    back = {"copy": copy, "tilecast": functools.partial(tilecast.dequantize, q, dst_dtype="bf16")}
    sample = weight[:128].astype(np.float32)
    error = np.linalg.norm(back["tilecast"]()[:128].astype(np.float32) - sample)
    if with_peers:
        from benchmarks import quantize_peers

        tensor = peers.to_torch(weight)
        for name, (forward, backward) in quantize_peers.peers_for(scheme).items():
            parts = forward(tensor)
            there[name] = functools.partial(forward, tensor)
            back[name] = functools.partial(backward, *parts)
            # Their rules differ in the last bit, so only the size of the error is compared.
            theirs = np.linalg.norm(back[name]()[:128].float().numpy() - sample)
            if not 0.7 < theirs / error < 1.4:
                raise SystemExit(f"{name} and tilecast disagree on {scheme}")
    return {"quantize": there, "dequantize": back}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("schemes", nargs="*", default=jobs.SCHEMES)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--no-peers", action="store_true")
    arguments = parser.parse_args()

    names, weight = ["tilecast", *PEERS], jobs.weight()
    print(f"| Call | ms | {' | '.join(names)} | Over best peer |")
    print("|---" + "|--:" * (len(names) + 2) + "|")
    shares, leads = [], []
    for scheme in arguments.schemes:
        for call, contenders in contenders_for(scheme, weight, not arguments.no_peers).items():
            times = interleaved_medians(contenders, arguments.rounds, pause=0.02)
            ours = times["tilecast"]
            shares.append(times["copy"] / ours)
            leads.append(min(times.get(name, np.inf) for name in PEERS) / ours)
            cells = " | ".join(
                f"{times['copy'] / times[n]:.2f}" if n in times else "-" for n in names
            )
            print(
                f"| {call} `{scheme}` | {ours * 1e3:.1f} | {cells} | {leads[-1]:.1f} |", flush=True
            )
    print()
    verdict("Share of a copy, geometric mean", geometric_mean(shares), least=0.55)
    verdict("Share of a copy, least", min(shares), least=0.25)
    if not arguments.no_peers:
        verdict("Over the best peer, least", min(leads), least=2.5)


if __name__ == "__main__":
    main()
