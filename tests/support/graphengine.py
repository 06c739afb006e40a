"""What GraphEngine r1.5 returns: digests that we measured, and arrays from its own unit tests."""

import hashlib
import json
import math
import os
from pathlib import Path

import numpy as np
import pytest

_TESTS = Path(__file__).resolve().parents[1]
# The arrays are Huawei's, so they are never copied into the checkout.
_VECTORS = os.environ.get("GRAPHENGINE_VECTORS")
NO_VECTORS = "GRAPHENGINE_VECTORS does not name a file of GraphEngine's test vectors"


def digests():
    """Parameters for pytest. `sha256` is that of the result for `digest_source(case)`."""
    cases = json.loads((_TESTS / "data" / "graphengine_digests.json").read_text())
    return [
        pytest.param(case, id=f"{case['src_format']}-{case['dst_format']}-{case['seed']}")
        for case in cases
    ]


def digest_source(case):
    nbytes = math.prod(case["src_shape"]) * np.dtype(case["dtype"]).itemsize
    data = hashlib.shake_128(str(case["seed"]).encode()).digest(nbytes)
    return np.frombuffer(data, case["dtype"]).reshape(case["src_shape"])


def vectors():
    """Parameters for pytest, or a single skipped one where no file is named."""
    if not _VECTORS:
        return [pytest.param(None, marks=pytest.mark.skip(reason=NO_VECTORS), id="absent")]
    cases = json.loads(Path(_VECTORS).read_text())
    return [pytest.param(case, id=case["name"]) for case in cases]


def vector_arrays(case):
    """The source and the expected result."""
    with np.load(Path(_VECTORS).with_suffix(".npz")) as arrays:
        return tuple(
            arrays[f"{case['name']}.{end}"].reshape(case[f"{end}_shape"]) for end in ("src", "dst")
        )


def arguments(case):
    """The keywords of `tilecast.plan` or `tilecast.transform` for a digest or a vector."""
    groups = f":groups={case['groups']}" if "groups" in case else ""
    return {
        "src_format": case["src_format"],
        "dst_format": case["dst_format"] + groups,
        "src_dtype": case["dtype"],
        "dst_dtype": case.get("dst_dtype", case["dtype"]),
        "src_shape": case["src_shape"],
        "dst_shape": case["dst_shape"],
    }
