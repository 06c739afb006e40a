"""`tilecast serve` and `tilecast doctor`, and the settings."""

import contextlib
import inspect
import json
import resource
import signal
import socket
import subprocess
import sys

import httpx2
import pytest
from typer.testing import CliRunner

from tests.http.servers import COMMAND, PATIENCE, Upload, copy_of, process, wait_until
from tilecast import TilecastError
from tilecast._cli import doctor, main
from tilecast._cli.serve import command_with_flags
from tilecast._http.settings import Settings, read_settings, usable_memory


def status(port, path):
    url = f"http://127.0.0.1:{port}{path}"
    return httpx2.get(url, timeout=PATIENCE, trust_env=False, verify=False).status_code


def test_sigterm_fails_readiness_finishes_work_and_gives_up_on_a_stall():
    with process(
        "--shutdown-delay", "6", "--body-timeout", "99", TILECAST_SHUTDOWN_TIMEOUT="1"
    ) as (server, log, port):
        assert sum("backend" in line for line in log) == 1
        with Upload(port, copy_of(6), 6) as working, Upload(port, copy_of(6), 6) as stalled:
            working.send(b"abc")
            assert status(port, "/readyz") == 200
            server.send_signal(signal.SIGTERM)
            wait_until(lambda: status(port, "/readyz") == 503)
            assert status(port, "/healthz") == 200
            working.send(b"def")
            assert working.reply().read() == b"abcdef"
            assert server.wait(PATIENCE) == 0  # Sooner than the stall's own timeout.
            assert stalled.read_to_end() == b""
        assert not any("traceback" in json.loads(line) for line in server.stderr)


def test_idle_connections_do_not_use_up_a_low_limit_on_files():
    limit = 64, resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    lowered = f"import resource; resource.setrlimit(resource.RLIMIT_NOFILE, {limit}); "
    command = [sys.executable, "-c", lowered + "import tilecast._cli.main as cli; cli.main()"]
    with contextlib.ExitStack() as stack:
        *_, port = stack.enter_context(process("--body-timeout", "99", command=command))
        for _ in range(100):
            stack.enter_context(Upload(port, copy_of(10**6), 10**6))
        assert status(port, "/healthz") == 200


def test_a_port_in_use_is_said_in_words():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        arguments = [*COMMAND, "serve", "--port", str(taken.getsockname()[1])]
        result = subprocess.run(arguments, capture_output=True, text=True, timeout=PATIENCE)
    assert result.returncode == 2
    assert "io_error: Cannot listen" in result.stderr and "Traceback" not in result.stderr


def test_a_flag_wins_over_its_variable(monkeypatch):
    monkeypatch.setenv("TILECAST_MEMORY_BUDGET", "2GiB")
    monkeypatch.setenv("TILECAST_PORT", "1")
    monkeypatch.setenv("TILECAST_BACKEND", "")
    settings = read_settings(port="2", host=None)
    assert (settings.memory_budget, settings.port, settings.backend) == (2**31, 2, "auto")
    assert settings.host == "127.0.0.1"


@pytest.mark.parametrize(
    ("name", "value"),
    [("memory_budget", "lots"), ("body_timeout", "0"), ("backend", "tpu"), ("api_key", " ")],
)
def test_a_bad_setting_is_named(name, value):
    with pytest.raises(TilecastError, match=f"TILECAST_{name.upper()}"):
        read_settings(**{name: value})


def test_every_setting_has_a_flag_that_shows_its_true_default():
    flags = dict(inspect.signature(command_with_flags()).parameters)
    assert set(flags) == set(Settings.model_fields)
    defaults = Settings()
    for name in set(Settings.model_fields) - {"memory_budget", "api_key", "uds"}:
        shown = flags[name].annotation.__metadata__[0].show_default
        assert getattr(Settings(**{name: shown}), name) == getattr(defaults, name)


@pytest.mark.parametrize(
    ("membership", "file"),
    [
        ("0::/", "memory.max"),
        ("0::/pod/app", "pod/memory.max"),
        ("4:memory:/docker/abc", "memory/memory.limit_in_bytes"),
    ],
)
def test_a_containers_limit_is_found(tmp_path, membership, file):
    (tmp_path / "membership").write_text(membership + "\n")
    for name, text in (("pod/app/memory.max", "max\n"), (file, "123456\n")):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert usable_memory(tmp_path, tmp_path / "membership") == 123456


def test_doctor_checks_each_backend_and_says_what_to_install():
    result = CliRunner().invoke(main.app, ["doctor", "--json"])
    found = {entry["name"]: entry for entry in json.loads(result.stdout)["backends"]}
    assert (result.exit_code, found["numpy"]["status"], found["llvm"]["status"]) == (0, "ok", "ok")
    assert {"driver", "CuPy", "NVRTC"} <= set(found["cuda"]["found"])
    assert "CPU features" in found["llvm"]["found"]
    assert found["cuda"]["status"] == "ok" or "cuda13" in found["cuda"]["remedy"]


def test_doctor_notices_wrong_bits(monkeypatch):
    real = doctor.transform
    monkeypatch.setattr(
        doctor, "transform", lambda x, **options: real(x + 0, **options)
    )  # -0 to 0.
    result = CliRunner().invoke(main.app, ["doctor"])
    assert result.exit_code == 1 and "numpy: failed" in result.stdout
