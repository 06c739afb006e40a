"""`tilecast dequantize`, against the tools' own samples and an independent reference."""

import hashlib
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from ml_dtypes import bfloat16

from tests.checkpoints.reference import (
    DATA,
    MAKERS,
    MODULE,
    WEIGHT,
    assert_same_values,
    config_of,
    load,
    of_module,
    sample,
    save,
)
from tests.files.samples import INDEX, contents, normal

DIGESTS = json.loads((DATA / "digests.json").read_text())
NORM = {"model.norm.weight": normal(8, dtype="float16"), "position_ids": np.arange(4)[None]}


@pytest.mark.parametrize("name", DIGESTS)
def test_a_tools_checkpoint_gives_what_the_tool_reads_back(tilecast, name):
    dtype, signed_zeros, expected = DIGESTS[name].values()
    report = tilecast(f"dequantize {DATA / name} out --dst-dtype {dtype} --json").json
    before, after = load(DATA / name), load("out")
    for key, digest in expected.items():
        bits = after.pop(key).view("u2")
        bits = bits if signed_zeros else np.where(bits == 0x8000, 0, bits)
        assert hashlib.sha256(bits).hexdigest()[:16] == digest, key
    assert after and all(key.endswith(("weight", "bias")) for key in after)
    assert all(tensor.tobytes() == before[key].tobytes() for key, tensor in after.items())
    assert (report["dequantized"], report["passed"]) == (len(expected), len(after))
    assert "quantization_config" not in config_of("out") and config_of("out")["dtype"] == dtype
    assert set(contents(Path("out"))) == {"config.json", "model.safetensors"}


@pytest.mark.parametrize("name", MAKERS)
def test_ragged_weights_whose_sides_lie_in_another_shard(tilecast, narrow_bands, name):
    tensors, config, values, result = sample(name)
    codes, *sides = tensors.items()
    save("in", [dict(sides), dict([codes]) | NORM], config)
    for dtype in ("float32", "bfloat16"):
        tilecast(f"dequantize in out --dst-dtype {dtype}")
        after = load("out")
        assert set(after) == {result, *NORM}
        assert_same_values(after[result], values.astype(dtype))
    index = json.loads(Path("out", INDEX).read_text())
    assert index["weight_map"] == dict.fromkeys(after, "model-00002-of-00002.safetensors")
    assert index["metadata"]["total_size"] == sum(tensor.nbytes for tensor in after.values())


@pytest.mark.parametrize("name", ["deepseek", "gpt_oss", "ct_nvfp4", "awq"])
def test_every_backend(tilecast, backend, name):
    tensors, config, values, result = sample(name)
    save("in", [tensors], config)
    tilecast(f"dequantize in out --backend {backend}")
    assert_same_values(load("out")[result], values.astype(bfloat16))


def test_a_rerun_sees_a_new_scale_in_another_shard_and_a_new_block(tilecast):
    def written():
        return [each["written"] for each in tilecast("dequantize in out --json").json["shards"]]

    tensors, config, *_ = sample("deepseek")
    codes, scale = ({name: tensor} for name, tensor in tensors.items())
    save("in", [codes, scale | NORM], config)
    assert "Would dequantise 1 weight" in tilecast("dequantize in out --dry-run").out
    assert not Path("out").exists()
    assert (written(), written()) == ([True, True], [False, False])
    save("new", [codes, {name: 2 * tensor for name, tensor in scale.items()} | NORM], config)
    shutil.copy("new/model-00002-of-00002.safetensors", "in")
    assert written() == [True, False]
    Path("in/config.json").write_text(
        json.dumps(
            config_of("in") | {"quantization_config": config | {"weight_block_size": [17, 32]}}
        )
    )
    assert written() == [True, False]


def test_what_is_dropped_and_what_only_looks_like_it(tilecast):
    tensors, config, *_ = sample("modelopt_nvfp4")
    one, vector = np.ones((), "f4"), normal(8)
    dropped = of_module(input_scale=one) | {
        "attn.k_proj.k_scale": one,
        "attn.v_proj.v_bias": vector,
    }
    kept = of_module(bias=vector) | {"logit_scale": one, "attn.v_bias": vector, "a.q_scale": vector}
    kept["attn.bias"] = np.tril(np.ones((4, 4), "u1"))
    save("in", [tensors | dropped | kept])
    side = {"quantization": {"quant_algo": config["quant_algo"], "group_size": 16}}
    Path("in/hf_quant_config.json").write_bytes(b"\xef\xbb\xbf" + json.dumps(side).encode())
    report = tilecast("dequantize in out --json").json
    assert (report["dropped"], report["left_behind"]) == ([*dropped], ["hf_quant_config.json"])
    assert set(load("out")) == {WEIGHT, *kept}


def test_a_config_with_nothing_else_in_it_loses_its_quantization(tilecast):
    tensors, config, *_ = sample("deepseek")
    save("in", [tensors], config)
    Path("in/config.json").write_text(json.dumps({"quantization_config": config}))
    tilecast("dequantize in out")
    assert config_of("out") == {}


def test_a_file_for_a_file(tilecast):
    tilecast(f"dequantize {DATA}/awq/model.safetensors plain.safetensors")
    assert load(".")["model.layers.0.o_proj.weight"].shape == (32, 96)


def test_a_zero_point_that_gptq_cannot_hold_is_a_warning(tilecast):
    tensors, config, *_ = sample("gptq")
    save("in", [tensors], config)
    assert not tilecast("dequantize in out --json").json["warnings"]
    for word, settings, count in (
        (0x77777F77, {}, 1),
        (0x77777F77, {"checkpoint_format": "gptq_v2"}, 0),
        (0x77777777, {"sym": True}, 0),
        (0x77777777, {"sym": True, "checkpoint_format": "gptq_v2"}, 1),
    ):
        tensors[f"{MODULE}.qzeros"][:] = word
        save("in", [tensors], config | settings)
        warnings = tilecast("dequantize in out --json").json["warnings"]
        assert [warning["code"] for warning in warnings] == ["zero_point_ambiguous"] * count


def test_a_value_past_float16_is_refused(tilecast):
    tensors, config, *_ = sample("ct_mxfp8")
    save("in", [tensors], config)
    problem = tilecast.refusal("dequantize in out --dst-dtype float16", "cast_overflow")
    assert problem["tensor"] == WEIGHT and not Path("out").exists()


ONE = np.ones(1, "f4")
# The sample, changes to its tensors (None removes one) and config, the code, and what is named.
REFUSALS = [
    ("deepseek", {}, {"quant_method": "bitsandbytes"}, "not_implemented", "bitsandbytes"),
    ("deepseek", {}, {"quant_method": None}, "invalid_file", "quant_method"),
    ("deepseek", {}, {"weight_block_size": [32, 32]}, "invalid_file", "weight_scale_inv"),
    ("deepseek", {}, {"weight_block_size": None}, "invalid_file", "weight_scale_inv"),
    ("deepseek", {"weight_scale_inv": None}, {}, "invalid_file", "weight_scale_inv"),
    ("deepseek", {"weight": None}, {}, "invalid_file", "weight_scale_inv"),
    ("deepseek", {"weight": normal(70, 45)}, {}, "invalid_file", "weight_scale_inv"),
    ("deepseek", {"smoothing_scale": ONE}, {}, "not_implemented", "smoothing_scale"),
    ("modelopt_nvfp4", {"pre_quant_scale": ONE}, {}, "not_implemented", "pre_quant_scale"),
    ("modelopt_nvfp4", {}, {"quant_algo": "W4A8_AWQ"}, "not_implemented", "W4A8_AWQ"),
    ("modelopt_nvfp4", {}, {"quant_algo": "FP8"}, "invalid_file", "uint8"),
    ("ct_nvfp4", {"weight_global_scale": None}, {}, "invalid_file", "weight_global_scale"),
    ("ct_nvfp4", {"weight_global_scale": 0 * ONE}, {}, "invalid_file", "weight_global_scale"),
    ("ct_nvfp4", {}, {"transform_config": {"a": 1}}, "not_implemented", "transform_config"),
    ("ct_nvfp4", {"weight": normal(21, 72)}, {}, "invalid_file", "twice"),
    ("ct_mxfp4", {"weight_zero_point": ONE}, {}, "invalid_file", "weight_zero_point"),
    ("ct_fp8_tensor", {"weight_zero_point": ONE}, {}, "not_implemented", "weight_zero_point"),
    ("ct_int8", {"weight_zero_point": None}, {}, "invalid_file", "weight_zero_point"),
    ("ct_int8", {"weight_offset": ONE}, {}, "not_implemented", "weight_offset"),
    ("ct_int4", {"weight_shape": np.int64([43, 99])}, {}, "invalid_file", "weight_shape"),
    ("gptq", {"g_idx": np.full(88, 3, "i4")}, {}, "invalid_file", "g_idx"),
    ("gptq_shuffled", {"g_idx": None}, {}, "invalid_file", "g_idx"),
    ("gptq", {}, {"bits": 3}, "not_implemented", "bits"),
    ("gptq", {"qweight": None, "qzeros": None, "g_idx": None}, {}, "invalid_file", "scales"),
    ("awq", {}, {"version": "gemv"}, "not_implemented", "gemv"),
    ("awq", {}, {"quant_method": "gptq"}, "invalid_file", "scales"),
]


@pytest.mark.parametrize(("name", "changes", "settings", "code", "named"), REFUSALS)
def test_what_is_not_understood_stops_it_first(tilecast, name, changes, settings, code, named):
    tensors, config, *_ = sample(name)
    tensors = {k: v for k, v in (tensors | of_module(**changes)).items() if v is not None}
    save("in", [NORM, tensors], config | settings)
    assert named in tilecast.refusal("dequantize in out", code)["detail"]
    assert not Path("out").exists()


def test_codes_with_no_config_and_a_plain_checkpoint(tilecast):
    save("in", [sample("deepseek").tensors])
    assert tilecast.refusal("dequantize in out", "invalid_file")["tensor"] == WEIGHT
    save("in", [NORM])
    assert "pack" in tilecast.refusal("dequantize in out", "invalid_request")["hint"]
    tilecast.refusal(f"dequantize {DATA}/fp8 out --dst-dtype int8", "invalid_request")


@pytest.mark.parametrize("name", ["config.json", "quantize_config.json"])
def test_another_models_config_in_out_is_not_lost(tilecast, name):
    Path("out").mkdir()
    Path("out", name).write_text('{"model_type": "mine"}')
    assert name in tilecast.refusal(f"dequantize {DATA}/fp8 out", "invalid_request")["detail"]
    assert contents(Path("out")) == {name: b'{"model_type": "mine"}'}


def test_each_config_group_has_its_own_format_and_the_most_specific_wins(tilecast):
    kinds = {"a": "ct_nvfp4", "b.c": "ct_int4", "b.d": "ct_int8"}
    targets = {"a": "Linear", "b.c": r"re:b\..*", "b.d": "b.d"}
    tensors, groups = {}, {}
    for module, kind in kinds.items():
        own, config, *_ = sample(kind)
        tensors |= {name.replace(MODULE, module): tensor for name, tensor in own.items()}
        group = {"targets": [targets[module]], "format": config["format"]}
        groups[module] = config["config_groups"]["a"] | group
    save("in", [tensors], config | {"format": "mixed-precision", "config_groups": groups})
    tilecast("dequantize in out --dst-dtype float32")
    for module, kind in kinds.items():
        assert_same_values(load("out")[f"{module}.weight"], sample(kind).values)


def test_gptqs_settings_may_be_in_a_file_of_their_own(tilecast):
    tensors, config, values, _ = sample("gptq_shuffled")
    save("in", [tensors])
    del config["quant_method"]
    Path("in/quantize_config.json").write_text(json.dumps(config, indent=1), newline="\r\n")
    tilecast("dequantize in out --dst-dtype float32")
    assert_same_values(load("out")[WEIGHT], values)
    assert not Path("out/quantize_config.json").exists()


def test_an_original_in_out_is_never_replaced_but_an_earlier_result_is(tilecast):
    save("original", [{WEIGHT: normal(4, 32, dtype="bfloat16")}])
    try:
        os.setxattr("original", "user.probe", b"")
    except (AttributeError, OSError):
        pytest.skip("The file system has no extended attributes.")
    tilecast("quantize original small --scheme mxfp4")
    tilecast("quantize original small --scheme int8_channel")
    before = contents(Path("original"))
    for line in ("dequantize small original", "quantize small original --scheme mxfp4"):
        assert tilecast.refusal(line, "invalid_request")["parameter"] == "OUT"
        assert contents(Path("original")) == before
