"""Many clients, good and bad, against a server under a memory cap. Loopback and Linux only.

    python -m benchmarks.soak [--clients 64] [--seconds 120] [--cold-starts 4]

It starts its own servers, stops by itself, and exits with 1 unless every check holds.
"""

import argparse
import collections
import concurrent.futures
import contextlib
import http.client
import multiprocessing
import random
import resource
import sys
import time

import numpy as np

from benchmarks.http_support import TILECAST, running
from benchmarks.soak_clients import BEHAVIOURS, BODY_TIMEOUT, FIRST_BEHAVIOURS, client, make_tensors

CAP = 2 << 30
BEYOND_BUDGET = 300_000_000  # For the interpreter, the compiler and the caches.
HEALTH_SECONDS = 0.25
COLD_SECONDS = 2
COMMAND = [*TILECAST, "--body-timeout", str(BODY_TIMEOUT), "--shared-memory"]


def get(port, path):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as peer:
        peer.request("GET", path)
        reply = peer.getresponse()
        return reply.status, reply.read().decode()


def watch_health(port, seconds):
    """Runs in its own process, where the clients' threads cannot delay it."""
    times, deadline = [], time.monotonic() + seconds
    while (start := time.monotonic()) < deadline:
        healthy = get(port, "/healthz")[0] == 200
        times.append(time.monotonic() - start if healthy else float("inf"))
        time.sleep(0.05)
    return times


def metric(port, name):
    return int(float(get(port, "/metrics")[1].partition(f"\ntilecast_{name} ")[2].split()[0]))


def reserved_at_rest(port):
    deadline = time.monotonic() + 3 * BODY_TIMEOUT
    while (reserved := metric(port, "reserved_bytes")) and time.monotonic() < deadline:
        time.sleep(0.1)
    return reserved


def load(port, clients, seconds, tensors, behaviours):
    deadline = time.monotonic() + seconds
    seeds = [random.getrandbits(32) for _ in range(clients)]
    with concurrent.futures.ThreadPoolExecutor(clients) as threads:
        counts = threads.map(lambda seed: client(seed, port, tensors, deadline, behaviours), seeds)
        return sum(counts, collections.Counter())


def stop(server):
    """Its exit status, and the lines of its log."""
    server.popen.terminate()
    return server.popen.wait(30), server.log.read_text().splitlines()


def soak(clients, seconds, cold_starts):
    random.seed(0)
    tensors, outcomes, endings = list(make_tensors()), collections.Counter(), []
    for number in range(cold_starts):
        # With numpy as its own backend, the server has not even loaded the compiler.
        with running([*COMMAND, "--backend", ("numpy", "auto")[number % 2]]) as server:
            outcomes += load(server.port, clients, COLD_SECONDS, tensors, FIRST_BEHAVIOURS)
            endings.append(stop(server))

    # This limit counts every private writable page that is mapped, touched or not, so it is
    # stricter than a container's. The server finds it and takes its default budget from it.
    capped = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP))}
    with (
        running(COMMAND, **capped) as server,
        concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as other,
    ):
        other.submit(get, server.port, "/readyz").result()
        health = other.submit(watch_health, server.port, seconds)
        outcomes += load(server.port, clients, seconds, tensors, BEHAVIOURS)
        times, reserved = health.result(), reserved_at_rest(server.port)
        peak, budget = server.memory("VmHWM"), metric(server.port, "memory_budget_bytes")
        regions = metric(server.port, "shared_regions")
        endings.append(stop(server))

    for (behaviour, outcome), count in sorted(outcomes.items()):
        print(f"{count:7}  {behaviour:17} {outcome}")
    statuses = [status for status, _ in endings]
    log = [line for _, lines in endings for line in lines]
    alarms = [line for line in log if '"level": "info"' not in line]
    print(*alarms[:5], sep="\n")
    checks = {
        "every answer is as it should be": ("good", "200 exact") in outcomes
        and not any(outcome.startswith("FAULT") for _, outcome in outcomes),
        f"{len(alarms)} warnings or errors in {len(log)} log lines": not alarms,
        f"the servers exited with {statuses}": not any(statuses),
        f"{reserved} bytes reserved and {regions} regions at the end": reserved == regions == 0,
        f"peak resident memory {peak >> 20} MiB, for a budget of {budget >> 20}": (
            peak <= budget + BEYOND_BUDGET
        ),
        f"/healthz took {np.median(times) * 1000:.0f} ms at the median and "
        f"{max(times) * 1000:.0f} ms at worst, of {len(times)}": max(times) < HEALTH_SECONDS,
    }
    for check, holds in checks.items():
        print("ok    " if holds else "FAILED", check)
    return all(checks.values())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--clients", type=int, default=64)
    parser.add_argument("--seconds", type=float, default=120)
    parser.add_argument("--cold-starts", type=int, default=4)
    sys.exit(not soak(**vars(parser.parse_args())))
