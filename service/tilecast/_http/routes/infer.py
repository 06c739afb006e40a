"""`/v2`: the Open Inference Protocol, with one model that is the transform."""

import functools
import math
from collections.abc import Callable
from typing import Any

import fastapi
import numpy as np
from pydantic import BaseModel

from tilecast._buffers import Array
from tilecast._dispatch import BACKEND_CHOICES
from tilecast._dtypes import parse_dtype
from tilecast._engine.conversion import conversion_for_array
from tilecast._errors import TilecastError, quote
from tilecast._http import inference
from tilecast._http.exchange import Exchange, exchange_of
from tilecast._http.jobs import Job, choose_backend, job_for
from tilecast._http.query import VOCABULARY, bad_parameter, check_names, read_query
from tilecast._http.replies import RAW, BufferReply
from tilecast._http.routes import health
from tilecast._http.schema import BINARY, inline_schema, problems
from tilecast._planner.request import check_choice, make_request
from tilecast._shapes import parse_shape
from tilecast._version import __version__

MODEL, VERSION = "transform", "1"
_JSON = "application/json"
_JSON_SIZE = "Inference-Header-Content-Length"
_PROTOCOL_PARAMETERS = ("binary_data_output", "priority", "timeout")
# The parser holds the interpreter, and with it the event loop, for a whole document.
_MAX_JSON_BYTES = 8 << 20
_MAX_JSON_VALUES = 1 << 21
_MEMORY_PER_JSON_BYTE = 48
_MEMORY_PER_JSON_VALUE = 96
_INLINE_JSON_BYTES = 1 << 12
_EXAMPLE = {
    "parameters": {"src_format": "NCHW", "dst_format": "NHWC"},
    "inputs": [
        {"name": "tensor", "datatype": "FP32", "shape": [1, 3, 1, 2], "data": [1, 2, 3, 4, 5, 6]}
    ],
}


async def _check_address(http: fastapi.Request) -> None:
    read_query(http.scope["query_string"], {})
    for key, only in (("model", MODEL), ("version", VERSION)):
        if (asked := http.path_params.get(key, only)) != only:
            raise TilecastError(
                "not_found",
                f"There is no {key} {quote(asked)}.",
                component="http",
                operation="find the model",
                hint=f"The only {key} is {only}.",
            )


router = fastapi.APIRouter(
    prefix="/v2",
    tags=["Open Inference Protocol"],
    dependencies=[fastapi.Depends(_check_address)],
    responses=problems(404, 422, 503),
)


def _model_route(method: str, suffix: str, **options: Any) -> Callable[[Any], None]:
    """Each model route exists with and without a version."""

    def register(endpoint: Any) -> None:
        extra = options.pop("openapi_extra", {})
        for path in ("/models/{model}", "/models/{model}/versions/{version}"):
            parameters = [
                {"name": key, "in": "path", "required": True, "schema": {"enum": [only]}}
                for key, only in (("model", MODEL), ("version", VERSION))
                if f"{{{key}}}" in path
            ]
            described = {**extra, "parameters": parameters}
            router.add_api_route(
                path + suffix, endpoint, methods=[method], openapi_extra=described, **options
            )

    return register


class ServerMetadata(BaseModel):
    name: str = "tilecast"
    version: str = __version__
    extensions: list[str] = ["binary_tensor_data"]


class TensorMetadata(BaseModel):
    """The protocol cannot say that any datatype and rank will do, as here they do."""

    name: str = "tensor"
    datatype: str = "FP32"
    shape: list[int] = [-1]


class ModelMetadata(BaseModel):
    name: str = MODEL
    versions: list[str] = [VERSION]
    platform: str = "tilecast"
    inputs: list[TensorMetadata] = [TensorMetadata()]
    outputs: list[TensorMetadata] = [TensorMetadata()]


@router.get("")
async def server_metadata() -> ServerMetadata:
    return ServerMetadata()


@router.get("/health/live")
async def server_live(http: fastapi.Request) -> dict[str, bool]:
    await health.live(http)
    return {"live": True}


@router.get("/health/ready")
async def server_ready(http: fastapi.Request) -> dict[str, bool]:
    await health.ready(http)
    return {"ready": True}


@_model_route("GET", "")
async def model_metadata() -> ModelMetadata:
    return ModelMetadata()


@_model_route("GET", "/ready")
async def model_ready(http: fastapi.Request) -> dict[str, str | bool]:
    await health.ready(http)
    return {"name": MODEL, "ready": True}


@_model_route(
    "POST",
    "/infer",
    response_model=inference.InferResponse,
    responses={200: {"content": {RAW: BINARY}}, **problems(408, 413)},
    openapi_extra={
        "requestBody": {
            "required": True,
            "content": {
                _JSON: {"schema": inline_schema(inference.InferRequest), "example": _EXAMPLE},
                RAW: BINARY,
            },
        }
    },
)
async def infer(http: fastapi.Request) -> fastapi.Response:
    """In the binary form, `Inference-Header-Content-Length` bytes of JSON precede the tensor."""
    exchange = exchange_of(http)
    document = await _receive_document(exchange)
    job = _plan(exchange, document)
    datatype, carried = inference.carrier(job.dst_dtype)
    count = math.prod(job.conversion.dst.shape)
    if not document.wants_binary:
        _check_json_limit(count, _MAX_JSON_VALUES, "values in a JSON result")
    source = await _receive_tensor(exchange, job, document.inputs[0])
    data = await job.run(exchange, source, pack_nibbles=False)

    document.inputs.clear()  # Its values are no longer reserved for.
    headers = job.headers(exchange)
    described = {name.removeprefix("tensor-").replace("-", "_"): v for name, v in headers.items()}
    output = inference.Output(
        datatype=datatype, shape=list(job.conversion.dst.shape), parameters={**described}
    )
    response = inference.InferResponse(
        model_name=MODEL, model_version=VERSION, id=document.id, outputs=[output]
    )
    if document.wants_binary:
        output.parameters["binary_data_size"] = data.size
        prefix = response.model_dump_json(exclude_none=True).encode()
        return BufferReply(exchange, data, RAW, {**headers, _JSON_SIZE: str(len(prefix))}, prefix)
    await exchange.reservation.grow_to(data.size + count * _MEMORY_PER_JSON_VALUE)
    values = data.view(carried.numpy)
    text = await exchange.offload(lambda: inference.write_with_values(response, values))
    exchange.reservation.shrink_to(data.size + len(text))
    return BufferReply(exchange, np.frombuffer(text, np.uint8), _JSON, headers)


def _check_json_limit(amount: int, limit: int, what: str) -> None:
    if amount > limit:
        raise TilecastError(
            "too_large",
            f"There can be at most {limit} {what}.",
            component="http",
            hint=inference.USE_BINARY,
            limit=limit,
        )


async def _receive_document(exchange: Exchange) -> inference.InferRequest:
    body, reservation = exchange.body, exchange.reservation
    stated = exchange.header(_JSON_SIZE.lower().encode())
    if stated and not (stated.isdecimal() and len(stated) < 20):
        raise bad_parameter(_JSON_SIZE, f"{_JSON_SIZE} {quote(stated)} is not a count of bytes.")
    size = int(stated) if stated else body.remaining
    _check_json_limit(size or 0, _MAX_JSON_BYTES, "bytes of JSON")
    most = min(_MAX_JSON_BYTES + 1, exchange.service.budget.limit)
    buffer, count = await body.read(most if size is None else size)
    _check_json_limit(count, _MAX_JSON_BYTES, "bytes of JSON")
    if size is not None and count < size:
        raise bad_parameter(_JSON_SIZE, f"{_JSON_SIZE} is {size}, but the body has {count} bytes.")
    parse = functools.partial(inference.parse_request, buffer[:count].tobytes())
    reservation.keep_only(None)
    await reservation.grow_to(count * _MEMORY_PER_JSON_BYTE)
    return parse() if count <= _INLINE_JSON_BYTES else await exchange.offload(parse)


def _plan(exchange: Exchange, document: inference.InferRequest) -> Job:
    values = {k: v for k, v in document.parameters.items() if k not in _PROTOCOL_PARAMETERS}
    check_names(values, VOCABULARY)
    asked = values.pop("backend", None)
    check_choice("backend", asked, BACKEND_CHOICES)
    request, tensor = make_request(**values), document.inputs[0]
    exchange.notes["operation"] = request.operation
    shape, dtype = parse_shape(tensor.shape, "shape"), parse_dtype(tensor.datatype)
    conversion = conversion_for_array(request, shape, dtype.numpy)
    job = job_for(conversion, choose_backend(exchange.service, asked))
    job.check_limits(exchange.service)
    return job


async def _receive_tensor(
    exchange: Exchange, job: Job, tensor: inference.Input
) -> Callable[[], Array]:
    stated = tensor.parameters.binary_data_size
    if (stated is None) == (tensor.data is None):
        raise bad_parameter("data", "The input needs either data or binary_data_size.")
    nbytes = 0 if stated is None else job.src_room

    def check_size(actual: int, what: str = "The bytes after the JSON number") -> None:
        if actual != nbytes:
            raise TilecastError(
                "size_mismatch",
                f"{what} {actual}, but the input calls for {nbytes}.",
                component="http",
                expected=nbytes,
                actual=actual,
            )

    check_size(stated or 0, "binary_data_size is")
    buffer = await job.receive(exchange, nbytes, check_size)
    if stated is None:
        return lambda: inference.read_values(tensor)
    return lambda: buffer.view(job.src_dtype.numpy)
