"""Decide which jobs carry out a step, and run them in order."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tilecast_kernels import numpy_backend
from tilecast_kernels.casts.policy import move
from tilecast_kernels.casts.scales import ScaleRule
from tilecast_kernels.llvm import groups
from tilecast_kernels.llvm.blocking import plan_blocks
from tilecast_kernels.llvm.jobs import Direct, Job, Pipeline, threads_for
from tilecast_kernels.llvm.records import FIRST_OPERAND_STREAM, MAX_OPERANDS, SRC_STREAM
from tilecast_kernels.llvm.tile_choice import data_covers, zero_covers
from tilecast_kernels.nest import Bound, Loop, Nest
from tilecast_kernels.program import Step, StepRunner

# Bytes read plus written from which a step is likely to miss the caches, and repays a schedule.
PIPELINE_MIN_BYTES = 8 << 20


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
    nest, cast, traffic = step.nest, step.cast, _traffic(step)
    threads = threads_for(traffic)
    if step.dst and traffic >= PIPELINE_MIN_BYTES and (blocks := plan_blocks(step)):
        yield Pipeline(step, blocks, threads)
    elif step.rule:
        if groups.reads_whole_groups(nest, cast):
            yield Direct(groups.finding_covers(nest, cast, step.rule), threads)
        else:
            yield _FindingInParts(step, step.rule, threads)
        if step.dst:
            yield from _jobs(step._replace(rule=None))
    elif nest.sparse:
        zeros = Nest((Loop(nest.dst_size, 0, 1),), (Bound(0, 1),), 0, nest.dst_size)
        yield from _jobs(Step(zeros, move(cast.dst)))
        if nest.holds_data:
            yield Direct(data_covers(nest, cast, nest.dst_strides), threads)
    else:
        data = list(data_covers(nest, cast, nest.dst_strides))
        if nest.writes_zeros and (padding := list(zero_covers(nest, cast, data))):
            yield Direct(padding, threads)
        if data:
            yield Direct(data, threads)


def _traffic(step: Step) -> int:
    """The bytes read plus written. A view or a gap may span far more memory than that."""
    nest = step.nest
    points = math.prod(loop.extent for loop in nest.loops)
    written = nest.dst_size if nest.sparse else min(points, nest.dst_size)
    read_nbytes = min(points, nest.src_size) * step.cast.src.itemsize
    return read_nbytes + (written * step.cast.dst.itemsize if step.dst else 0)
