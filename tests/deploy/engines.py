"""Two ways to build and run an image: Docker, and buildah for a machine with no engine."""

import contextlib
import json
import os
import shutil
import signal
import socket
import ssl
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

ROOT = Path(__file__).parents[2]


def output(*command, **options):
    """The output of a command that must succeed."""
    result = subprocess.run(command, capture_output=True, text=True, **options)
    if result.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{result.stdout}{result.stderr}")
    return result.stdout.strip()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Docker:
    name = "Docker"

    def __init__(self, cleanup):
        self._cleanup = cleanup
        self._container = None

    def build(self, target):
        """No target builds the default one."""
        image = f"tilecast-test:{uuid.uuid4().hex}"
        output("docker", "build", "-t", image, *(["--target", target] if target else []), ROOT)
        self._cleanup.callback(output, "docker", "rmi", "--force", image)
        return image

    def health_check(self, image):
        (described,) = json.loads(output("docker", "image", "inspect", image))
        return described["Config"]["Healthcheck"]["Test"][1:]

    def serve(self, image, port, log):
        self._container = f"tilecast-test-{uuid.uuid4().hex}"
        self._cleanup.callback(
            subprocess.run, ["docker", "rm", "--force", self._container], capture_output=True
        )
        confined = ["--read-only", "--tmpfs=/tmp", "--cap-drop=ALL"]
        names = [f"--name={self._container}", f"--publish=127.0.0.1:{port}:8000"]
        return subprocess.Popen(["docker", "run", "--rm", *confined, *names, image], stderr=log)

    def beside_server(self, *command):
        return output("docker", "exec", self._container, *command)

    def terminate(self, process):
        process.terminate()  # The client passes the signal on.


class Buildah:
    """Needs root. Containers are chroots that share this machine's network."""

    name = "buildah"

    def __init__(self, cleanup):
        self._folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        self._command = ["buildah", "--storage-driver=vfs"]
        self._command += [f"--root={self._folder}/images", f"--runroot={self._folder}/run"]
        self._base = self._make_base()
        self._run = []

    def _buildah(self, *arguments):
        return output(*self._command, *arguments)

    def _make_base(self):
        """Debian 12 with Python 3.11, as the real base is, but from no image registry."""
        container = self._buildah("from", "scratch")
        root = Path(self._buildah("mount", container))
        packages = "--include=python3-venv,ca-certificates"
        output("debootstrap", "--variant=minbase", packages, "bookworm", root)
        shutil.rmtree(root / "var/cache/apt")
        # pip must trust what this machine trusts, as behind a proxy.
        if trusted := ssl.get_default_verify_paths().cafile:
            shutil.copyfile(trusted, root / "etc/ssl/certs/ca-certificates.crt")
        self._buildah("config", "--env=PATH=/usr/sbin:/usr/bin:/sbin:/bin", container)
        return self._buildah("commit", "--quiet", "--rm", "--format=docker", container)

    def build(self, target):
        image = f"tilecast-{target or 'default'}"
        options = ["--isolation=chroot", "--format=docker", f"--build-arg=BASE={self._base}"]
        self._buildah(
            "bud", *options, "-t", image, *([f"--target={target}"] if target else []), ROOT
        )
        return image

    def _config(self, image):
        return json.loads(self._buildah("inspect", "--type=image", image))["Docker"]["config"]

    def health_check(self, image):
        return self._config(image)["Healthcheck"]["Test"][1:]

    def serve(self, image, port, log):
        container, config = self._buildah("from", "--pull-never", image), self._config(image)
        self._run = [*self._command, "run", "--isolation=chroot", "--env=TILECAST_HOST=127.0.0.1"]
        self._run += [f"--env=TILECAST_PORT={port}", container, "--"]
        # buildah has no read-only root, so every folder that all may write is closed but /tmp.
        as_root = [*self._command, "run", "--isolation=chroot", "--user=0", container, "--"]
        open_folders = ["/", "-xdev", "-type", "d", "-perm", "-o+w", "!", "-path", "/tmp"]
        output(*as_root, "find", *open_folders, "-exec", "chmod", "o-w", "{}", "+")
        return subprocess.Popen([*self._run, *config["Entrypoint"], *config["Cmd"]], stderr=log)

    def beside_server(self, *command):
        return output(*self._run, *command)

    def terminate(self, process):
        """buildah would answer a signal by killing the server, so it goes to the server itself."""
        pid = process.pid
        while children := _children(pid):
            pid = children[0]
        os.kill(pid, signal.SIGTERM)


def _children(pid):
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            if int(stat.read_text().rpartition(")")[2].split()[1]) == pid:
                found.append(int(stat.parent.name))
    return found


def choose_engine(cleanup):
    if (
        shutil.which("docker")
        and not subprocess.run(["docker", "info"], capture_output=True).returncode
    ):
        return Docker(cleanup)
    if shutil.which("buildah") and shutil.which("debootstrap") and os.geteuid() == 0:
        return Buildah(cleanup)
    sys.exit("This needs a Docker engine, or else root with buildah and debootstrap.")
