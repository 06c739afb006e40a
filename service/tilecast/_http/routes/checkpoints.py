"""`POST /v1/pack` and `POST /v1/unpack`: one safetensors file in, and one out."""

import functools
import time
import urllib.parse
from collections.abc import Sequence
from typing import Any

import fastapi

from tilecast._checkpoints.rules import Rule, make_rule
from tilecast._checkpoints.task import ON_UNSUPPORTED, Task
from tilecast._executor.buffers import Buffer
from tilecast._files import stored, stream
from tilecast._files.reading import MemoryReader
from tilecast._files.stream import Output, Piece
from tilecast._formats import foreign, safetensors
from tilecast._http.exchange import Exchange, exchange_of
from tilecast._http.jobs import Job, choose_backend
from tilecast._http.query import VOCABULARY, Parameter, describe_query, read_query
from tilecast._http.replies import RAW, BufferReply
from tilecast._http.schema import BINARY, problems

router = fastapi.APIRouter(tags=["Checkpoints"])
_CHOICE = {
    "include": Parameter("Globs of the tensors to convert; by default all.", repeatable=True),
    "exclude": Parameter("Globs of tensors to leave as they are.", repeatable=True),
    "on_unsupported": Parameter(
        "skip passes through a tensor that cannot be converted.", choices=ON_UNSUPPORTED
    ),
}
_PACK = {**_CHOICE, **{name: each._replace(example=None) for name, each in VOCABULARY.items()}}
_UNPACK = {**_CHOICE, "backend": VOCABULARY["backend"]}
_REPLY_HEADERS = {
    "Tensors-Converted": "How many tensors were converted.",
    "Tensors-Skipped": "How many could not be, and were passed through.",
    "Tensors-Skipped-Names": "Their percent-encoded names, with commas between; as many as fit.",
}
_MAX_NAMES_BYTES = 2048
# Memory for each byte of a header that is all tiny tensors, once parsed and planned.
_HEADER_GROWTH = 128


def _documented(summary: str, parameters: dict[str, Parameter]) -> dict[str, Any]:
    headers = {
        name: {"description": text, "required": True, "schema": {"type": "string"}}
        for name, text in _REPLY_HEADERS.items()
    }
    reply = {"description": "A safetensors file.", "content": {RAW: BINARY}, "headers": headers}
    return {
        "summary": summary,
        "response_class": fastapi.Response,
        "responses": {200: reply, **problems(408, 413, 422, 503)},
        "openapi_extra": {
            "parameters": describe_query(parameters),
            "requestBody": {"content": {RAW: BINARY}},
        },
    }


@router.post("/v1/pack", **_documented("Pack the tensors of a safetensors file", _PACK))
async def pack(http: fastapi.Request) -> fastapi.Response:
    """Other tensors and the metadata pass through, and one more entry records what was done."""
    exchange = exchange_of(http)
    exchange.notes["operation"] = "pack"
    values = read_query(exchange.scope["query_string"], _PACK)
    backend, mode = values.pop("backend", None), values.pop("on_unsupported", None)
    return await _answer(exchange, Task([make_rule(**values)], skips=mode == "skip"), backend)


@router.post("/v1/unpack", **_documented("Undo a pack", _UNPACK))
async def unpack(http: fastapi.Request) -> fastapi.Response:
    """Packed tensors get their original layout and dtype back, though not lost precision."""
    exchange = exchange_of(http)
    exchange.notes["operation"] = "unpack"
    values = read_query(exchange.scope["query_string"], _UNPACK)
    rule = Rule(tuple(values.get("include", ())), tuple(values.get("exclude", ())))
    task = Task([rule], unpacks=True, skips=values.get("on_unsupported") == "skip")
    return await _answer(exchange, task, values.get("backend"))


class _File:
    """The work on one body. Every method may take long, so none runs on the event loop."""

    def __init__(self, header_bytes: Buffer, task: Task, backend: str) -> None:
        self._task, self._backend = task, backend
        self.header = safetensors.read_header(header_bytes)
        tensors, self._metadata, has_entry = stored.read(self.header, 0)
        task.check_choices(tensors, has_entry=has_entry)
        self._pieces = [task.plan(tensor) for tensor in tensors]
        self.output = self._lay_out()
        self.scratch = max(map(self._scratch, self._pieces), default=0)

    def _lay_out(self) -> Output:
        return stream.as_safetensors(self._pieces, self._metadata, has_entry=not self._task.unpacks)

    def _scratch(self, piece: Piece) -> int:
        if piece.conversion is None:
            return 0
        job = Job(piece.conversion, self._backend)
        copied = job.src_dtype.bits == 4 or piece.source.start % job.src_dtype.itemsize != 0
        return job.scratch + job.src_room * copied

    def screen(self, data: Buffer) -> None:
        self._pieces = [self._task.screen(piece, MemoryReader(data)) for piece in self._pieces]
        self.output = self._lay_out()

    def convert(self, data: Buffer, buffer: Buffer, result: Buffer) -> None:
        end = 0
        for chunk in stream.chunks(
            self.output.pieces, MemoryReader(data), stream.on_backend(self._backend), buffer
        ):
            result[end : end + chunk.size] = chunk
            end += chunk.size

    @property
    def room(self) -> int:
        return self.output.nbytes + self.output.buffer_nbytes + self.scratch


async def _answer(exchange: Exchange, task: Task, asked: str | None) -> fastapi.Response:
    body, service, reservation = exchange.body, exchange.service, exchange.reservation
    backend = choose_backend(service, asked)
    service.check_limit(body.remaining or 0, "The body")
    service.budget.check_fits(body.remaining or 0)
    file = await _receive_header(exchange, task, backend)
    before = reservation.held
    data = await _receive_data(exchange, file)

    start = time.perf_counter()
    await exchange.offload(functools.partial(file.screen, data))
    output = file.output  # A tensor that the screen has skipped may have made it larger.
    service.check_limit(output.nbytes, "The result")
    await reservation.grow_to(before + data.size + file.room)
    buffer = reservation.take(output.buffer_nbytes)
    result = reservation.take(output.nbytes - len(output.header))
    await exchange.offload(functools.partial(file.convert, data, buffer, result))
    reservation.keep_only(result)
    exchange.stages.update(
        queue=reservation.waited, receive=body.seconds, convert=time.perf_counter() - start
    )
    return BufferReply(exchange, result, RAW, _summary(output.pieces_by_index), output.header)


async def _receive_header(exchange: Exchange, task: Task, backend: str) -> _File:
    body = exchange.body
    size = safetensors.header_size(await body.peek(foreign.PREFIX_SIZE))
    size = size if body.remaining is None else min(size, body.remaining)
    exchange.service.check_limit(size, "The body")
    header_bytes, count = await body.read(size, extra=size * _HEADER_GROWTH)
    return await exchange.offload(lambda: _File(header_bytes[:count], task, backend))


async def _receive_data(exchange: Exchange, file: _File) -> Buffer:
    body, service, header = exchange.body, exchange.service, file.header
    if body.remaining is not None:
        safetensors.check_size(header, body.remaining)
    service.check_limit(header.size + header.nbytes, "The body")
    service.check_limit(file.output.nbytes, "The result")
    service.budget.check_fits(exchange.reservation.held + header.nbytes + file.room)
    data, count = await body.read(header.nbytes, extra=file.room)
    if surplus := await body.count_rest(0):
        exchange.reservation.keep_only(None)
        surplus += await body.count_rest(service.settings.max_tensor_bytes - count)
        service.check_limit(header.size + count + surplus, "The body")
    safetensors.check_size(header, count + surplus)
    return data


def _summary(pieces: Sequence[Piece]) -> dict[str, str]:
    skipped = [piece.source.name for piece in pieces if piece.skipped]
    names = ",".join(urllib.parse.quote(name, safe="") for name in skipped[:_MAX_NAMES_BYTES])
    if len(names) > _MAX_NAMES_BYTES:
        names = names[:_MAX_NAMES_BYTES].rpartition(",")[0]
    values = sum(piece.conversion is not None for piece in pieces), len(skipped), names
    return dict(zip(_REPLY_HEADERS, map(str, values), strict=True))
