"""Write the tiny checkpoints in data/ with the real tools, from seeded random weights.

The tools' pins clash with the tests', so they get an environment of their own:

    pip install torch==2.13.0 llmcompressor==0.15.0
    pip install --no-deps nvidia-modelopt==0.49.0 pulp scipy omegaconf nvidia-ml-py ninja \
        antlr4-python3-runtime==4.9.3 auto-gptq==0.7.1 autoawq==0.2.9
    python tests/checkpoints/make_samples.py

data/digests.json gets a digest of each weight as its tool reads it back.
"""

import hashlib
import importlib
import importlib.util
import json
import shutil
import sys
import tempfile
import types
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

DATA = Path(__file__).with_name("data")
LAYER = "model.layers.0"
SMALL = {"self_attn.q_proj": (12, 256), "self_attn.k_proj": (9, 256), "self_attn.v_proj": (9, 256)}
RAGGED = {"mlp.down_proj": (130, 136)}
PRESETS = {
    "ct_fp8_tensor": "FP8",
    "ct_fp8_channel": "FP8_DYNAMIC",
    "ct_int8_channel": "W8A8",
    "ct_int4": "W4A16",
    "ct_int4_asymmetric": "W4A16_ASYM",
    "ct_int8_packed": "W8A16",
    "ct_mxfp4": "MXFP4A16",
    "ct_mxfp8": "MXFP8A16",
    "ct_nvfp4": "NVFP4A16",
    "ct_fp8_block": "FP8_BLOCK",
}
digests = {}


def random_weight(*shape, dtype=torch.bfloat16):
    """Rows of unlike sizes, and one of zeros."""
    weight = torch.randn(shape) * 0.02 * torch.exp(torch.randn(*shape[:-1], 1))
    weight[..., 1, :] = 0
    return weight.to(dtype)


def save(name, tensors, quantization, folder=None, dtype="bfloat16"):
    folder = folder or DATA / name
    folder.mkdir(parents=True)
    tensors = {"model.norm.weight": torch.ones(8, dtype=getattr(torch, dtype)), **tensors}
    tensors = {key: tensor.contiguous() for key, tensor in tensors.items()}
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    config = {"model_type": "llama", "dtype": dtype}
    config |= {"quantization_config": quantization} if quantization else {}
    (folder / "config.json").write_text(json.dumps(config))


def record(name, weights, signed_zeros=True):
    digests[name] = {
        "dtype": str(next(iter(weights.values())).dtype).removeprefix("torch."),
        "signed_zeros": signed_zeros,
        "weights": {key: digest(w if signed_zeros else w + 0.0) for key, w in weights.items()},
    }


def digest(weight):
    return hashlib.sha256(weight.contiguous().view(torch.uint8).numpy()).hexdigest()[:16]


def keep(name, folder):
    (DATA / name).mkdir()
    for file in ("model.safetensors", "config.json", "hf_quant_config.json"):
        if (folder / file).exists():
            shutil.copyfile(folder / file, DATA / name / file)


def compressed_tensors(scratch):
    from compressed_tensors.entrypoints.convert import CompressedTensorsDequantizer
    from compressed_tensors.quantization import preset_name_to_scheme
    from llmcompressor import model_free_ptq

    for name, preset in PRESETS.items():
        shapes = RAGGED if "block" in name else SMALL
        weights = {f"{LAYER}.{key}.weight": random_weight(*shape) for key, shape in shapes.items()}
        source, target = scratch / name / "in", scratch / name / "out"
        save(name, weights | {"lm_head.weight": random_weight(2, 8)}, None, source)
        scheme = preset_name_to_scheme(preset, ["Linear"])
        if preset == "FP8":
            scheme.input_activations = None  # Their scales would need calibration.
        model_free_ptq(source, target, scheme, ignore=["lm_head"], device="cpu", max_workers=1)
        keep(name, target)
        back = CompressedTensorsDequantizer(target).process(load_file(target / "model.safetensors"))
        record(name, {key: back[key] for key in weights})


def fp8():
    from transformers import FineGrainedFP8Config
    from transformers.integrations.finegrained_fp8 import Fp8Dequantize, Fp8Quantize

    config = FineGrainedFP8Config(weight_block_size=(16, 32))
    quantizer = types.SimpleNamespace(quantization_config=config)
    tensors, back = {}, {}
    for key, shape in {"o_proj.weight": (32, 96), "experts.down_proj": (2, 32, 64)}.items():
        pair = Fp8Quantize(quantizer).convert({f"{LAYER}.{key}": random_weight(*shape)})
        tensors |= pair
        weight = Fp8Dequantize(quantizer)._dequantize_one(*pair.values())
        back[f"{LAYER}.{key}"] = weight.bfloat16()
    save("fp8", tensors, config.to_dict())
    record("fp8", back)


def gpt_oss():
    """Only a GPU writes these. Any bytes are valid codes, and transformers reads them back."""
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    tensors, back = {}, {}
    for key, rows in {"gate_up_proj": 40, "down_proj": 64}.items():
        name = f"{LAYER}.mlp.experts.{key}"
        blocks = torch.randint(256, (2, rows, 2, 16), dtype=torch.uint8)
        scales = torch.randint(115, 130, (2, rows, 2), dtype=torch.uint8)
        tensors |= {f"{name}_blocks": blocks, f"{name}_scales": scales}
        tensors[f"{name}_bias"] = random_weight(2, rows)
        back[name] = convert_moe_packed_tensors(blocks, scales)
    save("gpt_oss", tensors, {"quant_method": "mxfp4", "modules_to_not_convert": ["lm_head"]})
    record("gpt_oss", back)


def modelopt(scratch):
    import modelopt.torch.quantization as mtq
    from modelopt.torch.export import export_hf_checkpoint
    from modelopt.torch.quantization.qtensor import NVFP4QTensor
    from transformers import LlamaConfig, LlamaForCausalLM

    for name, recipe in {"fp8": mtq.FP8_DEFAULT_CFG, "nvfp4": mtq.NVFP4_DEFAULT_CFG}.items():
        name = f"modelopt_{name}"
        sizes = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 2}
        config = LlamaConfig(vocab_size=8, num_hidden_layers=1, **sizes)
        config.architectures = ["LlamaForCausalLM"]
        model = LlamaForCausalLM(config).bfloat16()
        mtq.quantize(model, recipe, lambda model: model(torch.arange(8)[None]))
        export_hf_checkpoint(model, export_dir=scratch / name)
        keep(name, scratch / name)
        tensors, back = load_file(DATA / name / "model.safetensors"), {}
        for key in (key for key in tensors if f"{key}_scale" in tensors):
            codes, scale = tensors[key], tensors[f"{key}_scale"]
            if "fp8" in name:  # Its own reader would round the scale to bfloat16 first.
                back[key] = (codes.float() * scale).bfloat16()
                continue
            shape = torch.Size((codes.shape[0], 2 * codes.shape[1]))
            back[key] = NVFP4QTensor(shape, torch.bfloat16, codes).dequantize(
                scale=scale, double_scale=tensors[f"{key}_scale_2"], block_sizes={-1: 16}
            )
        record(name, back, signed_zeros="fp8" in name)


def module_of(package, name):
    """These packages' own `__init__` files no longer import."""
    parts = name.split(".")
    root = Path(importlib.util.find_spec(package).origin).parent
    for depth in range(len(parts)):
        parent = types.ModuleType(".".join([package, *parts[:depth]]))
        parent.__path__ = [str(root.joinpath(*parts[:depth]))]
        parent.__spec__ = types.SimpleNamespace(origin=str(root / "__init__.py"))
        parent.__spec__._uninitialized_submodules = []
        sys.modules.setdefault(parent.__name__, parent)
    return importlib.import_module(f"{package}.{name}")


def on_a_grid(bits, groups, index):
    """A layer whose weights are exactly what some scales and zero points can give."""
    scales = (torch.rand(32, groups) / 100 + 0.001).half()
    zeros = torch.randint(1, 2**bits, (32, groups))
    codes = torch.randint(2**bits, (32, len(index)))
    linear = torch.nn.Linear(len(index), 32, bias=False)
    linear.weight.data = (codes - zeros[:, index]) * scales.float()[:, index]
    return linear, scales, zeros


def gptq():
    module = module_of("auto_gptq", "nn_modules.qlinear.qlinear_cuda")
    for name, (bits, shuffled) in {"gptq_4": (4, True), "gptq_8": (8, False)}.items():
        index = (torch.randperm(96) if shuffled else torch.arange(96)).int() // 32
        linear, scales, zeros = on_a_grid(bits, 3, index)
        layer = module.QuantLinear(bits, 32, 96, 32, False, trainable=True)
        layer.pack(linear, scales.float(), zeros.float(), index)
        layer.scales = layer.scales.half()
        config = {"quant_method": "gptq", "bits": bits, "group_size": 32, "desc_act": shuffled}
        tensors = layer.state_dict(prefix=f"{LAYER}.o_proj.")
        save(name, tensors, config | {"sym": False}, dtype="float16")
        back = layer(torch.eye(96, dtype=torch.float16)).T
        record(name, {f"{LAYER}.o_proj.weight": back}, signed_zeros=False)


def awq():
    module = module_of("awq", "modules.linear.gemm")
    linear, scales, zeros = on_a_grid(4, 3, torch.arange(96) // 32)
    layer = module.WQLinear_GEMM.from_linear(linear, 4, 32, False, scales.T, zeros.T.float())
    config = {"quant_method": "awq", "bits": 4, "group_size": 32, "zero_point": True}
    tensors = layer.state_dict(prefix=f"{LAYER}.o_proj.")
    save("awq", tensors, config | {"version": "gemm"}, dtype="float16")
    back = module.dequantize_gemm(layer.qweight, layer.qzeros, layer.scales, 4, 32).T
    record("awq", {f"{LAYER}.o_proj.weight": back})


if __name__ == "__main__":
    shutil.rmtree(DATA, ignore_errors=True)
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        fp8()
        gpt_oss()
        gptq()
        awq()
        compressed_tensors(Path(folder))
        modelopt(Path(folder))
    (DATA / "digests.json").write_text(json.dumps(digests, indent=1) + "\n")
