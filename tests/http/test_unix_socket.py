"""`tilecast serve --uds`, and a client that reaches it."""

import json
import os
import socket
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

import tilecast
from tests.http.servers import PATIENCE
from tilecast._http.listening import listening
from tilecast._http.settings import read_settings


@pytest.fixture
def path():
    with tempfile.TemporaryDirectory() as folder:  # pytest's own can be too long for a socket.
        yield Path(folder, "a b.sock")


def refusal(path):
    with pytest.raises(tilecast.TilecastError) as caught, listening(read_settings(uds=str(path))):
        pass
    assert caught.value.code == "io_error"
    return caught.value


def test_a_server_replaces_a_stale_socket_converts_and_cleans_up(path):
    with socket.socket(socket.AF_UNIX) as crashed:
        crashed.bind(str(path))
    x = np.arange(1 << 20, dtype=np.float32).reshape(1024, 1024)
    command = [sys.executable, "-m", "tilecast", "serve", "--uds", path.name, "--backend", "numpy"]
    env = {**os.environ, "TILECAST_SHUTDOWN_DELAY": "0", "PYTHONPATH": os.pathsep.join(sys.path)}
    with subprocess.Popen(command, stderr=subprocess.PIPE, cwd=path.parent, env=env) as server:
        try:
            url = next(line["url"] for line in map(json.loads, server.stderr) if "url" in line)
            assert url == f"unix://{path.resolve()}"
            assert stat.S_IMODE(path.stat().st_mode) == 0o600
            client = tilecast.Client(url)
            np.testing.assert_array_equal(client.transform(x, "ab", "ba"), x.T)
            assert "another server" in refusal(path).detail
            client.close()
            assert client.supports("NCHW", "NHWC")
            server.terminate()
            assert server.wait(PATIENCE) == 0
        finally:
            server.kill()
        assert {json.loads(line)["level"] for line in server.stderr} == {"info"}
    assert not path.exists()
    with pytest.raises(tilecast.TilecastError, match="No such file"):
        client.transform(x)


def test_what_is_not_a_socket_is_never_removed(path):
    path.write_text("mine")
    link = path.with_name("link")
    link.symlink_to("nowhere")
    for taken in (path, link, path.parent):
        assert "not a socket" in refusal(taken).detail
    assert path.read_text() == "mine" and link.is_symlink()


def test_a_path_that_cannot_be_made(path):
    assert "folder" in refusal(path / "missing").hint
    assert "shorter" in refusal(path.with_name("x" * 120)).hint
    assert not list(path.parent.iterdir())


def test_the_mode(path):
    with listening(read_settings(uds=str(path), uds_mode="660")):
        assert stat.S_IMODE(path.stat().st_mode) == 0o660
    with pytest.raises(tilecast.TilecastError, match="--uds-mode"):
        read_settings(uds_mode="rw")


def test_a_server_that_stops_leaves_its_successors_socket(path):
    settings = read_settings(uds=str(path))
    first = listening(settings)
    first.__enter__()[0].close()  # As at the start of a shutdown.
    with listening(settings):
        first.__exit__(None, None, None)
        assert path.is_socket()
    assert not path.exists()
