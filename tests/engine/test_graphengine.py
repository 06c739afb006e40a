"""The same bytes as GraphEngine r1.5, on all of its 39 pairs."""

import hashlib

import pytest

import tilecast
from tests.support import graphengine
from tests.support.transfers import assert_same_bits


@pytest.mark.parametrize("case", graphengine.digests())
def test_digest(case, backend):
    source = graphengine.digest_source(case)
    result = tilecast.transform(source, **graphengine.arguments(case), backend=backend)
    assert list(result.shape) == case["dst_shape"]
    assert hashlib.sha256(result.tobytes()).hexdigest() == case["sha256"]


@pytest.mark.parametrize("case", graphengine.vectors())
def test_vector(case, backend):
    source, expected = graphengine.vector_arrays(case)
    result = tilecast.transform(source, **graphengine.arguments(case), backend=backend)
    assert_same_bits(result, expected)
