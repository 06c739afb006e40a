"""Refuse a source by its values: those that overflow the target, and nibbles that are bytes."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tilecast._arrays import Arrays
from tilecast._engine.buffers import Buffer
from tilecast._errors import TilecastError, invalid_parameter
from tilecast._executable import Executable
from tilecast._planner.request import value_dtype
from tilecast._planner.steps import Access, lower_in_bands
from tilecast._planner.transfer import Transfer, unpacking
from tilecast._shapes import show_shape
from tilecast_kernels.casts.policy import Cast, move
from tilecast_kernels.casts.ranges import find_misfits, find_wide_nibbles
from tilecast_kernels.dtypes import DTYPES
from tilecast_kernels.program import Buffers

HOST_BAND = 1 << 20  # Values at a time, which stay in cache.
_DEVICE_BAND = 1 << 26  # Enough to repay the launches.

# Among flat bits: how many are at fault, and the place of the first.
Judge = Callable[[Any], tuple[int, int | None]]


class Inputs(NamedTuple):
    """What a call reads, and where it runs."""

    source: Buffer
    operands: Buffers
    backend: str
    arrays: Arrays


def check_range(transfer: Transfer, inputs: Inputs) -> None:
    """For `overflow=error`."""
    cast, dtype = transfer.cast, transfer.src_dtype.single or transfer.src_dtype
    judged, first_cast = cast, move(cast.src)
    if cast.terms:
        dtype = cast.working
        judged = Cast(dtype, cast.dst, cast.nearest, cast.saturate)
        first_cast = Cast(cast.src, dtype, cast.nearest, terms=cast.terms)
    halves = 2 if dtype.kind == "complex" else 1
    judge = functools.partial(find_misfits, cast=judged, halves=halves)
    count, index = _find(transfer, unpacking(transfer, dtype, first_cast), inputs, judge)
    if not count:
        return
    layout, dst = transfer.src_side.layout, transfer.dst.dtype
    axes = layout.axis_names(len(index))[-len(index) :]
    order = "" if layout.positional else f", in the order {', '.join(axes)}"
    raise TilecastError(
        "cast_overflow",
        f"{count} {'value does' if count == 1 else 'values do'} not fit in {dst}"
        f"{' once scaled' * bool(cast.terms)}; the first is at {show_shape(tuple(index))}{order}.",
        component="cast",
        operation=f"cast {transfer.src.dtype} to {dst}",
        hint="Use overflow=saturate to clamp them, or a wider dst_dtype.",
        count=count,
        first_index=index,
    )


def check_nibbles(transfer: Transfer, inputs: Inputs) -> None:
    """For unsigned bytes that the caller has named as a 4-bit dtype."""
    dtype, byte = transfer.src_dtype, DTYPES["uint8"]
    judge = functools.partial(find_wide_nibbles, signed=dtype.kind != "uint")
    count, index = _find(transfer, unpacking(transfer, dtype, move(byte)), inputs, judge)
    if count:
        raise invalid_parameter(
            "src_dtype",
            f"src_dtype {dtype.name} has one value in each byte, but {count} of these bytes use "
            f"their high nibble too; the first is at {show_shape(tuple(index))}.",
            f"If there are two values to a byte, low nibble first, name it {dtype.name}_x2.",
        )


def _find(
    transfer: Transfer, plain: Transfer, inputs: Inputs, judge: Judge
) -> tuple[int, list[int]]:
    """How many values are at fault, and the logical index of the first."""
    source, raw = inputs.source, value_dtype(plain.dst_dtype).raw
    is_dense = source.access == Access() and not transfer.src_storage.pitches
    # Screen the buffer as it lies; only a hit, which may be padding, is traced to an element.
    is_screened = is_dense and not plain.operands and not transfer.src_dtype.single
    if is_screened and not judge(source.array.reshape(-1).view(raw))[0]:
        return 0, []
    count, first = 0, None
    for start, band in _bands(plain, inputs):
        found, place = judge(band.view(raw))
        count += found
        if first is None and place is not None:
            first = start // plain.dst_dtype.itemsize + place
    if first is None:
        return 0, []
    shape = transfer.frame.shape
    index = [
        shape[axis] - 1 - position if axis in plain.flips else position
        for axis, position in enumerate(np.unravel_index(first, shape))
    ]
    flat = np.ravel_multi_index(index, shape) if shape else 0
    return count, [int(i) for i in np.unravel_index(flat, transfer.src.logical_shape)]


def _bands(plain: Transfer, inputs: Inputs) -> Iterator[tuple[int, Any]]:
    """The plain tensor's bytes, a part at a time, each with its offset."""
    arrays = inputs.arrays
    bands = _executables(plain, inputs.source.access, _DEVICE_BAND if arrays.on_gpu else HOST_BAND)
    given = {"src": inputs.source.array, **inputs.operands}
    flat = {name: array.reshape(-1).view(np.uint8) for name, array in given.items()}
    room = arrays.module.empty(max(nbytes for _, _, nbytes in bands), np.uint8)
    for executable, offsets, nbytes in bands:
        buffers = {name: array[offsets.get(name, 0) :] for name, array in flat.items()}
        executable.run({**buffers, "dst": room}, inputs.backend, arrays.on_gpu)
        yield offsets.get("dst", 0), room[:nbytes]


@functools.lru_cache(maxsize=16)
def _executables(
    plain: Transfer, access: Access, size: int
) -> list[tuple[Executable, dict[str, int], int]]:
    bands = lower_in_bands(plain, access, size)
    # The whole tensor's traffic chooses the backend, but it is not worth a trip to a GPU.
    traffic = min(math.prod(plain.dst.shape), HOST_BAND) * 2 * plain.dst_dtype.itemsize
    shared = {program: Executable(program, traffic) for program, _, _ in bands}
    return [(shared[program], offsets, nbytes) for program, offsets, nbytes in bands]
