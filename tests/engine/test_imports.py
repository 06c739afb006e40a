"""What the library loads, and what it does without. Each test is a fresh interpreter."""

import os
import subprocess
import sys

import tilecast

PRELUDE = """
import sys
for name in sys.argv[1:]:
    sys.modules[name] = None
import numpy as np
import tilecast

def check(shape, **options):
    x = np.arange(np.prod(shape), dtype="float32").reshape(shape)
    y = tilecast.transform(x, "NCHW", "NHWC", **options)
    assert (y == x.transpose(0, 2, 3, 1)).all()
"""


def run(script, without=()):
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", PRELUDE + script, *without]
    return subprocess.check_output(command, env=environment, text=True).split()


def test_the_public_names():
    assert all(hasattr(tilecast, name) for name in tilecast.__all__)
    assert {"transform", "plan", "supports", "TilecastError"} <= set(tilecast.__all__)


def test_a_small_transform_loads_only_numpy():
    loaded = set(run("check((1, 3, 8, 8)); print(*sys.modules)"))
    assert "numpy" in loaded and "ml_dtypes" not in loaded
    assert not loaded & {"fastapi", "starlette", "pydantic", "cupy", "llvmlite", "torch", "typer"}


def test_auto_falls_back_and_a_named_backend_does_not():
    script = """
check((4, 64, 32, 32))
for backend in ("llvm", "cuda"):
    try:
        check((1, 3, 8, 8), backend=backend)
    except tilecast.TilecastError as error:
        print(error.code, error.component, error.status)
"""
    printed = " ".join(run(script, without=("llvmlite", "cupy")))
    assert printed == "backend_unavailable llvm 503 backend_unavailable cuda 503"
