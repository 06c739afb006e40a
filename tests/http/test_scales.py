"""Scales, flips, gaps and packed pairs, through every route that takes them."""

import io
import json

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

from tests.http.servers import problem

INFER = "/v2/models/transform/infer"
FRAME = np.arange(1, 31, dtype=np.uint8).reshape(1, 2, 5, 3)
NORMALISE = {
    "src_format": "NHWC",
    "dst_format": "NCHW",
    "dst_dtype": "float16",
    "flip": "C",
    "mean": "1,2,3",
    "std": "2,4,8",
}
NORMALISED = ((FRAME[..., ::-1] - np.float32([1, 2, 3])) / [2, 4, 8]).transpose(0, 3, 1, 2)
RAW_FRAME = {"src_dtype": "uint8", "src_shape": "1,2,5,3"}
PITCHED = np.pad(FRAME.reshape(2, 15), ((0, 0), (0, 33))).tobytes()
AS_NPY = {"Accept": "application/x-npy"}


def npy_of(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def loaded(reply):
    assert reply.status_code == 200, reply.text
    return np.load(io.BytesIO(reply.content))


def many(server, tensors, **query):
    return server.transform(safetensors.numpy.save(tensors), body_format="safetensors", **query)


def infer(server, parameters, array=FRAME):
    tensor = {"name": "x", "datatype": "UINT8", "shape": array.shape, "data": array.tolist()}
    return server.http.post(INFER, json={"parameters": parameters, "inputs": [tensor]})


def test_a_frame_is_normalised_on_every_route(server):
    (output,) = infer(server, {**NORMALISE, "mean": [1, 2, 3]}).json()["outputs"]
    for result in (
        loaded(server.transform(npy_of(FRAME), **NORMALISE)),
        loaded(server.transform(FRAME.tobytes(), AS_NPY, **NORMALISE, **RAW_FRAME)),
        loaded(server.transform(npy_of(FRAME[0]), **NORMALISE, src_shape="1,2,5,3")),
        safetensors.numpy.load(many(server, {"x": FRAME}, **NORMALISE).content)["x"],
        np.float16(output["data"]).reshape(output["shape"]),
    ):
        np.testing.assert_array_equal(result, NORMALISED.astype(np.float16), strict=True)


def test_new_values_give_new_results_and_an_exponent_may_have_its_plus(server):
    for text, scale in (("0.5", 0.5), ("2.5e+01", 25), ("2.5e%2B01", 25), ("-1", -1)):
        query = f"src_dtype=int8&src_shape=1&dst_dtype=float32&src_zero_point=1&src_scale={text}"
        reply = server.http.post(f"/v1/transform?{query}", content=b"\5")
        assert reply.content == np.float32(4 * scale).tobytes()


@pytest.mark.parametrize(
    ("change", "parameter"),
    [
        ({"std": "2,0,8"}, "std"),
        ({"mean": "1,two,3"}, "mean"),
        ({"mean": ""}, "mean"),
        ({"flip": "Q"}, "flip"),
        ({"src_scale": "1,2,3"}, "scale_axis"),
    ],
)
def test_bad_values_are_refused_alike_by_every_route(server, change, parameter):
    query = {**NORMALISE, **change}
    for reply in (
        server.transform(FRAME.tobytes(), **query, **RAW_FRAME),
        server.get("/v1/plan", **query, **RAW_FRAME),
        many(server, {"x": FRAME}, **query),
        infer(server, query),
    ):
        assert problem(reply, 422, "invalid_request")["parameter"] == parameter


@pytest.mark.parametrize("mean", [True, {}, [[1], [2, 3]], ["a"], 10**400])
def test_json_that_is_no_number_is_refused(server, mean):
    reply = infer(server, {**NORMALISE, "mean": mean})
    assert problem(reply, 422, "invalid_request")["parameter"] in ("mean", "body")


@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize(
    ("body", "extra", "fits"),
    [
        (PITCHED, {}, True),
        (PITCHED[:63], {}, True),
        (PITCHED[:62], {}, False),
        (PITCHED + b"x", {}, False),
        (b"abc" + PITCHED + bytes(300_000), {"src_offset": 3}, True),
        (b"abc" + PITCHED[:62], {"src_offset": 3}, False),
    ],
    ids=["whole", "no last gap", "short", "long", "header and tail", "short after header"],
)
def test_the_length_of_a_body_with_gaps(server, body, extra, fits, chunked):
    query = {"src_format": "NHWC:w_stride=16", "dst_format": "NHWC", **RAW_FRAME, **extra}
    reply = server.transform(iter([body]) if chunked else body, **query)
    if fits:
        assert reply.content == FRAME.tobytes()
    else:
        problem(reply, 422, "size_mismatch")


def test_an_offset_may_leave_the_values_unaligned(server):
    values = np.arange(100_000, dtype=np.float32)
    query = {"src_dtype": "float32", "src_shape": values.size, "dst_dtype": "float64"}
    reply = server.transform(b"x" + values.tobytes() + b"tail", **query, src_offset=1)
    assert reply.content == values.astype(np.float64).tobytes()


def test_an_offset_into_a_npy_must_say_where_it_counts_from(server):
    body = npy_of(np.arange(200, dtype=np.uint8))
    query = {"src_dtype": "uint8", "src_shape": 2, "src_offset": len(body) - 200}
    refusal = problem(server.transform(body, **query), 422, "invalid_request")
    assert refusal["parameter"] == "body_format"
    assert server.transform(body, **query, body_format="raw").content == bytes([0, 1])
    assert loaded(server.transform(body, **query, body_format="npy")).tolist() == [128, 129]


def test_a_result_with_gaps_travels_flat(server):
    query = {"src_format": "NHWC", "dst_format": "NHWC:w_stride=16"}
    reply = server.transform(npy_of(FRAME), **query)
    assert (loaded(reply).shape, reply.headers["tensor-shape"]) == ((96,), "1,2,5,3")
    assert loaded(reply).tobytes() == PITCHED
    assert infer(server, query).json()["outputs"][0]["data"] == list(PITCHED)
    plan = server.get("/v1/plan", **query, **RAW_FRAME).json()
    assert (plan["dst"]["strides"], plan["dst"]["nbytes"]) == ([96, 48, 3, 1], 96)


def test_gaps_never_show_an_earlier_requests_bytes(server):
    size = 1 << 20
    assert server.transform(b"\xff" * size, src_dtype="uint8", src_shape=size).is_success
    query = {"src_format": "ND", "dst_format": "ND:pitch=1024", "src_dtype": "uint8"}
    reply = server.transform(bytes(1024), **query, src_shape="1024,1")
    assert reply.content == bytes(size)


def test_packed_pairs_go_both_ways(server):
    values = np.uint8([[1, 2, 3], [4, 5, 6]])
    pairs = np.uint8([[0x21, 0x03], [0x54, 0x06]])
    query = {"dst_dtype": "uint4_x2"}
    (output,) = infer(server, query, values).json()["outputs"]
    for result in (
        loaded(server.transform(npy_of(values), **query)),
        safetensors.numpy.load(many(server, {"x": values}, **query).content)["x"],
        np.uint8(output["data"]).reshape(output["shape"]),
    ):
        np.testing.assert_array_equal(result, pairs, strict=True)
    back = {"src_dtype": "uint4_x2", "src_shape": "2,3", "dst_dtype": "uint8"}
    assert server.transform(pairs.tobytes(), **back).content == values.tobytes()
    assert (
        loaded(server.transform(npy_of(np.asfortranarray(pairs)), **back)).tolist()
        == values.tolist()
    )


def test_each_tensor_has_its_own_operands(server):
    tensors = {
        "a": np.full((130, 4), 448, ml_dtypes.float8_e4m3fn).view(np.uint8),
        "a.src_scale": np.float32([[2**-10], [2**-8]]),
        "b": np.full((130, 4), 2, ml_dtypes.float8_e4m3fn).view(np.uint8),
        "b.src_scale": np.float32([[3], [5]]),
        "bias": np.ones(3, ml_dtypes.float8_e4m3fn).view(np.uint8),
    }
    query = {"src_dtype": "float8_e4m3fn", "dst_dtype": "float32", "scale_block": "128,128"}
    results = safetensors.numpy.load(many(server, tensors, **query).content)
    assert results.keys() == {"a", "b", "bias"}
    assert results["a"].tolist() == [[0.4375] * 4] * 128 + [[1.75] * 4] * 2
    assert results["b"].tolist() == [[6] * 4] * 128 + [[10] * 4] * 2
    assert results["bias"].tolist() == [1, 1, 1]


def test_an_operand_takes_the_place_of_the_querys(server):
    tensors = {"a": np.int8([4]), "b": np.int8([4]), "b.src_scale": np.array(10, np.float16)}
    reply = many(server, tensors, src_scale=2, src_zero_point=1, dst_dtype="float32")
    assert {name: y.tolist() for name, y in safetensors.numpy.load(reply.content).items()} == {
        "a": [6],
        "b": [30],
    }


@pytest.mark.parametrize(
    ("name", "operand", "code", "named"),
    [
        ("wieght.src_scale", np.float32([2]), "tensor_not_found", "wieght.src_scale"),
        ("weight.dst_scale", np.float32([0]), "invalid_request", "weight"),
        ("weight.src_scale", np.uint8([127]), "invalid_request", "weight"),
        ("weight.src_scale", np.float32([[1, 2, 3]]), "shape_mismatch", "weight"),
    ],
)
def test_a_bad_operand_is_refused_by_name(server, name, operand, code, named):
    reply = many(server, {"weight": np.ones((2, 2), np.int8), name: operand}, dst_dtype="float32")
    assert problem(reply, 422, code)["tensor"] == named


def test_a_place_for_scales_that_never_come_is_refused(server):
    reply = many(server, {"w": FRAME}, dst_dtype="float32", scale_axis=0)
    assert problem(reply, 422, "invalid_request")["parameter"] == "scale_axis"


@pytest.mark.parametrize(
    ("name", "code"),
    [("norm.mean", "operand_without_tensor"), ("x.src_zero_point", "zero_point_out_of_range")],
)
def test_a_doubtful_operand_draws_a_warning(server, name, code):
    reply = many(server, {"x": FRAME, name: np.array(-128, np.int32)}, dst_dtype="float32")
    assert json.loads(reply.headers["tensor-warning"])["code"] == code


@pytest.mark.parametrize("backend", ["numpy", "llvm"])
@pytest.mark.parametrize(
    "query",
    [
        NORMALISE,
        {"src_format": "NHWC", "dst_format": "NHWC:w_stride=16"},
        {"src_format": "NHWC", "dst_format": "NC4HW4", "flip": "N,H"},
        {"src_format": "NHWC", "dst_format": "nChw2c", "dst_dtype": "int4_x2", "dst_scale": 9},
        {"src_dtype": "int4_x2", "dst_dtype": "float16", "src_scale": 0.5},
        {"dst_dtype": "float4_e2m1fn"},
        {"src_dtype": "float16", "src_shape": "1,2,5,3", "src_offset": 0},
    ],
)
def test_many_like_tensors_give_what_each_gives_alone(server, query, backend):
    shape = (70,) if "src_offset" in query else FRAME.shape
    rng = np.random.default_rng(0)
    tensors = {f"t{n}": rng.integers(0, 120, shape, np.uint8) for n in range(9)}
    together = safetensors.deserialize(many(server, tensors, **query, backend=backend).content)
    assert len(together) == len(tensors)
    for name, result in together:
        accept = {"Accept": "application/octet-stream"}
        assert result["data"] == server.transform(npy_of(tensors[name]), accept, **query).content
