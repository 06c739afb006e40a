"""`POST /v1/quantize` and `POST /v1/dequantize`."""

import functools
import mmap

import fastapi

from tilecast._dtypes import parse_dtype
from tilecast._engine.values import read_arguments
from tilecast._errors import TilecastError
from tilecast._executor.batch import Batch
from tilecast._executor.items import Item, Span
from tilecast._executor.quantizing import Dequantize, Quantize
from tilecast._files import stored
from tilecast._formats import quantized
from tilecast._formats.safetensors import Header
from tilecast._http import safetensors_body
from tilecast._http.exchange import exchange_of
from tilecast._http.misuse import refuse_misuse
from tilecast._http.query import VOCABULARY, Parameter, bad_parameter, describe_query, read_query
from tilecast._http.replies import NPY, RAW, BufferReply
from tilecast._http.routes.transform import PARAMETERS, TENSOR_HEADERS, accepted_kind, tensor_reply
from tilecast._http.schema import BINARY, WARNING_HEADER, problems
from tilecast._http.single import open_single
from tilecast._layouts.parse import parse_format
from tilecast._planner.request import check_request
from tilecast._quantization.schemes import SCHEMES, parse_scheme

router = fastapi.APIRouter(tags=["Quantise"])
_SOURCE = ("src_format", "src_dtype", "src_shape", "logical_shape", "src_offset")
_QUANTIZE = {
    "scheme": Parameter("A name with any options, such as int4_group:group=64.", "int8_channel"),
    **{name: VOCABULARY[name] for name in _SOURCE},
    "src_format": Parameter("The source's layout; by default a plain array."),
    "src_shape": Parameter("The source's stored shape, such as 4096,4096.", "2,3"),
    "dst_format": Parameter("The layout of the values; by default a plain array."),
    "scale_format": Parameter("The layout of the scales, such as SCALE_128x4."),
    "global_scale": Parameter("For nvfp4, one to use in place of the tensor's own."),
    "backend": VOCABULARY["backend"],
    "body_format": PARAMETERS["body_format"],
}
_DEQUANTIZE = {
    "dst_dtype": Parameter("The result's dtype, which is a float.", "float32"),
    "dst_format": Parameter("The result's layout; by default a plain array."),
    "backend": VOCABULARY["backend"],
}


@router.post(
    "/v1/quantize",
    summary="Find a tensor's scales, and quantise it",
    response_class=fastapi.Response,
    responses={
        200: {
            "description": "A safetensors file of `values`, `scale` and whatever else is needed.",
            "content": {RAW: BINARY},
            "headers": WARNING_HEADER,
        },
        **problems(408, 413, 415, 422, 503),
    },
    openapi_extra={
        "parameters": describe_query(_QUANTIZE),
        "requestBody": {"content": {RAW: BINARY, NPY: BINARY}},
    },
)
async def quantize(http: fastapi.Request) -> fastapi.Response:
    """The body is one matrix or batch of them. For the example values, any 12 bytes will do."""
    exchange = exchange_of(http)
    exchange.notes["operation"] = "quantize"
    given = read_query(exchange.scope["query_string"], _QUANTIZE)
    if "scheme" not in given:
        raise bad_parameter("scheme", "scheme is not given.", f"Use {', '.join(SCHEMES)}.")
    scheme = parse_scheme(given["scheme"])
    for name in ("dst_format", "scale_format"):
        parse_format(given.get(name, "ND"), name)
    request, _ = read_arguments({name: given.get(name) for name in _SOURCE})
    check_request(request)
    backend = exchange.service.choose_backend(given.get("backend"))
    single = await open_single(exchange, request, given.get("body_format"))
    options = {name: given.get(name) for name in ("dst_format", "scale_format", "global_scale")}
    work = Quantize(single.conversion, single.held, scheme, **options)
    batch = Batch.of_one(work, work.src_nbytes, work.dst_nbytes, backend)
    body = await batch.receive(exchange, exchange.body, single.check_size, exact=single.is_exact)
    result = await batch.run(exchange, body)
    headers = {"tensor-backend": exchange.notes["backend"]}
    return BufferReply(
        exchange, result.data, RAW, headers, work.header, work.warnings, "quantized.safetensors"
    )


@router.post(
    "/v1/dequantize",
    summary="Turn a quantised tensor back into its real values",
    response_class=fastapi.Response,
    responses={
        200: {
            "description": "A `.npy`, unless `Accept` names raw bytes.",
            "content": {NPY: BINARY, RAW: BINARY},
            "headers": TENSOR_HEADERS,
        },
        **problems(408, 413, 415, 422, 503),
    },
    openapi_extra={
        "parameters": describe_query(_DEQUANTIZE),
        "requestBody": {"content": {RAW: BINARY}},
    },
)
async def dequantize(http: fastapi.Request) -> fastapi.Response:
    """The body is a reply of `/v1/quantize`."""
    exchange = exchange_of(http)
    exchange.notes["operation"] = "dequantize"
    given = read_query(exchange.scope["query_string"], _DEQUANTIZE)
    await refuse_misuse(exchange)
    if "dst_dtype" not in given:
        raise bad_parameter("dst_dtype", "dst_dtype is not given.", "Give one, such as float32.")
    dst_dtype, dst_format = parse_dtype(given["dst_dtype"], "dst_dtype"), given.get("dst_format")
    parse_format(given.get("dst_format", "ND"), "dst_format")
    backend = exchange.service.choose_backend(given.get("backend"))
    kind = accepted_kind(http, NPY)
    header = await safetensors_body.receive_header(exchange)
    plan = functools.partial(_plan_dequantize, header, dst_dtype.name, dst_format, kind)
    work, sources = await safetensors_body.plan_tensors(exchange, header, plan)
    batch = Batch([Item(work, sources, Span(0, work.dst_nbytes))], backend, header.nbytes)
    result = await batch.run(exchange, await safetensors_body.receive_data(exchange, header, batch))
    return tensor_reply(exchange, work, result, kind)


def _plan_dequantize(
    header: Header, dst_dtype: str, dst_format: str | None, kind: str
) -> tuple[Dequantize, tuple[Span, ...]]:
    if stored.KEY in header.metadata and quantized.KEY in header.metadata:
        raise bad_parameter("body", "The file has been packed.", "Send it to /v1/unpack first.")
    # The data has not come yet. Pages that are never touched stand in for it, and cost nothing.
    try:
        blank = mmap.mmap(-1, max(header.nbytes, 1), mmap.MAP_PRIVATE, mmap.PROT_READ)
    except OSError as error:
        detail = f"The system has no room for {header.nbytes} bytes."
        raise TilecastError("too_large", detail, component="memory", limit=None) from error
    work = Dequantize(quantized.read(header, blank), dst_dtype, dst_format, raw_target=kind == RAW)
    spans = {entry.name: Span(entry.start, entry.nbytes) for entry in header.entries}
    return work, tuple(spans[name] for name in work.names)
