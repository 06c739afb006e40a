"""`tilecast quantize`, against an independent reference of each scheme and of the convention."""

import json
import os
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from ml_dtypes import bfloat16

from tests.checkpoints.reference import (
    DATA,
    MODULE,
    WEIGHT,
    assert_same_values,
    config_of,
    load,
    of_module,
    pairs,
    save,
    words,
)
from tests.files.samples import INDEX, contents, normal
from tests.support.schemes import quantized
from tilecast._checkpoints import cluster, job, work
from tilecast._checkpoints.quantized import decoding
from tilecast._version import __version__

# Each as it is typed, and what it comes to for a bfloat16 model.
SCHEMES = {
    "fp8_tensor": "fp8_tensor:scale_dtype=bfloat16",
    "fp8_channel:scale_dtype=float32": "fp8_channel",
    "fp8_block:block=16x24": "fp8_block:block=16x24:scale_dtype=bfloat16",
    "int8_channel": "int8_channel:scale_dtype=bfloat16",
    "int4_group:group=32": "int4_group:group=32:scale_dtype=bfloat16",
    "int4_group:group=16:asymmetric=1": "int4_group:group=16:asymmetric=1:scale_dtype=bfloat16",
    "mxfp8": "mxfp8",
    "mxfp4:rule=even": "mxfp4:rule=even",
    "nvfp4": "nvfp4:rule=compressed_tensors",
}
NORM = {"model.norm.weight": normal(8, dtype=bfloat16)}


def weight(rows=43, columns=64, seed=0):
    """With a row of zeros and one of subnormals."""
    values = normal(rows, columns, seed=seed) * np.exp(normal(rows, 1, seed=seed + 1)) / 50
    values[1], values[2] = 0, values[2] * 1e-38
    return values.astype(bfloat16)


def on_disk(expected):
    codes, scale = expected.codes, expected.scale
    scale = scale.view("u1") if scale.dtype.name == "float8_e8m0fnu" else scale
    tensors = {"weight_scale": np.atleast_1d(scale)}
    if codes.dtype.name == "int4":
        tensors["weight_packed"] = words(codes.astype("i4") + 8, 4, 1)
        tensors["weight_shape"] = np.int64(codes.shape)
    elif codes.dtype.name == "float4_e2m1fn":
        tensors["weight_packed"] = pairs(codes.view("u1"))
    else:
        tensors["weight"] = codes
    if expected.zero_point is not None:
        tensors["weight_zero_point"] = words(expected.zero_point + 8, 4, 0)
    if expected.global_scale is not None:
        tensors["weight_global_scale"] = expected.global_scale.reshape(1)
    return of_module(**tensors)


def assert_written(values, expected, report):
    written, wanted = load("out"), on_disk(expected) | NORM
    assert set(written) == set(wanted)
    for name, tensor in wanted.items():
        assert_same_values(written[name], tensor)
    values = values.astype("f8")
    error = np.linalg.norm(expected.real - values) / np.linalg.norm(values)
    assert report["worst"] == {"name": WEIGHT, "relative_error": pytest.approx(error, rel=1e-4)}


@pytest.mark.parametrize("scheme", SCHEMES)
def test_each_scheme_and_back(tilecast, narrow_bands, scheme):
    values = weight()
    save("in", [NORM, {WEIGHT: values}])
    expected = quantized(values, SCHEMES[scheme])
    assert_written(values, expected, tilecast(f"quantize in out --scheme {scheme} --json").json)
    assert set(json.loads(Path("out", INDEX).read_text())["weight_map"]) == set(load("out"))
    tilecast("dequantize out back --dst-dtype float32")
    assert_same_values(load("back")[WEIGHT], expected.real)


@pytest.mark.parametrize("scheme", ["fp8_tensor", "int4_group:group=16:asymmetric=1", "nvfp4"])
def test_every_backend(tilecast, backend, scheme):
    save("in", [NORM | {WEIGHT: weight()}])
    report = tilecast(f"quantize in out --scheme {scheme} --backend {backend} --json").json
    assert_written(weight(), quantized(weight(), SCHEMES[scheme]), report)


@pytest.mark.parametrize("factor", [1e-25, 1e25])
def test_rows_that_end_inside_a_word_and_values_whose_squares_are_out_of_range(tilecast, factor):
    values = normal(9, 21) * np.float32(factor)
    save("in", [NORM | {WEIGHT: values}], dtype="float32")
    report = tilecast("quantize in out --scheme int4_group:group=-1 --json").json
    assert_written(values, quantized(values, "int4_group:group=21"), report)


def test_a_quantised_input_goes_straight_to_the_new_scheme(tilecast, narrow_bands):
    first = quantized(weight(), "fp8_block:block=6x24")
    pair = {"weight": first.codes, "weight_scale_inv": first.scale}
    head = {f"lm_head.{name}": tensor for name, tensor in pair.items()}
    config = {"quant_method": "fp8", "weight_block_size": [6, 24]}
    save("in", [of_module(**pair) | NORM], config)
    scheme = "int4_group:group=16:asymmetric=1"
    report = tilecast(f"quantize in out --scheme {scheme} --json").json
    assert_written(first.real, quantized(first.real, SCHEMES[scheme]), report)
    save("in", [of_module(**pair) | head], config)
    assert "1 dequantised" in tilecast("quantize in out --scheme int8_channel").out
    assert_same_values(load("out")["lm_head.weight"], first.real.astype(bfloat16))
    assert config_of("out")["quantization_config"]["format"] == "int-quantized"


def test_siblings_in_any_shard_share_nvfp4s_global_scale(tilecast):
    largest = {"a.q_proj": 1, "a.k_proj": 2, "a.o_proj": 4, "b.k_proj": 8, "a.v_proj": 16}
    largest |= {"a.experts.0.w1": 32, "a.experts.0.w3": 1, "a.experts.1.w3": 2}
    tensors = [{f"{name}.weight": np.full((2, 16), -top, "f4")} for name, top in largest.items()]
    save("in", tensors)
    assert "without their global scale" in tilecast("quantize in out --scheme nvfp4").err
    found = [2688 / load("out")[f"{name}.weight_global_scale"].item() for name in largest]
    assert found == [16, 16, 4, 8, 16, 32, 32, 2]


MODEL = {
    "model.embed_tokens.weight": ((8, 32), "an embedding"),
    "lm_head.weight": ((8, 32), "the output layer"),
    "model.layers.0.mlp.gate.weight": ((4, 32), "a router"),
    "model.layers.0.mlp.gate_proj.weight": ((8, 32), "a linear layer"),
    "model.layers.0.mlp.gate_proj.bias": ((8,), "not a matrix"),
    "model.layers.0.mlp.experts.down_proj_bias": ((4, 32), "not a layer's weight"),
    "model.layers.0.attention.output.dense.weight": ((8, 32), "a linear layer"),
    "model.layers.0.attn.c_proj.weight": ((8, 32), "a linear layer"),
    "model.layers.0.conv1d.weight": ((8, 1, 4), "not a matrix"),
    "vision_tower.fc1.weight": ((8, 32), "not the language model"),
}


def reasons(tilecast, flags=""):
    report = tilecast(f"quantize in out --scheme mxfp4 --dry-run --json {flags}").json
    assert not Path("out").exists()
    return {tensor["name"]: tensor["reason"] for tensor in report["tensors"]}


@pytest.mark.parametrize(("is_tied", "count"), [(False, 3), (True, 1)])
def test_what_no_loader_could_tie_is_left_with_a_warning(tilecast, is_tied, count):
    names = "model.embed_tokens.weight", "lm_head.weight", WEIGHT
    save("in", [dict.fromkeys(names, weight(4))], tie_word_embeddings=is_tied)
    report = tilecast("quantize in out --scheme int8_channel --include '*' --json").json
    assert (report["quantized"], len(report["warnings"])) == (count, is_tied)


def test_what_is_chosen_and_why(tilecast):
    tensors = {name: normal(*shape) for name, (shape, _) in MODEL.items()}
    save("in", [tensors])
    assert reasons(tilecast) == {name: reason for name, (_, reason) in MODEL.items()}
    found = reasons(tilecast, "--include '*.weight' --exclude '*gate*'")
    assert [*found.values()][:5] == ["an embedding", "included", *["excluded"] * 3]
    assert found["model.layers.0.mlp.experts.down_proj_bias"] == "not included"
    assert "a router" in tilecast("quantize in out --scheme mxfp4 --dry-run").out
    save("in", [tensors], model_type="gpt2")
    assert "Conv1D" in reasons(tilecast)["model.layers.0.attn.c_proj.weight"]
    tilecast("quantize in out --scheme mxfp4")
    assert config_of("out")["quantization_config"]["ignore"] == [
        "lm_head",
        "model.embed_tokens",
        "model.layers.0.attn.c_proj",
        "model.layers.0.mlp.gate",
        "vision_tower.fc1",
        r"re:(.*\.)?vision_tower\..*",
    ]


@pytest.mark.parametrize(
    ("flags", "code", "words"),
    [
        ("--scheme int8", "unknown_scheme", "int8_channel"),
        ("--scheme nvfp4:rule=modelopt", "invalid_request", "divides"),
        ("--scheme fp8_tensor:dtype=float8_e5m2", "invalid_request", "float8_e4m3fn"),
        ("--scheme int4_group", "shape_mismatch", "group=16"),
        ("--scheme mxfp4", "shape_mismatch", "--exclude '*.mlp.down_proj.weight'"),
        ("--scheme nvfp4 --include 'lm_*'", "tensor_not_found", WEIGHT),
        ("--scheme nvfp4 --include '*norm*'", "tensor_not_found", "MODULE.weight"),
    ],
)
def test_refusals_come_before_anything_is_written(tilecast, flags, code, words):
    save("in", [NORM, {WEIGHT: weight(4, 48)}])
    assert words in tilecast.refusal(f"quantize in out {flags}", code)["hint"]
    assert not Path("out").exists()


def test_experts_in_one_tensor_are_refused_by_name_until_they_are_excluded(tilecast):
    line = f"quantize {DATA}/fp8 out --scheme int8_channel"
    problem = tilecast.refusal(line, "not_implemented")
    assert problem["tensor"] == "model.layers.0.experts.down_proj"
    report = tilecast(f"{line} {problem['hint'].partition(' give ')[2][:-1]} --json").json
    assert (report["quantized"], report["dequantized"]) == (1, 1)


def test_a_packed_weight_is_not_taken_for_a_plain_one(tilecast):
    save("plain", [{WEIGHT: weight(32, 32)}])
    tilecast("pack plain in --src-format ab --dst-format ba")
    assert "Unpack" in tilecast.refusal("quantize in out --scheme mxfp4", "invalid_request")["hint"]


@pytest.mark.parametrize("bad", [np.nan, -np.inf])
@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_value_that_is_not_finite_is_refused_by_name(tilecast, scheme, bad):
    values = weight()
    values[-1, -1] = bad
    save("in", [{f"{MODULE}_2.weight": weight(), WEIGHT: values}])
    problem = tilecast.refusal(f"quantize in out --scheme {scheme}", "invalid_file")
    assert problem["tensor"] == WEIGHT and not Path("out").exists()


def test_a_rerun_reports_the_same_errors_and_sees_another_rule(tilecast):
    def run(scheme):
        report = tilecast(f"quantize in out --scheme {scheme} --json").json
        return [shard["written"] for shard in report["shards"]], report["tensors"]

    save("in", [NORM, {WEIGHT: weight()}])
    written, tensors = run("mxfp4")
    assert written == [True, True] and tensors[1]["relative_error"] > 0.05
    assert run("mxfp4") == ([False, False], tensors)
    assert run("mxfp4:rule=up")[0] == [False, True]


def test_a_shard_travels_to_a_worker_whole(tilecast, monkeypatch):
    """Its siblings and scales lie in other shards."""

    def as_a_cluster(shards, advance):
        return [cluster._write(__version__, 1, cluster._pickled(each)) for each in shards]

    save("in", [{f"a.{name}_proj.weight": weight(seed=len(name))} for name in ("up", "gate")])
    lines = "quantize in {0} --scheme nvfp4 --json", "dequantize {0} {0}-back --json"
    local = [tilecast(line.format("local")).json["worst"] for line in lines]
    monkeypatch.setenv("TILECAST_THREADS", "1")
    monkeypatch.setattr(job, "write_here", as_a_cluster)
    assert [tilecast(line.format("out")).json["worst"] for line in lines] == local
    assert contents(Path("out-back")) == contents(Path("local-back"))


@pytest.mark.extended
@pytest.mark.parametrize("line", ["quantize in new --scheme nvfp4", "dequantize int8 new"])
def test_no_whole_tensor_is_held(tilecast, monkeypatch, line):
    monkeypatch.setattr(decoding, "_BAND_VALUES", 1 << 16)
    monkeypatch.setattr(work, "_MOST_THREADS", 2)
    values = np.tile(weight(64, 4096), (32, 1))
    save("in", [{WEIGHT: values}])
    tilecast("quantize in int8 --scheme int8_channel")
    tilecast(line.replace("new", "warm"))  # Compiling takes memory too.
    tracemalloc.start()
    try:
        tilecast(line)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert 1 << 17 < peak < values.nbytes / 3


WITH_ITS_MODULES = """
import atexit, sys
from tilecast._cli.main import main
atexit.register(lambda: print(*sys.modules))
main()
"""


@pytest.mark.extended
@pytest.mark.parametrize("words", [["quantize", "--scheme", "mxfp4"], ["dequantize"]])
def test_neither_torch_nor_what_is_slow_to_load_is_imported(tmp_path, words):
    command = [sys.executable, "-c", WITH_ITS_MODULES, *words, DATA / "ct_nvfp4", tmp_path]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    loaded = set(subprocess.check_output(command, env=environment, text=True).split())
    assert loaded & {"numpy", "torch", "ml_dtypes", "fastapi"} == {"numpy"}
