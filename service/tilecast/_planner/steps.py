"""Lower a resolved transfer to the steps that backends run."""

from tilecast._layouts.model import dense
from tilecast._layouts.stages import stages
from tilecast._planner.axes import Side
from tilecast._planner.placement import Placement, nest_between, place
from tilecast._planner.transfer import Transfer
from tilecast._shapes import Shape
from tilecast_kernels.casts.policy import move
from tilecast_kernels.nest import Loop, Nest, simplify
from tilecast_kernels.program import DST, SRC, Program, Slot, Step


def lower(transfer: Transfer, src_strides: Shape | None = None) -> Program:
    """For a transfer that is not empty. `src_strides` count elements of a strided source."""
    src_side, dst_side, shared = transfer.src_side, transfer.dst_side, transfer.shared_shape
    src_first, *src_later = stages(src_side.layout, src_side.to_logical(shared))
    dst_first, *dst_later = stages(dst_side.layout, dst_side.to_logical(shared))

    unfolds = []
    for stage in reversed(src_later):
        unfolds.append(_against_plain(place(stage, src_strides), place(dense(stage.shape))))
        src_strides = None
    read = _in_shared_order(place(src_first, src_strides), src_side)
    write = _in_shared_order(place(dst_first), dst_side)
    *unpacks, main = _cross(read, write, transfer)
    folds = [_against_plain(place(dense(stage.shape)), place(stage)) for stage in dst_later]

    src, dst = transfer.src_dtype.component, transfer.dst_dtype.component
    casts = [move(src)] * len(unfolds + unpacks) + [transfer.cast] + [move(dst)] * len(folds)
    nests = [*unfolds, *unpacks, main, *folds]
    if transfer.src_dtype.kind == "complex":
        nests = [_as_pairs(nest) for nest in nests]
    slots = [SRC, *(Slot(f"scratch{index}") for index in range(len(nests) - 1)), DST]
    steps = tuple(map(Step, map(simplify, nests), casts, slots, slots[1:]))
    between = zip(slots[1:-1], steps, strict=False)
    return Program(steps, tuple((slot.buffer, step.dst_nbytes) for slot, step in between))


def _in_shared_order(placement: Placement, side: Side) -> Placement:
    return placement if side.order is None else placement.permuted(side.order)


def _cross(read: Placement, write: Placement, transfer: Transfer) -> list[Nest]:
    """One nest where strides can express the pair, and else two, through a plain tensor."""
    src, dst = transfer.src_side, transfer.dst_side
    src_groups = src.layout.groups if src.splits_groups else None
    dst_groups = dst.layout.groups if dst.splits_groups else None
    source, target = read.split_first(dst_groups), write.split_first(src_groups)
    if source and target and (direct := nest_between(source, target)):
        return [direct]
    return [
        _against_plain(read, place(dense(read.shape))),
        _against_plain(place(dense(write.shape)), write),
    ]


def _against_plain(src: Placement, dst: Placement) -> Nest:
    nest = nest_between(src, dst)
    assert nest is not None, "an unblocked axis divides any block"
    return nest


def _as_pairs(nest: Nest) -> Nest:
    """Address complex elements as their two real halves."""
    loops = [
        loop._replace(src_stride=2 * loop.src_stride, dst_stride=2 * loop.dst_stride)
        for loop in nest.loops
    ]
    return nest._replace(
        loops=(*loops, Loop(2, 1, 1)), src_size=2 * nest.src_size, dst_size=2 * nest.dst_size
    )
