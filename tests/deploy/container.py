"""Build both images, run each, and convert a tensor through it. `make test-container` calls this.

    python -m tests.deploy.container [cpu] [gpu]

No GPU is given to either container, so the GPU image must fall back to the CPU.
"""

import contextlib
import http.client
import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from tests.deploy.engines import choose_engine, free_port

PATIENCE = 120
TARGETS = {"cpu": "cpu", "gpu": None}  # The GPU image is what a plain build gives.
QUERY = "src_format=NCHW&dst_format=NC1HWC0&src_dtype=float32&dst_dtype=float16&src_shape="
COMPILERS = "cc gcc g++ clang nvcc"


def ask(port, path, body=None):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as peer:
        peer.request("GET" if body is None else "POST", path, body)
        reply = peer.getresponse()
        content = reply.read()
    assert reply.status == 200, content
    return content, reply.headers


def wait_until_ready(server, port, log):
    deadline = time.monotonic() + PATIENCE
    while server.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(OSError):
            return ask(port, "/readyz")
        time.sleep(0.1)
    sys.exit(f"The container did not start:\n{log.read_text()}")


def check_conversion(port):
    """Large enough that `auto` would take a GPU, if there were one."""
    x = np.random.default_rng(0).standard_normal((64, 64, 56, 56), np.float32)
    result, headers = ask(port, f"/v1/transform?{QUERY}64,64,56,56", x.tobytes())
    expected = x.reshape(64, 4, 16, 56, 56).transpose(0, 1, 3, 4, 2).astype(np.float16)
    assert result == expected.tobytes(), "the result is wrong"
    assert headers["Tensor-Backend"] == "llvm", headers["Tensor-Backend"]


def check_inside(engine, image, name):
    assert engine.beside_server("id", "-u") == "10001"
    search = f"for name in {COMPILERS}; do command -v $name; done; true"
    assert engine.beside_server("sh", "-c", search) == "", "the image has a compiler"
    engine.beside_server(*engine.health_check(image))
    report = json.loads(engine.beside_server("tilecast", "doctor", "--json"))
    cuda = next(backend for backend in report["backends"] if backend["name"] == "cuda")
    for part in ("CuPy", "NVRTC"):
        assert cuda["found"][part][-1].isdigit() == (name == "gpu"), cuda
    if name == "gpu":  # With a device this is the first thing to happen, and it writes the cache.
        engine.beside_server("python3", "-c", "import cupy")


def check_image(engine, image, name, log):
    port = free_port()
    with log.open("w") as stderr, engine.serve(image, port, stderr) as server:
        try:
            wait_until_ready(server, port, log)
            check_conversion(port)
            for page in ("/", "/docs"):
                ask(port, page)
            check_inside(engine, image, name)
        finally:
            if server.poll() is None:
                engine.terminate(server)
        assert server.wait(PATIENCE) == 0, log.read_text()
    messages = [json.loads(line)["message"] for line in log.read_text().splitlines()]
    (choice,) = (message for message in messages if message.startswith("Using the llvm backend"))
    assert messages[-1] == "Stopped.", messages
    return choice


def main(names):
    with contextlib.ExitStack() as cleanup:
        start = time.monotonic()
        engine = choose_engine(cleanup)
        log = Path(cleanup.enter_context(tempfile.TemporaryDirectory())) / "log"
        for name in names:
            image = engine.build(TARGETS[name])
            print(f"{time.monotonic() - start:4.0f} s  {name}: built by {engine.name}", flush=True)
            choice = check_image(engine, image, name, log)
            print(f"{time.monotonic() - start:4.0f} s  {name}: converts. {choice}", flush=True)
    print(f"container: {len(names)} passed, 0 failed")


if __name__ == "__main__":
    main(sys.argv[1:] or list(TARGETS))
