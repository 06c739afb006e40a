"""A wheel, and an install from git, each serve from outside the checkout."""

import shutil
import subprocess
import sys
import urllib.request
from pathlib import Path

import numpy as np
import pytest

from benchmarks.http_support import running

pytestmark = pytest.mark.extended
ROOT = Path(__file__).parents[2]


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture
def repository(tmp_path):
    """The tracked files as they are now, with nothing that an earlier build has left."""
    folder = tmp_path / "repository"
    for name in run("git", "ls-files", cwd=ROOT).splitlines():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name)
    run("git", "init", cwd=folder)
    run("git", "add", ".", cwd=folder)
    run("git", "-c", "user.name=test", "-c", "user.email=test", "commit", "-m", "all", cwd=folder)
    return folder


def names_under(*folders):
    paths = ((folder, path) for folder in folders for path in folder.rglob("*.*"))
    return {path.relative_to(folder) for folder, path in paths if path.suffix != ".pyc"}


def check_service(command, folder):
    x = np.random.default_rng(0).standard_normal((2, 16, 64, 64), np.float32)
    query = "src_format=NCHW&dst_format=NHWC&src_dtype=float32&src_shape=2,16,64,64&backend=llvm"
    fetch = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
    with running(command, cwd=folder) as server:
        url = f"http://127.0.0.1:{server.port}"
        with fetch(f"{url}/v1/transform?{query}", x.tobytes(), 60) as reply:
            assert reply.read() == x.transpose(0, 2, 3, 1).tobytes()
        for page in ("/", "/docs"):
            with fetch(url + page, timeout=60) as reply:
                assert b"<title>" in reply.read()


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_package_serves(source, repository, tmp_path):
    requirement, venv = f"git+{repository.as_uri()}", tmp_path / "venv"
    if source == "wheel":
        pytest.importorskip("build")
        run(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", repository)
        (requirement,) = tmp_path.glob("dist/*.whl")
    run(sys.executable, "-m", "venv", venv)
    run(venv / "bin/pip", "install", "--no-compile", "-c", ROOT / "constraints.txt", requirement)
    (installed,) = venv.glob("lib/*/site-packages")
    for root, package in (("service", "tilecast"), ("kernels", "tilecast_kernels")):
        assert names_under(installed / package) == names_under(repository / root / package)
    check_service([venv / "bin/tilecast", "serve", "--port=0"], tmp_path)
