"""What the service costs a pipeline: shared memory, many tensors, and a small request under load.

    python -m benchmarks.http_pipeline [--only shared many frame fair]

Loopback and Linux only. The contenders take turns, and every result is checked.
"""

import argparse
import concurrent.futures
import contextlib
import http.client
import json
import multiprocessing
import statistics
import sys
import time
from multiprocessing.shared_memory import SharedMemory

import numpy as np

import tilecast
from benchmarks.http_support import LARGE, TILECAST, TO_NC1HWC0, running, to_nc1hwc0
from benchmarks.targets import verdict

MEAN, STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)
DATATYPES = {"uint8": "UINT8", "float16": "FP16", "float32": "FP32"}
LARGE_CLIENTS = 18
FAIR_SECONDS = 10


def connect(port):
    return contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=120))


def post(peer, path, body):
    peer.request("POST", path, body)
    reply = peer.getresponse()
    content = reply.read()
    if reply.status != 200:
        sys.exit(f"{path} answered {content}")
    return content


def medians(contenders, rounds):
    """Each one's median time. The first rounds, which plan and compile, are left out."""
    times = {name: [] for name in contenders}
    for _ in range(rounds + 2):
        for name, call in contenders.items():
            start = time.perf_counter()
            call()
            times[name].append(time.perf_counter() - start)
    found = {name: statistics.median(seconds[2:]) for name, seconds in times.items()}
    for name, seconds in found.items():
        print(f"  {name:24} {seconds * 1000:8.2f} ms")
    return found


def require_equal(actual, expected):
    if actual.shape != expected.shape or actual.tobytes() != expected.tobytes():
        sys.exit("A result has wrong bytes.")


@contextlib.contextmanager
def through_shared_memory(peer, x, expected, parameters):
    """A call that converts `x` from one region to another. Its result is checked at the end."""
    source, target = (SharedMemory(create=True, size=array.nbytes) for array in (x, expected))

    def place(memory):
        registration = json.dumps({"key": memory.name, "byte_size": memory.size})
        post(peer, f"/v2/systemsharedmemory/region/{memory.name}/register", registration)
        return {"shared_memory_region": memory.name, "shared_memory_byte_size": memory.size}

    try:
        source.buf[:] = x.data.cast("B")
        tensor = {"name": "x", "datatype": DATATYPES[x.dtype.name], "shape": x.shape}
        request = {
            "parameters": parameters,
            "inputs": [{**tensor, "parameters": place(source)}],
            "outputs": [{"name": "x", "parameters": place(target)}],
        }
        path = "/v2/models/transform/infer"
        yield lambda: json.loads(post(peer, path, json.dumps(request).encode()))
        result = np.frombuffer(bytes(target.buf), expected.dtype)
        require_equal(result.reshape(expected.shape), expected)
        post(peer, "/v2/systemsharedmemory/unregister", b"")
    finally:
        for memory in (source, target):
            memory.close()
            memory.unlink()


def shared(port, rounds):
    print(f"{LARGE} float32 NCHW to float16 NC1HWC0:")
    x = np.random.default_rng(0).standard_normal(LARGE, np.float32)
    expected = to_nc1hwc0(x)
    out = np.zeros_like(expected)
    parameters = {"src_format": "NCHW", "dst_format": "NC1HWC0", "dst_dtype": "float16"}
    with connect(port) as peer, through_shared_memory(peer, x, expected, parameters) as call:
        contenders = {
            "the library, with out=": lambda: tilecast.transform(x, out=out, **parameters),
            "shared memory": call,
        }
        library, service = medians(contenders, rounds).values()
    require_equal(out, expected)
    return [verdict("time over the library's", service / library, most=1.5)]


def many(port, rounds):
    print("200 tensors of 2 kB, float32 NCHW to float16 NHWC:")
    rng = np.random.default_rng(0)
    tensors = {f"t{n}": rng.standard_normal((1, 8, 8, 8), np.float32) for n in range(200)}
    parameters = {"src_format": "NCHW", "dst_format": "NHWC", "dst_dtype": "float16"}

    def loop(transform):
        return {name: transform(x, **parameters) for name, x in tensors.items()}

    with tilecast.Client(f"http://127.0.0.1:{port}") as client:
        contenders = {
            "a library loop": lambda: loop(tilecast.transform),
            "one request": lambda: client.transform_many(tensors, **parameters),
            "one by one": lambda: loop(client.transform),
        }
        library, together, apart = medians(contenders, rounds).values()
        for call in contenders.values():
            results = call()
            for name, x in tensors.items():
                require_equal(results[name], x.transpose(0, 2, 3, 1).astype(np.float16))
    return [
        verdict("time over the library loop's", together / library, most=3),
        verdict("speed over one by one", apart / together, least=20),
    ]


def frame(port, rounds):
    import cv2

    print("A 640x640 BGR frame to normalised RGB float16 NCHW:")
    x = np.random.default_rng(0).integers(0, 256, (1, 640, 640, 3), np.uint8)
    normalised = (x[..., ::-1].astype(np.float32) - np.float32(MEAN)) / np.float32(STD)
    expected = normalised.transpose(0, 3, 1, 2).astype(np.float16, order="C")
    parameters = {
        "src_format": "NHWC",
        "dst_format": "NCHW",
        "dst_dtype": "float16",
        "flip": "C",
        "mean": ",".join(map(str, MEAN)),
        "std": ",".join(map(str, STD)),
    }
    blob = cv2.dnn.Image2BlobParams()
    blob.mean, blob.scalefactor, blob.swapRB = MEAN, [1 / std for std in STD], True

    def as_blob():
        planes = cv2.dnn.blobFromImageWithParams(x[0], blob)
        return cv2.add(planes.reshape(-1, 640), 0, dtype=cv2.CV_16F).reshape(planes.shape)

    def by_planes():
        """Faster, but few would think of it."""
        out = np.empty(expected.shape, np.float16)
        for plane, into, mean, std in zip(cv2.split(x[0])[::-1], out[0], MEAN, STD, strict=True):
            cv2.addWeighted(plane, 1 / std, plane, 0, -mean / std, into, cv2.CV_16F)
        return out

    for opencv in (as_blob, by_planes):
        np.testing.assert_allclose(opencv(), expected, atol=0.004)
    with connect(port) as peer, through_shared_memory(peer, x, expected, parameters) as call:
        contenders = {
            "OpenCV's blobFromImage": as_blob,
            "OpenCV, plane by plane": by_planes,
            "shared memory": call,
        }
        usual, _, ours = medians(contenders, rounds * 10).values()
    return [verdict("speed over blobFromImage's", usual / ours, least=1)]


def keep_busy(port, seconds):
    """Large conversions on the slowest backend, from another process. Returns their count."""
    shape = (8, 64, 112, 112)
    body = np.ones(shape, np.float32).data.cast("B")
    path = f"/v1/transform?{TO_NC1HWC0}&src_shape={','.join(map(str, shape))}&backend=numpy"
    deadline = time.monotonic() + seconds

    def client(_):
        count = 0
        with connect(port) as peer:
            while time.monotonic() < deadline:
                post(peer, path, body)
                count += 1
        return count

    with concurrent.futures.ThreadPoolExecutor(LARGE_CLIENTS) as threads:
        return sum(threads.map(client, range(LARGE_CLIENTS)))


def fair(port, rounds):
    x = np.random.default_rng(0).integers(0, 256, (1, 224, 224, 3), np.uint8)
    expected, times = x.transpose(0, 3, 1, 2).astype(np.float16), []
    spawn = multiprocessing.get_context("spawn")
    with (
        tilecast.Client(f"http://127.0.0.1:{port}") as client,
        concurrent.futures.ProcessPoolExecutor(1, spawn) as other,
    ):
        client.transform(x, "NHWC", "NCHW", dst_dtype="float16")
        other.submit(time.monotonic).result()
        load = other.submit(keep_busy, port, FAIR_SECONDS)
        while not load.done():
            start = time.perf_counter()
            result = client.transform(x, "NHWC", "NCHW", dst_dtype="float16")
            times.append((time.perf_counter() - start) * 1000)
            require_equal(result, expected)
            time.sleep(0.01)
    print(f"{len(times)} images of 150 kB, beside {load.result()} conversions of 26 MB:")
    print(f"  {'the median':24} {np.median(times):8.2f} ms")
    return [verdict("ms within which 99% end", np.percentile(times, 99), most=50)]


MEASURES = {measure.__name__: measure for measure in (shared, many, frame, fair)}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--only", nargs="+", choices=MEASURES, default=list(MEASURES))
    options = parser.parse_args()
    with running([*TILECAST, "--shared-memory"]) as server:
        verdicts = [
            met for name in options.only for met in MEASURES[name](server.port, options.rounds)
        ]
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()
