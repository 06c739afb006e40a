"""Refuse a tensor whose values its target cannot hold, under `overflow=error`."""

import numpy as np

from tilecast._arrays import Arrays, Source
from tilecast._engine.conversion import Conversion, executable_for
from tilecast._errors import TilecastError
from tilecast._planner.steps import lower
from tilecast._planner.transfer import unpacking
from tilecast._shapes import show_shape
from tilecast_kernels.casts.ranges import find_misfits


def check_range(conversion: Conversion, source: Source, backend: str, arrays: Arrays) -> None:
    """Screen the buffer as it lies; only a hit, which may be padding, is traced to an element."""
    transfer = conversion.transfer
    raw = transfer.cast.src.raw
    if not find_misfits(source.buffer.reshape(-1).view(raw), transfer.cast)[0]:
        return
    program = executable_for(lower(unpacking(transfer), source.strides))
    plain = arrays.module.empty(program.program.steps[-1].nest.dst_size, raw)
    program.run({"src": source.buffer, "dst": plain}, backend, arrays.on_gpu)
    halves = 2 if transfer.src_dtype.kind == "complex" else 1
    count, first = find_misfits(plain, transfer.cast, halves=halves)
    if first is None:
        return
    index = [int(i) for i in np.unravel_index(first, conversion.src.logical_shape)]
    layout = transfer.src_side.layout
    axes = layout.axis_names(len(index))[-len(index) :]
    order = "" if layout.positional else f", in the order {', '.join(axes)}"
    raise TilecastError(
        "cast_overflow",
        f"{count} {'value does' if count == 1 else 'values do'} not fit in {conversion.dst.dtype}; "
        f"the first is at {show_shape(tuple(index))}{order}.",
        component="cast",
        operation=f"cast {conversion.src.dtype} to {conversion.dst.dtype}",
        hint="Use overflow=saturate to clamp them, or a wider dst_dtype.",
        count=count,
        first_index=index,
    )
