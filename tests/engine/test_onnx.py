"""ONNX's own Cast cases, as the onnx package generates them."""

import importlib

import numpy as np
import pytest

import tilecast
from tests.support import casts
from tests.support.transfers import assert_same_bits

pytestmark = pytest.mark.extended


@pytest.fixture(scope="module")
def cases():
    onnx = pytest.importorskip("onnx")
    registry = importlib.import_module("onnx.backend.test.case.node")
    with np.errstate(all="ignore"):
        importlib.import_module("onnx.backend.test.case.node.cast")  # Importing registers them.
    found = []
    for case in registry._NodeTestCases:
        node = case.model.graph.node[0]
        if node.op_type != "Cast":  # Other tests register their operators' cases here too.
            continue
        ((inputs, outputs),) = case.data_sets
        source, expected = map(onnx.numpy_helper.to_array, (*inputs, *outputs))
        attributes = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
        if {source.dtype.name, expected.dtype.name} <= set(casts.BITS):
            to = onnx.TensorProto.DataType.Name(attributes["to"])
            found.append((case.name, source, expected, to, attributes.get("saturate", 1)))
    return found


def test_the_cases_cover_every_narrow_dtype(cases):
    targets = {expected.dtype.name for _, _, expected, _, _ in cases}
    assert targets >= {*casts.FLOATS, "int4", "uint4"}


def test_cast(cases, backend):
    for name, source, expected, to, saturate in cases:
        overflow = "default" if saturate else "ieee"
        result = tilecast.transform(source, dst_dtype=to, overflow=overflow, backend=backend)
        defined = np.ones(source.shape, bool)
        if source.dtype.name in casts.FLOATS and expected.dtype.name in casts.INTEGERS:
            # ONNX leaves a float outside an integer's range undefined.
            low, high = casts.integer_range(expected.dtype.name)
            defined = (low <= source) & (source <= high)
        elif expected.dtype.name in casts.FLOATS:
            # ONNX asks for a NaN, and not for any one of its patterns.
            defined = ~np.isnan(expected)
            assert np.isnan(result[~defined]).all(), name
        assert defined.any()
        assert_same_bits(result[defined], expected[defined], name)
