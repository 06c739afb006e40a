"""`POST /v1/transform`, for a body of raw bytes or a `.npy`."""

import functools
import math
from collections.abc import Callable

import fastapi

from tilecast._engine.conversion import conversion_for, conversion_for_array, require_known
from tilecast._errors import TilecastError
from tilecast._executor.batch import Batch, Item, Span
from tilecast._executor.executor import Executor
from tilecast._executor.work import Convert
from tilecast._formats import foreign, npy, raw, safetensors
from tilecast._http.exchange import Exchange, exchange_of
from tilecast._http.headers import describe, tensor_headers
from tilecast._http.misuse import refuse_misuse
from tilecast._http.negotiation import reply_kind
from tilecast._http.query import VOCABULARY, Parameter, bad_parameter, describe_query, read_query
from tilecast._http.replies import NPY, RAW, BufferReply
from tilecast._http.routes.transform_many import transform_many
from tilecast._http.schema import BINARY, WARNING_HEADER, described_headers, problems
from tilecast._planner.axes import match_axes
from tilecast._planner.extents import GivenShapes, resolve_shared_shape, with_stored_c0
from tilecast._planner.request import (
    Request,
    check_request,
    describing,
    make_request,
    read_dtypes,
    read_layouts,
)
from tilecast._planner.transfer import Descriptor
from tilecast._shapes import UNKNOWN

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
_FILE_NAMES = {RAW: "result.bin", NPY: "result.npy"}
_CACHED_QUERIES = 256  # Of 16 KiB at most.


@functools.lru_cache(maxsize=_CACHED_QUERIES)
def parse_query(query: bytes) -> tuple[Request, str | None, str | None]:
    """The request, the backend and the body's format."""
    values = read_query(query, PARAMETERS)
    backend, body_format = values.pop("backend", None), values.pop("body_format", None)
    request = make_request(**values)
    check_request(request)
    return request, backend, body_format


@router.post(
    "/v1/transform",
    summary="Convert a tensor, or each tensor of a safetensors file",
    response_class=fastapi.Response,
    responses={
        200: {
            "description": "The result, of the body's kind unless `Accept` names the other.",
            "content": {RAW: BINARY, NPY: BINARY},
            "headers": {
                **described_headers(_REPLY_HEADERS, required=False),
                **described_headers({"Server-Timing": "Milliseconds spent in each stage."}),
                **WARNING_HEADER,
            },
        },
        **problems(408, 413, 422, 503),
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
    request, asked, body_format = parse_query(exchange.scope["query_string"])
    exchange.notes["operation"] = request.operation
    backend = exchange.service.choose_backend(asked)
    if body_format == "safetensors":
        await refuse_misuse(exchange)
        return await transform_many(exchange, request, backend)
    _refuse_unread(exchange, request)
    await refuse_misuse(exchange)
    opening = b"" if body_format else await exchange.body.peek(foreign.PREFIX_SIZE)
    is_npy = body_format == "npy" or npy.is_npy(opening)
    kind = reply_kind(",".join(http.headers.getlist("accept")), NPY if is_npy else RAW)
    if is_npy:
        work, check_size = await _plan_npy(exchange, request, kind)
    else:
        work, check_size = _plan_raw(exchange, request, kind, opening)
    batch = single(work, backend)
    result = await batch.run(exchange, await batch.receive(exchange, exchange.body, check_size))
    dst = work.conversion.dst
    headers = tensor_headers({**describe(dst), "backend": exchange.notes["backend"]})
    prefix = npy.header_for(dst.shape, work.conversion.transfer.dst_dtype) if kind == NPY else b""
    return BufferReply(
        exchange, result.data, kind, headers, prefix, work.warnings, _FILE_NAMES[kind]
    )


def single(work: Convert, backend: str) -> Batch:
    item = Item(work, (Span(0, work.src_nbytes),), Span(0, work.dst_nbytes))
    return Batch((item,), backend, work.src_nbytes)


def _refuse_unread(exchange: Exchange, request: Request) -> None:
    """Raise what no body could put right, so that a client which asks first need send none."""
    service = exchange.service
    if request.src_shape is not None and UNKNOWN not in request.src_shape:
        if request.src_dtype is None:
            _check_shape_alone(request, service)
        else:
            conversion = conversion_for(request)
            src_nbytes, dst_nbytes = conversion.src.nbytes or 0, conversion.dst.nbytes or 0
            service.check_limit(src_nbytes, "The input")
            service.check_limit(dst_nbytes, "The result")
            service.budget.check_fits(src_nbytes + dst_nbytes)
    if announced := exchange.body.remaining:
        if announced > service.max_tensor_bytes + npy.MAX_HEADER_SIZE:
            service.check_limit(announced, "The body")
        service.budget.check_fits(announced - npy.MAX_HEADER_SIZE)


def _check_shape_alone(request: Request, executor: Executor) -> None:
    """A .npy header will bring the dtype, which decides the blocks and takes a byte or more."""
    assert request.src_shape is not None
    count = math.prod(request.src_shape)
    with describing(request):
        src, dst = read_layouts(request)
        with_stored_c0(src, request.src_shape)
        if not src.blocked:
            given = GivenShapes(request.src_shape, None, request.logical_shape)
            resolve_shared_shape(*match_axes(src, dst or src), given)
    executor.check_limit(count, "The input")
    if not src.blocked and (dtype := read_dtypes(request)[1]):
        executor.check_limit(count * dtype.bits // 8, "The result")


def _plan_raw(
    exchange: Exchange, request: Request, kind: str, opening: bytes
) -> tuple[Convert, Callable[[int], None]]:
    exchange.service.check_limit(exchange.body.remaining or 0, "The body")
    shapes = request.src_shape, request.dst_shape, request.logical_shape
    if (request.src_dtype is None or shapes == (None,) * 3) and (hint := _other_file(opening)):
        missing = "src_dtype" if request.src_dtype is None else "src_shape"
        raise bad_parameter(missing, f"The body was read as raw bytes, which need {missing}.", hint)
    conversion = require_known(conversion_for(request))
    work = Convert(conversion, raw_source=True, raw_target=kind == RAW)
    return work, functools.partial(_check_raw_size, conversion.src, opening)


def _check_raw_size(src: Descriptor, opening: bytes, nbytes: int) -> None:
    if nbytes != src.nbytes and (hint := _other_file(opening)):
        raise TilecastError(
            "size_mismatch",
            f"The body was read as raw bytes: it should have {src.nbytes}, but has {nbytes}.",
            component="raw",
            hint=hint,
            expected=src.nbytes,
            actual=nbytes,
        )
    raw.check_size(src, nbytes)


def _other_file(opening: bytes) -> str | None:
    if safetensors.is_safetensors(opening):
        return (
            "It is a safetensors file. To convert each of its tensors, add "
            "body_format=safetensors. To pack a checkpoint, send it to /v1/pack."
        )
    return " ".join(foreign.identify(opening) or ()) or None


async def _plan_npy(
    exchange: Exchange, request: Request, kind: str
) -> tuple[Convert, Callable[[int], None]]:
    body = exchange.body
    size = npy.header_size(await body.peek(npy.PREFIX_SIZE))
    header = npy.read_header(await body.peek(size))
    body.skip(size)
    conversion = conversion_for_array(request, header.shape, header.dtype)
    exchange.notes["operation"] = conversion.request.operation
    work = Convert(
        conversion,
        raw_target=kind == RAW,
        read=functools.partial(npy.view, header),
        read_nbytes=header.nbytes if header.big_endian else 0,
    )
    return work, functools.partial(npy.check_size, header)
