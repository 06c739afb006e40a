"""A safetensors file as a request's body: its header, and the memory that planning it takes."""

import functools
from collections.abc import Callable
from typing import TypeVar

from tilecast._dtypes import parse_dtype
from tilecast._engine.conversion import Conversion, conversion_for_array
from tilecast._errors import with_context
from tilecast._executor.batch import ITEM_TRAFFIC, Batch
from tilecast._executor.buffers import Buffer
from tilecast._executor.work import Held
from tilecast._files import stored
from tilecast._formats import foreign, npy, quantized, safetensors
from tilecast._http.exchange import Exchange
from tilecast._http.query import bad_parameter
from tilecast._planner.request import Request
from tilecast._shapes import Shape

T = TypeVar("T")
# Memory while JSON is parsed: each bracket, colon and comma brings an object or a slot for one,
# and the text is held several times, at four bytes a character if any of it needs that.
_MARKS = "{[:,"
_MEMORY_PER_MARK = 100
_MEMORY_PER_ASCII_BYTE, _MEMORY_PER_OTHER_BYTE = 8, 20
# And once it is planned, with the reply's header.
_MEMORY_PER_TENSOR = 1 << 10
MEMORY_PER_PLAN = 1 << 14
_INLINE_HEADER_BYTES = 1 << 15
_TRAFFIC_PER_HEADER_BYTE = 128
_CACHED_ENTRIES = 256


async def receive_header(exchange: Exchange) -> safetensors.Header:
    """The request then holds enough to plan every tensor."""
    body, reservation = exchange.body, exchange.reservation
    exchange.service.check_limit(body.remaining or 0, "The body")
    exchange.service.budget.check_fits(body.remaining or 0)
    opening = await body.peek(foreign.PREFIX_SIZE)
    if npy.is_npy(opening):
        hint = "Send it to /v1/transform or /v1/quantize, with no body_format."
        raise safetensors.invalid("It is a .npy file.", "header", hint)
    size = safetensors.header_size(opening)
    size = size if body.remaining is None else min(size, body.remaining)
    exchange.service.check_limit(size, "The body")
    buffer, count = await body.read(size)

    async def run(work: Callable[[], T]) -> T:
        if size <= _INLINE_HEADER_BYTES:
            return work()
        return await exchange.offload(work, size * _TRAFFIC_PER_HEADER_BYTE)

    parsing = await run(lambda: _memory_to_parse(buffer[:count]))
    await reservation.grow_to(parsing)
    header = await run(lambda: safetensors.read_header(buffer[:count]))
    if body.remaining is not None:
        safetensors.check_size(header, body.remaining)
    exchange.service.check_limit(header.size + header.nbytes, "The body")
    plans = await run(lambda: len({(entry.code, entry.shape) for entry in header.entries}))
    planning = len(header.entries) * _MEMORY_PER_TENSOR + plans * MEMORY_PER_PLAN
    await reservation.grow_to(parsing + planning)
    return header


def _memory_to_parse(header: Buffer) -> int:
    text = header[safetensors.PREFIX_SIZE :].tobytes()
    narrow = text.isascii() and b"\\u" not in text
    per_byte = _MEMORY_PER_ASCII_BYTE if narrow else _MEMORY_PER_OTHER_BYTE
    return header.size * per_byte + sum(map(text.count, _MARKS.encode())) * _MEMORY_PER_MARK


def own_metadata(header: safetensors.Header) -> dict[str, str]:
    """Of a file whose tensors are what they seem to be: it is neither packed nor quantised."""
    if quantized.KEY in header.metadata:
        detail = "The body is a quantised tensor, whose values mean nothing without their scales."
        raise bad_parameter("body_format", detail, "Send it to /v1/dequantize first.")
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


def open_entry(request: Request, entry: safetensors.Entry) -> tuple[Conversion, Held | None]:
    return _open(request, entry.code, entry.shape)


@functools.lru_cache(maxsize=_CACHED_ENTRIES)
def _open(request: Request, code: str, shape: Shape) -> tuple[Conversion, Held | None]:
    """F4 has two values to a byte, and so is held as raw bytes."""
    dtype = parse_dtype(safetensors.DTYPE_NAMES[code], "the tensor's dtype")
    if dtype.bits == 4 and request.src_offset is not None:
        detail = "src_offset counts bytes, and an F4 tensor has two values in each."
        raise bad_parameter("src_offset", detail, "Send the bytes as U8, and give src_dtype.")
    held = None if dtype.bits == 4 else Held(shape, dtype.numpy)
    return conversion_for_array(request, shape, dtype.numpy), held


async def plan_tensors(exchange: Exchange, header: safetensors.Header, plan: Callable[[], T]) -> T:
    """A packed file's records are let go once it is planned, which leaves their room for data."""

    def plan_and_count() -> tuple[T, int]:
        records = header.metadata.get(stored.KEY, "")
        return plan(), sum(map(records.count, _MARKS))

    planned, marks = await exchange.offload(plan_and_count, len(header.entries) * ITEM_TRAFFIC)
    exchange.reservation.shrink_to(exchange.reservation.held - marks * _MEMORY_PER_MARK)
    return planned


async def receive_data(exchange: Exchange, header: safetensors.Header, batch: Batch) -> Buffer:
    check_size = functools.partial(safetensors.check_size, header)
    return await batch.receive(exchange, exchange.body, check_size)
