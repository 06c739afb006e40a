"""An input that is cut short, rewritten or replaced during a command gives an error, no output."""

import os
import time
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

SIZE = 1 << 16


def truncate(path):
    os.truncate(path, 200)


def rewrite(path):
    """As `cp -p` and `rsync --inplace` do, which leave the size and the time as they were."""
    before = path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:  # The clock of files ticks coarsely.
        with path.open("r+b") as file:
            file.seek(-SIZE, os.SEEK_END)
            file.write(bytes(SIZE))
        time.sleep(0.001)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def replace(path):
    Path("new").write_bytes(path.read_bytes()[:-SIZE] + bytes(SIZE))
    Path("new").replace(path)


@pytest.mark.parametrize("change", [truncate, rewrite, replace, Path.unlink])
@pytest.mark.parametrize(
    "line",
    [
        "convert in.safetensors out.safetensors --dst-dtype float16",
        "pack in.safetensors out.safetensors --dst-dtype float16",
        "unpack in.safetensors out.safetensors",
        "compare in.safetensors golden.safetensors --tensor b",
    ],
)
def test_an_input_that_changes_after_its_header_is_read(tilecast, monkeypatch, line, change):
    from tilecast._formats import safetensors

    ones = np.ones((SIZE // 16, 16), np.float32)
    save_file({"a": ones, "b": ones}, "golden.safetensors")
    tilecast("pack golden.safetensors in.safetensors --src-format ND --dst-format FRACTAL_NZ")
    if not line.startswith("unpack"):
        save_file({"a": ones, "b": ones}, "in.safetensors")
    check_size, pending = safetensors.check_size, [change]

    def check_and_change(*arguments):
        check_size(*arguments)
        if pending:
            pending.pop()(Path("in.safetensors"))

    monkeypatch.setattr(safetensors, "check_size", check_and_change)
    assert tilecast.refusal(line, "io_error")["path"] == "in.safetensors"
    assert {path.name for path in Path().iterdir()} <= {"in.safetensors", "golden.safetensors"}


@pytest.mark.parametrize("change", [truncate, rewrite, replace])
@pytest.mark.parametrize("command", ["convert", "pack"])
def test_an_input_that_changes_between_two_tensors(tilecast, monkeypatch, command, change):
    from tilecast._files import stream

    save_file({name: np.ones(SIZE, np.float32) for name in "ab"}, "in.safetensors")
    chunks = stream.chunks

    def changing(*arguments, **options):
        rest = chunks(*arguments, **options)
        yield next(rest)
        change(Path("in.safetensors"))
        yield from rest

    monkeypatch.setattr(stream, "chunks", changing)
    line = f"{command} in.safetensors out.safetensors --dst-dtype float16"
    assert "changed while" in tilecast.refusal(line, "io_error")["detail"]
    assert list(Path().iterdir()) == [Path("in.safetensors")]
