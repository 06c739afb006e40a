"""The soak's clients, good and bad. Each behaviour returns its outcome in words."""

import collections
import contextlib
import http.client
import io
import json
import os
import random
import socket
import time
import urllib.parse
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors.numpy

from benchmarks.http_support import TO_NC1HWC0, head, to_nc1hwc0

BODY_TIMEOUT = 5
INFER = "/v2/models/transform/infer"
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


def refusal(reply):
    code = json.loads(reply.read())["code"]
    retryable = code == "busy" and reply.getheader("Retry-After")
    return "503 busy" if retryable else f"FAULT {reply.status} {code}"


def answer(peer, tensor, pause=0.0):
    """The outcome, in words; one that begins with FAULT fails the soak."""
    with http.client.HTTPResponse(peer) as reply:
        reply.begin()
        if reply.status != 200:
            return refusal(reply)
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


def call(peer, path, body, query=""):
    """The reply's body, or else the outcome in words."""
    peer.sendall(head(query, len(body), path) + body)
    with http.client.HTTPResponse(peer) as reply:
        reply.begin()
        return reply.read() if reply.status == 200 else refusal(reply)


def judge(actual, expected):
    if isinstance(actual, str):
        return actual
    return "200 exact" if actual == expected else "FAULT wrong bytes"


def random_array(rng, shape):
    return np.random.default_rng(rng.getrandbits(32)).standard_normal(shape, np.float32)


def random_shape(rng):
    return rng.randint(1, 2), rng.randint(1, 40), rng.randint(1, 90), rng.randint(1, 90)


def new_shape(peer, tensor, rng):
    """Each is planned afresh, and many need a new kernel."""
    x = random_array(rng, random_shape(rng))
    query = f"{TO_NC1HWC0}&backend={rng.choice(['auto', 'llvm'])}"
    actual = call(peer, "/v1/transform", as_npy(x).tobytes(), query)
    return judge(actual, as_npy(to_nc1hwc0(x)).tobytes())


def new_layout(peer, tensor, rng):
    """A tiny request whose plan is large, and must not pile up in a cache."""
    height, block = rng.randint(100, 160), rng.randint(500, 1000)
    layouts = f"src_format=abcd&dst_format=BADC16c5a{block}c2d17b5b2a"
    query = f"{layouts}&src_dtype=uint8&src_shape=1,{height},1,3"
    actual = call(peer, "/v1/transform", b"\1" * (3 * height), query)
    return judge(actual if isinstance(actual, str) else actual.count(1), 3 * height)


def batch(peer, tensor, rng):
    shapes = [(1, rng.randint(1, 20), rng.randint(1, 9), 8) for _ in range(3)]
    arrays = {f"t{n}": random_array(rng, rng.choice(shapes)) for n in range(rng.randint(1, 200))}
    query = f"{TO_NC1HWC0}&body_format=safetensors"
    actual = call(peer, "/v1/transform", safetensors.numpy.save(arrays), query)
    if not isinstance(actual, str):
        actual = {name: y.tobytes() for name, y in safetensors.numpy.load(actual).items()}
    return judge(actual, {name: to_nc1hwc0(x).tobytes() for name, x in arrays.items()})


def scaled(peer, tensor, rng):
    """Every request has scales of its own."""
    x = random_array(rng, random_shape(rng))
    scales = np.float32([rng.uniform(0.01, 0.1) for _ in range(x.shape[1])])
    listed = ",".join(map(str, scales.tolist()))
    query = f"src_format=NCHW&dst_format=NHWC&dst_dtype=int8&scale_axis=C&dst_scale={listed}"
    expected = np.rint(x.transpose(0, 2, 3, 1) / scales).clip(-128, 127).astype(np.int8, order="C")
    actual = call(peer, "/v1/transform", as_npy(x).tobytes(), query)
    return judge(actual, as_npy(expected).tobytes())


@contextlib.contextmanager
def region(peer, name, content):
    file, route = Path("/dev/shm", name), f"/v2/systemsharedmemory/region/{name}"
    try:
        file.write_bytes(content)
        registration = {"key": name, "byte_size": len(content)}
        call(peer, f"{route}/register", json.dumps(registration).encode())
        yield file
        call(peer, f"{route}/unregister", b"")
    finally:
        file.unlink()


def shared_memory(peer, tensor, rng, shrinks=False):
    x = random_array(rng, random_shape(rng))
    expected, name = to_nc1hwc0(x).tobytes(), f"tilecast-soak-{os.getpid()}-{rng.getrandbits(64)}"
    source = {"shared_memory_region": name, "shared_memory_byte_size": x.nbytes}
    target = {**source, "shared_memory_offset": x.nbytes, "shared_memory_byte_size": len(expected)}
    request = {
        "parameters": dict(urllib.parse.parse_qsl(TO_NC1HWC0)),
        "inputs": [{"name": "x", "datatype": "FP32", "shape": x.shape, "parameters": source}],
        "outputs": [{"name": "x", "parameters": target}],
    }
    with region(peer, name, x.tobytes() + b"\xff" * len(expected)) as file:
        if shrinks:
            os.truncate(file, rng.randrange(x.nbytes))
        actual = call(peer, INFER, json.dumps(request).encode())
        return judge(
            actual if isinstance(actual, str) else file.read_bytes(), x.tobytes() + expected
        )


def shrunk_memory(peer, tensor, rng):
    return shared_memory(peer, tensor, rng, shrinks=True).replace("FAULT 422", "422")


BEHAVIOURS = {
    good: 50, chunked: 10, slow_reader: 8, bad_request: 15,
    leaves_uploading: 6, leaves_waiting: 7, stalled_upload: 2, stalled_reader: 2,
    new_shape: 20, new_layout: 2, batch: 10, scaled: 10, shared_memory: 10, shrunk_memory: 2,
}  # fmt: skip
# For a server that has only just started: whatever has it plan, load and compile at once.
FIRST_BEHAVIOURS = {new_shape: 4, batch: 1, scaled: 2, shared_memory: 1}


def client(seed, port, tensors, deadline, behaviours):
    rng, outcomes = random.Random(seed), collections.Counter()
    weights = [weight for weight in SHAPES.values() for _ in range(2)]
    while time.monotonic() < deadline:
        (behave,) = rng.choices(list(behaviours), list(behaviours.values()))
        try:
            with socket.create_connection(("127.0.0.1", port), timeout=60) as peer:
                outcome = behave(peer, rng.choices(tensors, weights)[0], rng)
        except (OSError, http.client.HTTPException) as error:
            outcome = f"FAULT {type(error).__name__}"
        outcomes[behave.__name__, outcome] += 1
    return outcomes
