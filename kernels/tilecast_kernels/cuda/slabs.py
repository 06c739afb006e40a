"""Cut a step into slabs: smaller steps, each between a box of the source and one of the target."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from tilecast_kernels.arithmetic import ceil_div
from tilecast_kernels.cuda.launch import SECTOR
from tilecast_kernels.cutting import data_boxes
from tilecast_kernels.nest import Bound, Nest, simplify
from tilecast_kernels.program import Step


class Window(NamedTuple):
    """A box of a buffer that is seen in `shape`. A slab's step addresses a compact copy of it."""

    shape: tuple[int, ...]
    box: tuple[slice, ...]


class Slab(NamedTuple):
    step: Step
    src: Window
    dst: Window


class _Side:
    """One buffer. Each loop that is cut is the outermost of one dimension of it."""

    def __init__(self, nest: Nest, strides: list[int], size: int) -> None:
        self._boxes = list(data_boxes(nest))
        self.strides, self.size = strides, size

    def pitch(self, loop: int) -> int:
        return min((s for s in self.strides if s > self.strides[loop]), default=self.size)

    def can_cut(self, loop: int) -> bool:
        """Whether a range of the loop is a range of columns, in rows `pitch` elements long."""
        stride, pitch = self.strides[loop], self.pitch(loop)
        inner = [s if s <= stride and i != loop else 0 for i, s in enumerate(self.strides)]
        return (
            self._reach(inner) < stride
            and self._reach([s if s <= stride else 0 for s in self.strides]) < pitch
            and all(s % pitch == 0 for s in (*self.strides, self.size) if s > stride)
            and self.size % pitch == 0
        )

    def _reach(self, strides: list[int]) -> int:
        return max(
            box.offset(strides)
            + sum((n - 1) * s for n, s in zip(box.extents, strides, strict=True))
            for box in self._boxes
        )

    def window(self, ranges: dict[int, slice]) -> tuple[Window, list[int], int]:
        """The box, and the strides and the size of its compact copy."""
        shape, box, strides = [], [], list(self.strides)
        below = compact = 1
        for loop in sorted(ranges, key=self.strides.__getitem__):
            pitch, part, each = self.pitch(loop), ranges[loop], self.strides[loop] // below
            stop = pitch // below if part.stop is None else part.stop * each
            shape.append(pitch // below)
            box.append(slice(part.start * each, stop))
            below, compact = pitch, compact * (stop - part.start * each)
            for index, stride in enumerate(self.strides):
                if stride >= pitch:
                    strides[index] = stride // pitch * compact
        window = Window((self.size // below, *shape[::-1]), (slice(None), *box[::-1]))
        return window, strides, self.size // below * compact


def split(step: Step, nbytes: int) -> Iterator[Slab]:
    """Slabs of about `nbytes` on their larger side, or as near to that as the nest allows."""
    nest, cast = step.nest, step.cast
    written = nest._replace(bounds=tuple(Bound(b.written, b.written) for b in nest.bounds))
    src = _Side(nest, [loop.src_stride for loop in nest.loops], nest.src_size)
    dst = _Side(written, [loop.dst_stride for loop in nest.loops], nest.dst_size)
    cuts = _choose_cuts(nest, src, dst, ceil_div(max(step.src_nbytes, step.dst_nbytes), nbytes))
    for parts in itertools.product(*cuts.values()):
        ranges = dict(zip(cuts, parts, strict=True))
        src_window, src_strides, src_size = src.window(ranges)
        dst_window, dst_strides, dst_size = dst.window(ranges)
        loops, bounds = [], list(nest.bounds)
        for index, loop in enumerate(nest.loops):
            part = ranges.get(index, slice(0, None))
            extent = (part.stop or loop.extent) - part.start
            loops.append(
                loop._replace(
                    extent=extent, src_stride=src_strides[index], dst_stride=dst_strides[index]
                )
            )
            if loop.bound is not None:
                bounds[loop.bound] = Bound(
                    *(n - part.start * loop.unit for n in bounds[loop.bound])
                )
        part_nest = simplify(Nest(tuple(loops), tuple(bounds), src_size, dst_size, nest.sparse))
        yield Slab(Step(part_nest, cast), src_window, dst_window)


def _choose_cuts(nest: Nest, src: _Side, dst: _Side, wanted: int) -> dict[int, list[slice]]:
    """Cut first where the pieces stay longest. A loop's last range is open, to take its padding."""
    counts = {}
    for index, loop in enumerate(nest.loops):
        count = loop.extent
        if loop.bound is not None:
            if any(other.bound == loop.bound and other.unit > loop.unit for other in nest.loops):
                continue
            count = ceil_div(nest.bounds[loop.bound].valid, loop.unit)
        if count > 1 and src.can_cut(index) and dst.can_cut(index):
            counts[index] = count
    cuts = {}
    for index in sorted(counts, key=lambda i: -counts[i] * min(src.strides[i], dst.strides[i])):
        if wanted <= 1:
            break
        count = counts[index]
        each = max(count // wanted, 1)
        if each > SECTOR:  # Keeps the rows of a compact copy aligned.
            each -= each % SECTOR
        starts = range(0, count, each)
        cuts[index] = list(map(slice, starts, [*starts[1:], None]))
        extent = nest.loops[index].extent
        wanted = round(wanted * max(each, extent - starts[-1]) / extent)
    return cuts
