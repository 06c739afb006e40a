"""The gaps after rows and planes that would explain a size, each as a format to try."""

import dataclasses
import math
from collections.abc import Iterator

from tilecast._layouts.model import NO_GAPS, Gaps
from tilecast._layouts.parse import parse_format
from tilecast._layouts.storage import halve_last
from tilecast._planner.transfer import Transfer
from tilecast_kernels.arithmetic import round_up

_ALIGNMENTS = tuple(1 << power for power in range(2, 13))
_HEIGHT_BLOCKS = (2, 8, 16, 32, 64)
_WIDTH_BLOCKS = (8, 16, 32, 64)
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
    # Who names no layout for a frame still means its rows, and not its pixels.
    if layout.name == "ND" and len(shape) in _IMAGES_BY_RANK and shape[-1] <= _MOST_CHANNELS:
        layout = parse_format(_IMAGES_BY_RANK[len(shape)])
    axis = len(shape) - 2 if layout.row_dimension is None else layout.row_dimension
    planes, height = math.prod(shape[: max(axis, 0)]), shape[axis] if axis >= 0 else 1
    row = math.prod(shape[axis + 1 :]) * dtype.itemsize
    given = transfer.src_storage.pitches
    known = given[axis] * dtype.itemsize if given and axis >= 0 else row
    pixel = math.prod(shape[axis + 2 :]) * dtype.itemsize
    for what, gaps in _gaps(planes, height, row, pixel, known, nbytes):
        if (gaps.pitch or 0) % dtype.itemsize == 0:
            yield f"{what} (src_format {dataclasses.replace(layout, gaps=gaps).text})"


def _gaps(
    planes: int, height: int, row: int, pixel: int, known: int, nbytes: int
) -> Iterator[tuple[str, Gaps]]:
    """`row` and `pixel` are the bytes of their values, and `known` is the user's pitch."""
    for pitch in _pitches(planes * height, row, pixel, nbytes):
        yield f"rows of {row} bytes that lie {pitch} apart", Gaps(pitch=pitch)
    # Video decoders pad the height, and often the rows as well.
    aligned = {round_up(row, alignment) for alignment in _ALIGNMENTS}
    heights = {round_up(height, block) for block in _HEIGHT_BLOCKS} - {height}
    for pitch in sorted({known} if known > row else {row, *aligned}):
        rows, rest = divmod(nbytes, planes * pitch)
        if height > 1 and not rest and rows in heights and rows < 2 * height:
            gaps = Gaps(pitch=pitch if pitch > row else None, plane_align=rows * pitch)
            yield f"room for {rows} rows of {pitch} bytes where there are {height}", gaps
    plane = height * known
    for alignment in _ALIGNMENTS if planes > 1 else ():
        padded = round_up(plane, alignment)
        if padded > plane and nbytes in (planes * padded, (planes - 1) * padded + plane):
            gaps = Gaps(pitch=known if known > row else None, plane_align=alignment)
            yield f"planes that each start at a multiple of {alignment} bytes", gaps
            break


def _pitches(rows: int, row: int, pixel: int, nbytes: int) -> list[int]:
    """Any that leaves less than a row free, and any that an alignment of bytes or pixels gives."""
    if rows < 2:
        return []
    aligned = {round_up(row, alignment) for alignment in _ALIGNMENTS}
    aligned.update(round_up(row, block * pixel) for block in _WIDTH_BLOCKS)
    # The last row may lack its gap.
    divided = divmod(nbytes, rows), divmod(nbytes - row, rows - 1)
    whole = [pitch for pitch, rest in divided if not rest and pitch > row]
    return [pitch for pitch in whole if pitch < 2 * row or pitch in aligned]
