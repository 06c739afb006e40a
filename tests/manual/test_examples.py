"""The pages' examples run in order, in an empty folder, and print what the pages show."""

import doctest
import json
import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open

from tests.files.samples import dump_bytes, dumped
from tests.http.servers import serving
from tests.support.layouts import layout

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
EXCHANGE = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
LOOSELY = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


@pytest.fixture(scope="module")
def server():
    with serving() as running:
        yield running


@pytest.fixture
def blocks(server, tmp_path, monkeypatch):
    """A page's code blocks, addressed to the test's own server."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def read(page, *kinds):
        text = (ROOT / page).read_text("utf-8").replace(":8000", f":{server.port}")
        found = [block for block in BLOCK.findall(text) if block[0] in kinds]
        assert found
        return found

    return read


def shell(command):
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.run(command, shell=True, timeout=120, **output).stdout


def follow(blocks, page):
    names = {}  # A page's later examples may use what its earlier ones made.
    for kind, text in blocks(page, "pycon", "console", "toml"):
        if kind == "toml":
            Path("rules.toml").write_text(text)
        elif kind == "pycon":
            examples = doctest.DocTestParser().get_doctest(text, names, page, page, 0)
            assert not doctest.DocTestRunner().run(examples, clear_globs=False).failed
            names = examples.globs
        else:
            assert text.startswith("$ ")
            for command, shown in EXCHANGE.findall(text):
                printed = shell(command)
                assert doctest.OutputChecker().check_output(shown, printed, LOOSELY), printed


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        *(f"docs/{name}.md" for name in ("http", "errors", "graphengine", "scales")),
        *(
            f"docs/{name}.md"
            for name in (
                "quantization",
                "quantized-checkpoints",
                "internals/request",
                "internals/cuda",
            )
        ),
    ],
)
def test_a_page(blocks, page):
    follow(blocks, page)


def test_the_readmes_first_commands(blocks):
    (_, make), (_, curl) = blocks("README.md", "sh")
    assert shell(curl) == "rRgGbB"
    serve, test = (shell(f"cd '{ROOT}' && MAKEFLAGS=n {line}") for line in make.splitlines())
    assert "bin/tilecast serve" in serve and "-m pytest" in test


def write_the_dump():
    values = np.sin(np.arange(400.0)).astype("float16").reshape(1, 20, 4, 5)
    values[0, 17, 2, 3] = 0.5
    output = dumped(layout("NC1HWC0").pack(values), "NC1HWC0", values.shape)
    Path("Conv2D.conv1.2.9.1700").write_bytes(dump_bytes([output]))
    return values


def test_the_walk_through_of_files(blocks):
    values = write_the_dump()
    follow(blocks, "docs/files.md")
    assert np.array_equal(np.load("actual.npy"), values)


def test_the_walk_through_of_compare(blocks):
    write_the_dump()
    follow(blocks, "docs/compare.md")


def test_the_walk_through_of_checkpoints(blocks):
    follow(blocks, "docs/checkpoints.md")
    ((_, shown),) = blocks("docs/checkpoints.md", "json")
    entry = json.loads(safe_open("packed.safetensors", "np").metadata()["tilecast"])
    del entry["tensors"]["fc.weight"]
    assert entry == json.loads(shown)


@pytest.mark.extended
def test_the_triton_example(blocks):
    pytest.importorskip("tritonclient.http")
    ((_, script),) = blocks("docs/http.md", "python")
    assert subprocess.run([sys.executable, "-c", script], timeout=120).returncode == 0
