"""`/v1/quantize` and `/v1/dequantize`, against the plain NumPy reference, and their file."""

import io
import json
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors
import safetensors.numpy

import tilecast
from tests.http.servers import problem, serving
from tests.support import schemes
from tilecast._formats import quantized
from tilecast._formats.safetensors import read_header

W = np.random.default_rng(0).standard_normal((5, 37), np.float32)
SCHEMES = [
    "fp8_tensor",
    "fp8_channel:scale_dtype=bfloat16",
    "fp8_block:block=2x16",
    "int8_channel",
    "int4_group:group=16:asymmetric=1",
    "mxfp8",
    "mxfp4:rule=even",
    "nvfp4",
    "nvfp4:rule=compressed_tensors",
]
SAMPLE = Path(__file__).with_name("data") / "quantized_1.safetensors"
RECORD = {
    "version": 1,
    "scheme": "int8_channel",
    "logical_shape": [1, 2],
    "format": "ND",
    "scale_format": "ND",
}
ARRAYS = {"values": np.int8([[1, -2]]), "scale": np.float32([[0.5]])}


def npy_of(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def quantize(server, body, **query):
    return server.http.post("/v1/quantize", params=query, content=body)


def dequantize(server, body, headers=None, **query):
    query = {"dst_dtype": "float32", **query}
    return server.http.post("/v1/dequantize", params=query, content=body, headers=headers)


def real_values(server, body):
    reply = dequantize(server, body)
    assert reply.status_code == 200, reply.text
    return np.load(io.BytesIO(reply.content))


def file_of(arrays, record):
    return safetensors.numpy.save(arrays, {"tilecast.quantized": json.dumps(record)})


@pytest.mark.parametrize("scheme", SCHEMES)
def test_each_scheme_goes_there_and_back(server, scheme):
    expected = schemes.quantized(W, scheme)
    content = quantize(server, npy_of(W), scheme=scheme).content
    stored = {name: bytes(entry["data"]) for name, entry in safetensors.deserialize(content)}
    codes = expected.codes.view(np.uint8)
    if "4" in scheme.partition(":")[0]:
        nibbles = np.pad(codes & 15, ((0, 0), (0, 1)))
        codes = nibbles[:, ::2] | (nibbles[:, 1::2] << 4)
    arrays = {"values": codes, **expected._asdict()}
    names = ("values", "scale", "zero_point", "global_scale")
    assert stored == {name: arrays[name].tobytes() for name in names if arrays[name] is not None}
    np.testing.assert_array_equal(real_values(server, content), expected.real, strict=True)


HALF = W.astype(ml_dtypes.bfloat16)


@pytest.mark.parametrize(
    ("body", "query"),
    [
        (HALF.tobytes(), {"src_dtype": "bfloat16", "src_shape": "5,37"}),
        (npy_of(HALF), {"src_dtype": "bfloat16"}),
        (npy_of(HALF.view(np.uint16).reshape(-1)), {"src_dtype": "bfloat16", "src_shape": "5,37"}),
        (npy_of(np.asfortranarray(HALF.astype(">f4"))), {}),
        (npy_of(HALF.astype(np.float64)), {}),
        (npy_of(HALF.astype(np.float32).T.copy()), {"src_format": "ba"}),
        (b"x" + HALF.tobytes() + b"y", {"src_dtype": "bf16", "src_shape": "5,37", "src_offset": 1}),
        (safetensors.numpy.save({"w": HALF}), {"body_format": "safetensors"}),
    ],
    ids=["raw", "void", "flat bits", "swapped", "float64", "transposed", "offset", "safetensors"],
)
def test_every_kind_of_body_gives_the_same(server, body, query):
    content = quantize(server, body, scheme="nvfp4", **query).content
    expected = schemes.quantized(HALF.astype(np.float32), "nvfp4").real
    np.testing.assert_array_equal(real_values(server, content), expected, strict=True)


def test_layouts_and_a_given_global_scale_are_recorded(server):
    options = {"dst_format": "FRACTAL_NZ", "scale_format": "SCALE_128x4", "global_scale": 0.25}
    content = quantize(server, npy_of(W), scheme="nvfp4", **options).content
    header = read_header(content)
    q = quantized.read(header, content[header.size :])
    assert (q.values.shape, q.scale.shape) == ((1, 1, 16, 32), (1, 1, 32, 4, 4))
    assert (q.logical_shape, q.global_scale) == (W.shape, 0.25)
    reply = dequantize(server, content, {"Accept": "application/octet-stream"})
    assert reply.content == schemes.quantized(W, "nvfp4", 0.25).real.tobytes()


@pytest.mark.parametrize("shape", [(0, 16), (3, 0)])
def test_an_empty_matrix(server, shape):
    content = quantize(server, npy_of(np.zeros(shape, np.float32)), scheme="nvfp4").content
    assert real_values(server, content).shape == shape


@pytest.mark.parametrize(
    ("array", "query", "code"),
    [
        (W, {}, "invalid_request"),
        (W, {"scheme": "fp4"}, "unknown_scheme"),
        (W, {"scheme": "mxfp4", "global_scale": 1}, "invalid_request"),
        (W, {"scheme": "mxfp4", "scale_format": "SCALE"}, "unknown_format"),
        (W, {"scheme": "mxfp4", "dst_dtype": "int8"}, "invalid_request"),
        (W[0], {"scheme": "mxfp4"}, "shape_mismatch"),
        (W.astype(np.int8), {"scheme": "mxfp4"}, "invalid_request"),
    ],
)
def test_what_cannot_be_quantised(server, array, query, code):
    refusal = problem(quantize(server, npy_of(array), **query), 422, code)
    if code == "unknown_scheme":
        assert refusal["suggestions"] == ["mxfp4", "nvfp4"]
        assert set(refusal["suggestions"]) < set(server.get("/v1/transfers").json()["schemes"])


@pytest.mark.parametrize(
    ("body", "code", "words"),
    [
        (safetensors.numpy.save(ARRAYS), "invalid_file", "no tilecast.quantized"),
        (file_of(ARRAYS, {**RECORD, "version": 2}), "invalid_file", "Upgrade"),
        (file_of(ARRAYS, {**RECORD, "offset": 8}), "invalid_file", "must have just"),
        (file_of(ARRAYS, {**RECORD, "format": 1}), "invalid_file", "no valid format"),
        (file_of(ARRAYS, [RECORD]), "invalid_file", "JSON object"),
        (file_of({**ARRAYS, "bias": W}, RECORD), "invalid_file", "bias"),
        (file_of({"values": ARRAYS["values"]}, RECORD), "invalid_file", "scale"),
        (file_of({**ARRAYS, "scale": np.ones((1, 1))}, RECORD), "invalid_file", "F64"),
        (file_of({**ARRAYS, "scale": W}, RECORD), "shape_mismatch", "scale"),
        (file_of(ARRAYS, {**RECORD, "logical_shape": [1, 9]}), "shape_mismatch", "shape"),
        (file_of(ARRAYS, {**RECORD, "scheme": "nf4"}), "unknown_scheme", "nf4"),
        (file_of(ARRAYS, RECORD)[:-1], "size_mismatch", "cut short"),
        (b'{"type": "urn:tilecast:error:busy", "title": "Busy"}', "invalid_file", "saved"),
    ],
    ids=range(13),
)
def test_a_file_that_is_not_whole_or_not_understood_is_refused(server, body, code, words):
    refusal = problem(dequantize(server, body), 422, code)
    assert words in refusal["detail"] + refusal.get("hint", "")


def test_the_parts_of_a_quantised_tensor_are_not_converted_apart(server):
    body = file_of(ARRAYS, RECORD)
    assert real_values(server, body).tolist() == [[0.5, -1]]
    reply = server.transform(body, body_format="safetensors", dst_dtype="float32")
    assert "/v1/dequantize" in problem(reply, 422, "invalid_request")["hint"]
    packed = server.http.post("/v1/pack?src_format=ab&dst_format=ba", content=body).content
    assert "/v1/unpack" in problem(dequantize(server, packed), 422, "invalid_request")["hint"]


def test_an_offset_cannot_reach_past_a_tensor_of_half_bytes(server):
    body = safetensors.numpy.save({"w": np.ones(64, np.float32)})
    halves = server.transform(body, body_format="safetensors", dst_dtype="float4_e2m1fn").content
    query = {"body_format": "safetensors", "src_offset": 30, "src_shape": "1,32"}
    refusal = problem(quantize(server, halves, scheme="mxfp4", **query), 422, "invalid_request")
    assert refusal["parameter"] == "src_offset"


def test_a_result_past_the_limit_is_refused():
    with serving(max_tensor_bytes=1000) as server:
        content = quantize(server, npy_of(W), scheme="mxfp4").content
        problem(dequantize(server, content, dst_dtype="float64"), 413, "too_large")


def test_a_file_of_version_1_always_opens(server):
    """Never write this sample again. Its codes are 0.5 and 6, scaled by 2 and 0.25."""
    assert real_values(server, SAMPLE.read_bytes()).tolist() == [[0.25, 3] * 8]


PAIRS = np.frombuffer(bytes.fromhex("1032547610325476"), np.uint8).reshape(2, 4)
E2M1 = [[0, 0.5, 1, 1.5, 2, 3, 4, 6]] * 2


@pytest.mark.parametrize(
    ("values", "scale", "scheme", "others", "expected"),
    [
        (PAIRS, np.uint8([[127], [127]]), "mxfp4", {}, E2M1),
        (PAIRS.view(np.int32), np.uint8([127, 127]), "mxfp4", {}, E2M1),
        (np.array(E2M1, ml_dtypes.float4_e2m1fn), [2, 2], "nvfp4", {"global_scale": 0.5}, E2M1),
        (np.int8([[1, -8, 3]]), 2, "int4_group", {}, [[2, -16, 6]]),
        (
            np.array([[1, -8, 3]], ml_dtypes.int4),
            2,
            "int4_group",
            {"zero_point": np.array([[1]], ml_dtypes.int4)},
            [[0, -18, 4]],
        ),
        (np.uint8([[0x38, 0], [0xC0, 0]]).T, np.float64(3), "fp8_tensor", {}, [[3, -6], [0, 0]]),
    ],
)
def test_another_tools_arrays_are_written_so_that_the_server_reads_them(
    server, values, scale, scheme, others, expected
):
    q = tilecast.Quantized(values=values, scale=scale, scheme=scheme, **others)
    assert real_values(server, b"".join(quantized.to_safetensors(q))).tolist() == expected


INT4 = {**RECORD, "scheme": "int4_group:group=2"}


def test_pairs_of_int4_that_are_labelled_int8_are_refused(server):
    body = file_of({**ARRAYS, "values": np.int8([[0x21, 0x43]])}, INT4)
    refusal = problem(dequantize(server, body), 422, "invalid_request")
    assert "view the array as uint8" in refusal["hint"]
    assert real_values(server, file_of(ARRAYS, INT4)).tolist() == [[0.5, -1]]


def test_a_zero_point_out_of_range_is_warned_of_by_its_name_in_the_file(server):
    arrays = {**ARRAYS, "values": np.uint8([[0x21]]), "zero_point": np.int32([[100]])}
    reply = dequantize(server, file_of(arrays, INT4))
    warning = json.loads(reply.headers["tensor-warning"])
    assert warning["code"] == "zero_point_out_of_range"
    assert warning["detail"].startswith("zero_point is 100")
