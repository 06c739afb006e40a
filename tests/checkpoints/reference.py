"""Random weights in each convention, with their real values. No code is tilecast's."""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
from ml_dtypes import bfloat16, float8_e4m3fn, float8_e8m0fnu

from tests.files.samples import read_safetensors, write_shards

DATA = Path(__file__).with_name("data")
MODULE = "model.layers.0.mlp.down_proj"
WEIGHT = f"{MODULE}.weight"
FP4 = np.float32([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


class Sample(NamedTuple):
    tensors: dict
    quantization: dict
    values: np.ndarray  # float32
    name: str = WEIGHT


def save(folder, shards, quantization=None, **config):
    write_shards(Path(folder), shards)
    config = {"model_type": "llama", "dtype": "bfloat16", **config}
    config |= {"quantization_config": quantization} if quantization else {}
    Path(folder, "config.json").write_text(json.dumps(config))


def load(folder):
    files = sorted(Path(folder).glob("*.safetensors"))
    found = (read_safetensors(file.read_bytes())[0] for file in files)
    return {name: tensor for tensors in found for name, tensor in tensors.items()}


def config_of(folder):
    return json.loads(Path(folder, "config.json").read_text())


def spread(grid, block, shape):
    """One for each value, from one for each block."""
    rows, columns = (np.arange(n) // size for n, size in zip(shape[-2:], block, strict=True))
    return grid.astype("f4")[..., rows, :][..., columns]


def grid_of(shape, block):
    return (*shape[:-2], -(-shape[-2] // block[0]), -(-shape[-1] // block[1]))


def words(codes, bits, axis, order=None):
    """Unsigned codes in int32 words along an axis, the first in the lowest bits."""
    each = 32 // bits
    codes = np.moveaxis(codes, axis, -1).astype("u4")
    codes = np.pad(codes, [(0, 0)] * (codes.ndim - 1) + [(0, -codes.shape[-1] % each)])
    codes = codes.reshape(*codes.shape[:-1], -1, each)[..., order or list(range(each))]
    packed = (codes << np.arange(0, 32, bits, dtype="u4")).sum(-1, dtype="u4")
    return np.ascontiguousarray(np.moveaxis(packed, -1, axis)).view("i4")


def pairs(codes):
    return (codes[..., 0::2] | codes[..., 1::2] << 4).astype("u1")


def scales(rng, shape, dtype):
    """With a zero, a subnormal and a NaN where there is room."""
    found = np.exp(rng.normal(-5, 1, shape)).astype(dtype)
    if found.size > 6:
        found.reshape(-1)[[1, 2, 4]] = np.array([0, 1e-39 if dtype != "f2" else 1e-7, np.nan])
    return found


def any_fp8(rng, shape):
    return rng.integers(256, size=shape, dtype="u1").view(float8_e4m3fn)


def exponents(rng, shape):
    found = rng.integers(110, 135, shape, dtype="u1")
    found.reshape(-1)[:4] = 0, 1, 254, 255
    return found


def of_module(**tensors):
    return {f"{MODULE}.{name}": tensor for name, tensor in tensors.items()}


def ct_config(format, **weights):
    group = {"targets": ["Linear"], "weights": weights}
    return {"quant_method": "compressed-tensors", "format": format, "config_groups": {"a": group}}


def deepseek(rng, shape=(70, 45), block=(16, 32), dtype="f4"):
    codes, grid = any_fp8(rng, shape), grid_of(shape, block)
    is_exponent = dtype == float8_e8m0fnu
    scale = exponents(rng, grid).view(dtype) if is_exponent else scales(rng, grid, dtype)
    config = {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": block}
    values = codes.astype("f4") * spread(scale, block, shape)
    return Sample(of_module(weight=codes, weight_scale_inv=scale), config, values)


def gpt_oss(rng, shape=(3, 64, 64)):
    codes, scale = rng.integers(16, size=shape), exponents(rng, grid_of(shape, (1, 32)))
    values = FP4[codes] * spread(scale.view(float8_e8m0fnu), (1, 32), shape)
    name = "model.layers.0.mlp.experts.down_proj"
    tensors = {f"{name}_blocks": pairs(codes).reshape(*scale.shape, 16), f"{name}_scales": scale}
    return Sample(tensors, {"quant_method": "mxfp4"}, values.swapaxes(1, 2), name)


def ct_fp8_tensor(rng, shape=(50, 33)):
    """As older releases wrote it, with zero points and a scale for the input."""
    codes, scale = any_fp8(rng, shape), scales(rng, (1,), bfloat16)
    zero = np.zeros(1, float8_e4m3fn)
    tensors = of_module(weight=codes, weight_scale=scale, weight_zero_point=zero, input_scale=scale)
    config = ct_config("naive-quantized", type="float", num_bits=8, strategy="tensor")
    return Sample(tensors, config, codes.astype("f4") * scale.astype("f4"))


def ct_int8(rng, shape=(50, 33)):
    codes, points = (rng.integers(-128, 128, s, dtype="i1") for s in (shape, (shape[0], 1)))
    scale = scales(rng, points.shape, "f2")
    config = ct_config("int-quantized", num_bits=8, strategy="channel", symmetric=False)
    values = (codes.astype("f4") - points) * scale.astype("f4")
    return Sample(
        of_module(weight=codes, weight_scale=scale, weight_zero_point=points), config, values
    )


def ct_packed(rng, bits=4, shape=(43, 75), group=16, points=None, shuffled=False):
    """`points` is None, `words` or `bytes`."""
    half, grid = 1 << (bits - 1), grid_of(shape, (1, group))
    codes, scale = rng.integers(-half, half, shape), scales(rng, grid, bfloat16)
    zeros = rng.integers(-half, half, grid, dtype="i1") if points else np.zeros(grid, "i1")
    index = (rng.permutation(shape[1]) if shuffled else np.arange(shape[1])) // group
    tensors = of_module(
        weight_packed=words(codes + half, bits, 1), weight_scale=scale, weight_shape=np.int64(shape)
    )
    if points:
        stored = words(zeros.astype("i4") + half, bits, 0) if points == "words" else zeros
        tensors |= of_module(weight_zero_point=stored)
    tensors |= of_module(weight_g_idx=np.int32(index if shuffled else np.full(shape[1], -1)))
    weights = {"strategy": "group", "group_size": group, "symmetric": not points}
    values = (codes - zeros[:, index]).astype("f4") * scale.astype("f4")[:, index]
    return Sample(tensors, ct_config("pack-quantized", num_bits=bits, **weights), values)


def ct_mx(rng, bits, shape=(21, 80)):
    scale = exponents(rng, grid_of(shape, (1, 32)))
    if bits == 4:
        codes = rng.integers(16, size=shape)
        tensors, values, format = {"weight_packed": pairs(codes)}, FP4[codes], "mxfp4-pack"
    else:
        codes = any_fp8(rng, shape)
        tensors, values, format = {"weight": codes}, codes.astype("f4"), "mxfp8"
    config = ct_config(f"{format}-quantized", type="float", num_bits=bits, group_size=32)
    values = values * spread(scale.view(float8_e8m0fnu), (1, 32), shape)
    return Sample(of_module(**tensors, weight_scale=scale), config, values)


def nvfp4(rng, tool, shape=(21, 72)):
    codes, scale = rng.integers(16, size=shape), any_fp8(rng, grid_of(shape, (1, 16)))
    whole, blocks = np.float32(rng.uniform(3, 7)), spread(scale, (1, 16), shape)
    if tool == "modelopt":
        tensors = of_module(weight=pairs(codes), weight_scale=scale, weight_scale_2=np.array(whole))
        config = {"quant_method": "modelopt", "quant_algo": "NVFP4"}
        return Sample(tensors, config, FP4[codes] * (blocks * whole))
    tensors = of_module(
        weight_packed=pairs(codes), weight_scale=scale, weight_global_scale=np.array([whole])
    )
    config = ct_config("nvfp4-pack-quantized", type="float", num_bits=4, group_size=16)
    return Sample(tensors, config, FP4[codes] * (blocks / whole))


def in_words(rng, method, bits=4, shape=(40, 88), group=32, shuffled=False, **config):
    """GPTQ and AWQ."""
    size = shape[1] if group == -1 else group
    grid = grid_of(shape, (1, size))
    codes, zeros = rng.integers(1 << bits, size=shape), rng.integers(1, 1 << bits, grid)
    scale = scales(rng, grid, "f2")
    index = (rng.permutation(shape[1]) if shuffled else np.arange(shape[1])) // size
    if method == "awq":
        order = [0, 2, 4, 6, 1, 3, 5, 7]
        tensors = of_module(qweight=words(codes.T, 4, 1, order), qzeros=words(zeros.T, 4, 1, order))
    else:
        stored = zeros if config.get("checkpoint_format") == "gptq_v2" else zeros - 1
        tensors = of_module(
            qweight=words(codes.T, bits, 0), qzeros=words(stored.T, bits, 1), g_idx=np.int32(index)
        )
    config |= {"quant_method": method, "bits": bits, "group_size": group, "desc_act": shuffled}
    values = (codes - zeros[:, index]).astype("f4") * scale.astype("f4")[:, index]
    return Sample(tensors | of_module(scales=scale.T.copy()), config, values)


MAKERS = {
    "deepseek": deepseek,
    "deepseek_experts": lambda rng: deepseek(rng, (3, 20, 45), dtype=bfloat16),
    "deepseek_e8m0": lambda rng: deepseek(rng, dtype=float8_e8m0fnu),
    "deepseek_under_a_block": lambda rng: deepseek(rng, (30, 45), (128, 128)),
    "deepseek_evenly_ragged": lambda rng: deepseek(rng, (192, 6), (128, 128)),
    "gpt_oss": gpt_oss,
    "ct_fp8_tensor": ct_fp8_tensor,
    "ct_int8": ct_int8,
    "ct_int4": ct_packed,
    "ct_int4_points_in_words": lambda rng: ct_packed(rng, points="words"),
    "ct_int4_shuffled": lambda rng: ct_packed(rng, points="bytes", shuffled=True),
    "ct_int8_packed": lambda rng: ct_packed(rng, 8, points="words"),
    "ct_mxfp4": lambda rng: ct_mx(rng, 4),
    "ct_mxfp8": lambda rng: ct_mx(rng, 8),
    "ct_nvfp4": lambda rng: nvfp4(rng, "ct"),
    "modelopt_nvfp4": lambda rng: nvfp4(rng, "modelopt"),
    "gptq": lambda rng: in_words(rng, "gptq"),
    "gptq_shuffled": lambda rng: in_words(rng, "gptq", shuffled=True),
    "gptq_8_v2": lambda rng: in_words(rng, "gptq", 8, group=-1, checkpoint_format="gptq_v2"),
    "awq": lambda rng: in_words(rng, "awq"),
}


def sample(name, seed=0):
    with np.errstate(all="ignore"):
        return MAKERS[name](np.random.default_rng(seed))


def assert_same_values(actual, expected):
    """Bit for bit, but that any NaN is as good as another."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    is_nan = np.isnan(expected.astype("f4"))
    assert (np.isnan(actual.astype("f4")) == is_nan).all()
    bits = f"u{actual.itemsize}"
    np.testing.assert_array_equal(actual[~is_nan].view(bits), expected[~is_nan].view(bits))
