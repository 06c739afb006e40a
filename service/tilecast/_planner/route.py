"""The passes from a source, through any plain tensors, to a result. They count values."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from tilecast._layouts.model import Stage, dense
from tilecast._layouts.placement import Axis, Placement, c_strides, place
from tilecast._layouts.stages import stages
from tilecast._planner.nests import parts_between, zeros
from tilecast._planner.operands import Operand
from tilecast._planner.passes import SCRATCH, Pass
from tilecast._planner.transfer import Transfer
from tilecast._shapes import Shape
from tilecast_kernels.arithmetic import round_up
from tilecast_kernels.casts.policy import Cast, move
from tilecast_kernels.dtypes import DType

# Past this many steps over thin slices, a trip through a plain tensor is quicker.
_MOST_PIECES = 64


def place_operand(operand: Operand) -> Placement:
    """Where an operand's own values lie."""
    if operand.layout is None:
        return place(dense(operand.shape))
    grid = place(stages(operand.layout, operand.shape)[0])
    return grid._replace(axes=grid.axes[len(grid.axes) - len(operand.shape) :])


class _Buffer(NamedTuple):
    name: str
    placement: Placement
    is_split: bool = False  # Its G and N are two axes, where the transfer has one.


class Route:
    """It gathers passes as it goes, so each is used once."""

    def __init__(self, transfer: Transfer) -> None:
        self._transfer = transfer
        self._passes: list[Pass] = []
        self._scratch_count = 0
        self._operands: list[_Buffer] = []
        self._groups = next(
            (s.layout.groups for s in (transfer.src_side, transfer.dst_side) if s.splits_groups),
            None,
        )

    def passes(self, src_strides: Shape | None, dst_strides: Shape | None, dst: str) -> list[Pass]:
        transfer = self._transfer
        side = transfer.dst_side
        read = self._unfolded(src_strides)
        first, *later = stages(side.layout, side.to_logical(transfer.shared_shape))
        if later:
            write = _Buffer(self._scratch(), place(first))
        else:
            write = _Buffer(dst, self._place_result(first, dst_strides))
        placement = write.placement.permuted(side.order)
        # Writing an axis backwards is reading it backwards.
        backwards = {k for k, axis in enumerate(placement.axes) if axis.digits[0][1] < 0}
        flips = backwards ^ {transfer.frame.shared_axis(axis) for axis in transfer.flips}
        placement = placement.flipped(backwards) if backwards else placement
        self._place_operands(flips, backwards)
        self._cross(read, _Buffer(write.name, placement, side.splits_groups), flips)
        for stage in later:
            plain = _Buffer(write.name, place(dense(stage.shape)))
            is_last = stage is later[-1]
            placement = self._place_result(stage, dst_strides) if is_last else place(stage)
            write = _Buffer(dst if is_last else self._scratch(), placement)
            self._move(plain, write, transfer.cast.dst)
        return self._passes

    def finding(self, src_strides: Shape | None) -> Pass:
        """The pass that only finds the scales of a plain source, and writes nothing else."""
        transfer = self._transfer
        read = self._unfolded(src_strides)
        self._place_operands(set(), set())
        self._add(read, self._plain(read), transfer.cast, self._operands)
        return self._passes[-1]._replace(dst=None, rule=transfer.rule)

    def _scratch(self) -> str:
        self._scratch_count += 1
        return f"{SCRATCH} {self._scratch_count}"

    def _plain(self, like: _Buffer) -> _Buffer:
        return _Buffer(self._scratch(), place(dense(like.placement.shape)), like.is_split)

    def _place_result(self, stage: Stage, strides: Shape | None) -> Placement:
        placement = place(stage, strides)
        stored = placement.stored_shape
        if not (self._transfer.dst_dtype.single and stored and stored[-1] % 2):
            return placement
        # The nibble that ends an odd row is padding of the row's axis, or else a hole.
        even = (*stored[:-1], round_up(stored[-1], 2))
        placement = placement._replace(size=placement.size + 1, stored_shape=even)
        digit, *others = stage.dimensions[-1]
        if others or digit.unit > 1 or digit.modulus:
            return placement
        axes = list(placement.axes)
        axes[digit.axis] = Axis(stored[-1], even[-1], ((1, 1),))
        return placement._replace(axes=tuple(axes))

    def _unfolded(self, strides: Shape | None) -> _Buffer:
        """The source with its axes in the shared order, after any stages that fold them."""
        side, name = self._transfer.src_side, "src"
        first, *later = stages(side.layout, self._transfer.src_logical)
        for stage in reversed(later):
            read = _Buffer(name, place(stage, strides))
            plain = self._plain(read)
            self._move(read, plain, self._transfer.cast.src)
            name, strides = plain.name, None
        return _Buffer(name, place(first, strides).permuted(side.order), side.splits_groups)

    def _place_operands(self, src_flips: set[int], dst_flips: set[int]) -> None:
        """Spread each over the shared shape, reversed along the axes in which its end is."""
        frame = self._transfer.frame
        for operand in self._transfer.operands:
            values = _Buffer(operand.role, place_operand(operand).permuted(frame.src.order))
            flips = src_flips if operand.follows_source else dst_flips
            flips = {axis for axis in flips if values.placement.shape[axis] > 1}
            if flips:  # Operands are read forwards, so a reversed one is copied first.
                backwards = values._replace(placement=values.placement.flipped(flips))
                values = self._plain(values)
                self._move(backwards, values, operand.dtype)
            blocks = frame.src.to_shared(operand.blocks) if frame.src.order else operand.blocks
            spread = values.placement.spread(frame.shared_shape, blocks)
            # A short last block comes first once it is reversed.
            axes = [
                axis._replace(phase=-axis.extent % blocks[k]) if k in flips else axis
                for k, axis in enumerate(spread.axes)
            ]
            self._operands.append(values._replace(placement=spread._replace(axes=tuple(axes))))

    def _cross(self, read: _Buffer, write: _Buffer, flips: set[int]) -> None:
        """One trip where strides can express it, and else two or three, through plain tensors."""
        cast, operands = self._transfer.cast, self._operands
        skips = any(axis.phase for axis in read.placement.axes + write.placement.axes)
        most = _MOST_PIECES if flips or operands or skips else 1
        if self._add(self._flipped(read, flips), write, cast, operands, most):
            return
        plain = self._plain(read)
        self._move(read, plain, cast.src)
        plain = self._flipped(self._joined(plain), flips)
        if self._add(plain, write, cast, operands, most):
            return
        result = self._plain(write)
        self._add(plain, self._joined(result), cast, operands, math.inf)  # Plain tensors always do.
        self._move(result, write, cast.dst)

    def _move(self, read: _Buffer, write: _Buffer, dtype: DType) -> None:
        is_added = self._add(read, write, move(dtype), most=math.inf)
        assert is_added, "one of the two is plain, and an unblocked axis divides any block"

    def _add(
        self,
        read: _Buffer,
        write: _Buffer,
        cast: Cast,
        operands: Sequence[_Buffer] = (),
        most: float = 1,
    ) -> bool:
        """Add one trip of at most `most` pieces. False, with nothing added, where there is none."""
        buffers = (read, write, *operands)
        groups = self._groups if read.is_split or write.is_split else None
        aligned = [b.placement if b.is_split else b.placement.split_first(groups) for b in buffers]
        placements = [placement for placement in aligned if placement]
        if len(placements) < len(buffers):
            return False
        ends = placements[0], placements[1], placements[2:]
        whole = parts_between(*ends)
        parts = whole or parts_between(*ends, most)  # Pieces write no padding, not even a lone one.
        if parts is None:
            return False
        target = write.placement
        stored_size = math.prod(target.stored_shape)
        if target.has_holes and whole and self._can_be_sparse(target):
            parts = [parts[0]._replace(nest=parts[0].nest._replace(sparse=True))]
        elif target.has_holes or (not whole and math.prod(target.shape) < stored_size):
            everything = zeros(target.stored_shape, target.stored_strides)
            self._passes.append(Pass(everything, move(cast.dst), "src", write.name))
        names = tuple(operand.name for operand in operands)
        self._passes += [Pass(part, cast, read.name, write.name, names) for part in parts]
        return True

    def _can_be_sparse(self, target: Placement) -> bool:
        """A sparse nest zeroes all of its buffer, so it cannot skip gaps or be split by nibble."""
        dtypes = (self._transfer.src_dtype, self._transfer.dst_dtype)
        has_nibbles = any((dtype.single or dtype).bits == 4 for dtype in dtypes)
        return target.stored_strides == c_strides(target.stored_shape) and not has_nibbles

    def _flipped(self, buffer: _Buffer, axes: set[int]) -> _Buffer:
        if not axes:
            return buffer
        extra = len(buffer.placement.axes) - len(self._transfer.shared_shape)
        own = {axis + extra for axis in axes}
        if buffer.is_split and 0 in axes:  # Reversing the joined axis reverses both its parts.
            own.add(0)
        return buffer._replace(placement=buffer.placement.flipped(own))

    def _joined(self, plain: _Buffer) -> _Buffer:
        return _Buffer(plain.name, place(dense(self._transfer.shared_shape)))
