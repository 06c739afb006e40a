"""What GraphEngine r1.5 returns: digests that we measured, and arrays from its own unit tests."""

import hashlib
import json
import math
from pathlib import Path

import numpy as np
import pytest

_TESTS = Path(__file__).resolve().parents[1]
# The arrays are Huawei's, so they lie beside the checkout and are never copied into it.
_VECTORS = _TESTS.parents[1] / "shared" / "data" / "graphengine_vectors.json"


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
    """Parameters for pytest, or a single skipped one where the files are absent."""
    if not _VECTORS.exists():
        absent = pytest.mark.skip(reason="GraphEngine's test vectors are not in ../shared/data")
        return [pytest.param(None, marks=absent, id="absent")]
    return [pytest.param(case, id=case["name"]) for case in json.loads(_VECTORS.read_text())]


def vector_arrays(case):
    """The source and the expected result."""
    with np.load(_VECTORS.with_suffix(".npz")) as arrays:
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
