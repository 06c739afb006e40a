"""Convert host arrays on a GPU.

Each step is cut into slabs, and a few lanes take one slab at a time through upload, kernel and
download. So one slab's copies overlap another's, in both directions.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import cupy
import numpy as np

from tilecast_kernels import numpy_backend
from tilecast_kernels.cuda import device, faults, lanes, slabs
from tilecast_kernels.cuda.lanes import Bytes, Lane
from tilecast_kernels.program import (
    DST,
    SRC,
    Buffers,
    Program,
    Runner,
    Step,
    StepRunner,
    in_sequence,
)

# A slab must outlast the Python that starts it.
SMALLEST_SLAB_BYTES = 4 << 20
FRUGAL_SLAB_BYTES = 1 << 20
_SLABS_PER_LANE = 3

# Flat bytes on the host, or the address of scratch on the device.
_Buffer = Bytes | int


def prepare(program: Program) -> Runner:
    """Scratch is on the device. Where memory runs out, it moves to the host, and slabs shrink."""
    largest = max(max(step.src_nbytes, step.dst_nbytes) for step in program.steps)
    share = largest // (_SLABS_PER_LANE * lanes.LANES)
    usual = _slab_by_slab(program, min(max(share, SMALLEST_SLAB_BYTES), lanes.PINNED_BYTES))
    frugal = _slab_by_slab(program, FRUGAL_SLAB_BYTES)

    def with_scratch_on_device(given: Buffers) -> None:
        # Not from the pool, whose blocks belong to one stream.
        scratch = {name: cupy.cuda.Memory(nbytes) for name, nbytes in program.scratch}
        usual({**given, **{name: block.ptr for name, block in scratch.items()}})

    def run(buffers: Buffers) -> None:
        given = {name: array.reshape(-1).view(np.uint8) for name, array in buffers.items()}
        try:
            return with_scratch_on_device(given)
        except Exception as error:
            if getattr(faults.translate(error), "fault", None) != "out_of_memory":
                raise
        cupy.get_default_memory_pool().free_all_blocks()  # Each lane's stream has kept some.
        scratch = {name: np.empty(nbytes, np.uint8) for name, nbytes in program.scratch}
        return frugal({**given, **scratch})

    return run


def _slab_by_slab(program: Program, slab_bytes: int) -> Runner:
    """The runner is given the scratch buffers too."""
    steps = []
    for step in program.steps:
        if step.nest.sparse and step.dst:
            steps.append(slabs.only_zeros(step)._replace(src=step.src))
        steps.append(step._replace(nest=step.nest._replace(sparse=False)))
    prepare_step = functools.partial(_in_slabs, slab_bytes=slab_bytes)
    return in_sequence(Program(tuple(steps)), prepare_step, np.empty, _advance)


def _advance(buffer: _Buffer, offset: int) -> _Buffer:
    return buffer + offset if isinstance(buffer, int) else buffer[offset:]


def _in_slabs(step: Step, slab_bytes: int) -> StepRunner:
    @functools.cache
    def plan(on_device: frozenset[str]) -> list[tuple[slabs.Slab, Runner]]:
        parts = list(slabs.split(step, slab_bytes, on_device))
        runners = {part: device.prepare(Program((part,))) for part in {slab.step for slab in parts}}
        return [(slab, runners[slab.step]) for slab in parts]

    def run(src: Any, dst: Any, operands: Sequence[Any]) -> None:
        if not step.nest.holds_data and isinstance(dst, np.ndarray):
            _on_cpu(step)(src, dst, operands)  # Zeros need no trip.
            return
        buffers = dict(zip(slabs.buffer_names(step), (src, dst, *operands), strict=True))
        on_device = frozenset(name for name, each in buffers.items() if isinstance(each, int))
        lanes.on_lanes(functools.partial(_convert, *job, buffers) for job in plan(on_device))

    return run


_on_cpu = functools.lru_cache(maxsize=256)(numpy_backend.prepare_step)


def _convert(slab: slabs.Slab, runner: Runner, buffers: Mapping[str, _Buffer], lane: Lane) -> None:
    addresses = dict.fromkeys((SRC.buffer, DST.buffer), 0)  # A step may have no use for one.
    copies = []
    for name, window in slab.windows.items():
        place = _advance(buffers[name], slab.starts[name])
        if isinstance(place, int):
            addresses[name] = place
        else:
            block = _device_buffer(window.nbytes)
            addresses[name] = block.ptr
            copies.append((window, place, block))
    for window, place, block in copies:
        if not window.is_result:
            _send(window, place, block.ptr, lane)
    runner(addresses)
    for window, place, block in copies:
        if window.is_result:
            _fetch(window, block.ptr, place, lane)


def _device_buffer(nbytes: int) -> Any:
    """In few sizes, so that the pool reuses what it holds. A huge group is not rounded up."""
    if nbytes > lanes.PINNED_BYTES:
        return cupy.cuda.alloc(nbytes)
    return cupy.cuda.alloc(1 << (nbytes - 1).bit_length())


def _send(window: slabs.Window, place: Bytes, address: int, lane: Lane) -> None:
    copy = lane.room(window.nbytes) if window.mover else place[: window.nbytes]
    if window.mover:
        _on_cpu(window.mover)(place, copy, ())
    lane.upload(copy, address)


def _fetch(window: slabs.Window, address: int, place: Bytes, lane: Lane) -> None:
    copy = lane.room(window.nbytes) if window.mover else place[: window.nbytes]
    lane.download(address, copy)
    if window.mover:
        _on_cpu(window.mover)(copy, place, ())
