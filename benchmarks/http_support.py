"""What the HTTP benchmarks and the soak share: a server process, its memory, and the reference."""

import contextlib
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

TILECAST = [sys.executable, "-m", "tilecast", "serve", "--port", "0", "--shutdown-delay", "0"]
LARGE = (128, 64, 56, 56)
TO_NC1HWC0 = "src_format=NCHW&dst_format=NC1HWC0&src_dtype=float32&dst_dtype=float16"


class Process(NamedTuple):
    popen: subprocess.Popen
    port: int
    log: Path

    def memory(self, field):
        """Bytes, by Linux's name: VmRSS is resident now, and VmHWM the most so far."""
        status = Path(f"/proc/{self.popen.pid}/status").read_text()
        return int(status.partition(f"{field}:")[2].split()[0]) * 1024


@contextlib.contextmanager
def running(command, **options):
    """A server on loopback, which names its port in a JSON line with `url` on stderr."""
    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen(command, stderr=log, **options) as popen,
    ):
        try:
            path = Path(log.name)
            while not (found := [x for x in path.read_text().split("\n")[:-1] if '"url"' in x]):
                if popen.poll() is not None:
                    sys.exit(f"The server did not start:\n{path.read_text()}")
                time.sleep(0.05)
            yield Process(popen, int(json.loads(found[0])["url"].rpartition(":")[2]), path)
        finally:
            popen.terminate()


def to_nc1hwc0(x):
    """float16 NC1HWC0, as a careful user of NumPy would write it."""
    n, c, h, w = x.shape
    if c % 16:
        x = np.pad(x, ((0, 0), (0, -c % 16), (0, 0), (0, 0)))
    return x.reshape(n, -1, 16, h, w).transpose(0, 1, 3, 4, 2).astype(np.float16, order="C")


def head(query, length, path="/v1/transform"):
    return (
        f"POST {path}?{query} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n"
    ).encode()
