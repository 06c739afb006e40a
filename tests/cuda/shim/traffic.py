"""What a trace of accesses would cost a GPU, request by request."""

from typing import NamedTuple

import numpy as np

from tests.cuda.inputs import operand_size
from tilecast_kernels.cuda.families import plan_launches

_WARP, _SECTOR, _BANKS, _WORD = 32, 32, 32, 4


class Traffic(NamedTuple):
    fetched: float  # The share of the bytes in the sectors that warps asked for that they wanted.
    stored: float
    read_passes: float  # Passes through shared memory for each that is needed; 1 is no conflict.
    write_passes: float


def measure(library, step):
    """For a step of one launch, whose kernel `library` holds. A byte fetched twice is wanted once.

    Operands are left out: they are few, and neighbouring tiles share their sectors.
    """
    ((kernel, blocks, words),) = plan_launches(step)
    src, dst = (_aligned(nbytes) for nbytes in (step.src_nbytes, step.dst_nbytes))
    operands = [
        np.ones(operand_size(step, index), term.dtype.numpy)
        for index, term in enumerate(step.cast.terms)
    ]
    words = *words, *(operand.ctypes.data for operand in operands), 0
    room = 3 * (step.nest.src_size + step.nest.dst_size)
    trace = library.run(kernel, range(blocks), words, src.ctypes.data, dst.ctypes.data, room)
    for operand in operands:
        offsets = trace["address"] - operand.ctypes.data
        trace = trace[(offsets < 0) | (offsets >= operand.nbytes)]
    loads, stores, reads, writes = (trace[trace["kind"] == kind] for kind in range(4))
    return Traffic(_used(loads), _used(stores), passes(reads), passes(writes))


def _aligned(nbytes):
    memory = np.zeros(nbytes + _SECTOR, np.uint8)
    return memory[-memory.ctypes.data % _SECTOR :][:nbytes]


def _requests(accesses, lanes):
    """A number for each group of `lanes` neighbours that access memory together."""
    fields = [accesses[name] for name in ("block", "round", "ordinal", "size")]
    fields.append(accesses["thread"] // lanes)
    key = np.ravel_multi_index(fields, [field.max() + 1 for field in fields])
    return np.unique(key, return_inverse=True)[1]


def _distinct(requests, units):
    """The different pairs of a request and a unit of memory."""
    units = units - units.min()
    return np.divmod(np.unique(requests * (units.max() + 1) + units), units.max() + 1)


def _used(accesses):
    sectors = _distinct(_requests(accesses, _WARP), accesses["address"] // _SECTOR)[0].size
    once = np.unique(accesses["address"], return_index=True)[1]
    return accesses["size"][once].sum() / (sectors * _SECTOR)


def passes(accesses):
    """Accesses of 8 and 16 bytes are served a half and a quarter of a warp at a time."""
    made = needed = 0
    for size in np.unique(accesses["size"]):
        same, width = accesses[accesses["size"] == size], max(size, _WORD)
        slots = _BANKS * _WORD // width
        requests, words = _distinct(_requests(same, slots), same["address"] // width)
        load = np.bincount(requests * slots + words % slots, minlength=(requests[-1] + 1) * slots)
        made += load.reshape(-1, slots).max(axis=1).sum()
        needed += requests[-1] + 1
    return made / needed if needed else 1.0
