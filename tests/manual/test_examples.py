"""The pages' examples run in order, in an empty folder, and print what the pages show."""

import doctest
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from importlib.util import find_spec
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
SAVED_AS = {"toml": "rules.toml", "js": "client.mjs"}
LOOSELY = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


@pytest.fixture(scope="module")
def server():
    with serving() as running:
        yield running


@pytest.fixture
def blocks(server, tmp_path, monkeypatch):
    """A page's code blocks, addressed to the test's own server."""
    (tmp_path / "tests").symlink_to(ROOT / "tests")  # The README's folder lies in the checkout.
    (tmp_path / "scratch").mkdir()
    monkeypatch.chdir(tmp_path / "scratch")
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
    names = {}  # A page is one Python session.
    for kind, text in blocks(page, "pycon", "console", *SAVED_AS):
        if kind in SAVED_AS:
            Path(SAVED_AS[kind]).write_text(text)
        elif kind == "pycon":
            examples = doctest.DocTestParser().get_doctest(text, names, page, page, 0)
            runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
            assert not runner.run(examples, clear_globs=False).failed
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
        "docs/http.md",
        "docs/errors.md",
        "docs/graphengine.md",
        "docs/scales.md",
        "docs/quantization.md",
        "docs/internals/request.md",
        "docs/internals/llvm.md",
        "docs/internals/cuda.md",
    ],
)
def test_a_page(blocks, page):
    follow(blocks, page)


@pytest.mark.parametrize("name", sorted(page.name for page in ROOT.glob("docs/guides/*.md")))
def test_a_walk_through(blocks, name):
    if name == "another-language.md" and not shutil.which("node"):
        pytest.skip("needs Node.js")
    follow(blocks, f"docs/guides/{name}")


@pytest.mark.extended
def test_quantising_a_real_model(blocks):
    if not all(map(find_spec, ("transformers", "compressed_tensors"))):  # Slow to import.
        pytest.skip("needs transformers and compressed-tensors")
    (_, commands), (_, script) = blocks("docs/guides/quantise-a-model.md", "sh", "python")
    _pip_install, download, quantize = commands.splitlines()
    downloaded = shell(download)
    if not Path("smol/model.safetensors").exists():
        assert "Usage:" not in downloaded
        pytest.skip(f"needs Hugging Face: {downloaded[-200:]}")
    assert "Quantised 210 weights" in shell(quantize)
    Path("write.py").write_text(script)
    assert "five, six" in shell("python write.py")


def test_the_readmes_first_commands(blocks):
    (_, make), (_, curl), _set_up = blocks("README.md", "sh")
    assert shell(curl) == "rRgGbB"
    serve, test = (shell(f"cd '{ROOT}' && MAKEFLAGS=n {line}") for line in make.splitlines())
    assert "bin/tilecast serve" in serve and "-m pytest" in test


def write_the_dump():
    values = np.sin(np.arange(400.0)).astype("float16").reshape(1, 20, 4, 5)
    values[0, 17, 2, 3] = 0.5
    output = dumped(layout("NC1HWC0").pack(values), "NC1HWC0", values.shape)
    Path("Conv2D.conv1.2.9.1700").write_bytes(dump_bytes([output]))
    return values


def test_the_page_of_files(blocks):
    values = write_the_dump()
    follow(blocks, "docs/files.md")
    assert np.array_equal(np.load("actual.npy"), values)


def test_the_page_of_compare(blocks):
    write_the_dump()
    follow(blocks, "docs/compare.md")


def test_the_page_of_checkpoints(blocks):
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
