"""Two published checkpoints, and the memory that a large one takes."""

import fnmatch
import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open

from tests.files.samples import with_header
from tests.support.layouts import layout
from tests.support.transfers import assert_same_bits

pytestmark = pytest.mark.extended
MB = 10**6


@pytest.fixture(autouse=True)
def no_large_leftovers(tmp_path):
    yield
    for path in tmp_path.rglob("*.safetensors"):
        path.unlink()


@pytest.mark.parametrize(
    ("model", "globs", "formats", "count"),
    [
        (
            "timm/resnet50.a1_in1k",
            ("*conv?.weight", "*.downsample.0.weight"),
            ("OIHW", "FRACTAL_Z"),
            53,
        ),
        ("openai-community/gpt2", ("h.*.c_*.weight", "w?e.weight"), ("ND", "FRACTAL_NZ"), 50),
    ],
)
def test_a_published_checkpoint_comes_back_identical(tilecast, model, globs, formats, count):
    hub = pytest.importorskip("huggingface_hub")
    try:
        original = hub.hf_hub_download(model, "model.safetensors")
    except OSError as error:
        pytest.skip(f"cannot download {model}: {error}")
    flags = "".join(f"--include '{glob}' " for glob in globs)
    flags += "--src-format {} --dst-format {}".format(*formats)
    report = tilecast(f"pack '{Path(original).parent}' packed {flags} --json").json
    assert report["converted"] == count
    tilecast("unpack packed back")
    paths = original, "packed/model.safetensors", "back/model.safetensors"
    before, packed, after = (safe_open(path, "numpy") for path in paths)
    assert (after.keys(), after.metadata()) == (before.keys(), before.metadata())
    for name in before.keys():  # noqa: SIM118
        values = before.get_tensor(name)
        chosen = any(fnmatch.fnmatch(name, glob) for glob in globs)
        expected = layout(formats[1]).pack(values) if chosen else values
        assert_same_bits(packed.get_tensor(name), expected, name)
        assert_same_bits(after.get_tensor(name), values, name)


def peak_private_memory(*arguments):
    peak = 0
    with subprocess.Popen([sys.executable, "-m", "tilecast", *arguments]) as process:
        while process.poll() is None:
            for line in Path(f"/proc/{process.pid}/status").read_text().splitlines():
                if line.startswith("RssAnon"):
                    peak = max(peak, int(line.split()[1]) * 1024)
            time.sleep(0.002)
    assert process.returncode == 0
    return peak


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    ("flags", "output"),
    [
        ("--dst-dtype float16", 50 * MB),
        ("--dst-dtype int4 --overflow error", 12.5 * MB),
        ("--dst-dtype float16 --backend numpy", 50 * MB),
    ],
)
def test_memory_follows_the_largest_tensor_and_not_the_checkpoint(tmp_path, flags, output):
    size, count = 100 * MB, 12
    entries = {
        str(n): {"dtype": "F32", "shape": [5000, 5000], "data_offsets": [n * size, (n + 1) * size]}
        for n in range(count)
    }
    source, packed, back = (str(tmp_path / f"{name}.safetensors") for name in "abc")
    with Path(source).open("wb") as file:
        text = json.dumps(entries).encode()
        file.write(with_header(text + b" " * (-len(text) % 8)))
        file.truncate(file.tell() + size * count)
    nz = ["--src-format", "ND", "--dst-format", "FRACTAL_NZ"]
    limit = size + output + 300 * MB
    assert output < peak_private_memory("pack", source, packed, *nz, *flags.split()) < limit
    assert size < peak_private_memory("unpack", packed, back) < limit
    assert not np.any(safe_open(back, "numpy").get_tensor("11"))
