"""`--ray`. No cluster is ever started outside a network namespace of its own."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import pytest

from tests.files.samples import contents, normal, write_shards

FLAGS = "--src-format ND --dst-format FRACTAL_NZ --dst-dtype bfloat16"
SHARDS = [{f"{n}.{m}": normal(300, 200, seed=2 * n + m) for m in range(2)} for n in range(4)]
# With a process namespace too, no process of Ray's outlives the test.
ISOLATED = ["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]
SETUP = 'ip link set lo up && mkdir read-only && mount -t tmpfs -o ro none read-only && "$@"'


@pytest.mark.extended
def test_two_nodes_give_a_local_runs_bytes_though_a_worker_dies(tilecast):
    if not (importlib.util.find_spec("ray") and shutil.which("unshare") and shutil.which("ip")):
        pytest.skip("needs ray, unshare and ip")
    if subprocess.run([*ISOLATED, "true"]).returncode:
        pytest.skip("this system allows no namespaces")
    write_shards(Path("in"), SHARDS)
    tilecast(f"pack in local {FLAGS}")
    siblings = [{f"{name}_proj.weight": normal(8, 32, seed=ord(name))} for name in "qk"]
    write_shards(Path("model"), siblings)
    tilecast("quantize model local-nvfp4 --scheme nvfp4")
    with tempfile.TemporaryDirectory() as short_path:  # For Ray's sockets and its token.
        environment = {
            **os.environ,
            "HOME": short_path,
            "PYTHONPATH": os.pathsep.join(sys.path),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_TMPDIR": short_path,
        }
        scenario = [sys.executable, "-m", "tests.commands.ray_scenario", *FLAGS.split()]
        command = [*ISOLATED, "sh", "-c", SETUP, "sh", *scenario]
        subprocess.run(command, env=environment, check=True, timeout=240)
    first, rerun, refusal = json.loads(Path("reports.json").read_text())
    assert contents(Path("out")) == contents(Path("local"))
    assert contents(Path("nvfp4")) == contents(Path("local-nvfp4"))
    attempts = Path("nodes").read_text().split()
    assert (len(attempts), len(set(attempts))) == (len(SHARDS) + 1, 2)
    assert [shard["written"] for shard in first["shards"]] == [True] * 4
    assert [shard["written"] for shard in rerun["shards"]] == [False] * 4
    assert refusal["code"] == "io_error" and "Every node" in refusal["hint"]


def test_without_ray_the_extra_is_named(tilecast, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    write_shards(Path("in"), SHARDS[:1])
    problem = tilecast.refusal(f"pack in out {FLAGS} --ray auto", "backend_unavailable")
    assert "tilecast[ray]" in problem["hint"]
    assert not Path("out").exists()


def test_a_task_that_always_runs_out_of_memory_is_given_up(tilecast, monkeypatch):
    """Ray itself retries such a task for ever, unless `max_retries` is 0."""
    ray, started = mock.MagicMock(), []
    ray.exceptions.RayError, ray.exceptions.RayTaskError = MemoryError, ZeroDivisionError
    ray.nodes.return_value = [{"Alive": True, "Resources": {"CPU": cores}} for cores in (0, 6, 10)]
    ray.remote()().remote = lambda *arguments: started.append(arguments) or len(started)
    ray.wait = lambda pending: (pending[-1:], pending[:-1])
    ray.get.side_effect = MemoryError("killed to free memory")
    monkeypatch.setitem(sys.modules, "ray", ray)
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    write_shards(Path("in"), SHARDS[:2])
    problem = tilecast.refusal(f"pack in out {FLAGS} --ray auto", "connection_failed")
    assert "killed to free memory" in problem["detail"] and len(started) == 2 + 3
    options = ray.remote.call_args.kwargs
    assert (options["max_retries"], options["num_cpus"]) == (0, 6)
