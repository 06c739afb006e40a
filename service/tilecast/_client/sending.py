"""Jobs on the wire: one as a `.npy`, and several or one with its scales as a safetensors file."""

import json
from collections.abc import Sequence

import numpy as np

from tilecast._buffers import Array, Bytes
from tilecast._client.arrays import Landing, as_npy, bytes_of
from tilecast._client.jobs import Job
from tilecast._client.reply import Reply, Unexpected
from tilecast._client.transport import Transport
from tilecast._errors import TilecastError, from_problem, to_problem
from tilecast._formats import safetensors
from tilecast._formats.quantized import writable
from tilecast._formats.safetensors import CODES, Entry
from tilecast._warnings import TilecastWarning
from tilecast_kernels.dtypes import DTYPES

_ROUTE = "/v1/transform"
# What safetensors lacks, or would hold two to a byte, goes as unsigned, and the query names it.
_CODES = {
    name: CODES[name if name in CODES and dtype.bits > 4 else dtype.raw.name]
    for name, dtype in DTYPES.items()
    if dtype.itemsize <= 8
}


def send(transport: Transport, jobs: Sequence[Job]) -> list[TilecastWarning]:
    """Fill the landings of jobs that have one query. Returns what only the server warned of.

    Among several jobs, a refusal's `index` says which it is about.
    """
    first = jobs[0]
    if len(jobs) == 1 and not first.form.carried:
        body = as_npy(first.source, first.form.dtype)
        with transport.ask(_ROUTE, first.form.query, body) as reply:
            first.landing.read_npy(reply)
    else:
        query = f"{first.form.query}&body_format=safetensors"
        try:
            with transport.ask(_ROUTE, query, _as_safetensors(jobs)) as reply:
                _read_safetensors(reply, [job.landing for job in jobs])
        except TilecastError as error:
            if len(jobs) == 1 and hasattr(error, "tensor"):
                raise _unnamed(error) from None
            raise
    return reply.warnings_besides(warning for job in jobs for warning in job.form.warnings)


def _unnamed(error: TilecastError) -> TilecastError:
    """The name that a lone tensor has in the body is not the caller's."""
    problem = to_problem(error)
    return from_problem({key: problem[key] for key in problem if key not in ("tensor", "index")})


def can_share_a_request(job: Job) -> bool:
    """safetensors has no dtype as wide as complex128."""
    return job.form.dtype.name in _CODES and job.landing.dtype.name in _CODES


def _as_safetensors(jobs: Sequence[Job]) -> list[Bytes]:
    """The tensors come first, back to back, so that the server can convert many as one."""
    arrays = [(str(place), job.form.dtype, job.source) for place, job in enumerate(jobs)]
    for place, job in enumerate(jobs):
        for role, value in job.form.carried.items():
            bits, dtype = writable(value)
            arrays.append((f"{place}.{role}", dtype, bits))
    entries, parts, end = [], [], 0
    for name, dtype, array in arrays:
        if dtype.bits == 4:  # The high nibble means nothing here, but is checked in a U8.
            array = array.view(np.uint8) & 0xF
        entries.append(Entry(name, _CODES[dtype.name], array.shape, end, array.nbytes))
        parts.append(bytes_of(array))
        end += array.nbytes
    return [safetensors.header_for(entries, {}), *parts]


def _read_safetensors(reply: Reply, landings: Sequence[Landing]) -> None:
    """Every entry is known but for its place, which takes less time to check than any file."""
    try:
        fields = json.loads(reply.safetensors_header()[safetensors.PREFIX_SIZE :])
        entries = [(fields[str(place)], landing) for place, landing in enumerate(landings)]
        entries.sort(key=lambda pair: pair[0]["data_offsets"])
        described = [(entry["dtype"], tuple(entry["shape"]), each) for entry, each in entries]
    except (ValueError, TypeError, KeyError, RecursionError):
        raise Unexpected from None
    for code, shape, landing in described:
        if shape != landing.shape:
            raise Unexpected
        if code == _CODES[landing.dtype.name]:
            reply.read_into(landing.memory)
        elif (code, landing.dtype.name) == ("F4", "float4_e2m1fn"):
            _read_pairs(reply, np.frombuffer(landing.memory, np.uint8))
        else:
            raise Unexpected
    reply.expect_end()


def _read_pairs(reply: Reply, values: Array) -> None:
    """From F4, which has two values to a byte, low nibble first."""
    pairs = np.empty(values.size // 2, np.uint8)
    reply.read_into(pairs.data)
    np.bitwise_and(pairs, 0xF, out=values[0::2])
    np.right_shift(pairs, 4, out=values[1::2])
