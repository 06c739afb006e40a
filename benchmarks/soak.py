"""Many clients, good and bad, against a server under a memory cap. Loopback and Linux only.

    python -m benchmarks.soak [--clients 64] [--seconds 120]

It starts its own server, stops by itself, and exits with 1 unless every check holds.
"""

import argparse
import collections
import concurrent.futures
import contextlib
import http.client
import io
import json
import multiprocessing
import random
import resource
import socket
import sys
import time
from typing import NamedTuple

import numpy as np

from benchmarks.http_support import TILECAST, TO_NC1HWC0, head, running, to_nc1hwc0

CAP = 2 << 30
HEALTH_SECONDS = 0.25
BODY_TIMEOUT = 5
# From 12 kB to 103 MB, with how often each is sent. Together they ask for more than the budget.
SHAPES = {
    (1, 3, 32, 32): 8,
    (2, 19, 57, 57): 6,
    (8, 64, 56, 56): 4,
    (31, 100, 57, 57): 2,
    (128, 64, 56, 56): 1,
}
BAD_QUERIES = {
    "src_format=NCHW&dst_format=NDC1HWC0": 422,
    "src_dtype=flaot": 422,
    "src_dtype=int8&src_shape=7": 422,
    "src_dtype=int8&src_shape=-3": 422,
    "src_dtype=int8&src_shape=99999999999": 413,
    "src_dtype=int8&dst_dtype=float64&src_shape=200000000": 413,
    "body_format=npy": 422,
}


class Tensor(NamedTuple):
    query: str
    body: memoryview
    expected: bytes


def make_tensors():
    """Two of each shape, so that bytes left in a reused buffer would show."""
    rng = np.random.default_rng(0)
    for shape in SHAPES:
        x, y = (rng.standard_normal(shape, np.float32) for _ in range(2))
        query = f"{TO_NC1HWC0}&src_shape={','.join(map(str, shape))}"
        yield Tensor(query, x.data.cast("B"), to_nc1hwc0(x).tobytes())
        yield Tensor(TO_NC1HWC0, as_npy(np.asfortranarray(y)).data, as_npy(to_nc1hwc0(y)).tobytes())


def as_npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return np.frombuffer(file.getbuffer(), np.uint8)


def answer(peer, tensor, pause=0.0):
    """The outcome, in words; one that begins with FAULT fails the soak."""
    with http.client.HTTPResponse(peer) as reply:
        reply.begin()
        if reply.status != 200:
            code = json.loads(reply.read())["code"]
            retryable = code == "busy" and reply.getheader("Retry-After")
            return "503 busy" if retryable else f"FAULT {reply.status} {code}"
        offset = 0
        while part := reply.read(1 << 20):
            if not tensor.expected.startswith(part, offset):
                return "FAULT wrong bytes"
            offset += len(part)
            time.sleep(pause)
        return "200 exact" if offset == len(tensor.expected) else "FAULT cut short"


def upload(peer, tensor, share=1.0):
    peer.sendall(head(tensor.query, len(tensor.body)))
    peer.sendall(tensor.body[: int(len(tensor.body) * share)])


def good(peer, tensor, rng):
    upload(peer, tensor)
    return answer(peer, tensor)


def chunked(peer, tensor, rng):
    peer.sendall(head(tensor.query, 0).replace(b"Content-Length: 0", b"Transfer-Encoding: chunked"))
    for start in range(0, len(tensor.body), 1 << 20):
        part = tensor.body[start : start + (1 << 20)]
        peer.sendall(b"%x\r\n%b\r\n" % (len(part), part))
    peer.sendall(b"0\r\n\r\n")
    return answer(peer, tensor)


def slow_reader(peer, tensor, rng):
    upload(peer, tensor)
    return answer(peer, tensor, pause=0.1)


def bad_request(peer, tensor, rng):
    query, status = rng.choice(list(BAD_QUERIES.items()))
    peer.sendall(head(query, 1000) + bytes(1000))
    outcome = answer(peer, tensor)
    return outcome.removeprefix("FAULT ") if f" {status} " in outcome else f"FAULT {outcome}"


def leaves_uploading(peer, tensor, rng):
    upload(peer, tensor, rng.random())
    return "left"


def leaves_waiting(peer, tensor, rng):
    upload(peer, tensor)
    if rng.random() < 0.5:
        peer.recv(1000)
    return "left"


def stalled_upload(peer, tensor, rng):
    upload(peer, tensor, rng.choice([0, rng.random()]))
    return answer(peer, tensor).replace("FAULT 408", "408")


def stalled_reader(peer, tensor, rng):
    upload(peer, tensor)
    time.sleep(2 * BODY_TIMEOUT)
    return "left"


BEHAVIOURS = {
    good: 50, chunked: 10, slow_reader: 8, bad_request: 15,
    leaves_uploading: 6, leaves_waiting: 7, stalled_upload: 2, stalled_reader: 2,
}  # fmt: skip


def client(seed, port, tensors, deadline):
    rng, outcomes = random.Random(seed), collections.Counter()
    weights = [weight for weight in SHAPES.values() for _ in range(2)]
    while time.monotonic() < deadline:
        (behave,) = rng.choices(list(BEHAVIOURS), list(BEHAVIOURS.values()))
        try:
            with socket.create_connection(("127.0.0.1", port), timeout=60) as peer:
                outcome = behave(peer, rng.choices(tensors, weights)[0], rng)
        except (OSError, http.client.HTTPException) as error:
            outcome = f"FAULT {type(error).__name__}"
        outcomes[behave.__name__, outcome] += 1
    return outcomes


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


def reserved_at_rest(port):
    deadline = time.monotonic() + 3 * BODY_TIMEOUT
    while True:
        text = get(port, "/metrics")[1]
        reserved = float(text.partition("\ntilecast_reserved_bytes ")[2].split()[0])
        if not reserved or time.monotonic() > deadline:
            return reserved
        time.sleep(0.1)


def soak(clients, seconds):
    tensors = list(make_tensors())
    command = [*TILECAST, "--body-timeout", str(BODY_TIMEOUT)]
    # This limit counts every private writable page that is mapped, touched or not, so it is
    # stricter than a container's. The server finds it and takes its default budget from it.
    capped = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP))}
    with (
        running(command, **capped) as server,
        concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as other,
        concurrent.futures.ThreadPoolExecutor(clients) as threads,
    ):
        other.submit(get, server.port, "/readyz").result()
        health = other.submit(watch_health, server.port, seconds)
        deadline = time.monotonic() + seconds
        counts = threads.map(lambda n: client(n, server.port, tensors, deadline), range(clients))
        outcomes = sum(counts, collections.Counter())
        times, reserved = health.result(), reserved_at_rest(server.port)
        peak = server.memory("VmHWM")
        server.popen.terminate()
        status = server.popen.wait(30)
        log = server.log.read_text().splitlines()

    for (behaviour, outcome), count in sorted(outcomes.items()):
        print(f"{count:7}  {behaviour:17} {outcome}")
    alarms = [line for line in log if '"level": "info"' not in line]
    print(*alarms[:5], sep="\n")
    checks = {
        "every answer is as it should be": ("good", "200 exact") in outcomes
        and not any(outcome.startswith("FAULT") for _, outcome in outcomes),
        f"{len(alarms)} warnings or errors in {len(log)} log lines": not alarms,
        f"the server exited with {status}": status == 0,
        f"{reserved:.0f} bytes reserved at the end": reserved == 0,
        f"peak resident memory {peak >> 20} MiB": peak < CAP,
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
    sys.exit(not soak(**vars(parser.parse_args())))
