"""Real servers on free loopback ports, and a client that can misbehave on a bare socket."""

import contextlib
import http.client
import json
import os
import socket
import subprocess
import sys
import threading
import time

import httpx2
import pytest
import uvicorn

import tilecast
from tilecast._http.app import create_app
from tilecast._http.listening import listen
from tilecast._http.server import Server
from tilecast._http.settings import Settings

PATIENCE = 30  # Seconds; only a failing test waits this long.
COMMAND = [sys.executable, "-m", "tilecast"]


class Running:
    def __init__(self, port, service, client, connections):
        self.port, self.service, self.http, self.connections = port, service, client, connections
        self.url = f"http://127.0.0.1:{port}"

    def get(self, path, **params):
        return self.http.get(path, params=params or None)

    def transform(self, body, headers=None, **params):
        return self.http.post("/v1/transform", params=params, content=body, headers=headers)

    def metric(self, name, **labels):
        return self.service.metrics.registry.get_sample_value(f"tilecast_{name}", labels) or 0

    def wait_until_idle(self):
        wait_until(lambda: self.service.budget.reserved == 0)


@contextlib.contextmanager
def serving(*, plain=False, **settings):
    """`plain` runs the app under stock uvicorn, with h11 and asyncio, in place of our server."""
    settings = Settings(**{"shutdown_delay": 0, "shutdown_timeout": 10, **settings})
    if plain:
        app = create_app(settings)
        config = uvicorn.Config(
            app,
            http="h11",
            loop="asyncio",
            log_config=None,
            timeout_keep_alive=PATIENCE,  # The client lets go first, so the two cannot race.
            timeout_graceful_shutdown=settings.shutdown_timeout,
        )
        server, service = uvicorn.Server(config), app.state.service
    else:
        server = Server(settings)
        service = server.service
    listener = listen("127.0.0.1", 0)
    port = listener.getsockname()[1]
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    try:
        wait_until(lambda: server.started)
        address = f"http://127.0.0.1:{port}"
        with httpx2.Client(
            base_url=address, timeout=PATIENCE, trust_env=False, verify=False
        ) as client:
            yield Running(port, service, client, server.server_state.connections)
    finally:
        server.should_exit = True
        thread.join(PATIENCE)
        service.workers.shutdown()


@contextlib.contextmanager
def process(*flags, command=COMMAND, **variables):
    """The process, its log so far, and its port."""
    arguments = [*command, "serve", "--port", "0", *flags]
    env = {**os.environ, **variables}
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True, env=env) as server:
        try:
            log = [json.loads(server.stderr.readline())]
            while "url" not in log[-1]:
                log.append(json.loads(server.stderr.readline()))
            yield server, log, int(log[-1]["url"].removeprefix("http://127.0.0.1:"))
        finally:
            server.kill()


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.005)


def problem(reply, status, code):
    assert (reply.status_code, reply.headers["content-type"]) == (
        status,
        "application/problem+json",
    ), reply.content[:500]
    document = reply.json()
    assert (document["status"], document["code"]) == (status, code), document
    assert all(document[key] for key in ("type", "title", "detail", "component", "operation"))
    return document


def refusal(call, *arguments, **options):
    with pytest.raises(tilecast.TilecastError) as caught:
        call(*arguments, **options)
    return caught.value


class Upload:
    """A POST whose head has gone out, and whose body and reply move only when told to."""

    def __init__(self, port, query, length, *headers, path="/v1/transform"):
        self.socket = socket.socket()
        # Or the kernel would take a whole reply on a stalled reader's behalf.
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
        self.socket.settimeout(PATIENCE)
        self.socket.connect(("127.0.0.1", port))
        self.send(head(query, length, *headers, path=path))

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.socket.close()

    def send(self, data):
        self.socket.sendall(data)

    def reply(self):
        reply = http.client.HTTPResponse(self.socket)
        reply.begin()
        return reply

    def refusal(self):
        with self.reply() as reply:
            return reply.status, json.loads(reply.read())["code"]

    def read_to_end(self):
        data = bytearray()
        with contextlib.suppress(ConnectionError):
            while part := self.socket.recv(1 << 20):
                data += part
        return bytes(data)


def head(query, length, *headers, path="/v1/transform"):
    lines = [f"POST {path}?{query} HTTP/1.1", "Host: test", f"Content-Length: {length}"]
    return "\r\n".join([*lines, *headers, "", ""]).encode()


def copy_of(nbytes):
    """The query for a transfer that returns its body."""
    return f"src_dtype=uint8&src_shape={nbytes}&backend=numpy"
