"""The service beside a bare socket and the obvious FastAPI handler, over loopback, on Linux.

    python -m benchmarks.http_speed

The contenders take turns, each in a process of its own, and every result is checked. tilecast
runs with its defaults, its log included; the obvious handler has its access log off.
"""

import argparse
import contextlib
import json
import socket
import statistics
import sys
import time

import numpy as np

from benchmarks.http_support import LARGE, TILECAST, TO_NC1HWC0, head, running, to_nc1hwc0
from benchmarks.targets import verdict

SMALL = (1, 3, 32, 32)
SMALL_BATCH = 300


def read_head(peer):
    """Take the head and no more, and give its Content-Length; None if the peer has left."""
    while (end := (seen := peer.recv(4096, socket.MSG_PEEK)).find(b"\r\n\r\n")) < 0:
        if not seen:
            return None
    text = peer.recv(end + 4).lower()
    return int(text.partition(b"content-length:")[2].split()[0])


def read_into(peer, view):
    while view:
        count = peer.recv_into(view)
        if not count:
            raise ConnectionError("the peer left")
        view = view[count:]


def serve_socket(listener):
    """The floor: the same bytes in and out, with no HTTP library and no conversion."""
    body = np.ones(LARGE, np.float32).data.cast("B")
    result = np.ones(len(body) // 2, np.uint8).data
    while True:
        with listener.accept()[0] as peer:
            peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while length := read_head(peer):
                read_into(peer, body[:length])
                peer.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % len(result))
                peer.sendall(result)


def serve_obvious(listener):
    import fastapi
    import uvicorn

    app = fastapi.FastAPI()

    @app.post("/v1/transform")
    async def transform(request: fastapi.Request, src_shape: str):
        shape = [int(extent) for extent in src_shape.split(",")]
        x = np.frombuffer(await request.body(), np.float32).reshape(shape)
        return fastapi.Response(to_nc1hwc0(x).tobytes(), media_type="application/octet-stream")

    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])


PEERS = {"bare socket": serve_socket, "obvious handler": serve_obvious}


class Case:
    def __init__(self, shape):
        x = np.random.default_rng(0).standard_normal(shape, np.float32)
        self.body, self.expected = x.data.cast("B"), to_nc1hwc0(x).tobytes()
        self.head = head(f"{TO_NC1HWC0}&src_shape={','.join(map(str, shape))}", x.nbytes)
        self.result = bytearray(len(self.expected))

    def time(self, name, port, count=1):
        """Seconds for each request, of `count` in a row on one connection."""
        self.result[:] = bytes(len(self.result))
        with socket.create_connection(("127.0.0.1", port)) as peer:
            peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            start = time.perf_counter()
            for _ in range(count):
                peer.sendall(self.head, socket.MSG_MORE)
                peer.sendall(self.body)
                if read_head(peer) != len(self.result):
                    sys.exit(f"{name} answered {peer.recv(1000)}")
                read_into(peer, memoryview(self.result))
            seconds = time.perf_counter() - start
        if name != "bare socket" and self.result != self.expected:
            sys.exit(f"{name} gave wrong bytes")
        return seconds / count

    def medians(self, servers, rounds, count=1):
        times = {name: [] for name in servers}
        for _ in range(rounds + 1):
            for name, server in servers.items():
                times[name].append(self.time(name, server.port, count))
        return {name: statistics.median(seconds[1:]) for name, seconds in times.items()}


def compare(rounds):
    commands = {name: [sys.executable, "-m", __spec__.name, "--serve", name] for name in PEERS}
    with contextlib.ExitStack() as stack:
        servers = {
            name: stack.enter_context(running(command))
            for name, command in {**commands, "tilecast": TILECAST}.items()
        }
        ours, case = servers["tilecast"], Case(LARGE)
        small = Case(SMALL).medians(
            {name: servers[name] for name in ("obvious handler", "tilecast")}, rounds, SMALL_BATCH
        )
        before = ours.memory("VmRSS")
        large = case.medians(servers, rounds)
        peak = (ours.memory("VmHWM") - before) / (len(case.body) + len(case.expected))

    print(f"{LARGE} float32 NCHW to float16 NC1HWC0, median of {rounds}:")
    for name, seconds in large.items():
        print(f"  {name:16} {seconds * 1000:7.1f} ms")
    print(f"{SMALL}, one connection:")
    for name, seconds in small.items():
        print(f"  {name:16} {1 / seconds:7.0f} requests/s")
    verdicts = [
        verdict("time over the bare socket's", large["tilecast"] / large["bare socket"], most=1.9),
        verdict(
            "speed over the obvious handler's",
            large["obvious handler"] / large["tilecast"],
            least=2.5,
        ),
        verdict("peak memory over input plus output", peak, most=1.2),
        verdict(
            "small rate over the obvious handler's",
            small["obvious handler"] / small["tilecast"],
            least=0.7,
        ),
    ]
    return all(verdicts)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--serve", choices=PEERS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        listener = socket.create_server(("127.0.0.1", 0))
        print(json.dumps({"url": f"http://127.0.0.1:{listener.getsockname()[1]}"}), file=sys.stderr)
        PEERS[options.serve](listener)
    elif not compare(options.rounds):
        sys.exit(1)


if __name__ == "__main__":
    main()
