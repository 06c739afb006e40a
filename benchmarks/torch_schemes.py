"""Each scheme in plain PyTorch, as a function there and a function back.

The first gives the packed codes and their scales, and the second takes those.
"""

import torch

FP8 = torch.float8_e4m3fn


def _groups(matrix, rows, columns):
    return matrix.view(len(matrix) // rows, rows, -1, columns).float()


def _amax(groups):
    return groups.abs().amax((1, 3), keepdim=True)


def _matrix(groups):
    return groups.flatten(2).flatten(0, 1)


def _packed(codes):
    codes = _matrix(codes).to(torch.uint8)
    return (codes[:, ::2] & 15) | (codes[:, 1::2] << 4)


def _unpacked(packed):
    return torch.stack([packed & 15, packed >> 4], -1).flatten(1)


def _to_fp4(values):
    size = values.abs()
    # Steps of 1/2 below 2, of 1 below 4, and then of 2.
    code = torch.minimum((2 * size).round(), size.round() + 2)
    code = torch.minimum(code, (size / 2).round() + 4).clamp(max=7)
    return _packed(code + 8 * values.signbit())


def _from_fp4(packed):
    codes = _unpacked(packed)
    code = (codes & 7).float()
    size = torch.maximum(torch.maximum(code / 2, code - 2), 2 * code - 8)
    return torch.where(codes > 7, -size, size)


def _scaled_back(values, scale):
    rows, columns = len(values) // len(scale), values.shape[1] // scale.shape[2]
    return _matrix(_groups(values, rows, columns) * scale).bfloat16()


def _fp8_block(weight):
    groups = _groups(weight, 128, 128)
    scale = _amax(groups) / 448
    return _matrix((groups / scale).to(FP8)), scale


def _int8_channel(weight):
    groups = _groups(weight, 1, weight.shape[1])
    scale = _amax(groups) / 127
    return _matrix((groups / scale).round().to(torch.int8)), scale


def _int4_group(weight):
    groups = _groups(weight, 1, 128)
    scale = _amax(groups) / 7.5
    return _packed((groups / scale).round().clamp(-8, 7) + 8), scale


def _int4_group_back(packed, scale):
    return _scaled_back(_unpacked(packed).float() - 8, scale)


def _mxfp4(weight):
    groups = _groups(weight, 1, 32)
    exponent = ((_amax(groups).view(torch.int32) >> 23) - 2).clamp(min=0)
    return _to_fp4(groups * torch.exp2(127.0 - exponent)), exponent.to(torch.uint8)


def _mxfp4_back(packed, exponent):
    return _scaled_back(_from_fp4(packed), torch.exp2(exponent.float() - 127))


def _nvfp4(weight):
    groups = _groups(weight, 1, 16)
    amax = _amax(groups)
    overall = amax.max() / (6 * 448)
    scale = (amax / (6 * overall)).clamp(2**-9, 448).to(FP8)
    return _to_fp4(groups / (scale.float() * overall)), scale, overall


def _nvfp4_back(packed, scale, overall):
    return _scaled_back(_from_fp4(packed), scale.float() * overall)


SCHEMES = {
    "fp8_block": (_fp8_block, _scaled_back),
    "int8_channel": (_int8_channel, _scaled_back),
    "int4_group": (_int4_group, _int4_group_back),
    "mxfp4": (_mxfp4, _mxfp4_back),
    "nvfp4": (_nvfp4, _nvfp4_back),
}
