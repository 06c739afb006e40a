"""`.npz` archives, ONNX tensors and models, and pictures."""

import io
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest

from tests.files.samples import normal, onnx_model, onnx_tensor, read_safetensors
from tests.support.layouts import layout
from tests.support.transfers import assert_same_bits

X = normal(2, 3, 4, 5)


def listed(tilecast, path):
    tensors = tilecast(f"inspect {path} --json").json["tensors"]
    return [(t["name"], t["dtype"], t["shape"] and tuple(t["shape"])) for t in tensors]


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_npz_is_listed_converted_and_compared(tilecast, save):
    arrays = {
        "x": X,
        "f/é": np.asfortranarray(X).astype(">f8"),
        "none": X[:0],
        "one": X[0, 0, 0, 0],
    }
    save("a.npz", **arrays)
    assert listed(tilecast, "a.npz")[:2] == [("x", "float32", X.shape), ("f/é", "float64", X.shape)]
    tilecast("convert a.npz y.npy --tensor f/é --src-format NCHW --dst-format NC1HWC0:c0=16")
    assert_same_bits(np.load("y.npy"), layout("NC1HWC0").pack(X.astype("f8")))
    tilecast("convert a.npz all.safetensors --dst-dtype float32")
    for name, result in read_safetensors(Path("all.safetensors").read_bytes())[0].items():
        assert_same_bits(result, np.array(arrays.pop(name), "f4", order="C"))
    assert not arrays
    np.save("x.npy", X)
    tilecast("compare a.npz x.npy --tensor x")
    assert "--tensor" in tilecast.refusal("convert a.npz y.npy", "invalid_request")["hint"]


def test_any_part_of_a_compressed_array_can_be_read(tmp_path):
    from tilecast._files.opening import open_file

    arrays = {"a": normal(300_000), "b": normal(9, seed=1)}
    np.savez_compressed(tmp_path / "a.npz", **arrays)
    file = open_file(tmp_path / "a.npz")
    for place, start in ((0, 1_100_000), (1, 4), (0, 8)):
        tensor = file.tensors[place]
        expected = arrays[tensor.name].tobytes()[start : start + 20]
        assert file.data.read(tensor.start + start, 20).tobytes() == expected


def test_a_pickle_in_a_npz_is_listed_but_never_loaded(tilecast, monkeypatch):
    np.savez("a.npz", x=X, settings=np.array({"a": 1}))
    monkeypatch.setattr(pickle, "load", None)
    assert listed(tilecast, "a.npz") == [("x", "float32", X.shape), ("settings", None, None)]
    for line in ("y.safetensors", "y.bin --tensor settings --src-dtype uint8"):
        problem = tilecast.refusal(f"convert a.npz {line}", "invalid_file")
        assert "pickled" in problem["detail"] and problem["tensor"] == "settings"
    tilecast("convert a.npz y.npy --tensor x")
    assert_same_bits(np.load("y.npy"), X)


def test_a_damaged_npz(tilecast):
    np.savez(saved := io.BytesIO(), x=np.zeros(100_000, "u1"))
    whole = saved.getvalue()
    for data in (whole[:-30], whole[:90_000] + b"\1" + whole[90_001:]):
        Path("a.npz").write_bytes(data)
        assert "damaged" in tilecast.refusal("convert a.npz y.npy", "invalid_file")["detail"]
    with zipfile.ZipFile("a.npz", "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("x.npy", b"")
    tilecast.refusal("inspect a.npz", "invalid_file")
    assert not Path("y.npy").exists()


@pytest.mark.parametrize("name", ["input_0.pb", "input_0.bin"])
@pytest.mark.parametrize("as_list", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "int8", "int64"])
def test_onnx_test_data_is_like_a_npy(tilecast, name, as_list, dtype):
    x = (X * 30).astype(dtype)
    Path(name).write_bytes(onnx_tensor(x, listed=as_list))
    assert listed(tilecast, name) == [("input_0", dtype, x.shape)]
    tilecast(f"convert {name} y.npy --src-format NCHW --dst-format NHWC")
    assert_same_bits(np.load("y.npy"), x.transpose(0, 2, 3, 1))
    tilecast(f"compare {name} y.npy --src-format NCHW --dst-format NHWC")


def test_onnx_test_data_is_never_read_as_raw_values(tilecast):
    whole = onnx_tensor(X.ravel())
    Path("input_0.pb").write_bytes(whole)
    tilecast("convert input_0.pb y.npy --src-dtype float32 --src-shape 120")
    assert_same_bits(np.load("y.npy"), X.ravel())
    for cut in (whole[:480], whole[:2]):
        Path("input_0.pb").write_bytes(cut)
        line = f"convert input_0.pb y.npy --src-dtype uint8 --src-shape {len(cut)}"
        tilecast.refusal(line, "invalid_file")


def test_a_model_gives_its_initializers(tilecast):
    ids = np.arange(-3, 3)
    Path("model/parts").mkdir(parents=True)
    Path("model/parts/w.bin").write_bytes(bytes(7) + X.tobytes() + bytes(3))
    external = {"location": "parts/w.bin", "offset": 7, "length": X.nbytes}
    initializers = [
        onnx_tensor(ids, "ids", listed=True),
        onnx_tensor(X, "far", external=external),
        onnx_tensor(-X, "near"),
    ]
    Path("model/m.onnx").write_bytes(onnx_model(initializers))
    tilecast("convert model/m.onnx all.safetensors")
    tensors = read_safetensors(Path("all.safetensors").read_bytes())[0]
    for name, expected in (("ids", ids), ("far", X), ("near", -X)):
        assert_same_bits(tensors[name], expected)
    tilecast("compare model/m.onnx all.safetensors --tensor far")
    tilecast.refusal("convert model/m.onnx model/parts/w.bin --tensor near", "invalid_request")
    Path("model/parts/w.bin").write_bytes(X.tobytes())
    tilecast.refusal("convert model/m.onnx y.npy --tensor far", "invalid_file")
    Path("model/parts/w.bin").unlink()
    assert len(listed(tilecast, "model/m.onnx")) == 3
    assert (
        "w.bin" in tilecast.refusal("convert model/m.onnx y.npy --tensor far", "io_error")["path"]
    )


@pytest.mark.parametrize("location", ["../other.bin", "ABSOLUTE", "link.bin", "up/other.bin"])
def test_external_data_comes_only_from_the_models_folder(tilecast, location):
    Path("model").mkdir()
    X.tofile("other.bin")
    Path("model/link.bin").symlink_to("../other.bin")
    Path("model/up").symlink_to("..")
    location = location.replace("ABSOLUTE", str(Path("other.bin").absolute()))
    tensor = onnx_tensor(X, "w", external={"location": location})
    Path("model/m.onnx").write_bytes(onnx_model([tensor]))
    assert "outside" in tilecast.refusal("convert model/m.onnx y.npy", "invalid_file")["detail"]


@pytest.mark.extended
@pytest.mark.parametrize("storage", ["raw", "lists", "external"])
def test_every_dtype_as_the_onnx_package_writes_it(tilecast, storage):
    onnx = pytest.importorskip("onnx")
    expected, tensors = {}, []
    for code in (*range(1, 8), *range(9, 25)):
        dtype = onnx.helper.tensor_dtype_to_np_dtype(code)
        signed = not dtype.name.startswith(("u", "float8_e8"))
        values = np.array([[1, 2, -4 if signed else 4]]) * (1 + 2j if dtype.kind == "c" else 1)
        expected[dtype.name] = array = values.astype(dtype)
        listing = storage == "lists"
        tensors.append(
            onnx.helper.make_tensor(dtype.name, code, array.shape, array.ravel().tolist())
            if listing
            else onnx.numpy_helper.from_array(array, dtype.name)
        )
    model = onnx.helper.make_model(onnx.helper.make_graph([], "g", [], [], tensors))
    onnx.save(model, "m.onnx", save_as_external_data=storage == "external", size_threshold=0)
    assert listed(tilecast, "m.onnx") == [(name, name, (1, 3)) for name in expected]
    for name, array in expected.items():
        tilecast(f"convert m.onnx y.npy --tensor {name}")
        assert np.load("y.npy").tobytes() == array.tobytes()


@pytest.mark.extended
@pytest.mark.parametrize("suffix", ["png", "jpg", "gif", "bmp", "tiff", "webp", "ppm"])
def test_a_picture_of_any_kind_is_recognised(tilecast, suffix):
    pytest.importorskip("PIL.Image").new("RGB", (8, 8)).save(f"x.{suffix}")
    Path(f"x.{suffix}").rename("x.bin")
    assert "picture" in tilecast.refusal("inspect x.bin", "invalid_file")["detail"]


def test_a_picture_is_refused_with_what_to_do(tilecast):
    Path("x.png").write_bytes(b"\x89PNG\r\n\x1a\n" + bytes(40))
    problem = tilecast.refusal(
        "convert x.png y.npy --src-dtype uint8 --src-shape 4,4,3", "invalid_file"
    )
    assert "PNG" in problem["detail"] and "Decode" in problem["hint"]
    Path("x.bin").write_bytes(b"BM\xff\xd8" + bytes(44))  # Raw values may begin so too.
    tilecast("convert x.bin y.npy --src-dtype uint8 --src-shape 4,4,3")
