"""Cut a step into slabs: smaller steps, each with a window on every buffer that it uses."""

import functools
import itertools
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from tilecast_kernels.arithmetic import ceil_div
from tilecast_kernels.casts.policy import move
from tilecast_kernels.casts.scales import finding
from tilecast_kernels.cuda.launch import SECTOR
from tilecast_kernels.cutting import Box, data_boxes, part, reach, whole
from tilecast_kernels.dtypes import DType
from tilecast_kernels.nest import Bound, Loop, Nest, simplify
from tilecast_kernels.program import DST, SRC, Slot, Step

# Up to this many times the bytes that are needed, one plain copy beats picking them out.
_WASTE = 1.5


class Window(NamedTuple):
    """What a slab reads or writes of one buffer. The slab's step addresses a copy of it."""

    nbytes: int  # Of the copy.
    is_result: bool
    # Moves the elements into the copy, or a result's out of it. None where the window is one run.
    mover: Step | None = None


class Slab(NamedTuple):
    """Both mappings go by the `buffer_names` that the step uses."""

    step: Step
    windows: dict[str, Window]
    starts: dict[str, int]  # In bytes.


def buffer_names(step: Step) -> list[str]:
    """What a slab calls the source, the destination and each operand."""
    operands = [f"operand{index}" for index in range(len(step.cast.terms))]
    return [SRC.buffer, DST.buffer, *operands]


def split(step: Step, nbytes: int, in_place: Collection[str] = ()) -> Iterator[Slab]:
    """Slabs whose copies have about `nbytes` at most, unless one group of a rule is larger.

    The nest must not be sparse. Windows on the buffers `in_place` are runs, and need no copy.
    """
    nest, cast = step.nest, step.cast
    sizes = [cast.src.itemsize, cast.dst.itemsize, *(term.dtype.itemsize for term in cast.terms)]
    compacted = functools.cache(lambda inner: _compact(step._replace(nest=inner), in_place))

    def slab_of(box: Box) -> Slab | None:
        piece = part(nest, box, len(cast.terms))
        if piece is None or not (step.dst or piece.nest.holds_data):
            return None
        starts = [piece.src_start, piece.dst_start, *piece.operand_starts]
        places = zip(buffer_names(step), starts, sizes, strict=True)
        return Slab(*compacted(piece.nest), {name: start * size for name, start, size in places})

    def largest_copy(extents: list[int]) -> int:
        first = slab_of(whole(nest)._replace(extents=tuple(extents)))
        windows = first.windows if first else {}
        return max((windows[name].nbytes for name in windows if name not in in_place), default=0)

    extents = list(whole(nest).extents)
    for index in _cutting_order(step):
        while extents[index] > 1 and (size := largest_copy(extents)) > nbytes:
            extents[index] = _even_share(nest.loops[index].extent, extents[index] * nbytes // size)
    return filter(None, map(slab_of, _boxes(nest, extents)))


def _found_operands(step: Step) -> list[int]:
    if step.rule is None:
        return []
    return [index for index, _ in finding(step.rule, step.cast).results]


def _cutting_order(step: Step) -> list[int]:
    """First the loops whose pieces stay longest in memory, and none that runs inside a group."""
    found = _found_operands(step)
    lengths = {}
    for index, loop in enumerate(step.nest.loops):
        if all(loop.operand_strides[operand] for operand in found):
            strides = (abs(loop.src_stride), loop.dst_stride if step.dst else 0)
            lengths[index] = loop.extent * min(filter(None, strides), default=0)
    return sorted(lengths, key=lambda index: -lengths[index])


def _even_share(extent: int, at_most: int) -> int:
    share = ceil_div(extent, ceil_div(extent, max(at_most, 1)))
    return share - share % SECTOR if share > SECTOR else share  # Keeps a copy's rows aligned.


def _boxes(nest: Nest, extents: Sequence[int]) -> Iterator[Box]:
    totals = whole(nest).extents
    for starts in itertools.product(*map(range, itertools.repeat(0), totals, extents)):
        left = (total - start for total, start in zip(totals, starts, strict=True))
        yield Box(starts, tuple(map(min, extents, left)))


class _Use(NamedTuple):
    """How a nest uses one buffer."""

    dtype: DType
    strides: tuple[int, ...]
    limits: tuple[int, ...]  # For each bound, the positions below which the buffer is touched.
    is_result: bool


def _uses(step: Step) -> dict[str, _Use]:
    nest, cast = step.nest, step.cast
    src, dst, *operands = buffer_names(step)
    valid = tuple(bound.valid for bound in nest.bounds)
    written = tuple(bound.written for bound in nest.bounds)
    uses = {dst: _Use(cast.dst, nest.dst_strides, written, True)} if step.dst else {}
    if nest.holds_data:
        uses[src] = _Use(cast.src, nest.src_strides, valid, False)
        found = _found_operands(step)
        for index, (name, term) in enumerate(zip(operands, cast.terms, strict=True)):
            uses[name] = _Use(term.dtype, nest.operand_strides(index), valid, index in found)
    return uses


def _compact(step: Step, in_place: Collection[str]) -> tuple[Step, dict[str, Window]]:
    """For a step whose nest is a `part`: the same work on copies, and the windows to copy."""
    if not step.nest.holds_data:
        step = only_zeros(step)
    nest, cast = step.nest, step.cast
    src, dst, *operands = buffer_names(step)
    strides = {src: nest.src_strides, dst: nest.dst_strides}
    windows = {}
    for name, use in _uses(step).items():
        windows[name], strides[name] = _window(nest, use, name in in_place)
    loops = tuple(
        loop._replace(
            src_stride=strides[src][index],
            dst_stride=strides[dst][index],
            operand_strides=tuple(strides[name][index] for name in operands),
        )
        for index, loop in enumerate(nest.loops)
    )
    nest = nest._replace(loops=loops)
    if src in windows and windows[src].mover:
        nest = nest._replace(src_size=windows[src].nbytes // cast.src.itemsize, src_offset=0)
    if dst in windows:
        nest = nest._replace(dst_size=windows[dst].nbytes // cast.dst.itemsize)
    slots = tuple(map(Slot, operands))
    return step.unplaced._replace(nest=simplify(nest), operands=slots), windows


def only_zeros(step: Step) -> Step:
    """A step that zeroes every element which `step` writes, or for a sparse one all there are."""
    nest = step.nest
    if nest.sparse:
        loops = [Loop(nest.dst_size, 0, 1, bound=0)]
        bounds = [Bound(0, nest.dst_size)]
    else:
        loops = [loop._replace(src_stride=0, operand_strides=()) for loop in nest.loops]
        bounds = list(nest.bounds)
    return Step(
        Nest(tuple(loops), tuple(bounds), 0, nest.dst_size), move(step.cast.dst), dst=step.dst
    )


def _window(nest: Nest, use: _Use, in_place: bool) -> tuple[Window, tuple[int, ...]]:
    """The window, and each loop's stride in its copy."""
    # Each element once: a loop that does not move in this buffer takes a single turn.
    loops = tuple(
        Loop(loop.extent if stride else 1, 0, 0, loop.bound, loop.unit)
        for loop, stride in zip(nest.loops, use.strides, strict=True)
    )
    elements = Nest(loops, tuple(Bound(limit, limit) for limit in use.limits), 0, 0)
    boxes = list(data_boxes(elements))
    first, last = reach(boxes, use.strides)
    span, needed = last - first + 1, sum(box.size for box in boxes)
    # What lies between the elements of a result must be left as it is.
    if in_place or span <= (needed if use.is_result else needed * _WASTE):
        return Window(span * use.dtype.itemsize, use.is_result), use.strides

    dense = _dense_strides(boxes, use.strides)
    size = reach(boxes, dense)[1] + 1
    if use.is_result:
        ends, mover = (dense, use.strides), elements._replace(src_size=size, dst_size=span)
    else:
        ends = use.strides, dense
        mover = elements._replace(src_size=span, dst_size=size, src_offset=-first)
    moves = tuple(
        loop._replace(src_stride=read, dst_stride=write)
        for loop, read, write in zip(loops, *ends, strict=True)
    )
    step = Step(simplify(mover._replace(loops=moves)), move(use.dtype))
    return Window(size * use.dtype.itemsize, use.is_result, step), dense


def _dense_strides(boxes: Sequence[Box], strides: Sequence[int]) -> tuple[int, ...]:
    """Strides in the same order of size, with no room but for the turns that `boxes` take."""
    dense, size = [0] * len(strides), 1
    for index in sorted(range(len(strides)), key=lambda index: abs(strides[index])):
        if strides[index]:
            dense[index] = size
            size *= max(box.starts[index] + box.extents[index] for box in boxes)
    return tuple(dense)
