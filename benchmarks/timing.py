"""Timing that holds up on a noisy machine."""

import random
import statistics
import time

SECONDS_EACH = 1.0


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
