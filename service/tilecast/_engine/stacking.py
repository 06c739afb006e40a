"""Run one conversion on many small tensors that lie back to back, as if they were one."""

import functools

from tilecast._engine.conversion import Conversion
from tilecast._executable import Executable
from tilecast_kernels.nest import Loop, simplify
from tilecast_kernels.program import DST, SRC, Program

_CACHED_STACKS = 32


def can_stack(conversion: Conversion, src_nbytes: int, dst_nbytes: int) -> bool:
    """Whether one step does it all, for tensors and results of these sizes, and refuses none."""
    transfer = conversion.transfer
    if not dst_nbytes or transfer.checks_range or conversion.request.src_offset is not None:
        return False
    if 4 in (transfer.src_dtype.bits, transfer.dst_dtype.bits):
        return False
    step, *others = conversion.executable.program.steps
    is_whole = (step.src_nbytes, step.dst_nbytes) == (src_nbytes, dst_nbytes)
    return not others and is_whole and (step.src, step.dst) == (SRC, DST)


@functools.lru_cache(maxsize=_CACHED_STACKS)
def stacked(conversion: Conversion, count: int) -> Executable:
    (step,) = conversion.executable.program.steps
    nest, shared = step.nest, (0,) * len(step.operands)
    nest = nest._replace(
        loops=(Loop(count, nest.src_size, nest.dst_size, operand_strides=shared), *nest.loops),
        src_size=count * nest.src_size,
        dst_size=count * nest.dst_size,
    )
    return Executable(Program((step._replace(nest=simplify(nest)),)), count * conversion.traffic)
