"""`tilecast convert` and `inspect` on .npy, raw and safetensors files."""

import io
import os
import pickle
import subprocess
import sys
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from tests.files.samples import LFS_POINTER, normal, read_safetensors, safetensors_bytes
from tests.http.servers import serving
from tests.support.layouts import layout
from tests.support.transfers import assert_same_bits

X = normal(2, 3, 4, 5)
PACKED = layout("NC1HWC0").pack(X.astype("float16"))
PACK = "--src-format NCHW --dst-format NC1HWC0 --dst-dtype float16"


def test_a_tensor_goes_through_every_kind_of_file(tilecast):
    np.save("x.npy", X)
    report = tilecast(f"convert x.npy p.bin {PACK} --json").json
    assert Path("p.bin").read_bytes() == PACKED.tobytes()
    assert report["tensors"][0]["dst"]["format"] == "NC1HWC0:c0=16"
    raw = "--src-format NC1HWC0 --src-dtype fp16 --logical-shape 2x3x4x5"
    tilecast(f"convert p.bin p.safetensors {raw} --tensor w")
    assert_same_bits(read_safetensors(Path("p.safetensors").read_bytes())[0]["w"], PACKED)
    tilecast("convert p.safetensors y.npy --dst-format NHWC")  # The file has kept the layout.
    assert_same_bits(np.load("y.npy"), X.astype("float16").transpose(0, 2, 3, 1))
    problem = tilecast.refusal("convert p.safetensors y.npy --src-format NCDHW", "invalid_request")
    assert "NC1HWC0:c0=16" in problem["detail"]


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("saved", [X, np.asfortranarray(X), X.astype(">f4", order="F")])
def test_a_npy_however_it_was_saved(tilecast, saved, version):
    with Path("mes données.bin").open("wb") as file:
        np.lib.format.write_array(file, saved, version)
    tilecast(f"convert 'mes données.bin' 'é [1].NPY' {PACK}")
    assert_same_bits(np.load("é [1].NPY"), PACKED)


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "int4"])
def test_a_npy_that_lost_its_dtype(tilecast, dtype):
    np.save("x.npy", np.array([1, 2], getattr(ml_dtypes, dtype)))
    problem = tilecast.refusal("convert x.npy y.npy --dst-dtype float32", "invalid_request")
    assert problem["parameter"] == "src_dtype" and dtype in problem["hint"]
    assert "void" in tilecast("inspect x.npy").out
    tilecast(f"convert x.npy y.npy --src-dtype {dtype} --dst-dtype float32")
    assert np.load("y.npy").tolist() == [1, 2]


def test_four_bit_values_are_two_to_a_byte_but_in_a_npy(tilecast):
    np.save("x.npy", np.array([2.5, 3.5, -2.5, -3.5, 1.6], "float32"))
    tilecast("convert x.npy y.bin --dst-dtype int4")
    assert Path("y.bin").read_bytes().hex() == "42ce02"
    tilecast("convert y.bin y.safetensors --src-dtype int4 --src-shape 5")
    assert read_safetensors(Path("y.safetensors").read_bytes())[0]["y"].tobytes().hex() == "42ce02"
    tilecast("convert y.safetensors y.npy")
    assert np.load("y.npy").view(ml_dtypes.int4).tolist() == [2, 4, -2, -4, 2]
    Path("u8.safetensors").write_bytes(safetensors_bytes({"q": ("U8", (3,), b"\x42\xce\x02")}))
    tilecast("convert u8.safetensors z.npy --src-dtype int4 --src-shape 5 --dst-dtype int8")
    assert np.load("z.npy").tolist() == [2, 4, -2, -4, 2]


@pytest.mark.parametrize("array", [np.array(1.5), np.zeros((0, 3)), np.array([1j, 2])])
@pytest.mark.parametrize("middle", ["m.safetensors", "m.npy"])
def test_scalars_empty_tensors_and_complex128(tilecast, array, middle):
    np.save("x.npy", array)
    tilecast(f"convert x.npy {middle}")
    tilecast(f"convert {middle} y.npy")
    assert_same_bits(np.load("y.npy"), array)


def test_a_raw_file_of_the_wrong_size_says_what_would_fit(tilecast):
    Path("x.bin").write_bytes(bytes(612))
    line = "convert x.bin y.npy --src-dtype float32 --src-shape 1,9,34"
    problem = tilecast.refusal(line, "size_mismatch")
    assert (problem["expected"], problem["actual"], problem["path"]) == (1224, 612, "x.bin")
    assert "2-byte" in problem["hint"]
    assert "--src-dtype" in tilecast.refusal("convert x.bin y.npy", "invalid_request")["hint"]
    assert "612 raw bytes" in tilecast("inspect x.bin").out


def test_one_tensor_of_many_is_chosen_by_name(tilecast):
    tensors = {"conv.weight": X, "[red]b\x1b[2J\n": np.arange(3)}
    Path("m.safetensors").write_bytes(safetensors_bytes(tensors, {"note": "\x1b[31m"}))
    assert "--tensor" in tilecast.refusal("convert m.safetensors y.npy", "invalid_request")["hint"]
    problem = tilecast.refusal(
        "convert m.safetensors y.npy --tensor conv.wieght", "tensor_not_found"
    )
    assert problem["suggestions"] == ["conv.weight"]
    tilecast(f"convert m.safetensors y.npy --tensor conv.weight {PACK}")
    assert_same_bits(np.load("y.npy"), PACKED)
    listing = tilecast("inspect m.safetensors").out
    assert r"[red]b\x1b[2J\n" in listing and r"\x1b[31m" in listing and "\x1b" not in listing
    listed = tilecast("inspect m.safetensors --json").json["tensors"]
    assert [(t["name"], t["dtype"], tuple(t["shape"])) for t in listed] == [
        (name, array.dtype.name, array.shape) for name, array in tensors.items()
    ]


def torch_archive():
    with zipfile.ZipFile(saved := io.BytesIO(), "w") as archive:
        archive.writestr("model/data.pkl", pickle.dumps({}))
    return saved.getvalue()


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("x.npy", LFS_POINTER, "Git LFS"),
        ("x.safetensors", LFS_POINTER, "Git LFS"),
        ("x.bin", LFS_POINTER, "Git LFS"),
        ("pytorch_model.bin", pickle.dumps({"w": [1.0]}, 2), "pickle"),
        ("x.pt", torch_archive(), "torch.save"),
        ("x.npz", bytes(40), "not a zip"),
        ("x.pb", b"\n\3abc", "TensorFlow"),
        ("x.onnx", LFS_POINTER, "Git LFS"),
        ("x.npy", b"", "after 0 bytes"),
        ("x.txt", b"1.0 2.0 3.0\n", "not a .npy"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_tensor_file_is_named(tilecast, name, data, cause):
    Path(name).write_bytes(data)
    for line in (f"convert {name} y.npy", f"inspect {name}", f"compare {name} {name}"):
        assert cause in tilecast.refusal(line, "invalid_file")["detail"]


def test_a_name_in_raw_is_never_taken_for_anything_else(tilecast):
    Path("x.raw").write_bytes(b"\x93NUMPY")
    tilecast("convert x.raw y.npy --src-dtype uint8 --src-shape 6")
    assert np.load("y.npy").tobytes() == b"\x93NUMPY"


def test_an_output_replaces_a_file_but_never_the_input(tilecast):
    np.save("x.npy", X)
    Path("link.npy").symlink_to("x.npy")
    os.link("x.npy", "hard.npy")
    for out in ("x.npy", "./link.npy", "hard.npy"):
        tilecast.refusal(f"convert x.npy {out} {PACK}", "invalid_request")
    assert_same_bits(np.load("x.npy"), X)
    Path("y.npy").write_text("old")
    Path("y.npy").chmod(0o640)
    Path("latest.npy").symlink_to("y.npy")
    np.save("huge.npy", np.array([1e9]))
    tilecast.refusal("convert huge.npy y.npy --dst-dtype int8 --overflow error", "cast_overflow")
    assert Path("y.npy").read_text() == "old"
    tilecast(f"convert x.npy latest.npy {PACK}")
    assert_same_bits(np.load("y.npy"), PACKED)
    assert Path("y.npy").stat().st_mode & 0o777 == 0o640
    assert not list(Path().glob(".*"))


def test_paths_that_cannot_be_used(tilecast):
    np.save("x.npy", X)
    os.mkfifo("pipe.bin")
    Path("folder.npy").mkdir()
    for paths in (
        "no.npy y.npy",
        "pipe.bin y.npy",
        "x.npy pipe.bin",
        "x.npy folder.npy",
        "x.npy no/y.npy",
    ):
        assert tilecast.refusal(f"convert {paths}", "io_error")["path"] in paths
    assert ".npy" in tilecast.refusal("convert x.npy y.pt", "invalid_request")["hint"]


def test_a_server_gives_the_same_bytes_and_the_same_words(tilecast):
    np.save("x.npy", X)
    Path("p.bin").write_bytes(PACKED.tobytes())
    with serving(api_key="secret") as server:
        remote = f"--server {server.url} --api-key secret"
        tilecast(f"convert x.npy y.npy {PACK} {remote}")
        assert_same_bits(np.load("y.npy"), PACKED)
        unpack = "--src-format NC1HWC0 --src-dtype float16 --dst-format NCHW --dst-shape 2,3,4,5"
        tilecast(f"convert p.bin y.bin {unpack} {remote}")
        assert Path("y.bin").read_bytes() == X.astype("float16").tobytes()
        tilecast(f"convert x.npy b.safetensors --dst-dtype bfloat16 {remote}")
        tilecast(f"convert b.safetensors b.npy --dst-dtype float32 {remote}")
        assert_same_bits(np.load("b.npy"), X.astype(ml_dtypes.bfloat16).astype("float32"))
        tilecast.refusal(f"convert x.npy y.npy --server {server.url}", "unauthorized")
        ours = tilecast.refusal(
            "convert x.npy y.npy --src-format NCHW --dst-format NDC1HWC0", "unsupported_transfer"
        )
        reply = server.transform(
            Path("x.npy").read_bytes(), {"Authorization": "Bearer secret"},
            src_format="NCHW", dst_format="NDC1HWC0",
        )  # fmt: skip
        assert ours == reply.json()
    tilecast.refusal(f"convert x.npy y.npy {remote}", "connection_failed")


def test_a_fault_of_ours_gives_no_traceback(tilecast, monkeypatch):
    monkeypatch.setattr("tilecast._files.opening.open_file", lambda path: 1 / 0)
    assert "ZeroDivisionError" in tilecast.refusal("inspect x.npy", "internal")["detail"]


def test_the_command_loads_nothing_slow_to_start():
    script = "import sys, tilecast._cli.main; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"fastapi", "google.protobuf", "llvmlite", "cupy", "ray", "rich"} & set(loaded)


def test_a_refused_value_names_the_input(tilecast):
    np.save("x.npy", np.array([300]))
    line = "convert x.npy y.npy --dst-dtype int8 --overflow error"
    assert tilecast.refusal(line, "cast_overflow")["path"] == "x.npy"
