"""Decide which jobs carry out a step, and run them in order."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tilecast_kernels import numpy_backend
from tilecast_kernels.casts.policy import move
from tilecast_kernels.casts.scales import ScaleRule
from tilecast_kernels.cutting import written_boxes
from tilecast_kernels.llvm import blocking, groups
from tilecast_kernels.llvm.jobs import Direct, Job, Pipeline, threads_for
from tilecast_kernels.llvm.records import FIRST_OPERAND_STREAM, LINE_BYTES, MAX_OPERANDS, SRC_STREAM
from tilecast_kernels.llvm.tile_choice import data_covers, zero_cover
from tilecast_kernels.nest import Bound, Loop, Nest
from tilecast_kernels.program import Step, StepRunner

# Bytes read plus written from which a step is likely to miss the caches, and repays a schedule.
PIPELINE_MIN_BYTES = 12 << 20
_MAX_BLOCK_BYTES = 1 << 20  # Only whole groups make a block so large.


def prepare_step(step: Step) -> StepRunner:
    if len(step.cast.terms) > MAX_OPERANDS:
        return numpy_backend.prepare_step(step)
    return CompiledStep(step)


class CompiledStep:
    def __init__(self, step: Step) -> None:
        self._jobs = list(_jobs(step))
        self.nbytes = sum(job.nbytes for job in self._jobs)

    def __call__(self, src: Any, dst: Any, operands: Sequence[Any]) -> None:
        addresses = [src.ctypes.data, 0 if dst is None else dst.ctypes.data]
        for operand in operands:
            addresses.append(operand.ctypes.data)
        for job in self._jobs:
            job.run(addresses)


class _FindingInParts:
    """Finds the scales of groups that threads have to share."""

    def __init__(self, step: Step, rule: ScaleRule, threads: int) -> None:
        first, second, group_count = groups.in_parts(step, rule, threads)
        self._shape, self._dtype = (threads, rule.extremes, group_count), second.cast.src.raw
        self._first = Direct(groups.finding_covers(first.nest, first.cast, rule, True), threads)
        self._second = Direct(groups.finding_covers(second.nest, second.cast, rule), 1)
        self.nbytes = self._first.nbytes + self._second.nbytes

    def run(self, addresses: Sequence[int]) -> None:
        extremes = np.zeros(self._shape, self._dtype)
        src, operands = addresses[SRC_STREAM], addresses[FIRST_OPERAND_STREAM:]
        self._first.run_apart([(src, 0, *(row.ctypes.data for row in own)) for own in extremes])
        self._second.run((extremes.ctypes.data, 0, *operands))


def _jobs(step: Step) -> Iterator[Job | _FindingInParts]:
    nest, cast = step.nest, step.cast
    if nest.sparse and step.dst:
        everything = Nest(
            (Loop(nest.dst_size, 0, 1, 0),), (Bound(0, nest.dst_size),), 0, nest.dst_size
        )
        yield from _jobs(Step(everything, move(cast.dst)))
        data = tuple(Bound(bound.valid, bound.valid) for bound in nest.bounds)
        if nest.holds_data:
            yield from _jobs(step._replace(nest=nest._replace(sparse=False, bounds=data)))
        return

    # A view or a gap may span far more memory than the step touches.
    points = math.prod(loop.extent for loop in nest.loops)
    traffic = min(points, nest.src_size) * cast.src.itemsize
    traffic += min(points * cast.dst.itemsize, step.dst_nbytes)
    threads = threads_for(traffic)
    takes = _block_extents(step) if step.dst and traffic >= PIPELINE_MIN_BYTES else None
    if takes is not None:
        yield Pipeline(step, takes, threads)
    elif step.rule:
        if groups.reads_whole_groups(nest, cast):
            yield Direct(groups.finding_covers(nest, cast, step.rule), threads)
        else:
            yield _FindingInParts(step, step.rule, threads)
        if step.dst:
            yield from _jobs(step._replace(rule=None))
    else:
        if nest.writes_zeros:
            boxes = written_boxes(nest)
            yield Direct((zero_cover(box, nest.dst_strides, cast) for box in boxes), threads)
        if nest.holds_data:
            yield Direct(data_covers(nest, cast, nest.dst_strides), threads)


def _block_extents(step: Step) -> tuple[int, ...] | None:
    """None where blocks would do more harm than good."""
    if step.rule and not groups.reads_whole_groups(step.nest, step.cast):
        return None
    takes = blocking.block_extents(step)
    read_run, write_run = blocking.run_nbytes(step, takes)
    if step.rule and (blocking.traffic(step, takes) > _MAX_BLOCK_BYTES or read_run < LINE_BYTES):
        return None
    return takes if write_run >= LINE_BYTES else None
