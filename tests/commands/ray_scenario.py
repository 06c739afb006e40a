"""Pack and quantise on two local Ray nodes, and kill a worker in the middle of a shard.

Ray probes outside addresses as it starts, so this runs only where there is nothing but loopback.
test_ray.py starts it, in the folder that holds `in` and `model`.
It leaves what it saw in reports.json.
"""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

from tilecast._files import stream

PATIENCE = 90


def install_pause():
    """In each worker: the first to be inside a shard says so, and waits there to be killed."""
    import ray

    folder, chunks = Path(os.environ["SCENARIO_FOLDER"]), stream.chunks

    def pausing(*arguments):
        with (folder / "nodes").open("a") as nodes:
            nodes.write(f"{ray.get_runtime_context().get_node_id()}\n")
        for chunk in chunks(*arguments):
            yield chunk
            try:
                (folder / "victim").symlink_to(str(os.getpid()))
            except FileExistsError:
                continue
            time.sleep(PATIENCE)

    stream.chunks = pausing


# The command as it is, but that its workers call `install_pause` as they start.
WITH_PAUSE = """
import functools, ray
from tilecast._cli.main import main
hook = {"worker_process_setup_hook": "tests.commands.ray_scenario.install_pause"}
ray.init = functools.partial(ray.init, runtime_env=hook)
main()
"""


def run(flags):
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    assert os.environ["RAY_USAGE_STATS_ENABLED"] == "0"
    from ray.cluster_utils import Cluster

    os.environ["SCENARIO_FOLDER"] = str(Path.cwd())
    node = {"num_cpus": 1, "object_store_memory": 80 << 20}
    cluster = Cluster(initialize_head=True, head_node_args={**node, "include_dashboard": False})
    try:
        cluster.add_node(**node)
        pack = ["pack", "in", "out", *flags, "--ray", cluster.address, "--json"]
        with subprocess.Popen(
            [sys.executable, "-c", WITH_PAUSE, *pack], stdout=subprocess.PIPE
        ) as first:
            deadline = time.monotonic() + PATIENCE
            while not Path("victim").is_symlink():
                assert first.poll() is None and time.monotonic() < deadline
                time.sleep(0.05)
            os.kill(int(Path("victim").readlink().name), signal.SIGKILL)
            reports = [first.communicate(timeout=PATIENCE)[0]]
        command = [sys.executable, "-m", "tilecast"]
        reports.append(subprocess.check_output([*command, *pack], timeout=PATIENCE))
        quantize = ["quantize", "model", "nvfp4", "--scheme", "nvfp4", "--ray", cluster.address]
        subprocess.check_output([*command, *quantize], timeout=PATIENCE)
        pack[2] = "read-only"  # Which only a worker finds out.
        reports.append(
            subprocess.run([*command, *pack], stdout=subprocess.PIPE, timeout=PATIENCE).stdout
        )
    finally:
        cluster.shutdown()
    Path("reports.json").write_text(json.dumps([json.loads(report) for report in reports]))


if __name__ == "__main__":
    run(sys.argv[1:])
