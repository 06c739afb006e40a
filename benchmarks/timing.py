"""Timing that holds up on a noisy machine."""

import random
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from tilecast_kernels.threads import thread_count

SECONDS_EACH = 1.0
POOL = ThreadPoolExecutor()
ONE_THREAD_BELOW = 4 << 20  # Bytes of traffic, under which waking a second thread is slower.


def memory_copy(traffic):
    """The C library's copy of the same bytes, read plus written, on the same threads."""
    threads = 1 if traffic < ONE_THREAD_BELOW else thread_count()
    src, dst = (np.array_split(np.ones(traffic // 2, np.uint8), threads) for _ in range(2))

    def run():
        others = [POOL.submit(np.copyto, *pair) for pair in zip(dst[1:], src[1:], strict=True)]
        np.copyto(dst[0], src[0])
        for other in others:
            other.result()

    return run


def interleaved_medians(contenders, rounds, pause=0.0):
    """Seconds for each named callable, run in a new order every round.

    `pause` lets a contender's spinning worker threads go to sleep before the next one starts.
    One that has used `SECONDS_EACH` sits out the remaining rounds.
    """
    order = random.Random(0)
    times = {name: [] for name in contenders}
    for _ in range(rounds):
        for name in order.sample(list(contenders), len(contenders)):
            if sum(times[name]) > SECONDS_EACH:
                continue
            time.sleep(pause)
            start = time.perf_counter()
            contenders[name]()
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(samples) for name, samples in times.items()}
