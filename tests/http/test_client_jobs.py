"""Scales, flips, gaps, many tensors, plans and quantising, through `Client`."""

import pickle
import warnings

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings

import tilecast
from tests.http.servers import refusal, serving
from tests.support import schemes
from tests.support.jobs import in_pairs, jobs, noise, scaled
from tests.support.transfers import assert_same_bits, poisoned_like
from tilecast._client import many
from tilecast._errors import to_problem

X = np.arange(120, dtype=np.float32).reshape(2, 3, 4, 5)
NHWC = X.transpose(0, 2, 3, 1)
ORDER_IGNORED = {"src_format": "ba", "dst_format": "FRACTAL_NZ"}


@pytest.fixture(scope="module")
def client(server):
    with tilecast.Client(server.url) as client:
        yield client


def said(call, *arguments, **options):
    with warnings.catch_warnings(record=True, action="always") as caught:
        call(*arguments, **options)
    assert all(each.filename == __file__ for each in caught)
    return [each.message.args for each in caught]


def requests_to(server):
    server.wait_until_idle()
    server.get("/healthz")  # By the time of its reply, earlier requests have been counted.
    return server.metric("requests_total", route="/v1/transform", status="200", code="ok")


@settings(max_examples=60)
@given(jobs())
def test_any_job_alone_and_among_others(client, job):
    source, arguments, expected = job.case()
    out = poisoned_like(expected)
    client.transform(source, **arguments, out=out, backend="numpy")
    assert_same_bits(out, expected, job)
    for result in client.transform_many([source, source], **arguments, backend="numpy"):
        assert_same_bits(result, expected, job)


@pytest.mark.parametrize("count", [1, 3, 5000])
@pytest.mark.parametrize(
    "dtype", ["float64", "float16", "bfloat16", "float8_e8m0fnu", "float4_e2m1fn", ">f4"]
)
def test_scales_of_any_size_and_dtype(client, count, dtype):
    x = noise((count, 2), "int8")
    scale = np.random.default_rng(0).uniform(0.5, 4, count).astype(getattr(ml_dtypes, dtype, dtype))
    result = client.transform(x, src_scale=scale, scale_axis=0, dst_dtype="float32")
    assert_same_bits(result, scaled(x, "float32", src_scale=scale[:, None]).values)


def test_numbers_lose_no_bit_on_the_way(client):
    x, mean = np.float64([[1, 2, 3]]), [0.1 + 2**-55, -0.0, 1e300]
    result = client.transform(x, "NC", mean=mean, std=5e-324, dst_dtype="float64")
    assert_same_bits(result, scaled(x, "float64", mean=mean, std=5e-324).values)
    # As float64, this would be a tie between two float32 values, and round the other way.
    point = np.array(2**60 + 2**36 + 1)
    result = client.transform(np.int64([0]), src_zero_point=point, dst_dtype="float32")
    assert result.tolist() == [-(2**60 + 2**37)]


def test_only_the_tensor_is_sent_out_of_a_larger_buffer():
    data = bytes(5001) + X.tobytes() + bytes(5000)
    described = {"src_dtype": "float32", "src_shape": X.shape, "src_offset": 5001}
    with serving(max_tensor_bytes=1000) as server, tilecast.Client(server.url) as client:
        assert_same_bits(client.transform(data, "NCHW", "NHWC", **described, threads=1), NHWC)


def test_pairs_in_words(client):
    values = noise((3, 16), "int4")
    result = client.transform(in_pairs(values).view(np.int32), src_dtype="int4_x2", dst_dtype="i1")
    assert_same_bits(result, values.astype(np.int8))


def test_the_high_nibble_of_a_4_bit_array_means_nothing(client):
    x = np.uint8([0x51, 0x2F, 0x73]).view(ml_dtypes.int4)
    options = {"dst_dtype": "int8", "src_offset": 1, "src_shape": 2}
    assert client.transform(x, **options).tolist() == [-1, 3]
    assert client.transform_many([x, x], **options)[1].tolist() == [-1, 3]


def test_what_lies_between_the_elements_of_out_is_untouched(client):
    frame = np.full((2, 6, 7, 3), -1, np.float32)
    client.transform(X, "NCHW", "NHWC", out=frame[:, 1:-1, 1:-1])
    assert_same_bits(frame, np.pad(NHWC, ((0, 0), (1, 1), (1, 1), (0, 0)), constant_values=-1))


@pytest.mark.parametrize(
    ("x", "options"),
    [
        (X, {"threads": 0}),
        (X, {"std": 0, "dst_dtype": "float32"}),
        (X, {"src_scale": [1, 2], "dst_dtype": "float32"}),
        (X, {"src_offset": 4}),
        (X, {"dst_scale": np.full((2, 1, 1, 1), 0.1), "dst_dtype": "int8", "overflow": "error"}),
        (X[..., ::2], {"src_format": "NCHW:pitch=12", "src_shape": (2, 3, 4, 3)}),
        (np.uint8([0x21, 0x73]), {"src_dtype": "float4_e2m1fn", "dst_dtype": "float32"}),
    ],
)
def test_errors_are_the_librarys(client, x, options):
    remote, local = (refusal(call, x, **options) for call in (client.transform, tilecast.transform))
    assert to_problem(remote) == to_problem(local)


def test_each_warning_is_said_once_and_whole(client):
    x, options = np.ones((4, 4), np.uint8), {"src_zero_point": -128, "dst_dtype": "float16"}
    local = said(tilecast.transform, x, **ORDER_IGNORED, **options)
    assert [code for code, *_ in local] == ["order_ignored", "zero_point_out_of_range"]
    assert said(client.transform, x, **ORDER_IGNORED, **options) == local
    assert said(client.transform_many, [x, x, x[:2]], **ORDER_IGNORED, **options) == local
    described = {**ORDER_IGNORED, **options, "src_dtype": "uint8", "src_shape": x.shape}
    assert said(lambda: client.plan(**described)(x)) == local


def test_many_tensors_keep_their_order_names_and_dtypes(server, client):
    tensors = {
        "b": X,
        "__metadata__": X.astype(ml_dtypes.bfloat16),
        7: np.asfortranarray(X + 1),
        "half \ud800": X[:1, :, ::2].astype(">f4"),
        "odd": (X[:1, :, :1] % 4).astype(ml_dtypes.float4_e2m1fn),
        "even": (X % 4).astype(ml_dtypes.float4_e2m1fn),
        "wide": X.astype(np.complex128),
        "wide too": X.astype(np.complex128) * 1j,
        "empty": X[:0],
    }
    before = requests_to(server)
    results = client.transform_many(tensors, "NCHW", "NHWC")
    assert requests_to(server) - before == 5
    assert list(results) == list(tensors)
    for name, x in tensors.items():
        assert_same_bits(results[name], x.transpose(0, 2, 3, 1).astype(x.dtype.newbyteorder("=")))
    assert (client.transform_many([]), client.transform_many({})) == ([], {})
    assert refusal(client.transform_many, X).parameter == "arrays"


def test_a_large_batch_goes_in_several_requests(server, client, monkeypatch):
    monkeypatch.setattr(many, "_REQUEST_BYTES", 3 * 2 * X.nbytes)
    before = requests_to(server)
    results = client.transform_many([X + n for n in range(7)], "NCHW", "NHWC")
    assert requests_to(server) - before == 3
    assert_same_bits(np.stack(results), np.stack([NHWC + n for n in range(7)]))


@pytest.mark.parametrize(
    ("shape", "options", "is_joined"),
    [
        ((1, 3, 4, 5), {"src_format": "NCHW", "dst_format": "NC1HWC0", "flip": "C"}, True),
        ((2, 3, 4, 5), {"src_format": "NCHW", "mean": (1, 2, 3), "dst_dtype": "int4_x2"}, True),
        ((2, 3, 4, 5), {"src_format": "NCHW", "dst_format": "NHWC", "flip": "N"}, False),
        ((2, 3, 4, 5), {"src_format": "NCHW", "dst_format": "NHWC:align=64"}, False),
        ((2, 3, 4, 5), {"src_format": "HWCN", "dst_format": "FRACTAL_Z"}, False),
        ((15, 1, 1, 2), {"src_format": "CHWN", "dst_format": "FRACTAL_Z"}, False),
        ((1, 1), {"src_format": "ab", "dst_format": "ba"}, False),
        ((2, 3), {"src_scale": (1, 2), "scale_axis": 0, "dst_dtype": "float32"}, False),
        ((2, 3), {"src_scale": [[2]], "scale_block": (-1, -1), "dst_dtype": "float32"}, False),
        ((1,), {"dst_dtype": "int4_x2"}, False),
        ((6,), {"src_shape": (2, 3), "flip": 1}, False),
    ],
)
def test_like_tensors_are_joined_only_where_that_changes_nothing(client, shape, options, is_joined):
    tensors = list(np.random.default_rng(0).uniform(-8, 8, (9, *shape)).astype(np.float32))
    tensors[4] = tensors[4].astype(np.float64)
    results = client.transform_many(tensors, **options, backend="numpy")
    for x, result in zip(tensors, results, strict=True):
        assert_same_bits(result, tilecast.transform(x, **options, backend="numpy"))
    assert (results[0].base is not None and results[0].base is results[8].base) == is_joined


def test_small_tensors_with_large_results_are_not_joined_past_a_requests_size():
    tensors = [np.full((1, 1, 64, 64), n, np.uint8) for n in range(160)]
    with serving(max_tensor_bytes=32 << 20) as server, tilecast.Client(server.url) as client:
        results = client.transform_many(tensors, "NCHW", "nChw16c", dst_dtype="float32")
    assert [result[0, 0, 63, 63, :2].tolist() for result in results] == [[n, 0] for n in range(160)]


def test_a_refusal_names_one_of_many_like_tensors(client):
    tensors = [X * (n == 11) * 2 for n in range(20)]
    assert refusal(client.transform_many, tensors, dst_dtype="int8", overflow="error").index == 11


def test_a_dict_may_hold_each_tensors_own_values(client):
    w = np.int8([[1, 2], [3, 4]])
    tensors = {"a.src_scale": [2, 3], "a": w, "b": w, "b.src_scale": 10, "bias": w[0]}
    results = client.transform_many(tensors, scale_axis=0, dst_dtype="float32")
    assert {name: result.tolist() for name, result in results.items()} == {
        "a": [[2, 4], [9, 12]],
        "b": [[10, 20], [30, 40]],
        "bias": [1, 2],
    }
    results = client.transform_many({"a": w, "b": w, "b.mean": 0}, mean=1, dst_dtype="int8")
    assert (results["a"].tolist(), results["b"].tolist()) == ((w - 1).tolist(), w.tolist())
    error = refusal(client.transform_many, {"a": w, "c.src_scale": 2}, dst_dtype="float32")
    assert (error.code, error.tensor, error.index) == ("tensor_not_found", "c.src_scale", 1)


@pytest.mark.parametrize(
    ("bad", "code"),
    [(X[0], "shape_mismatch"), (X * 2, "cast_overflow"), (X.astype("f2") * 2, "cast_overflow")],
    ids=["found here", "found by the server", "in a request of its own"],
)
def test_a_refusal_names_the_tensor_and_its_index(client, bad, code):
    options = {"src_format": "NCHW", "dst_dtype": "int8", "overflow": "error"}
    tensors = {"a": X.astype("f8"), "b": X, "bad": bad, "d": X}
    error = refusal(client.transform_many, tensors, **options)
    assert (error.code, error.tensor, error.index) == (code, "bad", 2)
    assert "'bad', at index 2" in error.__notes__[0]
    assert refusal(client.transform_many, list(tensors.values()), **options).index == 2


def test_a_plan_runs_on_the_server(server, client):
    options = {"src_dtype": "float32", "dst_dtype": "float16", "src_shape": (-1, 3, 4, 5)}
    plan = client.plan("NCHW", "NHWC", mean=[1, 2, 3], **options)
    assert isinstance(plan, tilecast.Plan) and plan.dst.shape == (-1, 4, 5, 3)
    before = requests_to(server)
    assert_same_bits(plan(X), (NHWC - [1, 2, 3]).astype(np.float16))
    assert_same_bits(plan(X[:1], mean=[0, 0, 5]), (NHWC[:1] - [0, 0, 5]).astype(np.float16))
    assert_same_bits(pickle.loads(pickle.dumps(plan))(X), plan(X))
    assert requests_to(server) - before == 4
    assert refusal(plan, X[:, :2]).code == "shape_mismatch"


def test_a_plan_meets_the_servers_limits_whatever_its_scales(client):
    options = {"src_dtype": "int8", "dst_dtype": "float32", "scale_block": (-1, 1)}
    scale = np.arange(4, dtype=np.float32).reshape(1, 4)
    assert client.plan(src_shape=(1, 4), src_scale=scale, **options)(np.int8([[2] * 4])).sum() == 12
    error = refusal(client.plan, src_shape=(1 << 30, 4), src_scale=scale, **options)
    assert (error.code, error.limit) == ("too_large", 4 << 30)


def test_supports(client):
    assert client.supports() and client.supports("NCHW", "nChw8c", dst_dtype=np.float16)
    assert not client.supports("NCHW", "NDHWC") and not client.supports(src_dtype="\ud800")


@pytest.mark.parametrize(
    ("scheme", "global_scale"),
    [("int8_channel", None), ("int4_group:group=32:asymmetric=1", None), ("nvfp4", 0.1)],
)
def test_quantize_and_back(client, scheme, global_scale):
    w = np.random.default_rng(0).standard_normal((64, 5)).astype(ml_dtypes.bfloat16).T
    options = {"global_scale": global_scale, "backend": "numpy"}
    q, local = client.quantize(w, scheme, **options), tilecast.quantize(w, scheme, **options)
    for name, field in vars(local).items():
        if isinstance(field, np.ndarray):
            assert_same_bits(getattr(q, name), field)
        else:
            assert getattr(q, name) == field
    out = np.empty(w.shape[::-1], np.float32).T
    assert client.dequantize(q, dst_dtype="float32", out=out, backend="numpy") is out
    assert_same_bits(out, schemes.quantized(w, scheme, global_scale).real)


@pytest.mark.parametrize(
    ("x", "scheme"), [(X, "nvfp5"), (X.astype("i1"), "mxfp4"), (X.ravel()[0], "mxfp4")]
)
def test_quantize_refuses_as_the_library_does(client, x, scheme):
    remote, local = (refusal(call, x, scheme) for call in (client.quantize, tilecast.quantize))
    assert to_problem(remote) == to_problem(local)


@pytest.mark.extended
def test_torch_tensors_and_a_graph_break(client):
    torch = pytest.importorskip("torch")
    x = torch.from_numpy(X).bfloat16()
    halved = torch.compile(
        lambda t: client.transform(t + 0, "NCHW", "NHWC", std=torch.tensor(2.0), dst_dtype=t.dtype),
        backend="eager",
    )
    assert torch.equal(halved(x), x.permute(0, 2, 3, 1) / 2)
    assert torch.equal(client.transform_many([X, x], "NCHW", "NHWC")[1], x.permute(0, 2, 3, 1))
    q, local = client.quantize(x, "nvfp4"), tilecast.quantize(x, "nvfp4")
    assert (q.scale.dtype, q.global_scale.shape) == (torch.float8_e4m3fn, local.global_scale.shape)
    back = client.dequantize(q, dst_dtype=torch.bfloat16)
    assert torch.equal(back, tilecast.dequantize(local, dst_dtype=torch.bfloat16))
    pairs = torch.tensor([[0x21, 0x43], [0x65, 0x07]], dtype=torch.uint8)
    with pytest.warns(tilecast.TilecastWarning, match="transposed view"):
        values = client.transform(pairs.view(torch.float4_e2m1fn_x2).T, dst_dtype="float32")
    assert values.tolist() == [[0.5, 1, 3, 4], [1.5, 2, 6, 0]]


@pytest.mark.gpu
def test_arrays_of_a_gpu_stay_there(client):
    cupy = pytest.importorskip("cupy")
    x, options = cupy.asarray(X), {"dst_dtype": "float32", "backend": "numpy"}
    out = cupy.zeros((2, 4, 5, 6), np.float32)
    client.transform(x, "NCHW", "NHWC", std=cupy.full(3, 2.0), out=out[..., :3], **options)
    assert_same_bits(out.get(), np.pad(NHWC / 2, ((0, 0), (0, 0), (0, 0), (0, 3))))
    assert_same_bits(client.transform_many([x, x], flip=0, **options)[1].get(), X[::-1])
    q = client.quantize(x[0, 0], "nvfp4", backend="numpy")
    assert_same_bits(
        client.dequantize(q, **options).get(), schemes.quantized(X[0, 0], "nvfp4").real
    )
