"""Triton's system shared-memory extension, on memory that each test makes and removes."""

import contextlib
import mmap
import os
import subprocess
import sys
import uuid
from pathlib import Path

import numpy as np
import pytest

from tests.http.servers import PATIENCE, problem, serving
from tilecast._executable import Executable
from tilecast._executor import guarded, regions

pytestmark = pytest.mark.skipif(not guarded.SUPPORTED, reason="needs Linux")
INFER = "/v2/models/transform/infer"
SHARED = "/v2/systemsharedmemory"
X = np.arange(24, dtype=np.float32).reshape(1, 2, 3, 4)
EXPECTED = X.transpose(0, 2, 3, 1).astype(np.float16).tobytes()
POISON = b"\xa5"


@pytest.fixture(scope="module")
def sharing():
    with serving(shared_memory=True) as server:
        yield server


@pytest.fixture
def memory(sharing):
    """A file of shared memory that begins with X, registered as `all`."""
    path = Path("/dev/shm") / f"tilecast-test-{uuid.uuid4().hex}"
    path.write_bytes(X.tobytes().ljust(2 * mmap.PAGESIZE, POISON))
    assert register(sharing, "all", f"/{path.name}", 2 * mmap.PAGESIZE).status_code == 200
    yield path
    sharing.http.post(f"{SHARED}/unregister")
    path.unlink(missing_ok=True)


def register(server, name, key, nbytes, offset=0, **options):
    document = {"key": key, "offset": offset, "byte_size": nbytes}
    return server.http.post(f"{SHARED}/region/{name}/register", json=document, **options)


def at(offset, nbytes, region="all"):
    return {
        "shared_memory_region": region,
        "shared_memory_offset": offset,
        "shared_memory_byte_size": nbytes,
    }


def infer(server, source=None, target=None, shape=X.shape, **parameters):
    tensor = {"name": "x", "datatype": "FP32", "shape": shape}
    request = {
        "parameters": {
            "src_format": "NCHW",
            "dst_format": "NHWC",
            "dst_dtype": "f16",
            **parameters,
        },
        "inputs": [{**tensor, "parameters": source or at(0, 96)}],
        "outputs": [{"name": "x", "parameters": at(96, 48) if target is None else target}],
    }
    return server.http.post(INFER, json=request)


@pytest.mark.parametrize("offset", [96, 97, mmap.PAGESIZE - 10])
def test_only_the_results_own_bytes_are_written(sharing, memory, offset):
    before = memory.read_bytes()
    (output,) = infer(sharing, target=at(offset, 100)).json()["outputs"]
    assert (output["shape"], output["parameters"]["shared_memory_byte_size"]) == ([1, 3, 4, 2], 48)
    assert "data" not in output
    assert memory.read_bytes() == before[:offset] + EXPECTED + before[offset + 48 :]


def test_a_region_may_start_anywhere_and_mix_with_the_body(sharing, memory):
    memory.write_bytes((POISON * 4099 + X.tobytes()).ljust(2 * mmap.PAGESIZE, POISON))
    register(sharing, "part", memory.name, 100, offset=4097)
    (output,) = infer(sharing, at(2, 96, "part"), {}).json()["outputs"]
    assert np.float16(output["data"]).tobytes() == EXPECTED


@pytest.mark.parametrize(
    ("source", "target", "code"),
    [
        (at(0, 95), at(96, 48), "size_mismatch"),
        (at(0, 96), at(96, 47), "size_mismatch"),
        (at(0, 96), at(95, 48), "invalid_request"),
        (at(48, 96), at(1, 48), "invalid_request"),
        (at(0, 96), at(0, 48, "alias"), "invalid_request"),
        (at(0, 96), at(2 * mmap.PAGESIZE - 47, 48), "invalid_request"),
        (at(2 * mmap.PAGESIZE - 95, 96), at(0, 48), "invalid_request"),
        (at(0, 96), at(-48, 48), "invalid_request"),
        (at(0, 96, "al"), at(96, 48), "invalid_request"),
        ({"shared_memory_region": "all"}, at(96, 48), "invalid_request"),
    ],
)
def test_a_bad_place_is_refused_and_nothing_is_written(sharing, memory, source, target, code):
    register(sharing, "alias", memory.name, 100, offset=90)
    before = memory.read_bytes()
    problem(infer(sharing, source, target), 422, code)
    assert memory.read_bytes() == before


CHANGES = {
    "shrunk": lambda server, path: os.truncate(path, 100),
    "unlinked": lambda server, path: path.unlink(),
    "registered": lambda server, path: server.service.regions.unregister("all"),
}


@pytest.mark.parametrize("during", [False, True])
@pytest.mark.parametrize("change", CHANGES)
def test_a_region_that_has_changed_is_an_error(sharing, memory, monkeypatch, change, during):
    run = Executable.run

    def run_and_change(*arguments, **options):
        outcome = run(*arguments, **options)
        CHANGES[change](sharing, memory)
        return outcome

    if during:
        monkeypatch.setattr(Executable, "run", run_and_change)
    else:
        CHANGES[change](sharing, memory)
    assert change in problem(infer(sharing), 422, "invalid_request")["detail"]


@pytest.mark.parametrize("backend", ["numpy", "llvm"])
def test_pages_that_vanish_under_a_kernel_do_not_end_the_server(
    sharing, memory, monkeypatch, backend
):
    nbytes, run = 4 << 20, Executable.run
    os.truncate(memory, 2 * nbytes)
    register(sharing, "large", memory.name, 2 * nbytes)

    def run_on_nothing(*arguments, **options):
        os.truncate(memory, 0)
        outcome = run(*arguments, **options)
        os.truncate(memory, 2 * nbytes)
        return outcome

    monkeypatch.setattr(Executable, "run", run_on_nothing)
    places = at(0, nbytes, "large"), at(nbytes, nbytes, "large")
    reply = infer(sharing, *places, shape=(1, 16, 256, 256), backend=backend)
    assert "lost pages" in problem(reply, 422, "invalid_request")["detail"]
    monkeypatch.undo()
    assert infer(sharing).status_code == 200


def test_regions_are_listed_limited_and_forgotten(sharing, memory, monkeypatch):
    status = {"name": "all", "key": f"/{memory.name}", "offset": 0, "byte_size": 2 * mmap.PAGESIZE}
    assert sharing.get(f"{SHARED}/status").json() == [status]
    assert sharing.get(f"{SHARED}/region/all/status").json() == [status]
    problem(register(sharing, "all", memory.name, 8), 422, "invalid_request")
    problem(register(sharing, "long", memory.name, 3 * mmap.PAGESIZE), 422, "invalid_request")
    monkeypatch.setattr(regions, "MAX_REGIONS", 1)
    problem(register(sharing, "second", memory.name, 8), 413, "too_large")
    assert sharing.http.post(f"{SHARED}/region/all/unregister").status_code == 200
    assert sharing.get(f"{SHARED}/status").json() == []


def test_a_key_is_never_a_path(sharing, memory, tmp_path):
    file, link = tmp_path / "file", memory.with_suffix(".link")
    file.write_bytes(bytes(8))
    link.symlink_to(file)
    with contextlib.ExitStack() as stack:
        stack.callback(link.unlink)
        for key in (str(file), f"../..{file}", str(memory), link.name, "/", "..", "a\0b"):
            refusal = problem(register(sharing, "x", key, 8), 422, "invalid_request")
            assert refusal["parameter"] == "key"


def test_another_sites_page_cannot_register(sharing, memory):
    reply = register(sharing, "x", memory.name, 8, headers={"Sec-Fetch-Site": "cross-site"})
    problem(reply, 422, "invalid_request")


def test_it_is_off_unless_asked_for_and_needs_the_key(server, sharing, memory):
    for reply in (register(server, "all", memory.name, 8), infer(server)):
        assert "--shared-memory" in problem(reply, 404, "not_found")["hint"]
    assert "system_shared_memory" not in server.get("/v2").json()["extensions"]
    assert "system_shared_memory" in sharing.get("/v2").json()["extensions"]
    with serving(shared_memory=True, api_key="secret") as locked:
        problem(register(locked, "all", memory.name, 8), 401, "unauthorized")


@pytest.mark.extended
def test_the_example_runs_through_tritonclient(sharing):
    pytest.importorskip("tritonclient.http")
    example = Path(__file__).parents[2] / "examples" / "shared_memory.py"
    command = [sys.executable, example, f"127.0.0.1:{sharing.port}"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 0 and "equals NumPy's" in done.stdout, done.stderr
