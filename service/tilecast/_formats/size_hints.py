"""What raw bytes might be, when their size is not that of the tensor that was described.

A size proves nothing, and a wrong reading converts without an error. So the hint says that it
guesses, and gives every reading that fits.
"""

import collections
import math
from collections.abc import Iterator

from tilecast._dtypes import packed_nbytes, parse_dtype
from tilecast._formats import gap_hints
from tilecast._layouts.storage import halve_last
from tilecast._planner.transfer import Descriptor, Transfer
from tilecast._shapes import Shape, show_shape
from tilecast_kernels.arithmetic import round_up
from tilecast_kernels.dtypes import DTYPES, DType

_USUAL_DTYPES = ("int4", "int8", "float16", "float32", "float64", "complex128")
_USUAL_BLOCKS = (4, 8, 16, 32, 64, 128)
_LONGEST_HEADER = 4096


def hint_for(transfer: Transfer, nbytes: int) -> str:
    guesses = list(_guesses(transfer, nbytes))
    if not guesses:
        hint = "Check src_dtype and the shape, and that the data is whole."
        units = " pitch and align count bytes, and w_stride counts pixels."
        return hint + units if transfer.src_storage.pitches else hint
    if len(guesses) == 1:
        return f"This is only a guess from the size, which would fit {guesses[0]}."
    listed = "; ".join(f"({number}) {guess}" for number, guess in enumerate(guesses, 1))
    return (
        "These are only guesses from the size, and they give different values, so ask what wrote "
        f"the data. It would fit {listed}."
    )


def dtypes_by_width() -> dict[int, list[DType]]:
    by_bits = collections.defaultdict(list)
    for dtype in DTYPES.values():
        by_bits[dtype.bits].append(dtype)
    return dict(sorted(by_bits.items()))


def _guesses(transfer: Transfer, nbytes: int) -> Iterator[str]:
    source = transfer.src
    if not nbytes or 0 in source.shape:
        return
    if not transfer.src_storage.pitches:
        yield from _other_dtypes(source, nbytes)
        yield from _other_shapes(source, nbytes)
    yield from gap_hints.guesses(transfer, nbytes)
    if source.nbytes and nbytes % source.nbytes == 0:
        yield f"{nbytes // source.nbytes} such tensors, one after another"
    yield from _surplus(source, nbytes)


def _other_dtypes(source: Descriptor, nbytes: int) -> Iterator[str]:
    count = math.prod(source.shape)
    dtype = parse_dtype(source.dtype)
    if (dtype.single or dtype).bits == 4 and nbytes == count:
        yield "one value to a byte, where raw 4-bit data has two (pack it, or use a .npy)"
    if dtype.bits == 4 and nbytes == math.prod(halve_last(source.shape)):
        yield f"rows that each start on a byte ({dtype.name}_x2)"
    for example in _USUAL_DTYPES:
        bits = DTYPES[example].bits
        if packed_nbytes(DTYPES[example], count) == nbytes and (bits > 4 or count > 1):
            width = "4-bit" if bits == 4 else f"{bits // 8}-byte"
            yield f"any {width} dtype, such as {example}"


def _other_shapes(source: Descriptor, nbytes: int) -> Iterator[str]:
    dtype = parse_dtype(source.dtype)
    if nbytes == packed_nbytes(dtype, math.prod(source.logical_shape)):
        yield f"the unpadded shape {show_shape(source.logical_shape)}, in a plain layout"
    padded = (
        shape
        for shape in _padded_shapes(source.shape)
        if packed_nbytes(dtype, math.prod(shape)) == nbytes
    )
    if shapes := " or ".join(map(show_shape, dict.fromkeys(padded))):
        yield f"axes padded to {shapes}, perhaps in a blocked layout (name it as src_format)"


def _padded_shapes(shape: Shape) -> Iterator[Shape]:
    """Layouts block one axis, the first two (weights) or the last two (matrices)."""
    rank = len(shape)
    for axes in (*((axis,) for axis in range(rank)), (0, 1), (rank - 2, rank - 1)):
        for block in _USUAL_BLOCKS:
            yield tuple(round_up(n, block) if axis in axes else n for axis, n in enumerate(shape))


def _surplus(source: Descriptor, nbytes: int) -> Iterator[str]:
    expected = source.nbytes or 0
    surplus = nbytes - expected
    is_ascends = nbytes in (source.ascend_nbytes, round_up(expected, 32))
    if is_ascends or 0 < surplus <= min(_LONGEST_HEADER, expected // 2):
        yield f"a header of {surplus} bytes (src_offset={surplus})"
        who = ", as Ascend pads a buffer" if is_ascends else ""
        yield f"values in the first {expected} bytes and padding after them{who} (src_offset=0)"
