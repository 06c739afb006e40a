"""`POST /v1/transform`."""

import functools
from typing import NamedTuple

import fastapi

from tilecast._engine.values import Values, read_arguments
from tilecast._executor.batch import Batch, Result
from tilecast._executor.work import Convert
from tilecast._formats import npy
from tilecast._formats.operand_names import without_scale_places
from tilecast._http.exchange import Exchange, exchange_of
from tilecast._http.headers import describe, tensor_headers
from tilecast._http.negotiation import reply_kind
from tilecast._http.query import VOCABULARY, Parameter, describe_query, read_query
from tilecast._http.replies import NPY, RAW, BufferReply
from tilecast._http.routes.transform_many import transform_many
from tilecast._http.schema import BINARY, WARNING_HEADER, described_headers, problems
from tilecast._http.single import open_single
from tilecast._planner.request import Request, check_request

router = fastapi.APIRouter(tags=["Convert"])
PARAMETERS = {
    **VOCABULARY,
    "body_format": Parameter(
        "By default a body that begins with the .npy magic is one, and any other is raw.",
        choices=("raw", "npy", "safetensors"),
    ),
}
_REPLY_HEADERS = {
    "Tensor-Format": "The result's layout, with every option spelled out.",
    "Tensor-Dtype": "The result's dtype.",
    "Tensor-Shape": "The result's stored shape.",
    "Tensor-Logical-Shape": "The result's unpadded extents.",
    "Tensor-Backend": "The backend that ran.",
}
TENSOR_HEADERS = {
    **described_headers(_REPLY_HEADERS, required=False),
    **described_headers({"Server-Timing": "Milliseconds spent in each stage."}),
    **WARNING_HEADER,
}
_FILE_NAMES = {RAW: "result.bin", NPY: "result.npy"}
_CACHED_QUERIES = 256  # Of 16 KiB at most.


class Query(NamedTuple):
    request: Request
    values: Values
    backend: str | None
    body_format: str | None


@functools.lru_cache(maxsize=_CACHED_QUERIES)
def parse_query(query: bytes) -> Query:
    given = read_query(query, PARAMETERS)
    request, values = read_arguments(given)
    awaits_scales = given.get("body_format") == "safetensors"
    check_request(without_scale_places(request) if awaits_scales else request)
    return Query(request, values, given.get("backend"), given.get("body_format"))


@router.post(
    "/v1/transform",
    summary="Convert a tensor, or each tensor of a safetensors file",
    response_class=fastapi.Response,
    responses={
        200: {
            "description": "The result, of the body's kind unless `Accept` names the other.",
            "content": {RAW: BINARY, NPY: BINARY},
            "headers": TENSOR_HEADERS,
        },
        **problems(408, 413, 415, 422, 503),
    },
    openapi_extra={
        "parameters": describe_query(PARAMETERS),
        "requestBody": {"content": {RAW: BINARY, NPY: BINARY}},
    },
)
async def transform(http: fastapi.Request) -> fastapi.Response:
    """The body is raw little-endian bytes, a `.npy` or safetensors, whatever its Content-Type.

    For the example values, any file of 12 bytes will do.
    """
    exchange = exchange_of(http)
    request, values, asked, body_format = parse_query(exchange.scope["query_string"])
    exchange.notes["operation"] = request.operation
    backend = exchange.service.choose_backend(asked)
    if body_format == "safetensors":
        return await transform_many(exchange, request, values, backend)
    single = await open_single(exchange, request, body_format)
    kind = accepted_kind(http, NPY if single.held else RAW)
    work = Convert(single.conversion, single.held, raw_target=kind == RAW, values=values)
    batch = Batch.of_one(work, work.src_nbytes, work.dst_nbytes, backend)
    body = await batch.receive(exchange, exchange.body, single.check_size, exact=single.is_exact)
    return tensor_reply(exchange, work, await batch.run(exchange, body), kind)


def accepted_kind(http: fastapi.Request, own: str) -> str:
    return reply_kind(",".join(http.headers.getlist("accept")), own)


def tensor_reply(exchange: Exchange, work: Convert, result: Result, kind: str) -> BufferReply:
    described = {**describe(work.conversion.dst), "backend": exchange.notes["backend"]}
    prefix = npy.header_for(work.dst_shape, work.dst_dtype) if kind == NPY else b""
    headers, file_name = tensor_headers(described), _FILE_NAMES[kind]
    return BufferReply(exchange, result.data, kind, headers, prefix, work.warnings, file_name)
