"""`POST /v1/pack` and `POST /v1/unpack`: one safetensors file in, and one out."""

import functools
import urllib.parse
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import fastapi

from tilecast._checkpoints.rules import Rule, make_rule
from tilecast._checkpoints.task import ON_UNSUPPORTED, Task
from tilecast._engine.conversion import Conversion
from tilecast._executor.batch import Batch
from tilecast._executor.buffers import Buffer
from tilecast._executor.items import Item, Span
from tilecast._executor.work import Convert, Copy, Work
from tilecast._files import stored, stream
from tilecast._files.reading import MemoryReader
from tilecast._files.stream import Piece
from tilecast._formats import safetensors
from tilecast._http import safetensors_body
from tilecast._http.exchange import Exchange, exchange_of
from tilecast._http.misuse import refuse_misuse
from tilecast._http.query import TRANSFER_VOCABULARY, Parameter, describe_query, read_query
from tilecast._http.replies import RAW, BufferReply
from tilecast._http.schema import BINARY, WARNING_HEADER, described_headers, problems
from tilecast._warnings import TilecastWarning

router = fastapi.APIRouter(tags=["Checkpoints"])
_CHOICE = {
    "include": Parameter("Globs of the tensors to convert; by default all.", repeatable=True),
    "exclude": Parameter("Globs of tensors to leave as they are.", repeatable=True),
    "on_unsupported": Parameter(
        "skip passes through a tensor that cannot be converted.", choices=ON_UNSUPPORTED
    ),
}
_PACK = {
    **_CHOICE,
    **{name: each._replace(example=None) for name, each in TRANSFER_VOCABULARY.items()},
}
_UNPACK = {**_CHOICE, "backend": TRANSFER_VOCABULARY["backend"]}
_REPLY_HEADERS = {
    "Tensors-Converted": "How many tensors were converted.",
    "Tensors-Skipped": "How many could not be, and were passed through.",
    "Tensors-Skipped-Names": "Their percent-encoded names, with commas between; as many as fit.",
}
_MAX_NAMES_BYTES = 2048


def _documented(summary: str, parameters: dict[str, Parameter]) -> dict[str, Any]:
    headers = {**described_headers(_REPLY_HEADERS), **WARNING_HEADER}
    reply = {"description": "A safetensors file.", "content": {RAW: BINARY}, "headers": headers}
    return {
        "summary": summary,
        "response_class": fastapi.Response,
        "responses": {200: reply, **problems(408, 413, 415, 422, 503)},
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
    if not values:
        await refuse_misuse(exchange)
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


class _Layout(NamedTuple):
    pieces: list[Piece]  # In the order of the body's header.
    header: bytes
    batch: Batch


class _File:
    """The work on one body. Every method may take long, so none runs on the event loop."""

    def __init__(
        self, exchange: Exchange, header: safetensors.Header, task: Task, backend: str
    ) -> None:
        self._exchange, self._task, self._backend = exchange, task, backend
        self._nbytes = header.nbytes
        tensors, self._metadata, has_entry = stored.read(header, 0)
        task.check_choices(tensors, has_entry=has_entry)
        self.layout = self._lay_out(map(task.plan, tensors))

    def screen(self, body: Buffer) -> list[TilecastWarning]:
        """Where the values decide what becomes of a tensor, lay the result out again."""
        data = MemoryReader(body)
        pieces = self._while_wanted(self._task.screen(piece, data) for piece in self.layout.pieces)
        if any(new is not old for new, old in zip(pieces, self.layout.pieces, strict=True)):
            self.layout = self._lay_out(pieces)
        return self._task.warnings(pieces, data)

    def _while_wanted(self, pieces: Iterable[Piece]) -> list[Piece]:
        taken = []
        for piece in pieces:
            self._exchange.check_wanted()
            taken.append(piece)
        return taken

    def _lay_out(self, planned: Iterable[Piece]) -> _Layout:
        pieces = self._while_wanted(planned)
        output = stream.as_safetensors(pieces, self._metadata, has_entry=not self._task.unpacks)
        work_for = functools.cache(_work_for)
        items, end = [], 0
        for piece in output.pieces:
            source, target = piece.source, Span(end, piece.result.nbytes)
            sources = (Span(source.start, source.nbytes),)
            work = work_for(piece.conversion)
            items.append(Item(work, sources, target, source.name, source.index or 0))
            end = target.stop
        return _Layout(pieces, output.header, Batch(items, self._backend, self._nbytes))


def _work_for(conversion: Conversion | None) -> Work:
    return Convert(conversion, raw_target=True) if conversion else Copy()


async def _answer(exchange: Exchange, task: Task, asked: str | None) -> fastapi.Response:
    service, reservation = exchange.service, exchange.reservation
    backend = service.choose_backend(asked)
    await refuse_misuse(exchange)
    header = await safetensors_body.receive_header(exchange)
    plan = functools.partial(_File, exchange, header, task, backend)
    file = await safetensors_body.plan_tensors(exchange, header, plan)
    for_planning, batch = reservation.held, file.layout.batch
    service.check_limit(len(file.layout.header) + batch.reply_nbytes, "The result")
    body = await safetensors_body.receive_data(exchange, header, batch)

    warnings = await exchange.offload(lambda: file.screen(body), batch.traffic, "convert")
    pieces, prefix, batch = file.layout  # A tensor that was skipped may have made it larger.
    service.check_limit(len(prefix) + batch.reply_nbytes, "The result")
    await reservation.grow_to(for_planning + body.size + batch.room)
    result = await batch.run(exchange, body)
    return BufferReply(
        exchange, result.data, RAW, _summary(pieces), prefix, warnings, "result.safetensors"
    )


def _summary(pieces: Sequence[Piece]) -> dict[str, str]:
    skipped = [piece.source.name for piece in pieces if piece.skipped]
    names = ",".join(urllib.parse.quote(name, safe="") for name in skipped[:_MAX_NAMES_BYTES])
    if len(names) > _MAX_NAMES_BYTES:
        names = names[:_MAX_NAMES_BYTES].rpartition(",")[0]
    values = sum(piece.conversion is not None for piece in pieces), len(skipped), names
    return dict(zip(_REPLY_HEADERS, map(str, values), strict=True))
