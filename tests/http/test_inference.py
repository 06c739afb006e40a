"""The Open Inference Protocol, by hand and through the unmodified Triton client."""

import json

import ml_dtypes
import numpy as np
import pytest

from tests.http.servers import problem

INFER = "/v2/models/transform/infer"
TO_NHWC = {"src_format": "NCHW", "dst_format": "NHWC"}


def document(parameters=TO_NHWC, **changes):
    tensor = {"name": "tensor", "datatype": "INT8", "shape": [1, 3, 1, 2], "data": [*range(1, 7)]}
    return {"parameters": parameters, "inputs": [{**tensor, **changes}]}


def binary(server, request, payload):
    text = json.dumps(request).encode()
    headers = {"Inference-Header-Content-Length": str(len(text))}
    return server.http.post(INFER, content=text + payload, headers=headers)


@pytest.mark.parametrize("path", [INFER, "/v2/models/transform/versions/1/infer"])
def test_json_both_ways(any_server, path):
    request = {**document(data=[[[[1, 2]], [[3, 4]], [[5, 6]]]]), "id": 'a"}]}'}
    reply = any_server.http.post(path, content=iter([json.dumps(request).encode()])).json()
    (output,) = reply.pop("outputs")
    assert reply == {"model_name": "transform", "model_version": "1", "id": request["id"]}
    assert output.pop("parameters")["logical_shape"] == "1,3,1,2"
    assert output == {
        "name": "tensor",
        "datatype": "INT8",
        "shape": [1, 1, 2, 3],
        "data": [1, 3, 5, 2, 4, 6],
    }


def test_null_is_a_member_left_out(server):
    request = {**document(None), "id": None, "outputs": None}
    request["inputs"][0]["parameters"] = None
    assert server.http.post(INFER, json=request).json()["outputs"][0]["data"] == [*range(1, 7)]


def test_many_json_values_survive_exactly(server):
    values = [2**64 - 1 - n for n in range(20_000)]
    request = document({}, datatype="UINT64", shape=[20_000], data=values)
    assert server.http.post(INFER, json=request).json()["outputs"][0]["data"] == values


def test_a_dtype_that_the_protocol_lacks_travels_as_unsigned(server):
    parameters = {"dst_dtype": "float8_e4m3fn", "binary_data_output": True}
    request = document(parameters, shape=[2], data=None)
    request["inputs"][0]["parameters"] = {"binary_data_size": 2}
    reply = binary(server, request, b"\1\2")
    size = int(reply.headers["Inference-Header-Content-Length"])
    (output,) = json.loads(reply.content[:size])["outputs"]
    assert (output["datatype"], output["parameters"]["dtype"]) == ("UINT8", "float8_e4m3fn")
    assert (output["parameters"]["binary_data_size"], reply.content[size:].hex()) == (2, "3840")


@pytest.mark.parametrize(
    ("request_", "status", "code"),
    [
        (document(data=[1, 2]), 422, "size_mismatch"),
        (document(data=[1, 2, 3, 4, 5, 128]), 422, "invalid_request"),
        (document(data=[1, 2, 3, 4, 5, 1.5]), 422, "invalid_request"),
        (document(data=[1, 2, 3, 4, 5, "6"]), 422, "invalid_request"),
        (document(data=[[1, 2], [3, 4, 5, 6]]), 422, "invalid_request"),
        (document(datatype="FP32", data=[1e300] * 6), 422, "invalid_request"),
        (document({"dst_dtype": "f16"}, datatype="FP32", data=[1e9] * 6), 422, "invalid_request"),
        (document(data=[[[[1, 2, 3]], [[4, 5, 6]]]]), 422, "shape_mismatch"),
        (document(data=None), 422, "invalid_request"),
        (document(datatype="BYTES"), 422, "invalid_request"),
        ({"inputs": document()["inputs"] * 2}, 422, "invalid_request"),
        (document({"dst_fromat": "NHWC"}), 422, "invalid_request"),
        (document({"dst_dtype": 3}), 422, "invalid_request"),
        (document({"src_format": "NCHW", "dst_format": "6HD"}), 422, "unsupported_transfer"),
        (document({}, shape=[10**6, 10**6]), 413, "too_large"),
        (document({}, shape=[10**7]), 413, "too_large"),
        ([], 422, "invalid_request"),
    ],
)
def test_a_refusal_is_a_problem_that_also_has_error(server, request_, status, code):
    refusal = problem(server.http.post(INFER, json=request_), status, code)
    assert refusal["error"].startswith(refusal["detail"])


@pytest.mark.parametrize(("stated", "sent"), [(6, 5), (6, 7), (5, 5)])
def test_binary_sizes_must_agree(server, stated, sent):
    request = document(data=None)
    request["inputs"][0]["parameters"] = {"binary_data_size": stated}
    assert problem(binary(server, request, bytes(sent)), 422, "size_mismatch")["expected"] == 6


@pytest.mark.parametrize(
    ("size", "status"), [("x", 422), ("-1", 422), ("999", 422), ("9" * 12, 413)]
)
def test_a_lying_json_size(server, size, status):
    reply = server.http.post(INFER, json={}, headers={"Inference-Header-Content-Length": size})
    assert reply.status_code == status


def test_a_request_as_mlservers_codecs_write_it(server):
    codec = {"content_type": "np"}
    request = document({**TO_NHWC, **codec, "headers": None}, name="input-0")
    request["inputs"][0]["parameters"] = codec
    (output,) = server.http.post(INFER, json={**request, "id": None}).json()["outputs"]
    assert (output["name"], output["parameters"]["content_type"]) == ("input-0", "np")
    assert output["shape"] == [1, 1, 2, 3]


def test_the_model_has_a_config_and_infer_takes_no_query(server):
    assert server.get("/v2/models/transform/config").json()["name"] == "transform"
    problem(server.http.post(f"{INFER}?dst_dtype=f16", json=document()), 422, "invalid_request")


def test_other_models_and_versions_do_not_exist(server):
    for path in ("/v2/models/resnet", "/v2/models/transform/versions/2/ready", "/v2/other"):
        assert problem(server.get(path), 404, "not_found")["error"]


@pytest.fixture
def triton(server):
    library = pytest.importorskip("tritonclient.http")
    with library.InferenceServerClient(f"127.0.0.1:{server.port}") as client:
        yield library, client


@pytest.mark.extended
def test_triton_sees_a_live_server_and_model(triton):
    _, client = triton
    assert client.is_server_live() and client.is_server_ready()
    assert client.is_model_ready("transform", "1") and not client.is_model_ready("other")
    assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
    assert client.get_model_metadata("transform")["inputs"][0]["name"] == "tensor"
    assert client.get_model_config("transform")["max_batch_size"] == 0


@pytest.mark.extended
@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
@pytest.mark.parametrize("binary_out", [True, False, None])
@pytest.mark.parametrize("binary_in", [True, False])
def test_triton_infers(triton, binary_in, binary_out, compression):
    library, client = triton
    x = np.random.default_rng(0).standard_normal((1, 3, 160, 160), np.float32)
    tensor = library.InferInput("tensor", x.shape, "FP32").set_data_from_numpy(x, binary_in)
    outputs = None if binary_out is None else [library.InferRequestedOutput("tensor", binary_out)]
    result = client.infer(
        "transform",
        [tensor],
        outputs=outputs,
        request_id="7",
        priority=1,
        parameters={**TO_NHWC, "dst_dtype": "float16"},
        request_compression_algorithm=compression,
        response_compression_algorithm=compression,
    )
    expected = x.transpose(0, 2, 3, 1).astype(np.float16)
    np.testing.assert_array_equal(result.as_numpy("tensor"), expected, strict=True)
    assert result.get_response()["id"] == "7"


@pytest.mark.extended
def test_triton_carries_bfloat16_and_reads_our_errors(triton):
    library, client = triton
    x = np.arange(6).reshape(1, 3, 1, 2).astype(ml_dtypes.bfloat16)
    tensor = library.InferInput("tensor", x.shape, "BF16").set_data_from_numpy(x)
    result = client.infer("transform", [tensor], parameters=TO_NHWC).as_numpy("tensor")
    assert result.astype(int).reshape(-1).tolist() == [0, 2, 4, 1, 3, 5]
    with pytest.raises(library.InferenceServerException, match="Did you mean float16"):
        client.infer("transform", [tensor], parameters={"dst_dtype": "flaot16"})
