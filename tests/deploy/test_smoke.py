"""The library, the command and the server, each through everything that it depends on.

`make test-floors` runs this on the lowest versions that pyproject.toml allows.
"""

import subprocess
import sys
import urllib.request

import ml_dtypes
import numpy as np
import pytest

import tilecast
from benchmarks.http_support import TILECAST, running
from tests.support import layouts
from tests.support.transfers import assert_same_bits

X = np.random.default_rng(0).standard_normal((2, 19, 40, 40), np.float32)
PACKED = layouts.named("NC1HWC0").pack(X.astype(np.float16))
TRANSFER = ["--src-format=NCHW", "--dst-format=NC1HWC0", "--dst-dtype=float16"]


def command(*words):
    done = subprocess.run(
        [sys.executable, "-m", "tilecast", *words], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e5m2])
def test_the_library(dtype, backend):
    result = tilecast.transform(X, "NCHW", "NHWC", dst_dtype=dtype, backend=backend)
    assert_same_bits(result, X.transpose(0, 2, 3, 1).astype(dtype))


@pytest.mark.extended
def test_the_command(tmp_path):
    np.save(tmp_path / "x.npy", X)
    command("convert", tmp_path / "x.npy", tmp_path / "packed.npy", *TRANSFER)
    assert_same_bits(np.load(tmp_path / "packed.npy"), PACKED)
    assert "--dst-format" in command("convert", "-h")
    assert "n c/C0 h w c%C0" in command("formats")
    assert "c%16" in command("explain", *TRANSFER, "--src-dtype=float32", "--src-shape=1,3,2,2")


@pytest.mark.extended
def test_the_server():
    fetch = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
    pages = {
        "/": b"<title>",
        "/docs": b"<title>",
        "/openapi.json": b"/v1/transform",
        "/v1/transfers": b"FRACTAL_NZ",
        "/v2": b"tilecast",
        "/metrics": b"tilecast_",
    }
    with running(TILECAST) as server:
        url = f"http://127.0.0.1:{server.port}"
        with tilecast.Client(url) as client:
            assert_same_bits(client.transform(X, "NCHW", "NC1HWC0", dst_dtype="float16"), PACKED)
            with pytest.raises(tilecast.TilecastError, match="Did you mean float16"):
                client.transform(X, dst_dtype="flaot16")
        for page, sign in pages.items():
            with fetch(url + page, timeout=60) as reply:
                assert sign in reply.read(), page
