"""Rewrite passes that count 4-bit values for buffers that hold two of them to a byte.

A pass whose neighbouring values stay neighbours casts a pair at a time. Any other reads the low
and the high nibbles in separate passes. It never writes a nibble, since two threads would share
the byte: it writes whole bytes to a small buffer, which a second pass then packs.
"""

import itertools
import math
from collections.abc import Iterator, Sequence

from tilecast._layouts.placement import c_strides, origin_and_size
from tilecast._planner.passes import SCRATCH, Pass, bands
from tilecast._shapes import Shape
from tilecast_kernels.arithmetic import ceil_div
from tilecast_kernels.casts.policy import Cast
from tilecast_kernels.cutting import Box, Part, part, whole
from tilecast_kernels.dtypes import DTYPES, DType, pair_of
from tilecast_kernels.nest import Bound, Loop, Nest, simplify

UNPACKED = f"{SCRATCH} for nibbles"
_UNPACKED_SOURCE = f"{SCRATCH} for the source"
_LEAST_BAND = 1 << 21
_MOST_BANDS = 32
_MOST_ODD_LOOPS = 2  # Each doubles the number of passes.
# Moving a nibble does not depend on what it means.
_NIBBLE = DTYPES["uint4"]
_PACK = Cast(pair_of(_NIBBLE, packed=False), pair_of(_NIBBLE, packed=True))
_UNPACK = Cast(_PACK.dst, _PACK.src)


def in_pairs(single: Pass, src_packed: bool, dst_packed: bool) -> Pass | None:
    """The same work on pairs, or None where it parts the two values of a byte."""
    cast, halved = single.cast, _halved(single.part)
    if halved is None or max(cast.src.itemsize, cast.dst.itemsize) > 4:
        return None
    if not halved.nest.holds_data:
        src_packed = dst_packed
    src, dst = _value_dtypes(cast)
    pairs = cast._replace(src=pair_of(src, packed=src_packed), dst=pair_of(dst, packed=dst_packed))
    return single._replace(part=halved, cast=pairs)


def _value_dtypes(cast: Cast) -> tuple[DType, DType]:
    return (_NIBBLE, _NIBBLE) if cast.is_move else (cast.src, cast.dst)


def _halved(values: Part) -> Part | None:
    nest = values.nest
    if not nest.loops:
        return None
    *outer, inner = nest.loops
    if inner.dst_stride != 1 or (nest.holds_data and inner.src_stride != 1):
        return None
    if any(inner.operand_strides) or inner.unit != 1:
        return None
    bounds = list(nest.bounds)
    counts = [inner.extent, values.dst_start, values.src_start + nest.src_offset]
    counts += [stride for loop in outer for stride in (loop.src_stride, loop.dst_stride)]
    if inner.bound is not None:
        counts += [*bounds[inner.bound], *(o.unit for o in outer if o.bound == inner.bound)]
        bounds[inner.bound] = Bound(*(limit // 2 for limit in bounds[inner.bound]))
    if any(count % 2 for count in counts):
        return None
    loops = [
        loop._replace(
            src_stride=loop.src_stride // 2,
            dst_stride=loop.dst_stride // 2,
            unit=loop.unit // 2 if loop.bound == inner.bound and loop.unit > 1 else loop.unit,
        )
        for loop in outer
    ]
    src_start, early = divmod(values.src_start, 2)
    pairs = nest._replace(
        loops=(*loops, inner._replace(extent=inner.extent // 2)),
        bounds=tuple(bounds),
        src_size=(nest.src_size + early) // 2,
        dst_size=nest.dst_size // 2,
        src_offset=(nest.src_offset + early) // 2,
    )
    return Part(simplify(pairs), src_start, values.dst_start // 2, values.operand_starts)


def reading_nibbles(passes: Sequence[Pass], src_nbytes: int) -> list[Pass]:
    """For a packed source. The passes that are in pairs already are kept."""
    rewritten: list[Pass] = []
    for each in passes:
        if not _reads_values(each):
            rewritten.append(each)
        elif pairs := in_pairs(each, src_packed=True, dst_packed=False):
            rewritten.append(pairs)
        elif sum(stride % 2 for stride in each.part.nest.src_strides) <= _MOST_ODD_LOOPS:
            rewritten += _by_nibble(each, src_nbytes)
        else:
            unpack = Pass(_rows((src_nbytes,), (1,)), _UNPACK, "src", _UNPACKED_SOURCE)
            moved = (p._replace(src=_UNPACKED_SOURCE) if _reads_values(p) else p for p in passes)
            return [unpack, *moved]
    return rewritten


def _reads_values(each: Pass) -> bool:
    return each.src == "src" and each.part.nest.holds_data and not each.cast.src.single


def _by_nibble(both: Pass, src_nbytes: int) -> Iterator[Pass]:
    """Split each loop that steps an odd number of values into its even and its odd turns."""
    nest, src_start, dst_start, operand_starts = both.part
    src, dst = _value_dtypes(both.cast)
    choices = [range(1 + stride % 2) for stride in nest.src_strides]
    for firsts in itertools.product(*choices):
        first = Box(firsts, (1,) * len(firsts))
        byte, is_high = divmod(src_start + nest.src_offset + first.offset(nest.src_strides), 2)
        bounds = tuple(
            Bound(*(max(0, limit - first.offset(nest.units(k))) for limit in bound))
            for k, bound in enumerate(nest.bounds)
        )
        loops = tuple(map(_over_bytes, nest.loops, firsts))
        turns = simplify(Nest(loops, bounds, src_nbytes, nest.dst_size, src_offset=byte))
        if tight := part(turns, whole(turns)):
            starts = (
                start + first.offset(nest.operand_strides(k))
                for k, start in enumerate(operand_starts)
            )
            written = dst_start + first.offset(nest.dst_strides)
            yield both._replace(
                part=Part(tight.nest, tight.src_start, written, tuple(starts)),
                cast=both.cast._replace(src=src, dst=dst, nibble="high" if is_high else "low"),
            )


def _over_bytes(loop: Loop, first: int) -> Loop:
    if loop.src_stride % 2 == 0:
        return loop._replace(src_stride=loop.src_stride // 2)
    return loop._replace(
        extent=ceil_div(loop.extent - first, 2),
        dst_stride=2 * loop.dst_stride,
        unit=2 * loop.unit,
        operand_strides=tuple(2 * stride for stride in loop.operand_strides),
    )


def writing_nibbles(passes: Sequence[Pass], shape: Shape, strides: Shape) -> list[Pass]:
    """Pack what `passes` write to UNPACKED into a view whose elements are bytes."""
    writers = [each for each in passes if each.dst == UNPACKED]
    if len(writers) == 1 and strides == c_strides(shape):
        size = max(_LEAST_BAND, writers[0].part.nest.dst_size // _MOST_BANDS)
        cut = list(bands(writers[0], size))
        if not any(band.part.dst_start % 2 for band in cut):
            return [*passes[:-1], *itertools.chain.from_iterable(map(_band_and_packing, cut))]
    return [*passes, Pass(_rows(shape, strides), _PACK, UNPACKED, "dst")]


def _band_and_packing(band: Pass) -> tuple[Pass, Pass]:
    run = _rows((band.part.nest.dst_size // 2,), (1,))._replace(dst_start=band.part.dst_start // 2)
    return band._replace(part=band.part._replace(dst_start=0)), Pass(run, _PACK, UNPACKED, "dst")


def _rows(shape: Shape, strides: Shape) -> Part:
    """From a dense buffer to a view."""
    loops = tuple(map(Loop, shape, c_strides(shape), strides))
    nest = Nest(loops, (), math.prod(shape), origin_and_size(shape, strides)[1])
    return Part(simplify(nest), 0, 0, ())
