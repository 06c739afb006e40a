"""`POST /v2/models/transform/infer`: the transform, in the Open Inference Protocol."""

import functools
import json
from typing import Any

import fastapi
import numpy as np

from tilecast._errors import TilecastError, quote, with_context
from tilecast._executor.batch import ITEM_TRAFFIC, Result
from tilecast._http.exchange import Exchange, exchange_of
from tilecast._http.headers import describe, tensor_headers
from tilecast._http.inference import documents, values
from tilecast._http.inference.documents import InferRequest
from tilecast._http.inference.planning import Inference, Output, check_size, plan_inference
from tilecast._http.misuse import refuse_misuse
from tilecast._http.query import bad_parameter, read_query
from tilecast._http.replies import RAW, BufferReply
from tilecast._http.routes.models import MODEL, VERSION, model_route, protocol_router
from tilecast._http.safetensors_body import MEMORY_PER_PLAN
from tilecast._http.schema import BINARY, WARNING_HEADER, inline_schema, problems

_JSON = "application/json"
_JSON_SIZE = "Inference-Header-Content-Length"
# The parser holds the interpreter, and with it the event loop, for a whole document.
_MAX_JSON_BYTES = 8 << 20
_MAX_JSON_VALUES = 1 << 21
_MEMORY_PER_JSON_BYTE = 48
_MEMORY_PER_JSON_VALUE = 96
_MEMORY_PER_INPUT = 1 << 12
_INLINE_JSON_BYTES = 1 << 12
_INLINE_INPUTS = 4
_EXAMPLE = {
    "parameters": {"src_format": "NCHW", "dst_format": "NHWC"},
    "inputs": [
        {"name": "tensor", "datatype": "FP32", "shape": [1, 3, 1, 2], "data": [1, 2, 3, 4, 5, 6]}
    ],
}

router = protocol_router()


@model_route(
    router,
    "POST",
    "/infer",
    response_model=documents.InferResponse,
    responses={
        200: {"content": {RAW: BINARY}, "headers": WARNING_HEADER},
        **problems(408, 413, 415),
    },
    openapi_extra={
        "requestBody": {
            "required": True,
            "content": {
                _JSON: {"schema": inline_schema(InferRequest), "example": _EXAMPLE},
                RAW: BINARY,
            },
        }
    },
)
async def infer(http: fastapi.Request) -> fastapi.Response:
    """In the binary form, `Inference-Header-Content-Length` bytes of JSON precede the tensors."""
    exchange = exchange_of(http)
    read_query(exchange.scope["query_string"], {})
    await refuse_misuse(exchange)
    document = await _receive_document(exchange)
    inference = await _plan(exchange, document)
    batch = inference.batch
    batch.check_limits(exchange.service)
    _check_json_limit(inference.json_count, _MAX_JSON_VALUES, "values in a JSON result")
    check = functools.partial(check_size, "The bytes after the JSON number", batch.body_nbytes)
    body = await batch.receive(exchange, exchange.body, check)
    inference.check_regions()
    try:
        result = await batch.run(exchange, body)
    finally:
        inference.check_regions()  # If one has changed, so has the cause of any other error.
    for tensor in document.inputs:
        tensor.data = None  # Its values are no longer reserved for.
    return await _reply(exchange, document.id, inference, result)


def _check_json_limit(amount: int, limit: int, what: str) -> None:
    if amount > limit:
        raise TilecastError(
            "too_large",
            f"There can be at most {limit} {what}.",
            component="http",
            hint=values.USE_BINARY,
            limit=limit,
        )


async def _receive_document(exchange: Exchange) -> InferRequest:
    body, reservation = exchange.body, exchange.reservation
    stated = exchange.header(_JSON_SIZE.lower().encode())
    if stated and not (stated.isdecimal() and len(stated) < 20):
        raise bad_parameter(_JSON_SIZE, f"{_JSON_SIZE} {quote(stated)} is not a count of bytes.")
    size = int(stated) if stated else body.remaining
    _check_json_limit(size or 0, _MAX_JSON_BYTES, "bytes of JSON")
    if size is None and len(opening := await body.peek(_INLINE_JSON_BYTES)) < _INLINE_JSON_BYTES:
        size = len(opening)
    most = min(_MAX_JSON_BYTES + 1, exchange.service.budget.limit)
    buffer, count = await body.read(most if size is None else size)
    _check_json_limit(count, _MAX_JSON_BYTES, "bytes of JSON")
    if size is not None and count < size:
        raise bad_parameter(_JSON_SIZE, f"{_JSON_SIZE} is {size}, but the body has {count} bytes.")
    parse = functools.partial(documents.parse, InferRequest, buffer[:count].tobytes())
    reservation.keep_only(None)
    memory = count * _MEMORY_PER_JSON_BYTE
    await reservation.grow_to(memory)
    return parse() if count <= _INLINE_JSON_BYTES else await exchange.offload(parse, memory)


async def _plan(exchange: Exchange, document: InferRequest) -> Inference:
    inputs, reservation = document.inputs, exchange.reservation
    is_short = reservation.held <= _INLINE_JSON_BYTES * _MEMORY_PER_JSON_BYTE
    if is_short and len(inputs) <= _INLINE_INPUTS:
        return plan_inference(exchange, document)
    plans = len({(tensor.datatype, *tensor.shape) for tensor in inputs})
    memory = len(inputs) * _MEMORY_PER_INPUT + plans * MEMORY_PER_PLAN
    await reservation.grow_to(reservation.held + memory)
    plan = functools.partial(plan_inference, exchange, document)
    return await exchange.offload(plan, len(inputs) * ITEM_TRAFFIC)


async def _reply(
    exchange: Exchange, request_id: str | None, inference: Inference, result: Result
) -> fastapi.Response:
    outputs, reservation = inference.outputs, exchange.reservation
    write = functools.partial(_write_response, request_id, outputs, result)
    if inference.json_count or len(outputs) > _INLINE_INPUTS:
        memory = inference.json_count * _MEMORY_PER_JSON_VALUE + len(outputs) * _MEMORY_PER_INPUT
        await reservation.grow_to(result.data.size + memory)
        text = await exchange.offload(write, memory, "convert")
        reservation.shrink_to(result.data.size + len(text))
    else:
        text = write()
    described = describe(outputs[0].work.conversion.dst) if len(outputs) == 1 else {}
    headers = tensor_headers({**described, "backend": exchange.notes["backend"]})
    warnings = inference.batch.warnings
    if all(output.in_json or output.target.region for output in outputs):
        return BufferReply(exchange, np.frombuffer(text, np.uint8), _JSON, headers, b"", warnings)
    headers[_JSON_SIZE] = str(len(text))
    whole = inference.binary_nbytes == result.data.size
    data = result.data if whole else result.data[: inference.binary_nbytes]
    return BufferReply(exchange, data, RAW, headers, text, warnings)


def _write_response(request_id: str | None, outputs: list[Output], result: Result) -> bytes:
    texts = []
    for index, (output, outcome) in enumerate(zip(outputs, result.outcomes, strict=True)):
        assert outcome is not None
        try:
            texts.append(_write_output(output, outcome.backend, result))
        except TilecastError as error:
            with_context(error, tensor=output.name, index=index)
            raise
    identified = {} if request_id is None else {"id": request_id}
    members = {"model_name": MODEL, "model_version": VERSION, **identified}
    return _object_with_list(members, "outputs", ",".join(texts)).encode()


def _write_output(output: Output, backend: str, result: Result) -> str:
    conversion, target = output.work.conversion, output.target
    datatype, carried = values.carrier(output.work.dst_dtype)
    parameters: dict[str, Any] = {**describe(conversion.dst), "backend": backend}
    if output.content_type:
        parameters["content_type"] = output.content_type
    if target.region:
        parameters["shared_memory_region"] = target.region.name
        parameters["shared_memory_byte_size"] = target.nbytes
        if target.start:
            parameters["shared_memory_offset"] = target.start
    elif not output.in_json:
        parameters["binary_data_size"] = target.nbytes
    members = {
        "name": output.name,
        "datatype": datatype,
        "shape": output.work.dst_shape,
        "parameters": parameters,
    }
    if not output.in_json:
        return _write(members)
    array = result.data[target.start : target.stop].view(carried.numpy)
    return _object_with_list(members, "data", values.write_values(array))


_write = json.JSONEncoder(separators=(",", ":")).encode


def _object_with_list(members: dict[str, Any], name: str, elements: str) -> str:
    """A long list is written in parts beforehand: one call would hold the interpreter too long."""
    pairs = [f"{_write(key)}:{_write(value)}" for key, value in members.items()]
    return f"{{{','.join(pairs)},{_write(name)}:[{elements}]}}"
