import concurrent.futures
import contextlib
import http.server
import inspect
import pickle
import socket
import subprocess
import sys
import threading
import tracemalloc

import ml_dtypes
import numpy as np
import pytest

import tilecast
from tests.http.proxies import forwarding
from tests.http.servers import refusal, serving
from tilecast._client import transport
from tilecast._errors import to_problem

X = np.arange(120, dtype=np.float32).reshape(2, 3, 4, 5)
NHWC = X.transpose(0, 2, 3, 1)


@pytest.fixture
def client(server):
    with tilecast.Client(server.url) as client:
        yield client


@pytest.mark.parametrize("name", ["transform", "plan", "supports", "quantize", "dequantize"])
def test_the_signature_is_the_librarys(client, name):
    assert inspect.signature(getattr(client, name)) == inspect.signature(getattr(tilecast, name))


def test_many_tensors_take_the_parameters_of_one(client):
    one = inspect.signature(client.transform).parameters
    _, *many = inspect.signature(client.transform_many).parameters.values()
    assert many == [one[name] for name in one if name not in ("array", "out")]


def test_importing_the_library_loads_neither_client_nor_server():
    code = "import sys, tilecast; print({'http.client', 'fastapi', 'pydantic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize(
    "x",
    [X, np.asfortranarray(X), X.astype(">f4"), np.repeat(X, 2, 3)[..., ::2], X.tolist()],
    ids=["clean", "fortran", "big-endian", "strided", "list"],
)
def test_any_array(client, x):
    result = client.transform(x, "NCHW", "NHWC", dst_dtype=np.float16)
    np.testing.assert_array_equal(result, NHWC.astype(np.float16), strict=True)
    assert result.flags.writeable


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, ml_dtypes.float8_e5m2, ml_dtypes.int4, bool])
def test_dtypes_keep_their_identity(client, dtype):
    x = (X % 4).astype(dtype)
    packed = client.transform(x, "NCHW", "NC1HWC0")
    back = client.transform(packed.reshape(-1), "NC1HWC0", "NCHW", dst_shape=X.shape)
    assert (back.dtype, back.shape, back.tobytes()) == (x.dtype, x.shape, x.tobytes())


@pytest.mark.parametrize("shape", [(), (2, 0)])
def test_scalars_and_empty_arrays(client, shape):
    result = client.transform(np.ones(shape), dst_dtype="int8", src_shape=shape)
    np.testing.assert_array_equal(result, np.ones(shape, np.int8), strict=True)


def test_neither_input_nor_result_is_copied(client):
    x = np.arange(8 << 20, dtype=np.uint32).reshape(2048, -1).T
    out = np.empty(x.shape, np.uint32)
    tracemalloc.start()
    try:
        assert client.transform(x, out=out, backend="numpy") is out
        assert tracemalloc.get_traced_memory()[1] < x.nbytes // 8
    finally:
        tracemalloc.stop()
    np.testing.assert_array_equal(out, x)


@pytest.mark.extended
def test_torch_in_torch_out(client):
    torch = pytest.importorskip("torch")
    x = torch.from_numpy(X).bfloat16()
    assert torch.equal(client.transform(x, "NCHW", "NHWC"), x.permute(0, 2, 3, 1))


@pytest.mark.parametrize(
    "options",
    [
        {"src_format": "NCHW", "dst_format": "NDC1HWC0"},
        {"dst_dtype": "flaot"},
        {"dst_dtype": "int4", "overflow": "error"},
        {"out": np.empty(3)},
        {"backend": "tpu"},
    ],
)
def test_errors_are_the_librarys(client, options):
    remote, local = (refusal(call, X, **options) for call in (client.transform, tilecast.transform))
    assert to_problem(remote) == to_problem(local)


def test_threads_share_a_client(client):
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda n: client.transform(X + n, "NCHW", "NHWC"), range(40))
        assert all(np.array_equal(result, NHWC + n) for n, result in enumerate(results))


FORKING = """
import os, sys, numpy, tilecast
client = tilecast.Client(sys.argv[1])
def port_used():
    client.transform(numpy.ones(3))
    return client._transport._pool().idle[-1].sock.getsockname()[1]
before = port_used()
if os.fork() == 0:
    os._exit(port_used() == before)
sys.exit(os.wait()[1] != 0 or port_used() != before)
"""


def test_another_process_opens_its_own_connection(server, client):
    subprocess.run([sys.executable, "-c", FORKING, server.url], check=True)
    client.transform(X)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(client)).transform(X), X)


def test_the_key_limits_and_a_connection_that_the_server_closed(monkeypatch):
    monkeypatch.setattr("tilecast._http.server._KEEP_ALIVE_SECONDS", 1)
    with serving(api_key="k", max_tensor_bytes=1000) as server:
        assert refusal(tilecast.Client(server.url).transform, X).code == "unauthorized"
        client = tilecast.Client(server.url + "/", api_key="k")
        assert refusal(client.transform, np.zeros(1 << 20)).limit == 1000
        client.transform(X)
        (idle,) = client._transport._pool().idle
        assert idle.sock.recv(1) == b""  # Waits for the server to drop it.
        np.testing.assert_array_equal(client.transform(X), X)


@contextlib.contextmanager
def answering(status, body, length=None, warning=None):
    """A server that gives one answer to everything, and the paths that it was asked for."""
    asked = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            asked.append(self.path)
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response_only(status)
            self.send_header("Retry-After", "2")
            self.send_header("Content-Length", length or len(body))
            if warning:
                self.send_header("Tensor-Warning", warning)
            self.end_headers()
            self.wfile.write(body)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as stub:
        threading.Thread(target=stub.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{stub.server_port}", asked
        finally:
            stub.shutdown()


@pytest.mark.parametrize(("code", "attempts"), [("busy", 3), ("backend_unavailable", 1)])
def test_only_busy_is_retried_and_only_so_often(monkeypatch, code, attempts):
    pauses = []
    monkeypatch.setattr(transport.time, "sleep", pauses.append)
    with answering(503, b'{"code": "%s", "detail": "No."}' % code.encode()) as (url, asked):
        assert refusal(tilecast.Client(f"{url}/behind", retries=2).transform, X).code == code
    assert len(asked) == len(pauses) + 1 == attempts
    assert all(2 <= pause <= 3 for pause in pauses) and asked[0].startswith("/behind/v1/transform?")


@pytest.mark.parametrize("fault", ["gateway", "not a tensor", "cut short"])
def test_a_reply_that_is_not_ours_is_never_a_result(server, fault):
    whole = server.transform(X.tobytes(), {"accept": "application/x-npy"}, src_dtype="f32",
                             src_shape="2,3,4,5").content  # fmt: skip
    status, body, length = {
        "gateway": (502, b"<html>", None),
        "not a tensor": (200, bytes(len(whole)), None),
        "cut short": (200, whole[:-4], len(whole)),
    }[fault]
    with answering(status, body, length) as (url, _):
        assert refusal(tilecast.Client(url).transform, X).code == "connection_failed"


def test_a_warning_that_only_the_server_knows(server):
    whole = server.transform(b"x", {"accept": "application/x-npy"}, src_dtype="u1", src_shape=1)
    header = '{"code":"new","detail":"Caf\\u00e9, twice.","hint":"Look."}'
    with (
        answering(200, whole.content, warning=header) as (url, _),
        pytest.warns(tilecast.TilecastWarning) as said,
    ):
        tilecast.Client(url).transform(np.uint8([1]))
    assert [each.message.args for each in said] == [("new", "Café, twice.", "Look.")]


def test_a_server_that_lacks_a_parameter_is_taken_for_an_older_one():
    problem = b'{"code": "invalid_request", "component": "http", "detail": "No flip."}'
    with answering(422, problem) as (url, _):
        assert "older" in refusal(tilecast.Client(url).transform, X, flip=0).hint


def test_a_proxy_is_used_only_where_it_is_named(server, monkeypatch):
    with forwarding() as (proxy, heads):
        monkeypatch.setenv("http_proxy", proxy)
        tilecast.Client(server.url).transform(X)
        assert not heads
        with tilecast.Client(server.url, proxy=proxy.replace("//", "//me:p%40ss@")) as client:
            np.testing.assert_array_equal(client.transform(X, "NCHW", "NHWC"), NHWC)
    assert heads[0].startswith(f"POST {server.url}/v1/transform?")
    assert "proxy-authorization: Basic bWU6cEBzcw==" in heads[0]
    error = refusal(client.transform, X)
    assert proxy.removeprefix("http://") in error.detail and "%40" not in str(error)


@pytest.mark.parametrize("listening", [False, True], ids=["refused", "silent"])
def test_a_server_that_cannot_be_reached(listening):
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if listening:
            port.listen()
        url = f"http://127.0.0.1:{port.getsockname()[1]}"
        error = refusal(tilecast.Client(url, timeout=0.1).transform, X)
    assert (error.code, error.address, error.status) == ("connection_failed", url, None)


@pytest.mark.parametrize(
    "url", ["localhost:8000", "ftp://localhost", "http://", "http://localhost:x", "unix://"]
)
def test_a_malformed_address(url):
    assert refusal(tilecast.Client, url).parameter == "url"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("timeout", 0),
        ("timeout", "3"),
        ("retries", None),
        ("api_key", b"k"),
        ("api_key", "a\nb"),
        ("proxy", "localhost:1"),
        ("ca_file", "ca.pem"),
    ],
)
def test_a_bad_option(name, value):
    assert refusal(tilecast.Client, **{name: value}).parameter == name
