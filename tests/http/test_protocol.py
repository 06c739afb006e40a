"""The corners of HTTP: half-closed connections, HEAD, and a server with no descriptors left."""

import errno
import http.client
import resource
import socket

import pytest

from tests.http.servers import PATIENCE, Upload, copy_of, head, problem, process
from tilecast._executable import Executable


@pytest.mark.parametrize("size", [3, 20 << 20])
def test_a_client_that_half_closes_gets_its_reply(server, size):
    with Upload(server.port, copy_of(size), size) as upload:
        upload.send(b"a" * size)
        upload.socket.shutdown(socket.SHUT_WR)
        opening, _, body = upload.read_to_end().partition(b"\r\n\r\n")
    assert opening.startswith(b"HTTP/1.1 200 OK\r\n") and body == b"a" * size


def test_so_does_each_request_of_a_pipeline(server):
    with Upload(server.port, copy_of(90_001), 90_001) as upload:
        upload.send(bytes(90_001) + head("dst_dtype=no", 0) + head(copy_of(3), 3) + b"abc")
        upload.socket.shutdown(socket.SHUT_WR)
        before, *replies = upload.read_to_end().split(b"HTTP/1.1 ")
    assert before == b"" and [reply[:3] for reply in replies] == [b"200", b"422", b"200"]
    assert replies[-1].endswith(b"\r\n\r\nabc")


def test_an_upload_that_ends_early_is_given_up_at_once(server):
    with Upload(server.port, copy_of(1 << 20), 1 << 20) as upload:
        upload.send(bytes(200_000))
        upload.socket.shutdown(socket.SHUT_WR)
        assert upload.read_to_end() == b""
    server.wait_until_idle()


@pytest.mark.parametrize(
    "path", ["/docs", "/v2", "/v1/transfers", "/v1/plan?src_dtype=u1&src_shape=2", "/v1/plan"]
)
def test_head_is_get_without_the_body(any_server, path):
    asked, whole = any_server.http.head(path), any_server.get(path)
    assert (asked.status_code, asked.content) == (whole.status_code, b"")
    assert int(asked.headers["content-length"]) == len(whole.content)


def test_allow_names_head_where_it_works(server):
    assert server.http.post("/v1/plan").headers["allow"] == "GET, HEAD"
    assert server.http.head("/v1/transform").status_code == 405


def test_an_unknown_encoding_names_those_that_are_known(any_server):
    for path in ("/v1/transform", "/v1/pack?dst_dtype=int8", "/v2/models/transform/infer"):
        reply = any_server.http.post(path, content=b"x", headers={"content-encoding": "br"})
        assert problem(reply, 415, "unsupported_encoding")["parameter"] == "Content-Encoding"
        assert reply.headers["accept-encoding"] == "gzip, deflate"


def test_work_that_lacks_a_descriptor_can_be_asked_for_again(server, monkeypatch):
    def lacking(*arguments, **options):
        raise OSError(errno.EMFILE, "Too many open files")

    monkeypatch.setattr(Executable, "run", lacking)
    problem(server.transform(b"x", src_dtype="uint8", src_shape=1), 503, "busy")


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_first_requests_need_no_descriptor():
    with process() as (server, _, port):
        peer = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)

        def status(method, path, body=None):
            peer.request(method, path, body)
            with peer.getresponse() as reply:
                assert reply.read()
                return reply.status

        assert status("POST", "/v1/transform") == 422
        resource.prlimit(server.pid, resource.RLIMIT_NOFILE, (3, 3))
        matrix = "src_format=ND&dst_format=FRACTAL_NZ&src_dtype=float32&src_shape=256,256"
        pages = ["/", "/static/explorer/main.js", "/docs", "/static/docs/swagger-ui.css"]
        documents = ["/openapi.json", "/healthz", "/metrics", "/v1/transfers", "/v2"]
        for path in (*pages, *documents, f"/v1/plan?{matrix}", f"/explorer/picture?{matrix}"):
            assert status("GET", path) == 200, path
        for path in (
            f"/v1/transform?{matrix}&dst_dtype=bfloat16",
            "/v1/quantize?scheme=nvfp4&src_dtype=float32&src_shape=256,256",
        ):
            assert status("POST", path, bytes(1 << 18)) == 200, path
        peer.close()
