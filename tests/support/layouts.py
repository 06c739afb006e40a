"""Where each element lies, from the vendors' index formulas. It shares no code with tilecast.

A formula takes the logical extents and one logical index, and gives an (extent, position) pair for
each stored axis. The index may hold integers or, for large tensors, arrays of them.
"""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np


@dataclass(frozen=True)
class Layout:
    text: str  # What tilecast is given.
    axes: str | None = field(repr=False)  # None for a positional layout.
    formula: Callable = field(repr=False)
    blocked: bool = field(default=True, repr=False)

    def stored_shape(self, shape):
        return tuple(extent for extent, _ in self.formula(shape, (0,) * len(shape)))

    def offset(self, shape, index):
        offset = 0
        for extent, position in self.formula(shape, index):
            offset = offset * extent + position
        return offset

    def offsets(self, shape):
        """The offset of every element: one by one, or all at once for a large tensor."""
        if math.prod(shape) > _ONE_BY_ONE:
            return np.broadcast_to(self.offset(shape, np.indices(shape, sparse=True)), shape)
        each = [self.offset(shape, index) for index in np.ndindex(shape)]
        return np.array(each, np.int64).reshape(shape)

    def pack(self, values, padding=None):
        """`padding` is a flat array of the stored size, whose unused slots stay; else zeros."""
        shape = self.stored_shape(values.shape)
        stored = np.zeros(math.prod(shape), values.dtype) if padding is None else padding.copy()
        _opaque(stored)[self.offsets(values.shape)] = _opaque(values)
        return stored.reshape(shape)


_ONE_BY_ONE = 1000


def _opaque(array):
    return array.view(f"V{array.itemsize}")


def up(extent, block):
    return (extent + block - 1) // block


def default_c0(bits):
    return {4: 64, 8: 32}.get(bits, 16)


def _channel_blocks(c0, shape, index):
    (N, C, *space), (n, c, *place) = shape, index
    return [(N, n), (up(C, c0), c // c0), *zip(space, place, strict=True), (c0, c % c0)]


def _ndc1hwc0(c0, shape, index):
    (N, C, D, H, W), (n, c, d, h, w) = shape, index
    return [(N, n), (D, d), (up(C, c0), c // c0), (H, h), (W, w), (c0, c % c0)]


def _fractal_z_3d(c0, shape, index):
    (N, C, D, H, W), (n, c, d, h, w) = shape, index
    C1 = up(C, c0)
    tile = ((d * C1 + c // c0) * H + h) * W + w
    return [(D * C1 * H * W, tile), (up(N, 16), n // 16), (16, n % 16), (c0, c % c0)]


def _fractal_z_3d_transpose(c0, shape, index):
    (N, C, *space), (n, c, *place) = shape, index
    return _fractal_z_3d(c0, (C, N, *space), (c, n, *place))


def _fractal_z_3d_transpose_n16(c0, shape, index):
    (N, C, D, H, W), (n, c, d, h, w) = shape, index
    N1 = up(N, 16)
    tile = ((d * N1 + n // 16) * H + h) * W + w
    return [(D * N1 * H * W, tile), (up(C, c0), c // c0), (16, n % 16), (c0, c % c0)]


def _fractal_z(c0, shape, index):
    (N, C, H, W), (n, c, h, w) = shape, index
    return _fractal_z_3d(c0, (N, C, 1, H, W), (n, c, 0, h, w))


def _grouped_fractal_z(G, c0, shape, index):
    (N, C, H, W), (n, c, h, w) = shape, index
    return _grouped_fractal_z_3d(G, c0, (N, C, 1, H, W), (n, c, 0, h, w))


def _grouped_fractal_z_3d(G, c0, shape, index):
    (N, C, D, H, W), (n, c, d, h, w) = shape, index
    K = N // G
    E = min(G, math.lcm(c0 // math.gcd(C, c0), 16 // math.gcd(K, 16)))
    Q = up(E * C, c0)
    g = n // K
    i, o = g % E * C + c, g % E * K + n % K
    tile = (((g // E * D + d) * Q + i // c0) * H + h) * W + w
    return [(up(G, E) * D * Q * H * W, tile), (up(E * K, 16), o // 16), (16, o % 16), (c0, i % c0)]


def _fractal_z_c04(c0, shape, index):
    (N, _, H, W), (n, c, h, w) = shape, index
    k = (h * W + w) * 4 + c
    return [(up(4 * H * W, c0), k // c0), (up(N, 16), n // 16), (16, n % 16), (c0, k % c0)]


def _c1hwncoc0(c0, shape, index):
    (N, C, H, W), (n, c, h, w) = shape, index
    return [(up(C, c0), c // c0), (H, h), (W, w), (N, n), (c0, c % c0), (c0, c % c0)]


def _slices_then_batch(c0, shape, index):
    batch, slices, *rest = _channel_blocks(c0, shape, index)
    return [slices, batch, *rest]


def _batch_and_feature_slices(c0, shape, index):
    (N, C, H, W), (n, c, h, w) = shape, index
    return [(up(N, c0), n // c0), (up(C, c0), c // c0), (H, h), (W, w), (c0, n % c0), (c0, c % c0)]


def _output_and_input_slices(c0, shape, index):
    *outer, outputs, inputs = _batch_and_feature_slices(c0, shape, index)
    return [*outer, inputs, outputs]


def _padded_channels_last(c0, shape, index):
    (N, C, *space), (n, c, *place) = shape, index
    return [(N, n), *zip(space, place, strict=True), (up(C, c0) * c0, c)]


def _padded_rows(c0, shape, index):
    *outer, (W, w) = zip(shape, index, strict=True)
    return [*outer, (up(W, c0) * c0, w)]


def _dla_image(bits, shape, index):
    (N, C, H, W), (n, c, h, w) = shape, index
    channels = {1: 1, 3: 4, 4: 4}[C]
    pixels = 512 // (channels * bits)
    return [(N, n), (H, h), (up(W, pixels) * pixels, w), (channels, c)]


def _rnn_bias(hidden, shape, index):
    *batch, (S, s) = zip(shape, index, strict=True)
    gate = up(hidden, 16) * 16
    return [*batch, (S // hidden * gate, s // hidden * gate + s % hidden)]


def _rnn_weights(inputs, hidden, shape, index):
    *batch, (R, r), (S, s) = _rnn_bias(hidden, shape, index)
    if inputs + hidden == R:
        first_hidden = up(inputs, 16) * 16
        R, r = first_hidden + hidden, np.where(r < inputs, r, r - inputs + first_hidden)
    return [*batch, (up(R, 16), r // 16), (S // 16, s // 16), (16, s % 16), (16, r % 16)]


def _matrices(shape, index):
    """Batch axes, rows and columns. A vector is one row."""
    return [(1, 0)] * (2 - len(shape)) + list(zip(shape, index, strict=True))


def _fractal_nz(c0, shape, index):
    *batch, (R, r), (S, s) = _matrices(shape, index)
    return [*batch, (up(S, c0), s // c0), (up(R, 16), r // 16), (16, r % 16), (c0, s % c0)]


def _fractal_zz(c0, shape, index):
    *batch, (R, r), (S, s) = _matrices(shape, index)
    return [*batch, (up(R, c0), r // c0), (up(S, c0), s // c0), (c0, r % c0), (c0, s % c0)]


def _scale_swizzle(c0, shape, index):
    *batch, (R, r), (S, s) = _matrices(shape, index)
    tiles = [(up(R, 128), r // 128), (up(S, c0), s // c0)]
    return [*batch, *tiles, (32, r % 32), (4, r % 128 // 32), (c0, s % c0)]


ND = Layout("ND", None, lambda shape, index: list(zip(shape, index, strict=True)), blocked=False)

# One row for each blocked name: its axes, its formula, and its block size. That is a number, or
# follows the dtype ("ascend", or "row" for 64 bytes), or is None where it must be named.
NAMED = {
    "NC1HWC0": ("nchw", _channel_blocks, "ascend"),
    "NC1HWC0_C04": ("nchw", _channel_blocks, 4),
    "NDC1HWC0": ("ncdhw", _ndc1hwc0, "ascend"),
    "FRACTAL_Z": ("nchw", _fractal_z, "ascend"),
    "FRACTAL_Z_C04": ("nchw", _fractal_z_c04, "ascend"),
    "FRACTAL_Z_3D": ("ncdhw", _fractal_z_3d, "ascend"),
    "FRACTAL_Z_3D_TRANSPOSE": ("ncdhw", _fractal_z_3d_transpose, "ascend"),
    "FRACTAL_Z_3D_TRANSPOSE_N16": ("ncdhw", _fractal_z_3d_transpose_n16, "ascend"),
    "C1HWNCoC0": ("nchw", _c1hwncoc0, "ascend"),
    "FRACTAL_NZ": (None, _fractal_nz, "ascend"),
    **{f"FRACTAL_NZ_C0_{c0}": (None, _fractal_nz, c0) for c0 in (2, 4, 8, 16, 32)},
    "FRACTAL_ZZ": (None, _fractal_zz, "ascend"),
    **{f"CHW{c0}": ("nchw", _channel_blocks, c0) for c0 in (2, 4, 16, 32)},
    "CDHW32": ("ncdhw", _channel_blocks, 32),
    "HWC8": ("nchw", _padded_channels_last, 8),
    "HWC16": ("nchw", _padded_channels_last, 16),
    "DHWC8": ("ncdhw", _padded_channels_last, 8),
    "DLA_LINEAR": ("nchw", _padded_rows, "row"),
    "NCHW_VECT_C": ("nchw", _channel_blocks, None),
    "NC4HW4": ("nchw", _channel_blocks, 4),
    "NC1HWC2": ("nchw", _channel_blocks, None),
    "b_fs_yx_fsv16": ("nchw", _channel_blocks, 16),
    "b_fs_yx_fsv32": ("nchw", _channel_blocks, 32),
    "fs_b_yx_fsv32": ("nchw", _slices_then_batch, 32),
    "bs_fs_yx_bsv16_fsv16": ("nchw", _batch_and_feature_slices, 16),
    "os_is_yx_isv16_osv16": ("nchw", _output_and_input_slices, 16),
    "SCALE_128x4": (None, _scale_swizzle, 4),
}


# The names that take only some shapes, or need a layer's sizes. `layout` makes them.
PARTICULAR = ("DLA_HWC4", "FRACTAL_ZN_RNN", "ND_RNN_BIAS")


def named(name, bits=16, c0=None):
    """A row of `NAMED`, for elements of `bits` bits. `c0` is the option."""
    axes, formula, block = NAMED[name]
    if c0:
        return Layout(f"{name}:c0={c0}", axes, partial(formula, c0))
    block = {"ascend": default_c0(bits), "row": 512 // bits}.get(block, block)
    return Layout(name, axes, partial(formula, block))


def grouped_fractal_z(groups, bits=16):
    formula = partial(_grouped_fractal_z, groups, default_c0(bits))
    return Layout(f"FRACTAL_Z:groups={groups}", "nchw", formula)


def tag(text):
    """A oneDNN tag, a TVM layout or a plain order such as NHWC."""
    generic = "a" in text.lower()
    letters = text.lower() if generic else text.lower().replace("o", "n").replace("i", "c")
    parts = re.findall(r"(\d*)(\D)", letters)
    axes = "".join(axis for axis in ("abcdefghijkl" if generic else "gncdhw") if axis in letters)

    def formula(shape, index):
        inner, blocks = dict.fromkeys(axes, 1), {}
        for place, (size, axis) in reversed(list(enumerate(parts))):
            if size:
                blocks[place] = int(size), index[axes.index(axis)] // inner[axis] % int(size)
                inner[axis] *= int(size)
        whole = {
            axis: (up(extent, inner[axis]), position // inner[axis])
            for axis, extent, position in zip(axes, shape, index, strict=True)
        }
        return [blocks.get(place, whole[axis]) for place, (_, axis) in enumerate(parts)]

    return Layout(text, axes, formula, blocked=any(size for size, _ in parts))


def layout(text, bits=16):
    """Any of the above, from its text."""
    name, _, option = text.partition(":")
    key, _, value = option.partition("=")
    sizes = [int(size) for size in re.findall("=([0-9]+)", option)]
    if name == "DLA_HWC4":
        return Layout(text, "nchw", partial(_dla_image, bits))
    if name == "FRACTAL_ZN_RNN":
        return Layout(text, None, partial(_rnn_weights, *sizes))
    if name == "ND_RNN_BIAS":
        return Layout(text, None, partial(_rnn_bias, *sizes))
    if name == "FRACTAL_Z_3D" and key == "groups":
        return Layout(text, "ncdhw", partial(_grouped_fractal_z_3d, *sizes, default_c0(bits)))
    if key == "groups":
        return grouped_fractal_z(int(value), bits)
    if name in NAMED:
        return named(name, bits, int(value or 0))
    return ND if name == "ND" else tag(name)
