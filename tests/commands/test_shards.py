"""Folders of shards: the index, the files beside them, reruns, kills and full disks."""

import errno
import json
import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.files.samples import INDEX, LFS_POINTER, contents, normal, read_safetensors, write_shards
from tests.support.layouts import layout
from tests.support.transfers import assert_same_bits
from tilecast._files import disk, stream

IN, OUT = Path("in"), Path("out")
PACK = "pack in out --include '*.weight' --src-format ND --dst-format NZ --dst-dtype float16"


def model(seed=0):
    layers = [
        {f"{n}.weight": normal(20, 40, seed=seed + n), f"{n}.bias": normal(20)} for n in range(2)
    ]
    return [*layers, {"norm": normal(20)}]


def written(tilecast, line=PACK):
    return [shard["written"] for shard in tilecast(f"{line} --json").json["shards"]]


def assert_packed(shards, dtype="float16"):
    index = json.loads((OUT / INDEX).read_text())
    total = 0
    for name, values in (item for tensors in shards for item in tensors.items()):
        expected = layout("FRACTAL_NZ").pack(values.astype(dtype)) if "weight" in name else values
        assert_same_bits(
            read_safetensors((OUT / index["weight_map"][name]).read_bytes())[0][name], expected
        )
        total += expected.nbytes
    assert index["metadata"] == {"total_size": total, "note": "kept"}


@pytest.fixture(params=["local", "network"])
def file_system(request, monkeypatch):
    """Shared storage often has neither nameless files nor extended attributes."""
    if request.param == "network":
        for name in ("O_TMPFILE", "getxattr", "setxattr"):
            monkeypatch.delattr(os, name, raising=False)


def test_a_folder_comes_out_as_a_folder(tilecast, file_system):
    names = write_shards(IN, model())
    (IN / INDEX).write_bytes(b"\xef\xbb\xbf" + (IN / INDEX).read_bytes().replace(b", ", b",\r\n"))
    for name in ("config.json", "pytorch_model.bin", ".gitattributes"):
        (IN / name).write_text("{}")
    Path("secret").write_text("key")
    (IN / "notes.txt").symlink_to("../secret")
    assert "Not copied: notes.txt, pytorch_model.bin" in tilecast(PACK).out
    assert_packed(model())
    assert set(contents(OUT)) == {*names, INDEX, "config.json"}
    assert len(tilecast("inspect out --json").json["tensors"]) == 5
    tilecast(f"unpack out/{INDEX} out/back")
    restored = read_safetensors((OUT / "back" / names[1]).read_bytes())[0]["1.weight"]
    assert_same_bits(restored, model()[1]["1.weight"].astype("float16").astype("float32"))


def test_a_hugging_face_cache_is_made_of_links(tilecast):
    write_shards(blobs := Path("models--a--b/blobs"), model())
    (blobs / "config.json").write_text("{}")
    (snapshot := Path("models--a--b/snapshots/123")).mkdir(parents=True)
    for number, path in enumerate(list(blobs.iterdir())):
        (snapshot / path.name).symlink_to(f"../../blobs/{number}")
        path.rename(blobs / str(number))
    IN.symlink_to(snapshot)
    tilecast(PACK)
    assert_packed(model())
    assert (OUT / "config.json").read_text() == "{}" and not (OUT / "config.json").is_symlink()


def test_a_rerun_does_only_what_has_changed(tilecast, file_system):
    names = write_shards(IN, model())
    assert written(tilecast) == [True] * 3
    stamps = {path: path.stat().st_mtime_ns for path in OUT.iterdir()}
    assert written(tilecast) == [False] * 3
    assert stamps == {path: path.stat().st_mtime_ns for path in OUT.iterdir()}
    (OUT / names[0]).unlink()
    (OUT / names[2]).write_bytes((OUT / names[2]).read_bytes()[:-1] + b"!")
    assert written(tilecast) == [True, False, True]
    assert_packed(model())
    assert written(tilecast, PACK.replace("float16", "float64")) == [True, True, False]
    assert_packed(model(), "float64")


def test_a_rerun_sees_other_weights_and_other_rounding(tilecast, file_system):
    """Neither shows in a header, a size or a modification time."""
    line = PACK.replace("float16", "int8")
    for seed in (0, 5):
        for name in write_shards(IN, model(seed)):
            os.utime(IN / name, (0, 0))
        assert written(tilecast, line)[:2] == [True, True]
    assert written(tilecast, f"{line} --rounding nearest") == [True, True, False]


def test_a_finished_shard_is_not_read_again(tilecast, monkeypatch):
    write_shards(IN, model())
    tilecast(PACK)
    if not hasattr(os, "listxattr") or not os.listxattr(next(OUT.glob("*.safetensors"))):
        pytest.skip("the file system has no extended attributes")
    monkeypatch.setattr(stream, "chunks", None)
    assert "Already done: 3 of 3 shards" in tilecast(PACK).out


def test_a_fault_in_the_last_shard_stops_the_first(tilecast):
    names = write_shards(IN, model())
    problem = tilecast.refusal(f"{PACK} --include norm --src-shape 20,40", "shape_mismatch")
    assert (problem["tensor"], problem["path"]) == ("norm", str(IN / names[2]))
    (IN / names[2]).write_bytes(LFS_POINTER)
    assert "Git LFS" in tilecast.refusal(PACK, "invalid_file")["detail"]
    (IN / names[2]).unlink()
    assert names[2] in tilecast.refusal(PACK, "io_error")["path"]
    assert not OUT.exists()


@pytest.mark.parametrize(
    "shard", ["../x", "a/../../x", "ABSOLUTE", "..\\x", "link", "blob", "sub/x", "a\0"]
)
def test_an_index_may_not_point_outside_its_folder(tilecast, shard):
    Path("x").write_bytes((IN / write_shards(IN, model())[0]).read_bytes())
    (IN / "link").symlink_to("../x")
    (IN / "sub").symlink_to("..")
    Path("blobs").mkdir()  # As in a Hugging Face cache, but IN is none of its snapshots.
    Path("blobs/x").hardlink_to("x")
    (IN / "blob").symlink_to("../blobs/x")
    shard = shard.replace("ABSOLUTE", str(Path("x").absolute()))
    (IN / INDEX).write_text(json.dumps({"weight_map": {"0.weight": shard}}))
    assert "outside" in tilecast.refusal(PACK, "invalid_file")["detail"]
    assert not OUT.exists()


def test_folders_that_are_no_checkpoint(tilecast):
    names = write_shards(IN, model())
    for text, words in (
        ("{", "not JSON"),
        ('{"weight_map": {"a": 1}}', "weight_map"),
        (json.dumps({"weight_map": {"gone": names[0]}}), "'gone'"),
    ):
        (IN / INDEX).write_text(text)
        assert words in tilecast.refusal(PACK, "invalid_file")["detail"]
    (IN / INDEX).unlink()
    assert "3 safetensors files but no" in tilecast.refusal(PACK, "invalid_file")["detail"]
    for name in names[1:]:
        (IN / name).unlink()
    assert written(tilecast) == [True]  # One file needs no index.


def test_what_out_already_holds(tilecast):
    write_shards(IN, model())
    (IN / "README.md").write_text("the model's")
    before = contents(IN)
    tilecast.refusal(PACK.replace("out", "in/../in"), "invalid_request")
    tilecast.refusal(PACK.replace("out", "in/README.md"), "io_error")
    assert contents(IN) == before
    OUT.mkdir()
    (OUT / "README.md").write_text("mine")
    (OUT / "model.safetensors").write_text("another model")
    assert "model.safetensors" in tilecast.refusal(PACK, "invalid_request")["detail"]
    (OUT / "model.safetensors").unlink()
    assert "README.md differs" in tilecast(PACK).err
    assert (OUT / "README.md").read_text() == "mine"


def test_a_full_disk_leaves_the_last_result_whole(tilecast, file_system):
    write_shards(IN, model())
    tilecast(PACK)
    before, limits = contents(OUT), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (8000, limits[1]))
    try:
        problem = tilecast.refusal(PACK.replace("float16", "float64"), "io_error")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert os.strerror(errno.EFBIG) in problem["detail"]
    assert contents(OUT) == before


def test_an_input_that_changes_meanwhile_is_noticed(tilecast, monkeypatch):
    names, replacing = write_shards(IN, model()), disk.replacing

    def touch_and_replace(*arguments):
        os.utime(IN / names[1], (0, 0))
        return replacing(*arguments)

    monkeypatch.setattr(disk, "replacing", touch_and_replace)
    assert "changed while" in tilecast.refusal(PACK, "io_error")["detail"]
    assert list(contents(OUT)) == names[:1]


KILLED_IN_THE_SECOND_SHARD = """
import os, signal, sys
from tilecast._cli.main import main
from tilecast._files import stream

if not sys.argv.pop(1):
    vars(os).pop("O_TMPFILE", None)
chunks = stream.chunks

def fatal(pieces, *others):
    for chunk in chunks(pieces, *others):
        yield chunk
        if pieces[0].source.name.startswith("1."):
            os.kill(os.getpid(), signal.SIGKILL)

stream.chunks = fatal
main()
"""


def test_a_kill_leaves_no_half_file_and_a_rerun_does_the_rest(tilecast, file_system):
    names = write_shards(IN, model())
    tilecast(PACK.replace("float16", "float64"))
    before, old = contents(IN), contents(OUT)
    nameless = "yes" * hasattr(os, "O_TMPFILE")
    command = [
        sys.executable,
        "-c",
        KILLED_IN_THE_SECOND_SHARD,
        nameless,
        *PACK.replace("'", "").split(),
    ]
    assert subprocess.run(command).returncode == -signal.SIGKILL
    left = {name: data for name, data in contents(OUT).items() if nameless or name[0] != "."}
    assert sorted(left) == names  # With no index, no loader takes the mix of old and new.
    assert (left[names[1]], contents(IN)) == (old[names[1]], before)
    assert written(tilecast) == [False, True, False]
    assert_packed(model())
    assert set(contents(OUT)) == {*names, INDEX}
