"""Lower a resolved transfer to the steps that backends run."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from tilecast._layouts.placement import c_strides, place
from tilecast._layouts.stages import stages
from tilecast._layouts.storage import Storage
from tilecast._planner import nibbles
from tilecast._planner.nests import zeros
from tilecast._planner.passes import Pass, bands, program_of
from tilecast._planner.route import Route, place_operand
from tilecast._planner.transfer import Transfer
from tilecast._shapes import Shape
from tilecast_kernels.arithmetic import ceil_div
from tilecast_kernels.casts.policy import move
from tilecast_kernels.cutting import Part
from tilecast_kernels.dtypes import DType
from tilecast_kernels.nest import Loop, simplify
from tilecast_kernels.program import DST, Program, Slot


class Access(NamedTuple):
    """How a call's buffer differs from what the transfer describes."""

    # Of a view, for the extents of the storage. The buffer starts at the view's lowest element.
    strides: Shape | None = None
    raw: bool = False  # 4-bit values lie two to a byte, in one run.


AS_DESCRIBED = Access()


class Band(NamedTuple):
    """A program that makes one run of a result."""

    program: Program
    offsets: dict[str, int]  # Where it starts in each buffer, in bytes.
    nbytes: int


def lower(transfer: Transfer, src: Access = AS_DESCRIBED, dst: Access = AS_DESCRIBED) -> Program:
    """For a transfer that is not empty."""
    return program_of(_passes(transfer, src, dst))


def _passes(transfer: Transfer, src: Access, dst: Access) -> list[Pass]:
    src_packed, dst_packed = transfer.src_dtype.single or src.raw, transfer.dst_dtype.single
    src_strides = _value_strides(transfer.src_storage, transfer.src_dtype, src)
    if dst_packed or dst.raw:
        passes = _packing(transfer, src_strides, dst, bool(src_packed))
    else:
        dst_strides = _value_strides(transfer.dst_storage, transfer.dst_dtype, dst)
        passes = Route(transfer).passes(src_strides, dst_strides, "dst")
    if src_packed:
        passes = nibbles.reading_nibbles(passes, _packed_span(transfer, src_strides))
    if transfer.dst_storage.pitches:
        passes += _gap_passes(transfer.dst_storage, transfer.dst_storage.dtype.component)
    if transfer.src_dtype.kind == "complex":
        passes = [each._replace(part=_as_halves(each.part)) for each in passes]
    return _with_finding(passes, transfer, src_strides) if transfer.rule else passes


def lower_finding(transfer: Transfer, src: Access = AS_DESCRIBED) -> Program:
    """Only find the scales of a transfer that has a rule."""
    strides = _value_strides(transfer.src_storage, transfer.src_dtype, src)
    return program_of([Route(transfer).finding(strides)])


def lower_in_bands(transfer: Transfer, src: Access, size: int) -> list[Band]:
    """For a dense result that is wanted only about `size` values at a time."""
    passes = _passes(transfer, src, AS_DESCRIBED)
    if len(passes) > 1:  # Only a lone pass can be cut.
        nbytes = math.prod(transfer.dst.shape) * transfer.dst_dtype.itemsize
        return [Band(program_of(passes), {}, nbytes)]
    cut = []
    for step in (band.step for band in bands(passes[0], size)):
        slots = (step.src, step.dst or DST, *step.operands)
        at_start = step.unplaced._replace(operands=tuple(Slot(s.buffer) for s in step.operands))
        cut.append(Band(Program((at_start,)), dict(slots), step.dst_nbytes))
    return cut


def _value_strides(storage: Storage, dtype: DType, access: Access) -> Shape | None:
    """None where values lie as in a C-contiguous array of them."""
    strides = storage.pitches if access.strides is None else access.strides
    if dtype.single and storage.shape:
        return _in_nibbles(storage.strides if strides is None else strides)
    return strides


def _in_nibbles(strides: Shape) -> Shape:
    return (*(2 * stride for stride in strides[:-1]), 1)


def _packed_span(transfer: Transfer, strides: Shape | None) -> int:
    stage = stages(transfer.src_side.layout, transfer.src_logical)[-1]
    return ceil_div(place(stage, strides).size, 2)


def _packing(
    transfer: Transfer, src_strides: Shape | None, dst: Access, src_packed: bool
) -> list[Pass]:
    """Straight into the result where every pass can work on pairs, and else through scratch."""
    storage = transfer.dst_storage
    strides = _value_strides(storage, transfer.dst_dtype, dst)
    direct = [
        nibbles.in_pairs(each, src_packed and each.src == "src", dst_packed=True)
        if each.dst == "dst"
        else each
        for each in Route(transfer).passes(src_strides, strides, "dst")
    ]
    if all(direct):
        return [each for each in direct if each]
    if strides is not None:  # Each row starts a byte.
        dense_rows = _in_nibbles(c_strides(storage.shape))
        passes = Route(transfer).passes(src_strides, dense_rows, nibbles.UNPACKED)
        return nibbles.writing_nibbles(passes, storage.shape, dst.strides or storage.strides)
    # All the values are one run, which a zero may have to complete.
    passes = Route(transfer).passes(src_strides, None, nibbles.UNPACKED)
    count = math.prod(transfer.dst.shape)
    if count % 2:
        passes.append(Pass(zeros((), (), count), move(storage.dtype), "src", nibbles.UNPACKED))
    return nibbles.writing_nibbles(passes, (ceil_div(count, 2),), (1,))


def _gap_passes(storage: Storage, dtype: DType) -> Iterator[Pass]:
    """Zero what each stored axis leaves of the stride of the one outside it."""
    shape, strides = (1, *storage.shape, 1), (storage.size, *storage.strides, 1)
    for inner in range(1, len(shape)):
        used = shape[inner] * strides[inner]
        if gap := strides[inner - 1] - used:
            view = zeros((*shape[:inner], gap), (*strides[:inner], 1), used)
            yield Pass(view, move(dtype), "src", "dst")


def _as_halves(whole: Part) -> Part:
    """Address complex elements as their two real halves."""
    nest = whole.nest
    loops = [
        loop._replace(src_stride=2 * loop.src_stride, dst_stride=2 * loop.dst_stride)
        for loop in nest.loops
    ]
    halves = nest._replace(
        loops=(*loops, Loop(2, int(nest.holds_data), 1)),
        src_size=2 * nest.src_size,
        dst_size=2 * nest.dst_size,
        src_offset=2 * nest.src_offset,
    )
    return Part(simplify(halves), 2 * whole.src_start, 2 * whole.dst_start, ())


def _with_finding(passes: list[Pass], transfer: Transfer, strides: Shape | None) -> list[Pass]:
    """A pass that meets every group whole finds the scales as it goes."""
    padding = list(_scale_padding(transfer))
    scaling = [each for each in passes if each.operands]
    if len(scaling) == 1 and scaling[0].src == "src":
        fused = scaling[0]._replace(rule=transfer.rule)
        return [*padding, *(fused if each.operands else each for each in passes)]
    return [*padding, Route(transfer).finding(strides), *passes]


def _scale_padding(transfer: Transfer) -> Iterator[Pass]:
    """Scales that are found into a padded layout start as zeros."""
    for operand in transfer.operands:
        grid = place_operand(operand)
        if math.prod(grid.shape) < grid.size:
            everything = zeros(grid.stored_shape, grid.stored_strides)
            yield Pass(everything, move(operand.dtype), "src", operand.role)
