"""Load, stalls and disconnects, against our own server and against stock uvicorn."""

import contextlib
import functools
import gzip
import logging
import socket
import threading
import time

import numpy as np
import pytest

from tests.http.servers import PATIENCE, Upload, copy_of, head, problem, serving, wait_until
from tilecast._executable import Executable
from tilecast._formats import npy
from tilecast_kernels.dtypes import DTYPES

MB = 1 << 20
LARGE = 16 * MB  # More than the kernel buffers for one connection.


@pytest.fixture(params=[False, True], ids=["ours", "plain"])
def start(request, caplog):
    yield functools.partial(serving, plain=request.param)
    assert not [r for r in caplog.get_records("call") if r.exc_info], "a traceback was logged"


def copy(server, body, **headers):
    return server.transform(body, headers, src_dtype="uint8", src_shape=len(body), backend="numpy")


def stalled_reader(server, data):
    """A request that is converted and whose reply is under way, with nobody reading."""
    upload = Upload(server.port, copy_of(len(data)), len(data))
    upload.send(data)
    upload.socket.recv(1, socket.MSG_PEEK)
    return upload


def test_the_size_limit_covers_input_and_result(start):
    with start(max_tensor_bytes="1MiB") as server:
        assert copy(server, bytes(MB)).status_code == 200
        lying = npy.header_for((2**40,), DTYPES["uint8"])
        growing = npy.header_for((MB,), DTYPES["uint8"])
        for reply in (
            copy(server, bytes(MB + 1)),
            server.transform(bytes(3 * MB)),
            server.transform(lying),
            server.transform(iter([lying])),
            server.transform(iter([growing]), dst_dtype="int16"),
            server.transform(iter([bytes(MB)] * 3), src_dtype="uint8", src_shape=5),
            server.transform(
                gzip.compress(bytes(8 * MB)),
                {"content-encoding": "gzip"},
                src_dtype="U8",
                src_shape=5,
            ),
        ):
            assert problem(reply, 413, "too_large")["limit"] == MB
        assert server.service.budget.reserved == 0


def test_what_could_never_fit_is_too_large_and_scratch_counts(start):
    with start(memory_budget=4 * MB) as server:
        assert copy(server, bytes(2 * MB)).status_code == 200
        assert problem(copy(server, bytes(2 * MB + 1)), 413, "too_large")["limit"] == 4 * MB
        cast = {"src_dtype": "uint8", "dst_dtype": "int8", "src_shape": 2 * MB}
        assert server.get("/v1/plan", **cast).status_code == 200
        problem(server.get("/v1/plan", **cast, overflow="error"), 413, "too_large")
        # Blocks that do not divide each other take two steps, through a plain tensor.
        blocked = {"src_format": "Ab48a", "src_dtype": "uint8", "logical_shape": "100,15000"}
        assert server.get("/v1/plan", **blocked, dst_format="Ab8a").status_code == 200
        problem(server.get("/v1/plan", **blocked, dst_format="Ab32a"), 413, "too_large")


def test_no_room_in_time_is_busy(start):
    with start(memory_budget=2 * LARGE, admission_timeout=0.05) as server:
        with stalled_reader(server, bytes(LARGE)):
            assert server.metric("reserved_bytes") == LARGE  # Its input is given back already.
            reply = copy(server, bytes(LARGE))
            problem(reply, 503, "busy")
            assert reply.headers["retry-after"] == "1"
            assert copy(server, b"small").content == b"small"
        server.wait_until_idle()


def test_a_waiting_request_goes_on_when_room_comes(start):
    with start(memory_budget=2 * LARGE, admission_timeout=PATIENCE) as server:
        holder = stalled_reader(server, bytes(LARGE))
        query = f"src_dtype=uint8&dst_dtype=int64&src_shape={3 * MB}"
        with holder, Upload(server.port, query, 3 * MB) as waiter:
            waiter.send(bytes(100_000))
            wait_until(lambda: server.metric("waiting_requests") == 1)
            assert len(holder.reply().read()) == LARGE
            waiter.send(bytes(3 * MB - 100_000))
            assert waiter.reply().read() == bytes(24 * MB)


def test_connections_that_only_announce_a_body_reserve_nothing(start):
    with start(memory_budget=2 * LARGE, admission_timeout=0) as server:
        idlers = [Upload(server.port, copy_of(LARGE), LARGE) for _ in range(8)]
        for idler in idlers[4:]:
            idler.send(bytes(1000))
        assert server.get("/healthz").status_code == 200
        assert copy(server, bytes(LARGE)).status_code == 200
        for idler in idlers:
            idler.socket.close()


def test_a_paused_upload_keeps_only_what_it_has_sent_and_can_resume(start):
    data = np.random.default_rng(0).bytes(LARGE)
    with (
        start(memory_budget=2 * LARGE, admission_timeout=PATIENCE) as server,
        Upload(server.port, copy_of(LARGE), LARGE) as paused,
    ):
        paused.send(data[:1_500_001])
        wait_until(lambda: 0 < server.metric("reserved_bytes") < 3 * MB)
        assert copy(server, bytes(12 * MB)).status_code == 200
        paused.send(data[1_500_001:])
        assert paused.reply().read() == data


@pytest.mark.parametrize("sent", [0, 100, 2 * MB])
def test_a_stalled_upload_is_a_timeout(start, sent):
    with start(body_timeout=1) as server, Upload(server.port, copy_of(LARGE), LARGE) as upload:
        upload.send(bytes(sent))
        assert upload.refusal() == (408, "timeout")
        assert upload.read_to_end() == b""
        assert server.service.budget.reserved == 0


def test_a_reader_too_slow_to_empty_the_kernels_buffer_is_kept():
    with serving(body_timeout=2) as server, stalled_reader(server, bytes(LARGE)) as upload:
        reply, count = upload.reply(), 0
        for _ in range(40):
            count += len(reply.read(1 << 15))
            time.sleep(0.1)
        assert count + len(reply.read()) == LARGE


def test_a_stalled_reader_is_dropped(start):
    with start(body_timeout=2) as server, stalled_reader(server, bytes(LARGE)) as upload:
        server.wait_until_idle()
        assert len(upload.read_to_end()) < LARGE


@pytest.mark.parametrize("sent", [b"", b"POST /v1/transform HTTP/1.1\r\nHost"])
def test_a_connection_that_never_finishes_its_head_is_dropped(sent):
    with (
        serving(body_timeout=0.5) as server,
        socket.create_connection(("127.0.0.1", server.port), PATIENCE) as peer,
    ):
        peer.sendall(sent)
        assert peer.recv(1) == b""


def test_a_refused_client_that_neither_sends_nor_leaves_is_dropped():
    with (
        serving(body_timeout=1) as server,
        Upload(server.port, "dst_dtype=nonsense", MB, "Connection: close") as upload,
    ):
        assert upload.refusal() == (422, "unknown_dtype")
        wait_until(lambda: not server.connections)


def test_a_connection_may_rest_between_requests_for_longer_than_it_may_stall():
    with serving(body_timeout=1) as server, Upload(server.port, copy_of(0), 0) as upload:
        assert upload.reply().read() == b""
        time.sleep(1.6)
        upload.send(head(copy_of(3), 3) + b"abc")
        assert upload.reply().read() == b"abc"


def test_an_endless_head_is_refused(server):
    with socket.create_connection(("127.0.0.1", server.port), PATIENCE) as peer:
        peer.sendall(b"GET /healthz HTTP/1.1\r\nFiller: ".ljust(2**16 + 1, b"x"))
        assert peer.recv(12) == b"HTTP/1.1 400"


@pytest.mark.parametrize("stage", ["head", "upload", "convert", "reply"])
def test_a_disconnect_frees_the_reservation_quietly(start, stage, monkeypatch, caplog):
    entered, release, execute = threading.Event(), threading.Event(), Executable.run

    def held(*arguments, **options):
        entered.set()
        release.wait(PATIENCE if stage == "convert" else 0)
        return execute(*arguments, **options)

    monkeypatch.setattr(Executable, "run", held)
    caplog.set_level(logging.INFO, "tilecast")
    with start() as server:
        with Upload(server.port, copy_of(LARGE), LARGE) as upload:
            upload.send(bytes({"head": 0, "upload": 3 * MB}.get(stage, LARGE)))
            if stage == "convert":
                assert entered.wait(PATIENCE)
            elif stage == "reply":
                upload.socket.recv(1000)
        release.set()
        wait_until(lambda: "request" in caplog.messages)
        assert server.service.budget.reserved == 0
    assert all(record.levelno == logging.INFO for record in caplog.records)


def test_a_reused_buffer_shows_nothing_of_its_last_user(start, backend):
    """The result is mostly padding, and lands in a block that was full of ones."""
    x = np.full((2, 1, 256, 256), 7, np.uint8)
    expected = np.pad(x.reshape(-1, 1), ((0, 0), (0, 31))).tobytes()
    query = {"src_format": "NCHW", "dst_format": "NC1HWC0", "src_shape": "2,1,256,256"}
    with start() as server:
        copy(server, b"\xff" * len(expected))
        server.wait_until_idle()
        pooled = server.metric("pooled_bytes")
        reply = server.transform(x.tobytes(), src_dtype="uint8", backend=backend, **query)
        assert reply.content == expected
        short = server.transform(iter([b"abc"]), src_dtype="uint8", src_shape=len(expected))
        problem(short, 422, "size_mismatch")
        server.wait_until_idle()
        assert server.metric("pooled_bytes") == pooled == 2 * len(expected)  # None was new.


def test_a_buffer_is_not_reused_while_a_slow_reader_is_still_on_it(start):
    size = 8 * MB
    with start() as server, stalled_reader(server, b"a" * size) as upload:
        reply = upload.reply()
        for _ in range(16):
            assert copy(server, b"b" * size).status_code == 200
            assert reply.read(size // 16) == b"a" * (size // 16)
        assert server.metric("pooled_bytes") > 0


@pytest.mark.parametrize("ending", ["half-close", "bad request"])
def test_nor_when_its_connection_is_closing_with_bytes_unsent(ending):
    with serving() as server, stalled_reader(server, b"a" * LARGE) as upload:
        assert server.get("/healthz").status_code == 200
        if ending == "half-close":
            upload.socket.shutdown(socket.SHUT_WR)
        else:
            upload.send(b"\0 not http\r\n")
        received = b""
        for _ in range(4):
            assert copy(server, b"\xff" * LARGE).status_code == 200
            received += upload.socket.recv(MB, socket.MSG_WAITALL)
        assert set((received + upload.read_to_end()).partition(b"\r\n\r\n")[2]) == set(b"a")
        server.wait_until_idle()


def test_a_client_that_pipelines_and_never_reads_is_dropped():
    with serving(body_timeout=1) as server:
        query = "src_dtype=uint8&dst_dtype=int64&src_shape=25000"
        with Upload(server.port, query, 25_000) as upload:
            try:
                upload.send(bytes(25_000) + (head(query, 25_000) + bytes(25_000)) * 2000)
            except ConnectionError:
                server.wait_until_idle()
            else:
                pytest.fail("the server took requests without limit")


def test_a_client_that_pipelines_without_end_is_dropped(server, caplog):
    with socket.create_connection(("127.0.0.1", server.port), PATIENCE) as peer:
        answers = b""
        with contextlib.suppress(ConnectionError):
            peer.sendall(b"GET /healthz HTTP/1.1\r\nHost: test\r\n\r\n" * 5000)
            while part := peer.recv(MB):
                answers += part
    assert answers.count(b"HTTP/1.1 200") < 5000
    assert server.get("/healthz").status_code == 200
    assert not [record for record in caplog.records if record.exc_info]


@pytest.mark.parametrize("sent", [b"\x16\x03\x01 a TLS hello", b"CONNECT test:80 HTTP/1.1\r\n\r\n"])
def test_what_is_not_a_request_for_us_is_a_400(server, sent):
    with socket.create_connection(("127.0.0.1", server.port), PATIENCE) as peer:
        peer.sendall(sent)
        assert peer.recv(12) == b"HTTP/1.1 400"
