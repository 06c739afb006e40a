"""Each scheme in torchao and compressed-tensors, as a function there and a function back.

The first gives the packed codes and their scales, and the second takes those.
"""

import functools

import torch
from compressed_tensors.compressors.nvfp4.helpers import pack_fp4_to_uint8, unpack_fp4_from_uint8
from compressed_tensors.compressors.pack_quantized.helpers import pack_to_int32, unpack_from_int32
from compressed_tensors.quantization import preset_name_to_scheme
from compressed_tensors.quantization.lifecycle.forward import dequantize, quantize
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam
from torchao.prototype.mx_formats import mx_tensor, nvfp4_tensor
from torchao.quantization import quant_primitives as primitives

BF16, FP4, FP8 = torch.bfloat16, torch.float4_e2m1fn_x2, torch.float8_e4m3fn
_PRESETS = {
    "fp8_block": ("FP8_BLOCK", (128, 128)),
    "int8_channel": ("W8A8", (1, -1)),
    "int4_group": ("W4A16", (1, 128)),
    "mxfp4": ("MXFP4A16", (1, 32)),
    "nvfp4": ("NVFP4A16", (1, 16)),
}


def _ct_there(scheme, weight):
    preset, (rows, columns) = _PRESETS[scheme]
    options = preset_name_to_scheme(preset, ["Linear"]).weights
    groups = weight.view(len(weight) // rows, rows, -1, columns if columns > 0 else weight.shape[1])
    least, most = groups.amin((1, 3)), groups.amax((1, 3))
    overall = generate_gparam(least.min(), most.max()) if scheme == "nvfp4" else None
    scale, zero_point = calculate_qparams(least, most, options, overall)
    if scheme.endswith("fp4"):
        codes = pack_fp4_to_uint8(quantize(weight, scale, zero_point, options, None, overall))
    else:
        codes = quantize(weight, scale, zero_point, options, options.pytorch_dtype())
    return pack_to_int32(codes, 4) if scheme == "int4_group" else codes, scale, overall


def _ct_back(scheme, codes, scale, overall):
    options = preset_name_to_scheme(_PRESETS[scheme][0], ["Linear"]).weights
    if scheme.endswith("fp4"):
        codes = unpack_fp4_from_uint8(codes, len(codes), 2 * codes.shape[1])
    elif scheme == "int4_group":
        codes = unpack_from_int32(codes, 4, torch.Size((len(codes), 8 * codes.shape[1])))
    return dequantize(codes, scale.to(BF16), None, options, BF16, overall)


def _ao_fp8(weight):
    scale = primitives._choose_scale_float8(weight, (128, 128), FP8)
    return primitives._quantize_affine_float8(weight, scale, FP8), scale


def _ao_fp8_back(codes, scale):
    return primitives._dequantize_affine_float8(codes, scale, BF16)


def _ao_integers(bits, weight):
    block, top = (1, 128 if bits == 4 else weight.shape[1]), 2 ** (bits - 1)
    symmetric = primitives.MappingType.SYMMETRIC
    scale, zero = primitives.choose_qparams_affine(
        weight, symmetric, block, torch.int8, -top, top - 1
    )
    codes = primitives.quantize_affine(weight, block, scale, zero, torch.int8, -top, top - 1)
    return (codes[:, ::2] & 15) | (codes[:, 1::2] << 4) if bits == 4 else codes, scale


def _ao_integers_back(bits, codes, scale):
    if bits == 4:
        codes = torch.stack([(codes << 4) >> 4, codes >> 4], -1).flatten(1)
    block = (1, 128 if bits == 4 else codes.shape[1])
    return primitives.dequantize_affine(codes, block, scale, None, torch.int8, output_dtype=BF16)


def _ao_nvfp4(weight):
    overall = nvfp4_tensor.per_tensor_amax_to_scale(weight.abs().max())
    return (*nvfp4_tensor.nvfp4_quantize(weight, 16, overall), overall)


def _ao_nvfp4_back(scale, codes, overall):
    values = mx_tensor.f4_unpacked_to_f32(mx_tensor.unpack_uint4(codes)).view(*scale.shape, 16)
    return (values * (scale.float() * overall)[..., None]).to(BF16).flatten(1)


def _mxfp4_in_bytes(weight):
    groups = weight.view(len(weight), -1, 32).float()
    exponents = ((groups.abs().amax(-1, keepdim=True).view(torch.int32) >> 23) - 2).clamp(1, 254)
    quotients = (groups / (exponents << 23).view(torch.float32)).flatten(1)
    return exponents.to(torch.uint8), mx_tensor.pack_uint4(mx_tensor.f32_to_f4_unpacked(quotients))


def _mxfp4_in_bytes_back(exponents, codes):
    values = mx_tensor.f4_unpacked_to_f32(mx_tensor.unpack_uint4(codes)).view(len(codes), -1, 32)
    return (values * (exponents.int() << 23).view(torch.float32)).to(BF16).flatten(1)


_TORCHAO = {
    "fp8_block": (_ao_fp8, _ao_fp8_back),
    "int8_channel": (functools.partial(_ao_integers, 8), functools.partial(_ao_integers_back, 8)),
    "int4_group": (functools.partial(_ao_integers, 4), functools.partial(_ao_integers_back, 4)),
    "mxfp4": (
        lambda weight: mx_tensor.to_mx(weight, FP4, 32),
        lambda scale, codes: mx_tensor.to_dtype(codes, scale, FP4, 32, BF16),
    ),
    "nvfp4": (_ao_nvfp4, _ao_nvfp4_back),
}


def peers_for(scheme):
    """`torch.compile` is given torchao's functions, with bytes for e8m0, which it lacks."""
    traced = (_mxfp4_in_bytes, _mxfp4_in_bytes_back) if scheme == "mxfp4" else _TORCHAO[scheme]
    torch.compiler.reset()
    return {
        "torchao": _TORCHAO[scheme],
        "compressed-tensors": tuple(functools.partial(f, scheme) for f in (_ct_there, _ct_back)),
        "torch.compile": tuple(map(torch.compile, traced)),
    }
