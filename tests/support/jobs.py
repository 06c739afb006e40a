"""A transfer with scales, flips, gaps and packed pairs, and its right answer by plain NumPy."""

import math
from dataclasses import dataclass

import numpy as np
from hypothesis import strategies as st

from tests.support import casts, layouts
from tests.support.transfers import Transfer, routes
from tests.support.values import random_bits


def spread(values, shape, blocks):
    """One value for each element, from one for each block."""
    index = np.ix_(*(np.arange(n) // block for n, block in zip(shape, blocks, strict=True)))
    return np.asarray(values)[index]


@np.errstate(all="ignore")
def scaled(x, dst, flips=(), rounding=None, overflow="default", **values):
    """The documented formula. Each value broadcasts against `x`."""
    working = np.float64 if "float64" in (x.dtype.name, dst) else np.float32
    v = {name: np.asarray(value).astype(working) for name, value in values.items()}
    if not v:
        return casts.cast(np.flip(x, flips).copy(), dst, rounding, overflow)
    x = x.astype(working)
    x = x - v["src_zero_point"] if "src_zero_point" in v else x
    x = np.flip(x * v["src_scale"] if "src_scale" in v else x, flips)
    x = x - v["mean"] if "mean" in v else x
    x = x / v["std"] if "std" in v else x
    x = x / v["dst_scale"] if "dst_scale" in v else x
    if rounding is None and dst in casts.INTEGERS and ({"dst_scale", "dst_zero_point"} & set(v)):
        rounding = "nearest"
    if "dst_zero_point" in v:
        x = (np.rint(x) if rounding == "nearest" else np.trunc(x)) + v["dst_zero_point"]
    x = np.array(x, order="C")
    if x.dtype.name == dst:  # Arithmetic leaves one NaN, where a move would keep any.
        x[np.isnan(x)] = np.nan
    return casts.cast(x, dst, rounding, overflow)


def in_pairs(values, filler=0):
    """Two 4-bit values to a byte along the last axis. `filler` ends an odd row."""
    nibbles = values.view(np.uint8) & 0xF
    if nibbles.shape[-1] % 2:
        end = np.full((*nibbles.shape[:-1], 1), filler, np.uint8)
        nibbles = np.concatenate([nibbles, end], axis=-1)
    return nibbles[..., 0::2] | (nibbles[..., 1::2] << 4)


def with_gaps(array, row_axis, pitch, plane_align=1, filler=0):
    """The flat array, with `pitch` bytes from each index of `row_axis` to the next."""
    planes, height = math.prod(array.shape[:row_axis]), array.shape[row_axis]
    rows = np.frombuffer(array.tobytes(), np.uint8).reshape(planes, height, -1)
    plane = layouts.up(height * pitch, plane_align) * plane_align
    memory = np.full((planes, plane), filler, np.uint8)
    for row in range(height):
        memory[:, row * pitch : row * pitch + rows.shape[2]] = rows[:, row]
    return memory.reshape(-1).view(array.dtype)


def noise(shape, name, seed=0):
    """Values of a size that scales neither drown nor always clip."""
    if casts.BITS[name] <= 8:
        bits = random_bits(shape, "uint8", seed) >> (8 - casts.BITS[name])
        return bits.view(casts.numpy_dtype(name))
    normal = np.random.default_rng(seed).normal(0, 40, shape)
    return (np.abs(normal) if name.startswith("u") else normal).astype(casts.numpy_dtype(name))


@dataclass(frozen=True)
class Job:
    transfer: Transfer
    flips: tuple[int, ...] = ()  # Axes of the transfer's shape, as `blocks` are.
    roles: tuple[str, ...] = ()
    blocks: tuple[int, ...] = ()
    scale_dtype: str = "float32"
    packed: tuple[bool, bool] = (False, False)
    gaps: tuple[int | None, int | None] = (None, None)  # Elements after each row.
    plane_align: int = 1  # In elements.

    def _channel_axis(self):
        sides = self.transfer._layouts()
        return 1 if any(side.axes and side.axes.startswith("nc") for side in sides) else None

    def _values(self):
        """Each role's argument, and the same for every element."""
        shape, order = self.transfer.shape, self.transfer.logical_order
        counts = tuple(map(layouts.up, shape, self.blocks))
        rng = np.random.default_rng(3)
        for role in self.roles:
            if role in ("mean", "std"):
                per_channel = self._channel_axis() is not None
                given = rng.uniform(0.5, 3, shape[1] if per_channel else ()).tolist()
                yield role, given, np.reshape(given, (-1, *[1] * (len(shape) - 2)))
                continue
            if role.endswith("scale"):
                given = rng.uniform(0.25, 4, counts).astype(casts.numpy_dtype(self.scale_dtype))
            else:
                given = rng.integers(0, 8, counts, np.int8)
            yield role, given.transpose(order), spread(given, shape, self.blocks)

    def _stored(self, end, array, filler):
        """The format and dtype of one end, and its array."""
        text = (self.transfer.src_format, self.transfer.dst_format)[end]
        dtype = array.dtype.name
        if self.packed[end]:
            array, dtype = in_pairs(array, filler & 0xF), f"{dtype}_x2"
        row_axis = _row_axis(text, array.ndim)
        if self.gaps[end] is None or row_axis is None or casts.BITS.get(dtype) == 4:
            return text, dtype, array
        pitch = (math.prod(array.shape[row_axis + 1 :]) + self.gaps[end]) * array.itemsize
        plane_align = self.plane_align * array.itemsize
        text += f":pitch={pitch}:plane_align={plane_align}"
        return text, dtype, with_gaps(array, row_axis, pitch, plane_align, filler)

    def case(self):
        """The source with garbage in its padding and gaps, the keywords, and the result."""
        transfer, order = self.transfer, self.transfer.logical_order
        x, values = noise(transfer.shape, transfer.src_dtype), list(self._values())
        dst_dtype = transfer.dst_dtype or transfer.src_dtype
        each = {role: everywhere for role, _, everywhere in values}
        result = scaled(x, dst_dtype, self.flips, transfer.rounding, transfer.overflow, **each)
        expected = transfer._layouts()[1].pack(result.values)
        src_format, src_dtype, source = self._stored(0, transfer.arrays(x)[0], 0x5A)
        dst_format, dst_dtype, expected = self._stored(1, expected, 0)
        arguments = {
            **transfer.arguments,
            **{role: given for role, given, _ in values},
            "src_format": src_format,
            "dst_format": dst_format,
            "src_dtype": src_dtype,
            "dst_dtype": dst_dtype,
            "flip": [order.index(axis) for axis in self.flips],
        }
        if set(self.roles) - {"mean", "std"}:
            arguments["scale_block"] = [self.blocks[axis] for axis in order]
        return source, arguments, expected


def _row_axis(text, stored_rank):
    """For the few families of formats whose rows the tests know."""
    name = text.partition(":")[0]
    if name in ("NC1HWC0", "NC1HWC2", "CHW4", "NC4HW4", "DLA_LINEAR"):
        return 2
    if name.lower() == "hwc8":
        return 1
    if name.isalpha() and "h" in name.lower() and name not in layouts.NAMED:
        return name.lower().index("h")
    return stored_rank - 2 if name == "ND" and stored_rank > 1 else None


# Few, since each one compiles kernels.
ARITHMETIC = (
    ("uint8", "float16", ("mean", "std")),
    ("int8", "float32", ("src_scale", "src_zero_point")),
    ("bfloat16", "int8", ("dst_scale", "dst_zero_point")),
    ("float4_e2m1fn", "bfloat16", ("src_scale",)),
    ("float32", "int4", ("dst_scale",)),
    ("uint4", "float8_e4m3fn", ("src_scale", "src_zero_point", "mean", "std", "dst_scale")),
    ("int4", "int4", ()),
    ("uint8", "uint8", ()),
    ("complex64", "complex64", ()),
    ("float16", "float4_e2m1fn", ()),
)
_EVERYDAY = ("NCHW", "NHWC", "NC1HWC0", "CHW4", "HWC8", "NC1HWC2:c0=8")
_BLOCKS = (1, 1, 2, 3, 16, 32, 48, 128, 1000, 1000)


@st.composite
def _jobs(draw, size, arithmetic):
    formats, shape = draw(routes(2, size))
    if len(shape) == 4 and draw(st.booleans()):
        formats = [draw(st.sampled_from(_EVERYDAY)) for _ in formats]
    if draw(st.booleans()):  # Which lets 4-bit values go in pairs.
        shape = (*shape[:-1], shape[-1] + shape[-1] % 2)
    src, dst, roles = draw(st.sampled_from(arithmetic))
    gap = st.none() | st.sampled_from((0, 1, 3, 16))
    return Job(
        Transfer(*formats, shape, src, dst),
        flips=tuple(draw(st.sets(st.sampled_from(range(len(shape))), max_size=2))),
        roles=roles,
        blocks=tuple(draw(st.sampled_from(_BLOCKS)) for _ in shape),
        packed=tuple(casts.BITS[name] == 4 and draw(st.integers(0, 3)) > 0 for name in (src, dst)),
        gaps=(draw(gap), draw(gap)),
        plane_align=draw(st.sampled_from((1, 1, 16))),
    )


def jobs(size=600, arithmetic=ARITHMETIC):
    most_stored = max(4 * size, 200_000)
    return _jobs(size, arithmetic).filter(lambda job: job.transfer.stored_size <= most_stored)
