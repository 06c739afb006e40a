"""The gaps after rows and planes that would explain a size, each as a format to try."""

import dataclasses
import math
from collections.abc import Iterator

from tilecast._layouts.model import NO_GAPS, Gaps, Layout
from tilecast._layouts.parse import parse_format
from tilecast._layouts.storage import halve_last
from tilecast._planner.transfer import Transfer
from tilecast._shapes import Shape
from tilecast_kernels.arithmetic import round_up

_ALIGNMENTS = tuple(1 << power for power in range(2, 13))
_IMAGES_BY_RANK = {3: "HWC", 4: "NHWC"}
_MOST_CHANNELS = 4


def guesses(transfer: Transfer, nbytes: int) -> Iterator[str]:
    layout = dataclasses.replace(transfer.src_side.layout, gaps=NO_GAPS)
    dtype, stored = transfer.src_dtype, transfer.src.shape
    if not (stored and layout.has_rows) or dtype.bits == 4:
        return
    shape = halve_last(stored) if dtype.single else stored
    if transfer.src_storage.pitches and nbytes == math.prod(shape) * dtype.itemsize:
        yield f"rows with no gaps (src_format {layout.text})"
    layouts = [layout]
    # Who names no layout for a frame still means its rows, and not its pixels.
    if layout.name == "ND" and len(shape) in _IMAGES_BY_RANK and shape[-1] <= _MOST_CHANNELS:
        layouts.append(parse_format(_IMAGES_BY_RANK[len(shape)]))
    for each in layouts:
        yield from _in_layout(each, shape, dtype.itemsize, nbytes)


def _in_layout(layout: Layout, shape: Shape, itemsize: int, nbytes: int) -> Iterator[str]:
    def spelled(gaps: Gaps) -> str:
        return f"src_format {dataclasses.replace(layout, gaps=gaps).text}"

    axis = len(shape) - 2 if layout.row_dimension is None else layout.row_dimension
    rows, row = math.prod(shape[: axis + 1]), math.prod(shape[axis + 1 :]) * itemsize
    for pitch in _pitches(rows, row, nbytes):
        if pitch % itemsize == 0:
            yield f"rows of {row} bytes that lie {pitch} apart ({spelled(Gaps(pitch=pitch))})"
    planes = math.prod(shape[: max(axis, 0)])
    plane = rows // planes * row
    for alignment in _ALIGNMENTS if planes > 1 else ():
        padded = round_up(plane, alignment)
        if padded > plane and nbytes in (planes * padded, (planes - 1) * padded + plane):
            gaps = Gaps(plane_align=alignment)
            yield f"planes that each start at a multiple of {alignment} bytes ({spelled(gaps)})"
            break


def _pitches(rows: int, row: int, nbytes: int) -> list[int]:
    """Any that leaves less than a row free, and any that an alignment gives."""
    if rows < 2:
        return []
    aligned = {round_up(row, alignment) for alignment in _ALIGNMENTS}
    # The last row may lack its gap.
    divided = divmod(nbytes, rows), divmod(nbytes - row, rows - 1)
    whole = [pitch for pitch, rest in divided if not rest and pitch > row]
    return [pitch for pitch in whole if pitch < 2 * row or pitch in aligned]
