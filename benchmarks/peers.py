"""The same transfers as a careful user would write them: pad, reshape, permute, one copy."""

import contextlib
import functools
import math

import numpy as np

from benchmarks import onednn
from benchmarks.timing import interleaved_medians
from tilecast._layouts.model import GENERIC_AXES
from tilecast._layouts.parse import parse_format


class Blocking:
    """How a format splits and orders the axes of one logical shape."""

    def __init__(self, format, shape):
        self.shape = shape
        self.digits = [d for digits in parse_format(format).dimensions(len(shape)) for d in digits]
        self.stored = [digit.extent(shape) for digit in self.digits]
        logical = sorted(self.digits, key=lambda digit: (digit.axis, -digit.unit))
        self.split = [digit.extent(shape) for digit in logical]
        self.to_stored = [logical.index(digit) for digit in self.digits]
        self.to_logical = [self.digits.index(digit) for digit in logical]
        self.padded = tuple(
            math.prod(digit.extent(shape) for digit in logical if digit.axis == axis)
            for axis in range(len(shape))
        )
        self.blocked = len(self.digits) > len(shape)

    def tag(self):
        """oneDNN's spelling, which needs the blocks of an axis in falling order."""
        for axis in range(len(self.shape)):
            units = [digit.unit for digit in self.digits if digit.axis == axis]
            if units != sorted(units, reverse=True):
                raise onednn.UnimplementedError
        return "".join(
            f"{extent}{GENERIC_AXES[axis]}"
            if modulus
            else (GENERIC_AXES.upper() if unit > 1 else GENERIC_AXES)[axis]
            for (axis, unit, modulus, _), extent in zip(self.digits, self.stored, strict=True)
        )


def _by_views(plan, src, out, permute, pad, copy):
    shape = plan.src.logical_shape
    source, target = Blocking(plan.src.format, shape), Blocking(plan.dst.format, shape)
    growth = [padded - extent for padded, extent in zip(target.padded, shape, strict=True)]
    src, out = src.reshape(source.stored), out.reshape(target.stored)

    def run():
        tensor = permute(src, source.to_logical)
        if source.padded == shape and not target.blocked:
            copy(permute(out, target.to_logical).reshape(source.split), tensor)
            return
        tensor = tensor.reshape(source.padded)[tuple(map(slice, shape))]
        tensor = pad(tensor, growth) if any(growth) else tensor
        copy(out, permute(tensor.reshape(target.split), target.to_stored))

    return run


def numpy_peer(plan, src, out):
    def pad(array, growth):
        return np.pad(array, [(0, extra) for extra in growth])

    def copy(target, source):
        np.copyto(target, source, casting="unsafe")

    return _by_views(plan, src, out, np.transpose, pad, copy)


def to_torch(array):
    import torch

    return torch.from_numpy(array.view(np.uint8)).view(getattr(torch, array.dtype.name))


def torch_peer(plan, src, out):
    import torch

    def pad(array, growth):
        return torch.nn.functional.pad(array, [n for extra in growth[::-1] for n in (0, extra)])

    return _by_views(plan, to_torch(src), to_torch(out), torch.permute, pad, torch.Tensor.copy_)


def onednn_peer(plan, src, out):
    """Which 16-bit types it moves quickly depends on the CPU, so it gets its best spelling."""
    shape, dtypes = plan.src.logical_shape, (plan.src.dtype, plan.dst.dtype)
    tags = [Blocking(end.format, shape).tag() for end in (plan.src, plan.dst)]
    spellings = [(*tags, shape, *dtypes)]
    if dtypes[0] == dtypes[1] and src.itemsize == 2:
        pairs = [_with_pair_axis(tag, len(shape)) for tag in tags]
        spellings = [
            (*tags, shape, "bfloat16", "bfloat16"),
            (*pairs, (*shape, 2), "uint8", "uint8"),
        ]
    runs = {}
    for spelling in spellings:
        with contextlib.suppress(onednn.UnimplementedError):
            runs[spelling] = functools.partial(onednn.Reorder(*spelling), src, out)
    if not runs:
        raise onednn.UnimplementedError
    times = interleaved_medians(runs, rounds=3)
    return runs[min(times, key=times.get)]


def _with_pair_axis(tag, rank):
    """The tag with a last axis of two, which is also its innermost."""
    letter = GENERIC_AXES[rank]
    return f"{tag[:rank]}{letter.upper()}{tag[rank:]}2{letter}" if tag[rank:] else tag + letter
