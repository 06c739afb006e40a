"""`tilecast pack` and `unpack` on one file."""

import json
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

from tests.files.samples import normal, read_safetensors, safetensors_bytes
from tests.support.layouts import layout
from tests.support.transfers import assert_same_bits

MODEL = {
    "odd": np.arange(3, dtype="int8"),
    "conv1.weight": normal(20, 3, 3, 3),
    "conv1.bias": normal(20),
    "conv2.weight": normal(5, 20, 1, 1, seed=1),
    "fc.weight": normal(2, 17),
    "steps": np.array(7),
    "six": ("F6_E3M2", (4,), b"abc"),
}
METADATA = {"format": "pt", "note": "naïve\n"}
Z = "--src-format OIHW --dst-format FRACTAL_Z --dst-dtype float16"
PACK = f"pack in.safetensors out.safetensors --include 'conv*.weight' {Z}"
RULES = """\
# Two rules. The first that fits a tensor takes it.
[[rule]]
include = ["conv*.weight"]
exclude = "conv2.*"
src_format = "OIHW"
dst_format = "FRACTAL_Z"
dst_dtype = "float16"

[[rule]]
include = "*.weight"
src_format = "ND"
dst_format = "FRACTAL_NZ"
"""


def write(tensors=MODEL, metadata=METADATA):
    Path("in.safetensors").write_bytes(safetensors_bytes(tensors, metadata))


def read(name="out"):
    return read_safetensors(Path(f"{name}.safetensors").read_bytes())


def assert_same_tensors(actual, expected):
    assert set(actual) == set(expected)
    for name, tensor in expected.items():
        if isinstance(tensor, tuple):
            assert actual[name] == tensor
        else:
            assert_same_bits(actual[name], tensor, name)


@pytest.mark.parametrize("backend", ["numpy", "llvm"])
def test_chosen_tensors_are_packed_and_all_else_passes_through(tilecast, backend):
    write()
    assert "Packed 2 tensors, 5 passed through" in tilecast(f"{PACK} --backend {backend}").out
    halves = {name: MODEL[name].astype("float16") for name in ("conv1.weight", "conv2.weight")}
    tensors, metadata = read()
    assert_same_tensors(
        tensors, MODEL | {n: layout("FRACTAL_Z").pack(x) for n, x in halves.items()}
    )
    assert set(json.loads(metadata.pop("tilecast"))["tensors"]) == set(halves)
    assert metadata == METADATA
    data = Path("out.safetensors").read_bytes()
    size = int.from_bytes(data[:8], "little")
    for name, entry in json.loads(data[8 : 8 + size]).items():
        if isinstance(tensors.get(name), np.ndarray):
            assert (size + entry["data_offsets"][0]) % tensors[name].itemsize == 0
    tilecast("unpack out.safetensors back.safetensors")
    tensors, metadata = read("back")
    assert_same_tensors(tensors, MODEL | {name: x.astype("float32") for name, x in halves.items()})
    assert metadata == METADATA


@pytest.mark.parametrize(
    ("shape", "flags"),
    [
        ((3, 3, 5, 40), "--src-format HWIO --dst-format FRACTAL_Z:groups=4"),
        ((2, 4, 5, 19), "--src-format NHWC --dst-format FRACTAL_NZ"),
        ((2, 4, 5, 19), "--src-format ND --dst-format NC1HWC0:c0=8"),
        ((2, 4, 5, 19), "--src-format NHWC --dst-format HWCN --dst-dtype complex64"),
        ((8, 3, 2, 2), "--src-format OIHW --dst-format gOIhw4i4o:groups=2"),
        ((2, 3, 4), "--src-format abc --dst-format cBa2b --dst-dtype int4"),
        ((40,), "--src-format ND --dst-format FRACTAL_NZ --dst-dtype float8_e4m3fn"),
        ((0, 5), "--src-format ND --dst-format FRACTAL_NZ --dst-dtype int4"),
        ((), "--dst-dtype float4_e2m1fn"),
    ],
)
def test_unpack_needs_no_flags(tilecast, shape, flags):
    values = np.asarray(np.arange(np.prod(shape)) % 7 - 3, "float32").reshape(shape)
    values = values.astype("complex64") if "complex" in flags else values
    write({"w": values})
    tilecast(f"pack in.safetensors out.safetensors {flags}")
    tilecast("unpack out.safetensors back.safetensors")
    assert_same_bits(read("back")[0]["w"], values)
    tilecast("compare out.safetensors in.safetensors --rtol 0 --atol 0")


def test_the_infinities_of_float8_come_back(tilecast):
    values = np.array([np.inf, -np.inf, 1.5], ml_dtypes.float8_e5m2)
    write({"w": values})
    tilecast("pack in.safetensors out.safetensors --dst-dtype float16")
    tilecast("unpack out.safetensors back.safetensors")
    assert_same_bits(read("back")[0]["w"], values)


def test_a_dry_run_shows_the_padding_and_writes_nothing(tilecast):
    write({"narrow": normal(2048, 1, dtype="float16"), "other": normal(3)})
    line = "pack in.safetensors out --include narrow --src-format ND --dst-format NZ --dry-run"
    assert "(1,128,16,16)  65536  +1500.0%" in tilecast(line).out
    narrow, other = tilecast(f"{line} --json").json["tensors"]
    assert (narrow["padding"], narrow["dst"]["nbytes"], other["action"]) == (15, 65536, "passed")
    assert [path.name for path in Path().iterdir()] == ["in.safetensors"]


def test_a_tensor_that_cannot_be_converted_stops_the_job_or_is_skipped(tilecast):
    write()
    line = f"pack in.safetensors out.safetensors --include 'conv*' --include six {Z}"
    problem = tilecast.refusal(line, "shape_mismatch")
    where = [problem[key] for key in ("tensor", "index", "component", "operation")]
    assert where == ["conv1.bias", 2, "planner", "OIHW to FRACTAL_Z"]
    assert problem["hint"].startswith("To pass this tensor through")
    assert not Path("out.safetensors").exists()
    finished = tilecast(f"{line} --on-unsupported skip")
    first, second = finished.err.splitlines()
    assert first.startswith("warning: skipped conv1.bias (index 2) in planner: OIHW to FRACTAL_Z")
    assert second.startswith("warning: skipped six (index 6)") and "not_implemented" in second
    assert "Packed 2 tensors, 3 passed through, 2 skipped" in finished.out
    assert_same_bits(read()[0]["conv1.bias"], MODEL["conv1.bias"])
    tilecast.refusal(line, "shape_mismatch")  # The leniency was that call's alone.
    tilecast.refusal(f"{line}x --on-unsupported skip", "unknown_dtype")


def test_an_overflow_is_found_before_anything_is_written(tilecast):
    write({"a": normal(4), "b": np.array([[1, 1e9]], "float32")})
    line = "pack in.safetensors out/ --dst-dtype float16 --overflow error"
    problem = tilecast.refusal(line, "cast_overflow")
    assert (problem["tensor"], problem["first_index"]) == ("b", [0, 1])
    assert not Path("out").exists()
    tilecast(f"{line} --on-unsupported skip")
    assert [x.dtype for x in map(read("out/in")[0].get, "ab")] == ["float16", "float32"]


def test_patterns_must_match(tilecast):
    write(MODEL | {"layers[0]": normal(2)})
    line = "pack in.safetensors out.safetensors --dst-dtype float16"
    problem = tilecast.refusal(f"{line} --include conv1", "tensor_not_found")
    assert problem["suggestions"] == ["conv1.weight", "conv1.bias"]
    for flags in ("--include 'fc.*' --exclude nothing", "--include 'fc.*' --exclude '*.weight'"):
        tilecast.refusal(f"{line} {flags}", "tensor_not_found")
    assert tilecast(f"{line} --include 'layers[0]' --json").json["converted"] == 1
    assert "steps holds int64" in tilecast(f"{line} --exclude six").err
    tilecast.refusal("pack in.safetensors out.safetensors --include '*'", "invalid_request")


def test_unpack_refuses_patterns_that_leave_it_nothing_to_do(tilecast):
    write()
    tilecast(PACK)
    for flags in ("--include fc.weight", "--exclude 'conv*'"):
        problem = tilecast.refusal(f"unpack out.safetensors back {flags}", "tensor_not_found")
        assert "packed tensor" in problem["detail"]


def test_out_may_not_be_named_as_another_kind_of_file(tilecast):
    write()
    for paths in ("in.safetensors x.npy", "in.safetensors x.BIN", ". x.safetensors"):
        problem = tilecast.refusal(f"pack {paths} --include 'conv*.weight' {Z}", "invalid_request")
        assert problem["parameter"] == "OUT"
    assert [path.name for path in Path().iterdir()] == ["in.safetensors"]


def test_names_stay_text_and_columns_stay_straight(tilecast):
    write({"权重": normal(1), "[b]\x1b[2J\n": normal(1)}, None)
    assert tilecast("inspect in.safetensors").out.splitlines()[1:] == [
        "Index  Tensor        Dtype    Shape  Bytes",
        "0      权重          float32  (1)        4",
        r"1      [b]\x1b[2J\n  float32  (1)        4",
    ]


def test_packing_twice(tilecast):
    write()
    tilecast(PACK)
    again = "pack out.safetensors twice.safetensors"
    assert (
        "already packed"
        in tilecast.refusal(f"{again} --include conv1.weight {Z}", "invalid_request")["detail"]
    )
    tilecast(f"{again} --include fc.weight --dst-dtype bfloat16")
    to_nz = "--include fc.weight --src-format ND --dst-format NZ"
    tilecast(f"pack twice.safetensors thrice.safetensors {to_nz}")
    tilecast("unpack thrice.safetensors some.safetensors --exclude 'conv1.*'")
    assert read("some")[0]["conv1.weight"].shape == (9, 2, 16, 16)
    tilecast("unpack some.safetensors back.safetensors")
    tensors = read("back")[0]
    assert_same_bits(
        tensors["fc.weight"], MODEL["fc.weight"].astype(ml_dtypes.bfloat16).astype("f4")
    )
    assert tensors["conv1.weight"].shape == (20, 3, 3, 3)
    tilecast.refusal("unpack back.safetensors x.safetensors", "invalid_file")


def test_the_input_is_never_the_output(tilecast):
    write()
    before = Path("in.safetensors").read_bytes()
    for out in ("in.safetensors", ".", "./"):
        tilecast.refusal(PACK.replace("out.safetensors", out), "invalid_request")
    assert Path("in.safetensors").read_bytes() == before


@pytest.mark.parametrize(
    "text", [RULES, "\ufeff" + RULES.replace("\n", "\r\n")], ids=["unix", "windows"]
)
def test_rules_in_a_file(tilecast, text):
    tensors = {name: x for name, x in MODEL.items() if name != "six"}
    safetensors.numpy.save_file(tensors, "in.safetensors")
    Path("rules.toml").write_bytes(text.encode())
    tilecast("pack in.safetensors out.safetensors --rules rules.toml")
    tensors["conv1.weight"] = layout("FRACTAL_Z").pack(MODEL["conv1.weight"].astype("float16"))
    tensors |= {
        name: layout("FRACTAL_NZ").pack(MODEL[name]) for name in ("conv2.weight", "fc.weight")
    }
    assert_same_tensors(safetensors.numpy.load_file("out.safetensors"), tensors)
    tilecast.refusal("pack in.safetensors x --rules rules.toml --dst-dtype int8", "invalid_request")


@pytest.mark.parametrize(
    ("text", "code", "words"),
    [
        (RULES.encode("utf-16"), "invalid_file", "UTF-8"),
        (RULES.replace('"ND"', "“ND”").encode(), "invalid_file", "line 11"),
        (RULES.replace("[[rule]]", "[[rules]]").encode(), "invalid_file", "[[rule]]"),
        (b"[rule]\ndst_dtype = 'int8'", "invalid_file", "[[rule]]"),
        (b"", "invalid_file", "[[rule]]"),
        (RULES.replace("dst_dtype", "dst-dtype").encode(), "invalid_file", "mean dst_dtype"),
        (RULES.replace('["conv*.weight"]', "[]").encode(), "invalid_file", "patterns"),
        (RULES.replace("_NZ", "_NX").encode(), "unknown_format", "rule 2"),
        (RULES.replace('"*.weight"', '"conv1.w*"').encode(), "tensor_not_found", "Rule 2"),
    ],
    ids=range(9),
)
def test_faulty_rules(tilecast, text, code, words):
    write()
    Path("rules.toml").write_bytes(text)
    assert words in str(tilecast.refusal("pack in.safetensors x --rules rules.toml", code))


def test_bfloat16_packs_without_the_slow_import_of_ml_dtypes(tilecast):
    write({"weight": normal(40, 40).astype(ml_dtypes.bfloat16)}, None)
    line = "pack in.safetensors out.safetensors --src-format ND --dst-format FRACTAL_NZ"
    command = [sys.executable, "-X", "importtime", "-m", "tilecast", *line.split()]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "numpy" in imports and "ml_dtypes" not in imports


@pytest.mark.parametrize(
    ("packed", "flags"),
    [("FRACTAL_Z", ""), ("FRACTAL_Z", "--dst-format NC1HWC0"), ("HWIO", "--dst-dtype float64")],
)
def test_convert_keeps_what_unpack_needs(tilecast, packed, flags):
    weight = normal(20, 3, 3, 3).astype("float16").astype("float32")
    write({"weight": weight}, None)
    tilecast(f"pack in.safetensors p --src-format OIHW --dst-format {packed} --dst-dtype float16")
    tilecast(f"convert p q.safetensors {flags}")
    tilecast("unpack q.safetensors out.safetensors")
    assert_same_bits(read()[0]["weight"], weight)


def test_unpack_makes_no_finite_value_infinite(tilecast):
    tensors = {"mask": np.array([65504, -65504, 1], "f2"), "infinite": np.array([-np.inf, 1], "f2")}
    write(tensors, None)
    tilecast("pack in.safetensors p --dst-dtype bfloat16")
    tilecast("unpack p out.safetensors")
    for name, values in tensors.items():
        assert_same_bits(read()[0][name], values)


@pytest.mark.parametrize("command", ["pack", "convert"])
def test_a_cast_of_every_tensor_warns_of_the_integers(tilecast, command):
    write({"weight": normal(2), "ids": np.arange(2)}, None)
    (warning,) = tilecast(
        f"{command} in.safetensors out.safetensors --dst-dtype int8"
    ).err.splitlines()
    assert "ids holds int64" in warning


def test_skipping_leaves_matrices_out_of_fractal_z(tilecast):
    write({name: MODEL[name] for name in ("conv1.weight", "fc.weight")})
    to_z = "--src-format ND --dst-format FRACTAL_Z"
    tilecast(f"pack in.safetensors some.safetensors {to_z} --on-unsupported skip")
    tilecast(f"pack in.safetensors all.safetensors {to_z}")
    tilecast("unpack all.safetensors back.safetensors")
    some, every, back = (
        safetensors.numpy.load_file(f"{name}.safetensors") for name in ("some", "all", "back")
    )
    assert (some["conv1.weight"].shape, some["fc.weight"].shape) == ((9, 2, 16, 16), (2, 17))
    assert every["fc.weight"].shape == (1, 2, 16, 16)
    assert_same_bits(back["fc.weight"], MODEL["fc.weight"])


@pytest.mark.parametrize("name", ["FRACTAL_NZ", "FRACTAL_ZZ"])
def test_a_matrix_is_transposed_as_it_is_packed_and_back(tilecast, name):
    values = normal(2, 20, 40, dtype="float16")
    Path("in").write_bytes(safetensors_bytes({"w": values}))
    tilecast(f"pack in packed --src-format ND --dst-format {name}:transposed=1")
    packed = read_safetensors(Path("packed").read_bytes())[0]["w"]
    assert_same_bits(packed, layout(name).pack(values.swapaxes(1, 2)))
    tilecast("unpack packed back")
    assert_same_bits(read_safetensors(Path("back").read_bytes())[0]["w"], values)


@pytest.mark.parametrize(
    ("flags", "parameter"),
    [
        ("--src-format ND --dst-format ND:align=64", "dst_format"),
        ("--src-format ND:pitch=64 --dst-format NZ", "src_format"),
        ("--dst-dtype int4_x2", "dst_dtype"),
        ("--src-dtype uint4_x2 --dst-dtype float16", "src_dtype"),
    ],
)
def test_what_the_stored_format_cannot_record_is_refused(tilecast, flags, parameter):
    Path("in").write_bytes(safetensors_bytes({"w": np.zeros((4, 8), "u1")}))
    assert tilecast.refusal(f"pack in out {flags}", "invalid_request")["parameter"] == parameter
