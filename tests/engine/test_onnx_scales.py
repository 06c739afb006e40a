"""QuantizeLinear and DequantizeLinear: ONNX's own cases, and onnxruntime on random ones."""

import importlib

import numpy as np
import pytest

import tilecast
from tests.support import casts
from tests.support.jobs import noise
from tests.support.transfers import assert_same_bits

pytestmark = pytest.mark.extended


def in_tilecast(operator, x, scale, zero_point, attributes, dst_dtype, backend):
    end = "dst" if operator == "QuantizeLinear" else "src"
    options = {f"{end}_scale": scale}
    if zero_point is not None and zero_point.dtype.name in casts.INTEGERS:
        options[f"{end}_zero_point"] = zero_point
    axis = attributes.get("axis", 1)
    if block := attributes.get("block_size"):
        options["scale_block"] = [block if k == axis % x.ndim else 1 for k in range(x.ndim)]
    elif scale.size > 1:
        options["scale_axis"] = axis
    return tilecast.transform(x, dst_dtype=dst_dtype, backend=backend, **options)


@pytest.mark.parametrize("operator", ["QuantizeLinear", "DequantizeLinear"])
def test_onnxs_own_cases(operator, backend):
    onnx = pytest.importorskip("onnx")
    registry = importlib.import_module("onnx.backend.test.case.node")
    importlib.import_module(f"onnx.backend.test.case.node.{operator.lower()}")
    seen = set()
    for case in registry._NodeTestCases:
        node = case.model.graph.node[0]
        if node.op_type != operator:
            continue
        ((inputs, outputs),) = case.data_sets
        expected, x, scale, *zero_point = (
            onnx.numpy_helper.to_array(a) if isinstance(a, onnx.TensorProto) else np.asarray(a)
            for a in (*outputs, *inputs)
        )
        if {x.dtype.name, expected.dtype.name} <= set(casts.BITS):
            attributes = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
            arguments = x, scale, next(iter(zero_point), None), attributes, expected.dtype
            result = in_tilecast(operator, *arguments, backend)
            assert result.dtype == expected.dtype
            assert np.array_equal(result.astype("float64"), expected.astype("float64")), case.name
            seen |= {x.dtype.name, expected.dtype.name}
    assert seen >= {"uint8", "int16", "int4", "float8_e4m3fn", "float8_e5m2", "float4_e2m1fn"}


def in_onnxruntime(operator, x, scale, zero_point, attributes, dst_dtype):
    onnx, runtime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    arrays = {"x": x, "scale": scale, "zero_point": zero_point}

    def declared(name, dtype):
        code = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return onnx.helper.make_tensor_value_info(name, code, None)

    node = onnx.helper.make_node(operator, list(arrays), ["y"], **attributes)
    inputs = [declared(name, array.dtype) for name, array in arrays.items()]
    graph = onnx.helper.make_graph([node], "one", inputs, [declared("y", dst_dtype)])
    opsets = [onnx.helper.make_opsetid("", 21)]
    model = onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10)
    return runtime.InferenceSession(model.SerializeToString()).run(None, arrays)[0]


@pytest.mark.parametrize("seed", range(18))
def test_onnxruntime_agrees(seed, backend):
    rng = np.random.default_rng(seed)
    shape = tuple(rng.integers(2, 70, rng.integers(2, 4)))
    axis, block = int(rng.integers(len(shape))), int(rng.choice([2, 5, 16, 32]))
    blocked = tuple(-(-n // block) if k == axis else n for k, n in enumerate(shape))
    counts, attributes = [
        ((), {}),
        ((shape[axis],), {"axis": axis}),
        (blocked, {"axis": axis, "block_size": block}),
    ][seed % 3]
    code = ("int8", "uint8", "int16")[seed // 3 % 3]
    scale = np.asarray(rng.uniform(0.05, 2, counts), "float32")
    zero_point = np.asarray(rng.integers(0, 100, counts), code)
    x = noise(shape, "float32", seed)
    for operator, dtype in (("QuantizeLinear", code), ("DequantizeLinear", "float32")):
        arguments = operator, x, scale, zero_point, attributes, dtype
        x = in_onnxruntime(*arguments)
        assert_same_bits(in_tilecast(*arguments, backend), x, operator)
