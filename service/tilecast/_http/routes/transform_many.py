"""`POST /v1/transform` with `body_format=safetensors`: one query for every tensor of the body."""

import math
from typing import NamedTuple

import fastapi

from tilecast._dtypes import parse_dtype
from tilecast._engine.conversion import conversion_for_array
from tilecast._errors import TilecastError, with_context
from tilecast._executor.batch import Batch, Item, Span
from tilecast._executor.work import Convert
from tilecast._files import stored
from tilecast._formats import safetensors
from tilecast._formats.safetensors import BITS, DTYPE_NAMES, Entry, Header
from tilecast._http import safetensors_body
from tilecast._http.exchange import Exchange
from tilecast._http.headers import describe, tensor_headers
from tilecast._http.query import bad_parameter
from tilecast._http.replies import RAW, BufferReply
from tilecast._planner.request import Request
from tilecast._shapes import Shape

_CODES = {name: code for code, name in DTYPE_NAMES.items()}


class _Plan(NamedTuple):
    """For all tensors of one dtype and shape."""

    work: Convert
    code: str  # The result's dtype, as safetensors names it.


async def transform_many(exchange: Exchange, request: Request, backend: str) -> fastapi.Response:
    header = await safetensors_body.receive_header(exchange)
    batch, prefix, described = await safetensors_body.plan_tensors(
        exchange, header, lambda: _plan_all(exchange, header, request, backend)
    )
    result = await batch.run(exchange, await safetensors_body.receive_data(exchange, header, batch))
    if "backend" in exchange.notes:
        described["backend"] = exchange.notes["backend"]
    headers = tensor_headers(described)
    return BufferReply(
        exchange, result.data, RAW, headers, prefix, batch.warnings, "result.safetensors"
    )


def _plan_all(
    exchange: Exchange, header: Header, request: Request, backend: str
) -> tuple[Batch, bytes, dict[str, str]]:
    """The batch, the reply's header, and the description that all results share."""
    metadata = _own_metadata(header)
    plans: dict[tuple[str, Shape], _Plan] = {}
    chosen = []
    for index, entry in enumerate(header.entries):
        key = entry.code, entry.shape
        if key not in plans:
            exchange.check_wanted()
            try:
                plans[key] = _plan(request, entry)
            except TilecastError as error:
                with_context(error, tensor=entry.name, index=index)
                raise
        chosen.append(plans[key])

    # The widest dtypes come first in the data, so that every result is aligned.
    starts, end = [0] * len(chosen), 0
    for index in sorted(range(len(chosen)), key=lambda index: -BITS[chosen[index].code]):
        starts[index] = end
        end += chosen[index].work.dst_nbytes
    items, results = [], []
    for index, (entry, (work, code)) in enumerate(zip(header.entries, chosen, strict=True)):
        source, target = Span(entry.start, entry.nbytes), Span(starts[index], work.dst_nbytes)
        items.append(Item(work, (source,), target, entry.name, index))
        shape = work.conversion.dst.shape
        results.append(Entry(entry.name, code, shape, target.start, target.nbytes))
    shared = _in_common([describe(plan.work.conversion.dst) for plan in plans.values()])
    return Batch(items, backend, header.nbytes), safetensors.header_for(results, metadata), shared


def _in_common(descriptions: list[dict[str, str]]) -> dict[str, str]:
    first, *others = descriptions or [{}]
    return {key: text for key, text in first.items() if all(each[key] == text for each in others)}


def _own_metadata(header: Header) -> dict[str, str]:
    if stored.KEY not in header.metadata:
        return header.metadata
    contents = stored.read(header, 0)
    for tensor in contents.tensors:
        if tensor.format is not None:
            error = bad_parameter(
                "body_format",
                "The body is a packed file, whose record of its tensors would be lost.",
                "Send it to /v1/unpack first.",
            )
            raise with_context(error, tensor=tensor.name, index=tensor.index)
    return contents.metadata


def _plan(request: Request, entry: Entry) -> _Plan:
    held = parse_dtype(DTYPE_NAMES[entry.code], "the tensor's dtype")
    conversion = conversion_for_array(request, entry.shape, held.numpy)
    dtype = conversion.transfer.dst_dtype
    code = _CODES.get(dtype.name)
    if code is None or math.prod(conversion.dst.shape) * BITS[code] % 8:
        if dtype.kind == "complex":
            detail = f"safetensors has no dtype as wide as {dtype.name}."
            raise bad_parameter("dst_dtype", detail, "Send each tensor on its own, as a .npy.")
        code = _CODES[dtype.raw.name]
    work = Convert(conversion, raw_source=held.bits == 4, raw_target=BITS[code] == 4)
    return _Plan(work, code)
