"""Several tensors in one request, and the warnings that replies carry."""

import json

import ml_dtypes
import numpy as np
import pytest
import safetensors
import safetensors.numpy

from tests.http.servers import problem, serving
from tilecast import TilecastWarning
from tilecast._http.headers import warning_headers

INFER = "/v2/models/transform/infer"
TO_NHWC = {"src_format": "NCHW", "dst_format": "NHWC"}


def counting(shape, dtype="float32", start=0):
    return np.arange(start, start + np.prod(shape)).reshape(shape).astype(dtype)


def send(server, tensors, metadata=None, **query):
    body = safetensors.numpy.save(tensors, metadata)
    return server.transform(body, body_format="safetensors", **query)


def header_of(content):
    return json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])


def test_every_tensor_is_converted_and_the_metadata_stays(any_server):
    tensors = {
        "odd bytes": counting((1, 3, 1, 1), "uint8"),
        "wide": counting((2, 3, 4, 5), "float64"),
        "é\n": counting((1, 2, 3, 1), "int16"),
        "empty": counting((0, 3, 2, 2)),
    }
    reply = send(any_server, tensors, {"made by": "me"}, **TO_NHWC)
    results = safetensors.numpy.load(reply.content)
    assert results.keys() == tensors.keys()
    for name, x in tensors.items():
        np.testing.assert_array_equal(results[name], x.transpose(0, 2, 3, 1), strict=True)
    assert header_of(reply.content)["__metadata__"] == {"made by": "me"}
    assert reply.headers["tensor-format"] == "NHWC" and "tensor-dtype" not in reply.headers


@pytest.mark.parametrize("backend", ["auto", "numpy", "llvm"])
def test_tensors_of_one_shape_keep_their_own_values_and_padding(server, backend):
    shapes = [(1, 3, 2, 5)] * 7 + [(2, 17, 1, 3)] * 2 + [(1, 3, 2, 5)] * 3
    tensors = {f"t{n:02}": counting(shape, start=40 * n) for n, shape in enumerate(shapes)}
    query = {"src_format": "NCHW", "dst_format": "NC1HWC0", "dst_dtype": "float16"}
    results = safetensors.numpy.load(send(server, tensors, **query, backend=backend).content)
    for name, x in tensors.items():
        n, c, h, w = x.shape
        blocks = np.pad(x, ((0, 0), (0, -c % 16), (0, 0), (0, 0))).reshape(n, -1, 16, h, w)
        expected = blocks.transpose(0, 1, 3, 4, 2).astype(np.float16)
        np.testing.assert_array_equal(results[name], expected, strict=True)


def test_a_file_of_no_tensors_comes_back(server):
    assert safetensors.numpy.load(send(server, {}, **TO_NHWC).content) == {}


@pytest.mark.parametrize(
    ("dtype", "code", "expected"),
    [
        ("float4_e2m1fn", "F4", bytes([0x20, 0x54])),
        ("int4", "U8", bytes([0, 1, 2, 3])),
        ("bfloat16", "BF16", counting((4,), ml_dtypes.bfloat16).tobytes()),
    ],
)
def test_narrow_dtypes_travel_as_safetensors_has_them(server, dtype, code, expected):
    reply = send(server, {"x": counting((4,))}, dst_dtype=dtype)
    ((_, result),) = safetensors.deserialize(reply.content)
    assert (result["dtype"], result["shape"], bytes(result["data"])) == (code, [4], expected)
    back = server.transform(
        reply.content, body_format="safetensors", src_dtype=dtype, dst_dtype="float32"
    )
    assert safetensors.numpy.load(back.content)["x"].tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("bad", "query", "code"),
    [
        (counting((2, 2)), TO_NHWC, "shape_mismatch"),
        (counting((1, 1, 1, 2), start=300), {"overflow": "error"}, "cast_overflow"),
    ],
)
def test_a_refusal_names_the_tensor_and_its_index(server, bad, query, code):
    good = counting((1, 1, 1, 2))
    query = {**query, "dst_dtype": "int8"}
    refusal = problem(send(server, {"a": good, "b": good, "c": bad, "d": good}, **query), 422, code)
    assert (refusal["tensor"], refusal["index"]) == ("c", 2)
    server.wait_until_idle()


def test_a_body_that_is_cut_short_or_packed_is_refused(server):
    body = safetensors.numpy.save({"w": counting((20, 40), "int8")})
    problem(server.transform(body[:-1], body_format="safetensors"), 422, "size_mismatch")
    problem(server.transform(iter([body, b"x"]), body_format="safetensors"), 422, "size_mismatch")
    assert (
        "body_format=safetensors" in problem(server.transform(body), 422, "invalid_request")["hint"]
    )
    packed = server.http.post("/v1/pack?src_format=ND&dst_format=FRACTAL_NZ", content=body)
    reply = server.transform(packed.content, body_format="safetensors")
    assert "/v1/unpack" in problem(reply, 422, "invalid_request")["hint"]


def test_the_limit_covers_the_whole_reply():
    tensors = {f"t{n}": np.zeros(1000, np.uint8) for n in range(4)}
    with serving(max_tensor_bytes=10_000) as server:
        assert send(server, tensors, dst_dtype="int16").status_code == 200
        assert (
            problem(send(server, tensors, dst_dtype="int32"), 413, "too_large")["limit"] == 10_000
        )


def inputs_of(tensors):
    return [
        {"name": name, "datatype": "FP32", "shape": x.shape, "data": x.reshape(-1).tolist()}
        for name, x in tensors.items()
    ]


def test_each_output_has_its_inputs_name_in_the_order_asked(server):
    tensors = {f"in{n}": counting((1, 2, 1, n + 1), start=n) for n in range(6)}
    request = {"parameters": TO_NHWC, "inputs": inputs_of(tensors)}
    for asked in ([], ["in4", "in1"]):
        reply = server.http.post(INFER, json={**request, "outputs": [{"name": n} for n in asked]})
        outputs = reply.json()["outputs"]
        assert [output["name"] for output in outputs] == (asked or list(tensors))
        for output in outputs:
            expected = tensors[output["name"]].transpose(0, 2, 3, 1)
            assert output["shape"] == list(expected.shape)
            assert output["data"] == expected.reshape(-1).tolist()
    unknown = server.http.post(INFER, json={**request, "outputs": [{"name": "in9"}]})
    assert problem(unknown, 422, "tensor_not_found")["suggestions"]


def test_binary_and_json_tensors_mix(server):
    byte, floats = counting((3,), "uint8"), counting((2,), start=5)
    request = {
        "parameters": {"dst_dtype": "int16"},
        "inputs": [
            {"name": "a", "datatype": "UINT8", "shape": [3], "parameters": {"binary_data_size": 3}},
            {"name": "b", "datatype": "INT8", "shape": [1], "data": [-9]},
            {"name": "c", "datatype": "FP32", "shape": [2], "parameters": {"binary_data_size": 8}},
        ],
        "outputs": [
            {"name": "c", "parameters": {"binary_data": True}},
            {"name": "a"},
            {"name": "b", "parameters": {"binary_data": True}},
        ],
    }
    text = json.dumps(request).encode()
    headers = {"Inference-Header-Content-Length": str(len(text))}
    reply = server.http.post(INFER, content=text + byte.data + floats.data, headers=headers)
    size = int(reply.headers["inference-header-content-length"])
    assert json.loads(reply.content[:size])["outputs"][1]["data"] == [0, 1, 2]
    assert np.frombuffer(reply.content[size:], "<i2").tolist() == [5, 6, -9]


def test_a_refused_input_is_named_where_the_protocols_clients_look(server):
    inputs = inputs_of({"good": counting((1, 1, 1, 1)), "flat": counting((3,))})
    reply = server.http.post(INFER, json={"parameters": TO_NHWC, "inputs": inputs})
    refusal = problem(reply, 422, "shape_mismatch")
    assert (refusal["tensor"], refusal["index"]) == ("flat", 1)
    assert refusal["error"].endswith("(Input 1, 'flat'.)")


def codes_in(reply):
    return [each["code"] for each in json.loads(f"[{reply.headers.get('tensor-warning', '')}]")]


def test_every_route_that_converts_or_plans_warns_once(server):
    query = {"src_format": "ba", "dst_format": "FRACTAL_NZ"}
    described = {**query, "src_dtype": "int8", "src_shape": "2,3"}
    tensors = {"a": counting((2, 3)), "b": counting((4, 3))}
    for reply in (
        server.transform(bytes(6), **described),
        server.get("/v1/plan", **described),
        send(server, tensors, **query),
        server.http.post(INFER, json={"parameters": query, "inputs": inputs_of(tensors)}),
    ):
        assert (reply.status_code, codes_in(reply)) == (200, ["order_ignored"])
    assert server.get("/v1/plan", **described).json()["warnings"][0]["code"] == "order_ignored"
    assert codes_in(server.transform(bytes(6), **{**described, "src_format": "ND"})) == []


def test_warnings_are_single_lines_that_a_proxy_lets_through():
    warnings = [
        TilecastWarning("lossy", f"{n}\r\nSet-Cookie: é" * 200, "h" * 900) for n in range(50)
    ]
    warnings.append(TilecastWarning("rare", "The only one of its kind."))
    values = [value for _, value in warning_headers(warnings)]
    assert all(value.decode("ascii").isprintable() for value in values)
    assert sum(map(len, values)) < 2000
    assert "rare" in b"".join(values).decode() and b"more_warnings" in values[-1]


def test_replies_name_a_file_for_browsers(server):
    query = {"src_dtype": "uint8", "src_shape": 1}
    for reply, name in (
        (server.transform(b"x", **query), "result.bin"),
        (server.transform(b"x", {"Accept": "application/x-npy"}, **query), "result.npy"),
        (send(server, {"x": counting((1,))}), "result.safetensors"),
    ):
        assert reply.headers["content-disposition"] == f'attachment; filename="{name}"'
