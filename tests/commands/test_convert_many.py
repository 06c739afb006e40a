"""`tilecast convert` on a folder and through pipes, and its warnings."""

import io
import os
import pty
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from tests.files.samples import (
    dump_bytes,
    dumped,
    normal,
    onnx_model,
    onnx_tensor,
    read_safetensors,
    safetensors_bytes,
    write_shards,
)
from tests.support.layouts import layout
from tests.support.transfers import assert_same_bits

X = normal(1, 3, 4, 5)
PACK = "--src-format NCHW --dst-format NC1HWC0 --dst-dtype float16"
COMMAND = [sys.executable, "-m", "tilecast", "convert"]


def packed(x):
    return layout("NC1HWC0").pack(x.astype("f2"))


def save(**arrays):
    for name, array in arrays.items():
        Path("in", name).parent.mkdir(parents=True, exist_ok=True)
        np.save(Path("in", name), array)


def names_in(folder):
    return sorted(str(p.relative_to(folder)) for p in Path(folder).rglob("*") if p.is_file())


def test_every_file_of_a_folder_is_converted_with_one_plan_for_each_shape(tilecast, monkeypatch):
    from tilecast._engine import conversion

    arrays = {f"{n % 2}/x{n}": normal(1, 3, 7 + n % 3, 11, seed=n) for n in range(12)}
    save(**arrays)
    planned, resolve = [], conversion.resolve
    monkeypatch.setattr(conversion, "resolve", lambda r: planned.append(r) or resolve(r))
    report = tilecast(f"convert in out {PACK} --suffix .bin --json").json
    for name, x in arrays.items():
        assert Path(f"out/{name}.bin").read_bytes() == packed(x).tobytes()
    assert [file["source"] for file in report["files"][4:6]] == ["in/0/x8.npy", "in/0/x10.npy"]
    assert sum(request.dst_format == "NC1HWC0" for request in planned) == 3
    lines = tilecast(f"convert in out2 {PACK}").out.splitlines()
    assert [line.split(":")[0] for line in lines[:3]] == ["4 tensors"] * 3
    assert "Wrote 12 files" in lines[3]


def test_each_kind_of_file_keeps_its_kind_where_it_can(tilecast):
    save(a=X)
    np.savez("in/b.npz", x=X, y=X)
    Path("in/c.pb").write_bytes(onnx_tensor(X))
    Path("in/Relu.r.1.2").write_bytes(dump_bytes([dumped(packed(X), "NC1HWC0", X.shape)]))
    Path("in/Split.s.1.3").write_bytes(dump_bytes([dumped(X, "ND")] * 2))
    Path("in/labels.txt").write_text("cat")
    Path("in/.DS_Store").write_text("x")
    report = tilecast("convert in out --json").json
    assert names_in("out") == [
        "Relu.r.1.2.npy", "Split.s.1.3.safetensors", "a.npy", "b.safetensors", "c.npy",
    ]  # fmt: skip
    assert_same_bits(np.load("out/Relu.r.1.2.npy"), X.astype("f2"))
    assert report["left_out"] == ["labels.txt"] and "labels.txt" in report["warnings"][0]["detail"]


def test_patterns_choose_by_name_or_by_path(tilecast):
    save(**{"set0/input_0": X, "set0/output_0": X, "set1/input_0": X})
    tilecast("convert in out --include 'input_*' --exclude 'set1/*' --suffix bin")
    assert names_in("out") == ["set0/input_0.bin"]
    problem = tilecast.refusal("convert in out --include '*.pb'", "invalid_request")
    assert "set0/input_0.npy" in problem["hint"]


def test_a_refusal_comes_before_anything_is_written(tilecast):
    save(a=X, b=X[0], c=X)
    assert tilecast.refusal(f"convert in out {PACK}", "shape_mismatch")["path"] == "in/b.npy"
    Path("in/a.pb").write_bytes(onnx_tensor(X))
    assert "Both" in tilecast.refusal("convert in out", "invalid_request")["detail"]
    for line in (
        "in out.npy",
        "in -",
        "in in --include '*.npy'",
        "in out --suffix .pt",
        "in/a.npy out.npy --suffix .bin",
        "in/a.npy out.npy --include a",
    ):
        tilecast.refusal(f"convert {line}", "invalid_request")
    assert names_in(".") == ["in/a.npy", "in/a.pb", "in/b.npy", "in/c.npy"]


def test_files_that_are_refused_may_be_skipped(tilecast):
    save(a=X, b=X[0], c=X * 1e6, d=X)
    line = f"convert in out {PACK} --overflow error"
    assert "--on-unsupported skip" in tilecast.refusal(line, "shape_mismatch")["hint"]
    assert "1 of 3" in tilecast.refusal(f"{line} --exclude b.npy", "cast_overflow")["hint"]
    finished = tilecast(f"{line} --on-unsupported skip --json")
    assert [problem["path"] for problem in finished.json["skipped"]] == ["in/b.npy", "in/c.npy"]
    assert codes(finished) == ["file_skipped"] * 2 and names_in("out") == ["a.npy", "d.npy"]
    for only, code in (("b.npy", "shape_mismatch"), ("c.npy", "cast_overflow")):
        tilecast.refusal(f"{line} --on-unsupported skip --include {only}", code)


def test_a_models_external_data_is_no_file_of_its_own(tilecast):
    Path("in").mkdir()
    X.tofile("in/a.data")
    model = onnx_model([onnx_tensor(X, "w", external={"location": "a.data"})])
    Path("in/m.onnx").write_bytes(model)
    tilecast("convert in out")
    assert names_in("out") == ["m.safetensors"]
    assert_same_bits(read_safetensors(Path("out/m.safetensors").read_bytes())[0]["w"], X)


def test_a_file_goes_into_a_folder_under_its_own_name(tilecast):
    save(a=X)
    for folder in (".", "new/"):
        tilecast(f"convert in/a.npy {folder} {PACK} --suffix .bin")
        assert Path(folder, "a.bin").read_bytes() == packed(X).tobytes()


def test_a_folder_is_swept_once_of_what_a_kill_left(tilecast, monkeypatch):
    from tilecast._files import disk

    save(a=X, b=X, c=X)
    Path("out").mkdir()
    for name in ("a", "other"):
        Path(f"out/.{name}.npy.0123456789ab.partial").touch()
    sweeps, sweep = [], disk.sweep
    monkeypatch.setattr(disk, "_open_nameless", lambda folder: None)  # As on a network disk.
    monkeypatch.setattr(disk, "sweep", lambda paths: sweeps.append(sweep(paths)))
    tilecast("convert in out")
    assert names_in("out") == [".other.npy.0123456789ab.partial", "a.npy", "b.npy", "c.npy"]
    assert len(sweeps) == 1


def test_a_folder_that_is_no_checkpoint_is_listed_file_by_file(tilecast):
    save(x10=X, x2=X[0])
    Path("in/cut.npy").write_bytes(b"\x93NUMPY")
    Path("in/notes.txt").touch()
    finished = tilecast("inspect in --json")
    assert [(t["path"], tuple(t["shape"])) for t in finished.json["tensors"]] == [
        ("in/x2.npy", X.shape[1:]),
        ("in/x10.npy", X.shape),
    ]
    assert codes(finished) == ["file_skipped"]
    row = tilecast("inspect in").out.splitlines()[2]
    assert row.split() == ["x2.npy", "float32", "(3,4,5)", "240"]


def test_a_result_inside_the_input_is_not_converted_again(tilecast):
    save(a=X)
    for _ in range(2):
        tilecast("convert in in/half --dst-dtype float16")
    assert names_in("in") == ["a.npy", "half/a.npy"]


def test_a_pipe_at_both_ends():
    np.save(saved := io.BytesIO(), X)
    line = [*COMMAND, "-", "-", *PACK.split(), "--suffix", ".bin"]
    done = subprocess.run(line, input=saved.getvalue(), capture_output=True, check=True)
    assert done.stdout == packed(X).tobytes()
    assert b"NC1HWC0" in done.stderr


def test_raw_bytes_from_a_pipe(tilecast, monkeypatch):
    for data, status in ((X.tobytes()[:-4], 2), (b"", 2), (X.tobytes(), 0)):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
        tilecast("convert - y.safetensors --src-dtype float32 --src-shape 1,3,4,5", status)
    assert_same_bits(read_safetensors(Path("y.safetensors").read_bytes())[0]["stdin"], X)


def test_a_refused_tensor_sends_nothing_down_the_pipe(tilecast):
    np.save("x.npy", np.array([300]))
    assert not tilecast("convert x.npy - --dst-dtype int8 --overflow error", 2).out


@pytest.mark.parametrize(("line", "stream"), [("- y.npy", "stdin"), ("x.npy -", "stdout")])
def test_a_terminal_is_no_pipe(tilecast, monkeypatch, line, stream):
    np.save("x.npy", X)
    leader, follower = pty.openpty()
    with os.fdopen(leader, "rb"), os.fdopen(follower, "w") as terminal:
        monkeypatch.setattr(sys, stream, terminal)
        assert "terminal" in tilecast(f"convert {line}", 2).err


def codes(finished):
    return [warning["code"] for warning in finished.json["warnings"]]


def test_likely_mistakes_run_and_are_warned_of_once(tilecast):
    save(a=X * 0.02, b=X * 0.02)
    finished = tilecast("convert in out --dst-dtype int8 --json")
    assert codes(finished) == ["values_zeroed"] and finished.err.count("warning:") == 1
    line = "convert in/a.npy y.npy --src-format ND --dst-format NHWC --json"
    assert codes(tilecast(line)) == ["order_ignored"]
    quantised = {"w": np.ones((2, 2), ml_dtypes.float8_e4m3fn), "w_scale_inv": normal(1, 1)}
    Path("q.safetensors").write_bytes(safetensors_bytes(quantised))
    line = "convert q.safetensors y.npy --tensor w --dst-dtype float32 --json"
    assert codes(tilecast(line)) == ["scales_ignored"]
    assert codes(tilecast(f"convert in out {PACK} --json")) == []


def test_scales_in_another_shard_are_warned_of(tilecast):
    shards = [{"w": np.ones((2, 2), ml_dtypes.float8_e4m3fn)}, {"w_scale_inv": normal(1, 1)}]
    first, _ = write_shards(Path("model"), shards)
    line = f"convert model/{first} y.npy --dst-dtype float32 --json"
    assert codes(tilecast(line)) == ["scales_ignored"]


@pytest.mark.parametrize("size", [1000, 1_000_000])
def test_a_warning_gives_the_share_that_is_lost(tilecast, size):
    values = np.resize(np.float32([1, 2, 3, 1e6]), size)
    Path("in").mkdir()
    Path("in/Mul.m.1.2").write_bytes(dump_bytes([dumped(values, "ND")]))
    (warning,) = tilecast("convert in out --dst-dtype float16 --json").json["warnings"]
    assert warning["code"] == "values_clipped"
    assert "25% of the values of 'Mul.m.1.2:output.0'" in warning["detail"]


def test_frames_of_different_sizes_reach_nchw_by_the_hint(tilecast):
    frames = {"small": normal(4, 5, 3), "large": normal(6, 7, 3), "thin": normal(1, 7, 3)}
    Path("in").mkdir()
    for name, frame in frames.items():
        np.save(f"in/{name}.npy", frame)
    line = "convert in out --src-format NHWC --dst-format NCHW"
    assert "1,-1,-1,3" in tilecast.refusal(line, "shape_mismatch")["hint"]
    tilecast(f"{line} --src-shape 1,-1,-1,3")
    for name, frame in frames.items():
        assert np.array_equal(np.load(f"out/{name}.npy"), frame.transpose(2, 0, 1)[None])


def test_a_linked_folder_is_converted_unless_it_is_out(tilecast):
    for folder in ("in", "more", "out"):
        Path(folder).mkdir()
    np.save("more/x.npy", normal(2))
    Path("in/more").symlink_to("../more")
    Path("in/results").symlink_to("../out")
    for _ in range(2):
        files = tilecast("convert in out --json").json["files"]
        assert [file["path"] for file in files] == ["out/more/x.npy"]


def test_the_size_hint_knows_rows_with_room_for_more_pixels(tilecast):
    Path("x.bin").write_bytes(bytes(96))
    line = "convert x.bin x.npy --src-format NHWC --src-dtype uint8 --src-shape 1,2,5,3"
    assert "NHWC:pitch=48" in tilecast.refusal(line, "size_mismatch")["hint"]


def test_gaps_that_are_kept_unasked_are_a_warning(tilecast):
    Path("x.bin").write_bytes(bytes(96))
    line = "convert x.bin x.npy --src-format NHWC:pitch=48 --src-dtype uint8 --src-shape 1,2,5,3"
    assert [each["code"] for each in tilecast(f"{line} --json").json["warnings"]] == ["gaps_kept"]
    for format in ("NHWC", "NHWC:pitch=48"):
        assert not tilecast(f"{line} --dst-format {format}").err


def test_a_file_of_no_tensors_is_not_converted_to_an_empty_one(tilecast):
    np.savez("empty.npz")
    tilecast.refusal("convert empty.npz x.safetensors", "invalid_request")
    assert not Path("x.safetensors").exists()
