import gzip
import io
import socket
import threading
import urllib.error
import urllib.request
import zlib

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

from tests.http.servers import PATIENCE, Upload, copy_of, head, problem, serving
from tilecast._executable import Executable

X = np.arange(1, 7, dtype=np.float16).reshape(1, 3, 1, 2)
X_QUERY = {"src_format": "NCHW", "dst_format": "NHWC", "src_dtype": "fp16", "src_shape": "1,3,1,2"}
X_AS_NHWC = "003c00420045004000440046"


def saved(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def loaded(reply):
    assert reply.headers["content-type"] == "application/x-npy", reply.content[:500]
    return np.load(io.BytesIO(reply.content))


def chunked(data, size):
    return (data[start : start + size] for start in range(0, len(data), size))


@pytest.mark.parametrize("content_type", ["application/x-www-form-urlencoded", "application/json"])
def test_raw_bytes_whatever_the_content_type(any_server, content_type):
    body = bytes.fromhex("003c00400042004400450046")
    reply = any_server.transform(body, {"content-type": content_type}, **X_QUERY)
    assert reply.content.hex() == X_AS_NHWC
    assert {name: value for name, value in reply.headers.items() if "tensor" in name} == {
        "tensor-format": "NHWC",
        "tensor-dtype": "float16",
        "tensor-shape": "1,1,2,3",
        "tensor-logical-shape": "1,3,1,2",
        "tensor-backend": "numpy",
    }
    assert "convert;dur=" in reply.headers["server-timing"]


@pytest.mark.parametrize("dst_format", ["NC1HWC0", "FRACTAL_Z:groups=2", "nChw8c", "HWCN"])
def test_the_reply_headers_are_enough_to_send_it_back(server, dst_format):
    x = np.arange(120, dtype=np.float32).reshape(4, 5, 2, 3)
    there = server.transform(saved(x), src_format="NCHW", dst_format=dst_format, dst_dtype="int8")
    back = server.transform(
        loaded(there).tobytes(),
        src_format=there.headers["tensor-format"],
        src_dtype=there.headers["tensor-dtype"],
        src_shape=there.headers["tensor-shape"],
        logical_shape=there.headers["tensor-logical-shape"],
        dst_format="NCHW",
    )
    assert back.content == bytes(range(120))


@pytest.mark.parametrize("framing", ["length", "chunked", "gzip", "deflate"])
@pytest.mark.parametrize("kind", ["raw", "npy", "fortran", "big-endian"])
def test_a_large_tensor_however_it_is_sent(any_server, framing, kind):
    x = np.random.default_rng(0).integers(0, 4, (3, 20, 97, 101)).astype(np.float32)
    body = {
        "raw": x.tobytes(),
        "npy": saved(x),
        "fortran": saved(np.asfortranarray(x)),
        "big-endian": saved(x.astype(">f4")),
    }[kind]
    headers = {"accept": "application/octet-stream"}
    if framing in ("gzip", "deflate"):
        headers["content-encoding"] = framing
        body = (gzip if framing == "gzip" else zlib).compress(body, 1)
    reply = any_server.transform(
        chunked(body, 300_001) if framing == "chunked" else body,
        headers,
        **{**X_QUERY, "src_dtype": "float32", "dst_dtype": "float16", "src_shape": "3x20x97x101"},
    )
    assert reply.content == x.transpose(0, 2, 3, 1).astype(np.float16).tobytes()


def test_a_npy_that_arrives_a_few_bytes_at_a_time(server):
    reply = server.transform(chunked(saved(X), 5), src_format="NCHW", dst_format="NHWC")
    assert loaded(reply).tobytes().hex() == X_AS_NHWC


@pytest.mark.parametrize(
    ("body", "accept", "kind"),
    [
        (X.tobytes(), "*/*", "octet-stream"),
        (X.tobytes(), "text/html, application/X-NPY", "x-npy"),
        (saved(X), "application/json", "x-npy"),
        (saved(X), "application/octet-stream", "octet-stream"),
        (saved(X), "application/octet-stream, application/x-npy", "x-npy"),
        (saved(X), "application/x-npy;q=0", "octet-stream"),
        (saved(X), "application/x-npy;q=0.5, */*", "octet-stream"),
        (X.tobytes(), "application/x-npy;q=0.5, application/*", "octet-stream"),
        (X.tobytes(), "application/x-npy;q=0.5, */*;q=0.1", "x-npy"),
        (saved(X), "application/x-npy;q=0.2, application/octet-stream;q=0.5", "octet-stream"),
    ],
)
def test_accept_chooses_the_kind_of_reply(server, body, accept, kind):
    reply = server.transform(body, {"accept": accept}, **X_QUERY)
    assert reply.headers["content-type"] == f"application/{kind}"
    assert (loaded(reply).tobytes() if kind == "x-npy" else reply.content).hex() == X_AS_NHWC


def test_body_format_settles_it_outright(server):
    body = b"\x93NUMPY" + bytes(6)
    query = {"src_dtype": "uint8", "src_shape": 12}
    assert server.transform(body, **query, body_format="raw").content == body
    problem(server.transform(body, **query), 422, "invalid_file")
    problem(server.transform(bytes(12), **query, body_format="npy"), 422, "invalid_file")


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "int4"])
def test_a_dtype_that_npy_loses(server, dtype):
    x = np.array([1, 2], getattr(ml_dtypes, dtype))
    assert loaded(server.transform(saved(x), src_dtype=dtype, dst_dtype="int8")).tolist() == [1, 2]
    assert "src_dtype" in problem(server.transform(saved(x)), 422, "invalid_request")["hint"]
    reply = server.transform(saved(np.float32([1, 2])), dst_dtype=dtype)
    assert loaded(reply).tobytes() == x.tobytes()


def test_four_bit_values_are_packed_in_raw_bodies(server):
    body = np.float32([2.5, 3.5, -2.5, -3.5, 1.6]).tobytes()
    packed = server.transform(body, src_dtype="float32", src_shape=5, dst_dtype="int4").content
    assert packed.hex() == "42ce02"
    back = server.transform(packed, src_dtype="int4", src_shape=5, dst_dtype="int8").content
    assert np.frombuffer(back, np.int8).tolist() == [2, 4, -2, -4, 2]
    many = np.random.default_rng(0).bytes(700_000) + b"\x07"
    assert server.transform(many, src_dtype="uint4", src_shape=1_400_001).content == many


@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3)])
def test_scalars_and_empty_tensors(any_server, shape):
    x, text = np.ones(shape, np.float32), ",".join(map(str, shape))
    reply = any_server.transform(x.tobytes(), src_dtype="f32", src_shape=text, dst_dtype="int8")
    assert (reply.content, reply.headers["tensor-shape"]) == (b"\1" * x.size, text)
    np.testing.assert_array_equal(loaded(any_server.transform(saved(x))), x, strict=True)


@pytest.mark.parametrize("size", [0, 612, 1225, 3_000_000])
@pytest.mark.parametrize("in_chunks", [False, True])
def test_a_raw_body_of_the_wrong_size(any_server, size, in_chunks):
    body = chunked(bytes(size), 100_000) if in_chunks else bytes(size)
    reply = any_server.transform(body, src_dtype="float32", src_shape="1,9,34")
    document = problem(reply, 422, "size_mismatch")
    assert (document["expected"], document["actual"]) == (1224, size)
    assert ("2-byte dtype" in document["hint"]) == (size == 612)


@pytest.mark.parametrize(
    ("body", "code"),
    [
        (saved(X)[:-1], "size_mismatch"),
        (saved(X) + b"\0", "size_mismatch"),
        (saved(X)[:50], "invalid_file"),
        (saved(np.array([{}], object)), "invalid_file"),
    ],
    ids=["short", "surplus", "cut header", "pickle"],
)
@pytest.mark.parametrize("in_chunks", [False, True])
def test_a_malformed_npy(server, body, code, in_chunks):
    reply = server.transform(chunked(body, 64) if in_chunks else body)
    assert problem(reply, 422, code)["component"] == "npy"


@pytest.mark.parametrize(
    ("encoding", "body"),
    [
        ("gzip", bytes(12)),
        ("gzip", gzip.compress(bytes(12))[:-3]),
        ("gzip", gzip.compress(bytes(12)) + b"more"),
    ],
    ids=["not compressed", "cut short", "surplus"],
)
def test_a_body_that_does_not_expand(server, encoding, body):
    reply = server.transform(body, {"content-encoding": encoding}, **X_QUERY)
    assert problem(reply, 422, "invalid_request")["parameter"] == "Content-Encoding"


def test_a_form_upload_is_told_what_to_send(server):
    reply = server.http.post("/v1/transform", files={"file": saved(X)})
    assert "--data-binary" in problem(reply, 422, "invalid_request")["hint"]


def test_a_json_request_is_told_where_parameters_go(server):
    reply = server.http.post("/v1/transform", json=X_QUERY)
    assert "query" in problem(reply, 422, "invalid_request")["hint"]


def zipped(array):
    file = io.BytesIO()
    np.savez(file, array)
    return file.getvalue()


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (zipped(X), ".npz"),
        (gzip.compress(saved(X)), "gzip"),
        (safetensors.numpy.save({"x": X}), "/v1/pack"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
    ids=["npz", "gzip", "safetensors", "lfs"],
)
def test_a_file_of_another_kind_is_named_unless_it_fits_as_raw_bytes(server, body, words):
    assert words in problem(server.transform(body), 422, "invalid_request")["hint"]
    assert words in problem(server.transform(body, **X_QUERY), 422, "size_mismatch")["hint"]
    assert server.transform(body, src_dtype="uint8", src_shape=len(body)).content == body


def test_overflow_error_says_where(server):
    reply = server.transform(
        saved(np.float32([[1, 2], [1e9, 4]])), dst_dtype="f16", overflow="error"
    )
    document = problem(reply, 422, "cast_overflow")
    assert (document["count"], document["first_index"]) == (1, [1, 0])


@pytest.mark.parametrize(
    ("query", "status", "code"),
    [
        ("src_format=NCHW&dst_format=NDC1HWC0", 422, "unsupported_transfer"),
        ("dst_dtype=flaot", 422, "unknown_dtype"),
        ("src_format=NC1HWC0&dst_format=NCHW&src_dtype=f16&src_shape=1,1,1,2,16", 422,
         "unresolved_shape"),
        ("src_dtype=int8&src_shape=-2,4", 422, "invalid_request"),
        ("src_dtype=int8&src_shape=" + "1," * 40, 422, "invalid_request"),
        ("src_dtype=int8&src_shape=99999999999,99999999999", 413, "too_large"),
        ("src_dtype=int8&src_shape=99999999999", 413, "too_large"),
        ("src_format=NCHW&dst_format=C1HWNCoC0&src_dtype=int8&src_shape=1,1,4000,4000", 413,
         "too_large"),
    ],
)  # fmt: skip
def test_the_query_alone_refuses_before_the_body_is_asked_for(any_server, query, status, code):
    with Upload(any_server.port, query, 16_000_000, "Expect: 100-continue") as upload:
        assert upload.socket.recv(12, socket.MSG_PEEK) == b"HTTP/1.1 %d" % status
        assert upload.refusal() == (status, code)
    assert any_server.get(f"/v1/plan?{query}").status_code == status


def test_pipelined_requests_after_a_body_that_bypassed_the_parser(server):
    first, second = (np.random.default_rng(n).bytes(n) for n in (3_000_000, 5))
    with Upload(server.port, copy_of(len(first)), len(first)) as upload:
        upload.send(first + head(copy_of(5), 5, "Connection: close") + second)
        replies = upload.read_to_end()
    assert replies.partition(b"\r\n\r\n")[2].startswith(first + b"HTTP/1.1 200")
    assert replies.endswith(b"\r\n\r\n" + second)


def test_a_connection_is_usable_after_a_refusal_that_left_its_body_unread(server):
    with Upload(server.port, "dst_dtype=nonsense", 2_000_000) as upload:
        upload.send(bytes(2_000_000))
        assert upload.refusal() == (422, "unknown_dtype")
        upload.send(head(copy_of(3), 3) + b"abc")
        assert upload.reply().read() == b"abc"


@pytest.mark.parametrize(
    ("path", "status"), [("/v1/transform?dst_dtype=nonsense", 422), ("/v1/transfrom", 404)]
)
def test_a_client_that_asks_to_close_still_gets_an_early_refusal(server, path, status):
    """urllib always asks that, and sends its whole body before it reads."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with pytest.raises(urllib.error.HTTPError) as caught:
        opener.open(server.url + path, bytes(32 << 20), PATIENCE)
    with caught.value as reply:
        assert reply.status == status and b'"code"' in reply.read()


@pytest.mark.parametrize("sends_anyway", [False, True])
def test_a_connection_ends_when_its_body_was_never_asked_for(server, sends_anyway):
    with Upload(server.port, "dst_dtype=nonsense", 32 << 20, "Expect: 100-continue") as upload:
        upload.socket.recv(1, socket.MSG_PEEK)
        upload.send(bytes(sends_anyway * (32 << 20)))
        with upload.reply() as reply:
            assert (reply.status, reply.will_close) == (422, True) and reply.read()
        assert upload.socket.recv(1) == b""


def test_only_a_small_conversion_that_has_run_before_stays_on_the_event_loop(monkeypatch):
    on_worker, execute = [], Executable.run

    def spy(*arguments, **options):
        on_worker.append(threading.current_thread().name.startswith("tilecast-convert"))
        return execute(*arguments, **options)

    monkeypatch.setattr(Executable, "run", spy)
    with serving() as server:
        for size in (100, 100, 1_000_000, 1_000_000):
            assert server.transform(bytes(size), src_dtype="U8", src_shape=size).is_success
    assert on_worker == [True, False, True, True]


def test_health_answers_during_a_conversion(server, monkeypatch):
    entered, release, execute = threading.Event(), threading.Event(), Executable.run

    def held(*arguments, **options):
        entered.set()
        release.wait(PATIENCE)
        return execute(*arguments, **options)

    monkeypatch.setattr(Executable, "run", held)
    with Upload(server.port, copy_of(100_000), 100_000) as upload:
        upload.send(bytes(100_000))
        assert entered.wait(PATIENCE)
        assert server.get("/healthz").status_code == 200
        release.set()
        assert upload.reply().read() == bytes(100_000)


@pytest.mark.parametrize("size", [3, 3_000_000])
def test_an_offer_of_http2_is_declined_and_the_body_still_read(server, size):
    offer = "Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: AAMAAABk"
    data = np.random.default_rng(0).bytes(size)
    with Upload(server.port, copy_of(size), size, *offer) as upload:
        upload.send(data)
        assert upload.reply().read() == data
        upload.send(head(copy_of(2), 2, *offer) + b"ab")  # Head and body in one packet.
        assert upload.reply().read() == b"ab"


@pytest.mark.parametrize("shape", ["1", "1,1,1"])
def test_a_single_raw_nibble(server, shape):
    reply = server.transform(b"\x0d", src_dtype="int4", dst_dtype="int8", src_shape=shape)
    assert reply.content == b"\xfd"


def test_a_gzip_body_of_several_streams(server):
    data = np.random.default_rng(0).bytes(600_000)
    body = b"".join(map(gzip.compress, (data[:5], b"", data[5:300_000], data[300_000:])))
    query = {"src_dtype": "uint8", "src_shape": len(data)}
    assert server.transform(body, {"content-encoding": "x-gzip"}, **query).content == data


def test_accept_may_take_several_lines(server):
    reply = server.transform(
        X.tobytes(), [("accept", "application/x-npy"), ("accept", "*/*")], **X_QUERY
    )
    assert reply.headers["content-type"] == "application/x-npy"


@pytest.mark.parametrize(
    ("query", "refusal"),
    [
        ("src_format=NCHW&dst_format=NC1HWC0&src_shape=1,2,3", (422, "shape_mismatch")),
        ("src_shape=100000,100000&dst_dtype=float32", (413, "too_large")),
    ],
)
def test_a_shape_that_suits_no_dtype_is_refused_unread(server, query, refusal):
    with Upload(server.port, query, 16_000_000, "Expect: 100-continue") as upload:
        assert upload.socket.recv(12, socket.MSG_PEEK) == b"HTTP/1.1 %d" % refusal[0]
        assert upload.refusal() == refusal
