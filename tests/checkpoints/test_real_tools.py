"""Both commands against compressed-tensors, transformers and torchao themselves."""

import numpy as np
import pytest

from tests.checkpoints.reference import (
    MODULE,
    WEIGHT,
    assert_same_values,
    load,
    sample,
    save,
)
from tests.checkpoints.test_quantize import weight

pytestmark = pytest.mark.extended
SCHEMES = [
    "fp8_tensor",
    "fp8_channel",
    "fp8_block:block=32x32",
    "fp8_block",
    "int8_channel",
    "int4_group:group=32",
    "int4_group:group=32:asymmetric=1",
    "int4_group:group=-1",
    "mxfp8",
    "mxfp4",
    "nvfp4",
]


@pytest.fixture(autouse=True)
def torch():
    pytest.importorskip("transformers")
    pytest.importorskip("compressed_tensors")
    return pytest.importorskip("torch")


def as_torch(torch, array):
    bits = torch.from_numpy(array.view(f"i{array.itemsize}").copy())
    return bits.view(getattr(torch, array.dtype.name))


def as_numpy(torch, tensor):
    bits = tensor.detach().contiguous().view(torch.uint8).numpy()
    return bits.view(str(tensor.dtype).removeprefix("torch."))


def save_llama(torch, **settings):
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    sizes = {"hidden_size": 160, "intermediate_size": 192, "num_attention_heads": 2}
    config = LlamaConfig(vocab_size=64, num_hidden_layers=1, **sizes, **settings)
    LlamaForCausalLM(config).bfloat16().save_pretrained("in", max_shard_size="200KB")


def assert_loads_as_dequantised(torch, tilecast):
    from transformers import AutoModelForCausalLM

    tilecast("dequantize out plain")
    states, logits = [], []
    for folder in ("out", "plain"):
        model, loading = AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
        assert not any(loading.values())
        with torch.no_grad():
            logits.append(model(torch.arange(16)[None]).logits.float())  # This decompresses it.
        states.append(model.state_dict())
    for name, tensor in states[1].items():
        assert_same_values(as_numpy(torch, states[0][name]), as_numpy(torch, tensor))
    assert torch.dist(*logits) < 0.1 * logits[1].norm()  # The activations may be quantised too.


@pytest.mark.parametrize("scheme", SCHEMES)
def test_transformers_loads_the_weights_that_we_read_back(torch, tilecast, scheme):
    save_llama(torch, tie_word_embeddings=True)
    tilecast(f"quantize in out --scheme {scheme}")
    assert_loads_as_dequantised(torch, tilecast)


@pytest.mark.parametrize("scheme", ["int8_channel", "mxfp8", "nvfp4"])
@pytest.mark.parametrize("is_tied", [False, True])
def test_an_embedding_and_an_output_layer_that_are_included(torch, tilecast, scheme, is_tied):
    save_llama(torch, tie_word_embeddings=is_tied)
    tilecast(f"quantize in out --scheme {scheme} --include '*' --exclude '*.k_proj.*'")
    assert_loads_as_dequantised(torch, tilecast)


@pytest.mark.parametrize("rule", ["floor", "up", "even"])
@pytest.mark.parametrize("name", ["mxfp4", "mxfp8"])
def test_torchao_finds_the_same_mx_bits(torch, tilecast, name, rule):
    mx = pytest.importorskip("torchao.prototype.mx_formats.mx_tensor")
    values = weight(300, 512)[3:]  # It departs from the specification for the least scales.
    save("in", [{WEIGHT: values}])
    tilecast(f"quantize in out --scheme {name}:rule={rule}")
    mode = mx.ScaleCalculationMode[{"up": "RCEIL"}.get(rule, rule.upper())]
    dtype = torch.float4_e2m1fn_x2 if name == "mxfp4" else torch.float8_e4m3fn
    scale, codes = mx.to_mx(as_torch(torch, values), dtype, 32, mode)
    ours = load("out")
    assert ours.pop(f"{WEIGHT}_scale").tobytes() == scale.view(torch.uint8).numpy().tobytes()
    assert ours.popitem()[1].tobytes() == codes.view(torch.uint8).numpy().tobytes()


@pytest.mark.parametrize(
    ("scheme", "preset"),
    [
        ("fp8_channel", "FP8_DYNAMIC"),
        ("int4_group", "W4A16"),
        ("int4_group:asymmetric=1", "W4A16_ASYM"),
        ("nvfp4", "NVFP4A16"),
    ],
)
def test_compressed_tensors_writes_the_same_tensors_from_float32(torch, tilecast, scheme, preset):
    from compressed_tensors.compressors import compress_module
    from compressed_tensors.quantization import initialize_module_for_quantization as initialize
    from compressed_tensors.quantization import preset_name_to_scheme
    from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

    values = weight(300, 512)[3:].astype("f4")
    save("in", [{WEIGHT: values}], dtype="float32")
    tilecast(f"quantize in out --scheme {scheme}")
    layer, theirs = torch.nn.Linear(512, 297, bias=False), preset_name_to_scheme(preset, [])
    layer.weight.data = as_torch(torch, values)
    initialize(layer, theirs)
    groups = layer.weight.data.reshape(297, -1, theirs.weights.group_size or 512)
    overall = None
    if scheme == "nvfp4":
        overall = layer.weight_global_scale.data = generate_gparam(groups.min(), groups.max())
    found = calculate_qparams(groups.amin(-1), groups.amax(-1), theirs.weights, overall)
    layer.weight_scale.data, layer.weight_zero_point.data = found
    compress_module(layer)
    ours, written = load("out"), layer.state_dict(prefix=f"{MODULE}.")
    assert set(ours) == set(written)
    for name, tensor in written.items():
        assert_same_values(ours[name], as_numpy(torch, tensor))


def test_transformers_reads_the_same_gpt_oss_experts(torch, tilecast):
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    tensors, config, _, name = sample("gpt_oss")
    blocks, scales = tensors.values()
    np.clip(scales, 2, 250, out=scales)  # To transformers, 255 is no NaN.
    save("in", [tensors], config)
    tilecast("dequantize in out")
    theirs = convert_moe_packed_tensors(torch.from_numpy(blocks), torch.from_numpy(scales))
    assert_same_values(load("out")[name], as_numpy(torch, theirs))
