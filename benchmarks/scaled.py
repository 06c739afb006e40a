"""Whole jobs on the CPU beside a memory copy, OpenCV, onnxruntime and PyTorch.

python -m benchmarks.scaled [--no-peers]
"""

import argparse
import functools
from statistics import geometric_mean

import numpy as np

import tilecast
from benchmarks import jobs, scaled_peers
from benchmarks.targets import verdict
from benchmarks.timing import interleaved_medians, memory_copy


def measure(number, rounds, with_peers):
    job = jobs.JOBS[number]
    source = job.source()
    out = tilecast.transform(source, **job.arguments)
    contenders = scaled_peers.peers_for(number, source) if with_peers else {}
    for name, run in contenders.items():
        scaled_peers.check(name, run(), out)
    contenders["tilecast"] = functools.partial(tilecast.transform, source, **job.arguments)
    contenders["copy"] = memory_copy(source.nbytes + out.nbytes)
    contenders["tilecast"]()
    return interleaved_medians(contenders, rounds, pause=0.02)


def one_frame():
    """OpenCV gives no float16, so the first figure is for float32 on both sides."""
    frame = jobs.noise(jobs.SIDE * jobs.PITCH)
    contenders = {"OpenCV": scaled_peers.opencv(frame)}
    for dtype in ("float32", "float16"):
        arguments = jobs.camera(1, dst_format="NCHW", dst_dtype=dtype)
        contenders[dtype] = functools.partial(tilecast.transform, frame, **arguments)
    assert np.allclose(contenders["OpenCV"](), contenders["float32"](), atol=1e-5)
    times = interleaved_medians(contenders, rounds=200)
    for dtype in ("float32", "float16"):
        what = f"One frame to {dtype} in {times[dtype] * 1e6:.0f} us, over OpenCV's speed"
        verdict(what, times["OpenCV"] / times[dtype], least=3)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--no-peers", action="store_true")
    arguments = parser.parse_args()

    names = ["tilecast", *scaled_peers.NAMES]
    print(f"| Job | ms | {' | '.join(names)} | Over best peer |")
    print("|---" + "|--:" * (len(names) + 2) + "|")
    shares, leads = [], []
    for number, job in enumerate(jobs.JOBS):
        times = measure(number, arguments.rounds, not arguments.no_peers)
        ours = times["tilecast"]
        shares.append(times["copy"] / ours)
        leads.append(min(times.get(name, np.inf) for name in scaled_peers.NAMES) / ours)
        cells = (f"{times['copy'] / times[name]:.2f}" if name in times else "-" for name in names)
        print(f"| {job.label} | {ours * 1e3:.1f} | {' | '.join(cells)} | {leads[-1]:.1f} |")
    print()
    verdict("Share of a copy, geometric mean", geometric_mean(shares), least=0.6)
    verdict("Share of a copy, least", min(shares), least=0.35)
    if not arguments.no_peers:
        verdict("Over the best peer, geometric mean", geometric_mean(leads), least=2.5)
    one_frame()


if __name__ == "__main__":
    main()
