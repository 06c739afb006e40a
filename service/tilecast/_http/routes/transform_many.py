"""`POST /v1/transform` with `body_format=safetensors`: one query for every tensor of the body."""

import math
from typing import NamedTuple

import fastapi

from tilecast._dtypes import parse_dtype
from tilecast._engine.values import Values, check_value_dtype
from tilecast._executor.batch import Batch, naming
from tilecast._executor.items import Item, Span
from tilecast._executor.work import Convert
from tilecast._formats import safetensors
from tilecast._formats.operand_names import find_operands, without_scale_places
from tilecast._formats.safetensors import BITS, CODES, DTYPE_NAMES, Entry, Header
from tilecast._http import safetensors_body
from tilecast._http.exchange import Exchange
from tilecast._http.headers import describe, tensor_headers
from tilecast._http.misuse import refuse_misuse
from tilecast._http.query import bad_parameter
from tilecast._http.replies import RAW, BufferReply
from tilecast._planner.request import GivenValue, Request
from tilecast._shapes import Shape
from tilecast._warnings import TilecastWarning
from tilecast_kernels.casts.policy import Role


class _Tensor(NamedTuple):
    entry: Entry
    place: int
    operands: dict[Role, Entry]


class _Plan(NamedTuple):
    """For all tensors that are alike in dtype and shape, and in their operands' too."""

    work: Convert
    code: str  # The result's dtype, as safetensors names it.


class _Layout(NamedTuple):
    batch: Batch
    header: bytes  # The reply's.
    described: dict[str, str]  # What all results share.
    warnings: list[TilecastWarning]


async def transform_many(
    exchange: Exchange, request: Request, values: Values, backend: str
) -> fastapi.Response:
    await refuse_misuse(exchange)
    header = await safetensors_body.receive_header(exchange)
    batch, prefix, described, warnings = await safetensors_body.plan_tensors(
        exchange, header, lambda: _lay_out(exchange, header, request, values, backend)
    )
    result = await batch.run(exchange, await safetensors_body.receive_data(exchange, header, batch))
    if "backend" in exchange.notes:
        described["backend"] = exchange.notes["backend"]
    headers, warnings = tensor_headers(described), warnings + batch.warnings
    return BufferReply(exchange, result.data, RAW, headers, prefix, warnings, "result.safetensors")


def _lay_out(
    exchange: Exchange, header: Header, request: Request, values: Values, backend: str
) -> _Layout:
    metadata = safetensors_body.own_metadata(header)
    tensors, warnings = _with_operands(header)
    has_operands = any(tensor.operands for tensor in tensors)
    plans: dict[tuple[str, Shape, tuple[GivenValue, ...]], _Plan] = {}
    chosen = []
    for entry, place, operands in tensors:
        carried = _describe_operands(operands) if operands else ()
        key = entry.code, entry.shape, carried
        if key not in plans:
            exchange.check_wanted()
            own = _with_values(request, carried) if has_operands else request
            with naming(entry.name, place):
                plans[key] = _plan(own, entry, values, carried)
        chosen.append(plans[key])

    # The widest dtypes come first in the data, so that every result is aligned.
    ends, end = {}, 0
    for bits in sorted({BITS[plan.code] for plan in plans.values()}, reverse=True):
        ends[bits] = end
        end += sum(work.dst_nbytes for work, code in chosen if BITS[code] == bits)
    items, results = [], []
    for (entry, place, operands), (work, code) in zip(tensors, chosen, strict=True):
        start, nbytes = ends[BITS[code]], work.dst_nbytes
        ends[BITS[code]] += nbytes
        sources = [Span(entry.start, entry.nbytes)]
        for operand in operands.values():
            sources.append(Span(operand.start, operand.nbytes))
        items.append(Item(work, sources, Span(start, nbytes), entry.name, place))
        results.append(Entry(entry.name, code, work.dst_shape, start, nbytes))
    shared = _in_common([describe(plan.work.conversion.dst) for plan in plans.values()])
    batch = Batch(items, backend, header.nbytes)
    return _Layout(batch, safetensors.header_for(results, metadata), shared, warnings)


def _with_operands(header: Header) -> tuple[list[_Tensor], list[TilecastWarning]]:
    entries = header.entries
    found, warnings = find_operands([entry.name for entry in entries])
    tensors = [
        _Tensor(entries[place], place, {role: entries[at] for role, at in operands.items()})
        for place, operands in found.items()
    ]
    return tensors, warnings


def _describe_operands(operands: dict[Role, Entry]) -> tuple[GivenValue, ...]:
    return tuple(
        GivenValue(role, DTYPE_NAMES[entry.code], entry.shape) for role, entry in operands.items()
    )


def _with_values(request: Request, carried: tuple[GivenValue, ...]) -> Request:
    """A tensor's own operand takes the place of the query's."""
    by_role = {value.role: value for value in (*request.values, *carried)}
    return without_scale_places(request._replace(values=tuple(sorted(by_role.values()))))


def _in_common(descriptions: list[dict[str, str]]) -> dict[str, str]:
    first, *others = descriptions or [{}]
    return {key: text for key, text in first.items() if all(each[key] == text for each in others)}


def _plan(request: Request, entry: Entry, values: Values, carried: tuple[GivenValue, ...]) -> _Plan:
    for value in carried:
        _check_operand_dtype(value)
    conversion, held = safetensors_body.open_entry(request, entry)
    storage = conversion.transfer.dst_storage
    code = CODES.get(storage.dtype.name)
    if code is None or math.prod(storage.array_shape) * BITS[code] % 8:
        if storage.dtype.kind == "complex":
            detail = f"safetensors has no dtype as wide as {storage.dtype.name}."
            raise bad_parameter("dst_dtype", detail, "Send each tensor on its own, as a .npy.")
        code = CODES[storage.dtype.raw.name]
    work = Convert(conversion, held, raw_target=BITS[code] == 4, values=values, carried=carried)
    return _Plan(work, code)


def _check_operand_dtype(value: GivenValue) -> None:
    dtype = parse_dtype(value.dtype, value.role)
    if dtype.bits == 4:
        detail = f"{value.role} is F4, which has two values to a byte."
        raise bad_parameter(value.role, detail, "Send it in a wider dtype.")
    check_value_dtype(dtype, value.role)
