"""Jobs on the wire: one as a `.npy`, and several or one with its scales as a safetensors file."""

import operator
from collections.abc import Iterator, Sequence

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
from tilecast_kernels.dtypes import DType

_ROUTE = "/v1/transform"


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
    return job.form.dtype.itemsize <= 8 and job.landing.dtype.itemsize <= 8


def _code_of(dtype: DType) -> str:
    """The query names what safetensors lacks, or would hold two to a byte."""
    return CODES[dtype.name if dtype.name in CODES and dtype.bits > 4 else dtype.raw.name]


def _arrays_of(jobs: Sequence[Job]) -> Iterator[tuple[str, DType, Array]]:
    """The tensors come first, back to back, so that the server can convert many as one."""
    for place, job in enumerate(jobs):
        yield str(place), job.form.dtype, job.source
    for place, job in enumerate(jobs):
        for role, value in job.form.carried.items():
            bits, dtype = writable(value)
            yield f"{place}.{role}", dtype, bits


def _as_safetensors(jobs: Sequence[Job]) -> list[Bytes]:
    entries, parts, end = [], [], 0
    for name, dtype, array in _arrays_of(jobs):
        entries.append(Entry(name, _code_of(dtype), array.shape, end, array.nbytes))
        parts.append(bytes_of(array))
        end += array.nbytes
    return [safetensors.header_for(entries, {}), *parts]


def _read_safetensors(reply: Reply, landings: Sequence[Landing]) -> None:
    entries = reply.safetensors_header().entries
    waiting = {str(place): landing for place, landing in enumerate(landings)}
    if len(entries) != len(waiting):
        raise Unexpected
    for entry in sorted(entries, key=operator.attrgetter("start")):
        landing = waiting.get(entry.name)
        if landing is None or entry.shape != landing.shape:
            raise Unexpected
        if entry.code == _code_of(landing.dtype):
            reply.read_into(landing.memory)
        elif entry.code == CODES.get(landing.dtype.name):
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
