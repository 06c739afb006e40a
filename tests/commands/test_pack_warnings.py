"""What `pack` does as it is told, but says is almost surely a mistake."""

import json
import re
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from tests.files.samples import normal, read_safetensors, safetensors_bytes, write_shards

FP8 = np.full((4, 8), 448, ml_dtypes.float8_e4m3fn)
BYTES = np.full((4, 8), 0x72, "uint8")
SCALE = np.full((1, 1), 2**-10, "float32")


def warnings_of(tilecast, tensors, flags):
    Path("in.safetensors").write_bytes(safetensors_bytes(tensors))
    finished = tilecast(f"pack in.safetensors out.safetensors {flags} --json")
    found = {warning["code"]: warning["detail"] for warning in finished.json["warnings"]}
    assert all(f"warning: {detail}" in finished.err for detail in found.values())
    return found


def share_in(detail):
    return float(re.search(r"([0-9.]+)%", detail)[1]) / 100


@pytest.mark.parametrize(
    ("name", "codes", "scale"),
    [
        ("a.weight", FP8, "a.weight_scale_inv"),
        ("a.weight", BYTES, "a.weight_scale"),
        ("a.weight", FP8, "a.scale"),
        ("a.weight_packed", BYTES, "a.weight_scale"),
        ("a.down_proj_blocks", BYTES, "a.down_proj_scales"),
        ("a.qweight", BYTES.astype("int32"), "a.scales"),
    ],
)
def test_a_cast_that_ignores_the_scales_in_any_shard(tilecast, name, codes, scale):
    shards = write_shards(Path("in"), [{name: codes}, {scale: SCALE}])
    for paths in ("in out", f"in/{shards[0]} one.safetensors"):
        report = tilecast(f"pack {paths} --include {name} --dst-dtype bfloat16 --json").json
        (warning,) = report["warnings"]
        assert warning["code"] == "scales_ignored" and scale in warning["detail"]
        assert "dequantize" in warning["hint"]
    result = read_safetensors(Path("one.safetensors").read_bytes())[0][name]
    assert np.array_equal(result.astype("float32"), codes.astype("float32"))


def test_scales_matter_neither_to_a_move_nor_to_an_ordinary_weight(tilecast):
    tensors = {"a.weight": FP8, "a.weight_scale": SCALE, "b.weight": normal(4), "b.scale": SCALE}
    assert not warnings_of(tilecast, tensors, "--include a.weight --src-format ND --dst-format NZ")
    assert not warnings_of(tilecast, tensors, "--include b.weight --dst-dtype bfloat16")


@pytest.mark.parametrize("size", [500, 300_000])
@pytest.mark.parametrize(
    ("source", "target", "spread", "flags"),
    [
        ("bfloat16", "int8", 0.4, ""),
        ("float16", "int8", 0.8, "--rounding nearest"),
        ("float32", "float8_e4m3fn", 0.002, ""),
        ("float64", "float16", 5e-8, ""),
        ("float8_e4m3fn", "float4_e2m1fn", 0.4, ""),
    ],
)
def test_the_share_that_becomes_zero(tilecast, size, source, target, spread, flags):
    values = (normal(size, dtype="float64") * spread).astype(getattr(ml_dtypes, source, source))
    values[::3] = 0
    wide = values.astype("float64")
    cast = (np.rint(wide) if flags else wide).astype(getattr(ml_dtypes, target, target))
    expected = np.mean(cast.astype("float64")[wide != 0] == 0)
    tensors = {"fine": np.ones(50, "float32"), "w": values}
    detail = warnings_of(tilecast, tensors, f"--dst-dtype {target} {flags}")["values_zeroed"]
    assert "'w'" in detail
    assert share_in(detail) == pytest.approx(expected, abs=0.006 if size < 1000 else 0.03)


@pytest.mark.parametrize(
    ("values", "target", "words"),
    [
        (np.where(np.arange(10**5) % 100, 1, 448).astype(FP8.dtype), "float8_e4m3fnuz", "clipped"),
        (np.where(np.arange(1000) % 100, 1, -1e9), "float16", "overflow"),
        (np.where(np.arange(1000) % 100, 1, 300), "int8", "wrap"),
    ],
)
def test_the_share_that_does_not_fit(tilecast, values, target, words):
    flags = f"--include w --dst-dtype {target}"
    detail = warnings_of(tilecast, {"w": values}, f"{flags} --dry-run")["values_clipped"]
    assert words in detail and share_in(detail) == pytest.approx(0.01, abs=0.001)
    assert not warnings_of(tilecast, {"w": values}, f"{flags} --overflow saturate")


@pytest.mark.parametrize("target", ["float16", "bfloat16", "float8_e4m3fn", "bool"])
def test_a_usual_cast_of_sparse_weights_is_quiet(tilecast, target):
    weight = normal(100, 100) * np.float32(0.02) * (np.arange(100) % 4 == 0)
    assert not warnings_of(tilecast, {"w": weight}, f"--dst-dtype {target}")


def test_many_tensors_share_one_warning(tilecast):
    tensors = {f"w{n}": normal(64, seed=n) / 100 for n in range(30)}
    Path("in.safetensors").write_bytes(safetensors_bytes(tensors))
    err = tilecast("pack in.safetensors out.safetensors --dst-dtype int8").err
    assert err.count("warning:") == 1 and "100%" in err and "29 more tensors" in err


def test_a_packed_model_that_a_loader_would_take_for_the_original(tilecast):
    transpose = "--src-format ab --dst-format ba"
    assert "'w'" in warnings_of(tilecast, {"w": normal(8, 8)}, transpose)["looks_unpacked"]
    assert not tilecast("unpack out.safetensors back.safetensors").err
    assert not warnings_of(tilecast, {"w": normal(8, 9), "one": normal(1, 1)}, transpose)


def test_the_planners_warning_comes_once(tilecast):
    tensors = {"a": normal(8, 9), "b": normal(3, 4)}
    assert list(warnings_of(tilecast, tensors, "--src-format ba --dst-format NZ")) == [
        "order_ignored"
    ]
    assert tilecast("unpack out.safetensors back.safetensors").err.count("warning:") == 1


def test_side_folders_survive_and_other_copies_of_the_model_do_not(tilecast):
    write_shards(Path("in"), [{"w": normal(4, 4)}])
    modules = [{"path": ""}, {"path": "1_Pooling"}, {"path": "2_Dense"}]
    wanted = {
        "modules.json": json.dumps(modules),
        "1_Pooling/config.json": "{}",
        "2_Dense/model.safetensors": "weights of its own",
        "additional_chat_templates/more/tools.jinja": "{{ tools }}",
    }
    unwanted = {"onnx/model.onnx": "", "onnx/config.json": "", "packed/notes.txt": "", "../key": ""}
    for name, text in (wanted | unwanted).items():
        Path("in", name).parent.mkdir(parents=True, exist_ok=True)
        Path("in", name).write_text(text)
    Path("in/1_Pooling/key").symlink_to("../../key")
    report = tilecast("pack in in/packed --src-format ND --dst-format NZ --json").json
    assert (set(report["copied"]), report["left_behind"]) == (set(wanted), ["onnx", "packed"])
    tilecast("unpack in/packed back")
    assert {name: Path("back", name).read_text() for name in wanted} == wanted
