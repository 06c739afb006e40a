"""Whole jobs, with scales, flips and gaps, that the benchmarks measure on the CPU and on a GPU."""

from collections.abc import Callable
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

import tilecast

WEIGHT_SHAPE = (4096, 14336)
SCHEMES = ("fp8_block", "int8_channel", "int4_group", "mxfp4", "nvfp4")
MEAN, STD = (123.7, 116.3, 103.5), (58.4, 57.1, 57.4)
PITCH, SIDE = 2048, 640


def weight(shape=WEIGHT_SHAPE, dtype=ml_dtypes.bfloat16, spread=0.02):
    values = np.random.default_rng(0).normal(0, spread, 1_000_003)
    return np.resize(values.astype(dtype), shape)


def noise(nbytes):
    return np.resize(np.random.default_rng(0).integers(0, 256, 1_000_003, np.uint8), nbytes)


class Job(NamedTuple):
    label: str
    arguments: dict[str, Any]  # Of tilecast.plan.
    source: Callable[[], np.ndarray]
    # The same in PyTorch: from the source and the values, as tensors on one device.
    in_torch: Callable[..., Any]

    def plan(self):
        return tilecast.plan(**self.arguments)

    @property
    def values(self):
        """The scales and so on, as float32 arrays."""
        roles = ("src_scale", "src_zero_point", "mean", "std", "dst_scale", "dst_zero_point")
        given = {role: self.arguments.get(role) for role in roles}
        return {role: np.asarray(v, np.float32) for role, v in given.items() if v is not None}


def _normalised(frames, mean, std):
    pixels = frames.view(-1, SIDE, PITCH)[..., : SIDE * 3].unflatten(-1, (SIDE, 3))
    return (pixels.flip(-1).float() - mean) / std


def _to_float16_planes(frames, mean, std):
    return _normalised(frames, mean, std).half().permute(0, 3, 1, 2).contiguous()


def _to_chw4(frames, mean, std, dst_scale, dst_zero_point):
    import torch

    codes = ((_normalised(frames, mean, std) / dst_scale).round() + dst_zero_point).clamp(-128, 127)
    return torch.nn.functional.pad(codes.to(torch.int8), (0, 1)).unsqueeze(1)


def _from_nc1hwc2(raw, src_scale, src_zero_point):
    planes = raw.view(-1, 16, 52, 64, 16)[:, :, :, :52].permute(0, 1, 4, 2, 3).flatten(1, 2)
    return ((planes[:, :255].float() - src_zero_point) * src_scale).contiguous()


def _from_blocks(codes, src_scale):
    rows, columns = src_scale.shape
    blocks = codes.view(rows, 128, columns, 128).float() * src_scale[:, None, :, None]
    return blocks.bfloat16().view(codes.shape)


def _to_nz(matrix, dst_scale):
    import torch

    codes = (matrix.float() / dst_scale[:, None]).round().clamp(-128, 127).to(torch.int8)
    return codes.view(len(codes) // 16, 16, -1, 32).permute(2, 0, 1, 3).contiguous()


def camera(batch, **result):
    frames = {"src_format": f"NHWC:pitch={PITCH}", "src_dtype": "uint8"}
    shape = (batch, SIDE, SIDE, 3)
    return {**frames, "src_shape": shape, "flip": "C", "mean": MEAN, "std": STD, **result}


_SCALES = np.random.default_rng(1).uniform(2e-4, 8e-4, 4096).astype(np.float32)
JOBS = (
    Job(
        "pitched BGR uint8 NHWC to normalised RGB float16 NCHW, 16x3x640x640",
        camera(16, dst_format="NCHW", dst_dtype="float16"),
        lambda: noise(16 * SIDE * PITCH),
        _to_float16_planes,
    ),
    Job(
        "the same to int8 CHW4, with a scale and zero point",
        camera(16, dst_format="CHW4", dst_dtype="int8", dst_scale=0.0187, dst_zero_point=-14),
        lambda: noise(16 * SIDE * PITCH),
        _to_chw4,
    ),
    Job(
        "int8 NC1HWC2 with a w_stride to float32 NCHW, 32x255x52x52",
        {
            "src_format": "NC1HWC2:c0=16:w_stride=64",
            "dst_format": "NCHW",
            "src_dtype": "int8",
            "dst_dtype": "float32",
            "dst_shape": (32, 255, 52, 52),
            "src_scale": 0.09,
            "src_zero_point": -128,
        },
        lambda: noise(32 * 16 * 52 * 64 * 16).view(np.int8),
        _from_nc1hwc2,
    ),
    Job(
        "float8 in 128x128 blocks to bfloat16, 4096x14336",
        {
            "src_dtype": "float8_e4m3fn",
            "dst_dtype": "bfloat16",
            "src_shape": WEIGHT_SHAPE,
            "src_scale": np.resize(_SCALES, (32, 112)),
            "scale_block": (128, 128),
        },
        lambda: weight(dtype=ml_dtypes.float8_e4m3fn, spread=60),
        _from_blocks,
    ),
    Job(
        "bfloat16 to int8 FRACTAL_NZ, a scale per row, 4096x14336",
        {
            "src_format": "ND",
            "dst_format": "FRACTAL_NZ",
            "src_dtype": "bfloat16",
            "dst_dtype": "int8",
            "src_shape": WEIGHT_SHAPE,
            "dst_scale": _SCALES,
            "scale_axis": 0,
        },
        weight,
        _to_nz,
    ),
)
