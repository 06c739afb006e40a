"""`POST /v1/transform`, and `GET /v1/plan`, which answers the same query with no body."""

import contextlib
import functools
import re
from collections.abc import Callable
from typing import NamedTuple

import fastapi
from pydantic import BaseModel, ConfigDict, Field

from tilecast._buffers import Array
from tilecast._engine.conversion import conversion_for, conversion_for_array, require_known
from tilecast._errors import TilecastError
from tilecast._executor.buffers import Buffer
from tilecast._formats import foreign, npy, raw, safetensors
from tilecast._http.exchange import Exchange, Service, exchange_of
from tilecast._http.jobs import Job, choose_backend, job_for
from tilecast._http.query import VOCABULARY, Parameter, describe_query, read_query
from tilecast._http.replies import NPY, RAW, BufferReply
from tilecast._http.schema import BINARY, problems
from tilecast._planner.request import Request, check_request, make_request
from tilecast._shapes import UNKNOWN
from tilecast_kernels.dtypes import DTYPES

router = fastapi.APIRouter(tags=["Convert"])
_PARAMETERS = {
    **VOCABULARY,
    "body_format": Parameter(
        "By default a body that begins with the .npy magic is one.", choices=("raw", "npy")
    ),
}
_REPLY_HEADERS = {
    "Tensor-Format": "The result's layout, with every option spelled out.",
    "Tensor-Dtype": "The result's dtype.",
    "Tensor-Shape": "The result's stored shape.",
    "Tensor-Logical-Shape": "The result's unpadded extents.",
    "Tensor-Backend": "The backend that ran.",
    "Server-Timing": "Milliseconds spent in queue, receive and convert.",
}
_QUALITY = re.compile(r";\s*q=([01](?:\.[0-9]*)?)")
Source = Callable[[], Array]


class _Query(NamedTuple):
    request: Request
    backend: str | None
    body_format: str | None


@functools.lru_cache(maxsize=256)
def _parse(query: bytes) -> _Query:
    values = read_query(query, _PARAMETERS)
    backend, body_format = values.pop("backend", None), values.pop("body_format", None)
    request = make_request(**values)
    check_request(request)
    return _Query(request, backend, body_format)


@router.post(
    "/v1/transform",
    summary="Convert a tensor",
    response_class=fastapi.Response,
    responses={
        200: {
            "description": "The result, of the body's kind unless `Accept` names the other.",
            "content": {RAW: BINARY, NPY: BINARY},
            "headers": {
                name: {"description": text, "required": True, "schema": {"type": "string"}}
                for name, text in _REPLY_HEADERS.items()
            },
        },
        **problems(408, 413, 422, 503),
    },
    openapi_extra={
        "parameters": describe_query(_PARAMETERS),
        "requestBody": {"content": {RAW: BINARY, NPY: BINARY}},
    },
)
async def transform(http: fastapi.Request) -> fastapi.Response:
    """The body is raw little-endian bytes or a `.npy`, whatever its Content-Type.

    For the example values, any file of 12 bytes will do.
    """
    exchange = exchange_of(http)
    query = _parse(exchange.scope["query_string"])
    exchange.notes["operation"] = query.request.operation
    backend = choose_backend(exchange.service, query.backend)
    _refuse_unread(exchange, query, backend)
    opening = b"" if query.body_format else await exchange.body.peek(foreign.PREFIX_SIZE)
    if is_npy := query.body_format == "npy" or npy.is_npy(opening):
        job, source = await _receive_npy(exchange, query.request, backend)
    else:
        job, source = await _receive_raw(exchange, query.request, backend, opening)
    kind = _reply_kind(",".join(http.headers.getlist("accept")), NPY if is_npy else RAW)
    data = await job.run(exchange, source, pack_nibbles=kind == RAW)
    prefix = npy.header_for(job.conversion.dst.shape, job.dst_dtype) if kind == NPY else b""
    return BufferReply(exchange, data, kind, job.headers(exchange), prefix)


def _refuse_unread(exchange: Exchange, query: _Query, backend: str) -> None:
    """Raise what no body could put right, so that a client which asks first need send none."""
    request, service = query.request, exchange.service
    if request.src_shape is not None and UNKNOWN not in request.src_shape:
        _check_some_dtype_fits(request, backend, service)
    elif request.src_dtype is not None:
        job = None
        with contextlib.suppress(TilecastError):  # A .npy header may yet supply what is missing.
            job = job_for(conversion_for(request), backend)
        if job and job.conversion.src.nbytes is not None:
            job.check_limits(service)
    if announced := exchange.body.remaining:
        if announced > service.settings.max_tensor_bytes + npy.MAX_HEADER_SIZE:
            service.check_limit(announced, "The body")
        service.budget.check_fits(announced - npy.MAX_HEADER_SIZE)


def _check_some_dtype_fits(request: Request, backend: str, service: Service) -> None:
    """With no src_dtype, a .npy header may bring any."""
    refusals = []
    for dtype in (
        [request.src_dtype] if request.src_dtype else [request.dst_dtype or "bool", *DTYPES]
    ):
        try:
            job = job_for(conversion_for(request._replace(src_dtype=dtype)), backend)
            return job.check_limits(service)
        except TilecastError as error:
            refusals.append(error)
    refusals[0].operation = request.operation
    raise refusals[0]


async def _receive_raw(
    exchange: Exchange, request: Request, backend: str, opening: bytes
) -> tuple[Job, Source]:
    exchange.service.check_limit(exchange.body.remaining or 0, "The body")
    try:
        job = job_for(require_known(conversion_for(request)), backend)
        src = job.conversion.src
        nbytes = src.nbytes or 0
        room = 2 * nbytes if job.src_dtype.bits == 4 else 0  # To unpack in place, in whole pairs.
        buffer = await job.receive(exchange, nbytes, functools.partial(raw.check_size, src), room)
    except TilecastError as error:
        if error.status == 422 and (other := _other_file(opening)):
            error.hint = f"The body was read as raw bytes. {other}"
        raise

    def source() -> Array:
        values: Buffer = buffer
        if job.src_dtype.bits == 4:
            values = raw.unpack_nibbles(buffer[:nbytes], buffer[: 2 * nbytes])[: job.src_room]
        return values.view(job.src_dtype.numpy)

    return job, source


def _other_file(opening: bytes) -> str | None:
    if safetensors.is_safetensors(opening):
        return "It is a safetensors file. Send it to /v1/pack."
    return " ".join(foreign.identify(opening) or ()) or None


async def _receive_npy(exchange: Exchange, request: Request, backend: str) -> tuple[Job, Source]:
    body = exchange.body
    size = npy.header_size(await body.peek(npy.PREFIX_SIZE))
    header = npy.read_header(await body.peek(size))
    body.skip(size)
    job = job_for(conversion_for_array(request, header.shape, header.dtype), backend)
    exchange.notes["operation"] = job.conversion.request.operation
    buffer = await job.receive(exchange, header.nbytes, functools.partial(npy.check_size, header))
    return job, lambda: npy.view(header, buffer, may_overwrite=True)


def _reply_kind(accept: str, own: str) -> str:
    quality = {own: 0.0, NPY: 0.0, RAW: 0.0}  # The body's own kind wins a tie.
    for entry in accept.lower().split(","):
        if (kind := entry.partition(";")[0].strip()) in quality:
            stated = _QUALITY.search(entry)
            quality[kind] = float(stated[1]) if stated else 1
    return max(quality, key=quality.__getitem__)


class Descriptor(BaseModel):
    model_config = ConfigDict(from_attributes=True)

    format: str = Field(examples=["NC1HWC0:c0=16"])
    dtype: str = Field(examples=["float32"])
    shape: list[int] = Field(description="As stored; -1 is unknown.", examples=[[1, 1, 1, 2, 16]])
    logical_shape: list[int] = Field(description="Without padding.", examples=[[1, 3, 1, 2]])
    nbytes: int | None = Field(description="As raw bytes; null if unknown.", examples=[128])
    ascend_nbytes: int | None = Field(description="As Ascend pads an output.", examples=[160])


class Plan(BaseModel):
    model_config = ConfigDict(from_attributes=True)

    src: Descriptor
    dst: Descriptor


@router.get(
    "/v1/plan",
    summary="Work out both ends of a transfer",
    responses=problems(413, 422, 503),
    openapi_extra={"parameters": describe_query(_PARAMETERS)},
)
async def plan(http: fastapi.Request) -> Plan:
    """The shapes and sizes, or the error that the transform would give. An extent may be -1."""
    exchange = exchange_of(http)
    query = _parse(exchange.scope["query_string"])
    exchange.notes["operation"] = query.request.operation
    backend = choose_backend(exchange.service, query.backend)
    planned = conversion_for(query.request)
    if planned.src.nbytes is not None:
        job_for(planned, backend).check_limits(exchange.service)
    return Plan.model_validate(planned)
