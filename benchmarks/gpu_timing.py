"""What the parts of the GPU benchmark share: device arrays, timing and tables."""

import statistics
import sys

import numpy as np

CALLS_PER_TIMING = 5
HEAD_START_BYTES, HEAD_START_COPIES = 256 << 20, 40


def device_copy(cupy, traffic):
    """A copy that reads and writes this many bytes in all."""
    source, target = (cupy.zeros(traffic // 2, np.uint8) for _ in range(2))
    return lambda: target.data.copy_from_device_async(source.data, source.nbytes)


def device_speeds(cupy, contenders, traffic, rounds):
    """Bytes per second on the device, for each contender and for a "copy".

    Queued copies give Python a head start, so that its time is not counted.
    """
    contenders = {"copy": device_copy(cupy, traffic), **contenders}
    head_start = device_copy(cupy, 2 * HEAD_START_BYTES)
    start, stop = cupy.cuda.Event(), cupy.cuda.Event()
    times = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, run in contenders.items():
            for _ in range(HEAD_START_COPIES):
                head_start()
            start.record()
            for _ in range(CALLS_PER_TIMING):
                run()
            stop.record()
            stop.synchronize()
            times[name].append(cupy.cuda.get_elapsed_time(start, stop) / 1e3 / CALLS_PER_TIMING)
    return {name: traffic / statistics.median(samples) for name, samples in times.items()}


def to_device(cupy, array):
    """CuPy has no float8, so that stays as bytes."""
    data = cupy.asarray(array.view(np.uint8))
    return data if "float8" in array.dtype.name else data.view(array.dtype)


def as_tensor(array, dtype):
    import torch

    flat = torch.from_dlpack(array.reshape(-1).view(np.uint8))
    return flat.view(getattr(torch, dtype)).view(array.shape)


def require_same_bytes(result, expected, label):
    result = result if isinstance(result, np.ndarray) else result.reshape(-1).view(np.uint8).get()
    if result.tobytes() != expected.tobytes():
        raise AssertionError(f"wrong result for {label}")


def those_that_work(peers, prepare):
    """`prepare` gives a peer's callable, and raises if its result is wrong."""
    contenders = {}
    for name, peer in peers.items():
        try:
            contenders[name] = prepare(peer)
        except Exception as error:  # Not installed, or not able to do this case.
            print(f"{name} left out: {type(error).__name__}: {error}"[:160], file=sys.stderr)
    return contenders


def report(rows, floor, others):
    """From each case's label and speeds, print and return the shares of the floor's speed."""
    print(f"\n| Case | {floor}, GB/s | {' | '.join(others)} |")
    print("|---" * (len(others) + 2) + "|")
    shares = {name: {} for name in others}
    for label, speeds in rows:
        for name in speeds.keys() & shares.keys():
            shares[name][label] = speeds[name] / speeds[floor]
        cells = (f"{shares[name][label]:.2f}" if name in speeds else "-" for name in others)
        print(f"| {label} | {speeds[floor] / 1e9:.0f} | {' | '.join(cells)} |", flush=True)
    cells = (f"{mean(found):.2f}" if found else "-" for found in shares.values())
    print(f"| Geometric mean | | {' | '.join(cells)} |\n")
    return shares


def mean(shares, labels=None):
    return statistics.geometric_mean(shares[label] for label in labels or shares)
