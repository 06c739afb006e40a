"""The layout explorer at `/`.

The routes under `/explorer/` feed that page. They are not part of the API: they stay out of the
schema, and change with the page.
"""

import importlib.resources
import json
from typing import Any

import fastapi
from starlette.exceptions import HTTPException

from tilecast._engine.conversion import conversion_for, require_known
from tilecast._engine.values import check_values, read_arguments
from tilecast._errors import TilecastError
from tilecast._executor.batch import Batch
from tilecast._executor.work import Convert
from tilecast._formats import npy
from tilecast._http.exchange import Service, exchange_of
from tilecast._http.explorer.form import with_fields
from tilecast._http.explorer.reverse import reverse_fields, why_not_reversible
from tilecast._http.explorer.snippets import Job, command_lines, curl_lines, python_lines
from tilecast._http.explorer.upload import Upload, describe, shape_text
from tilecast._http.explorer.view import page_view
from tilecast._http.gate import STATIC
from tilecast._http.query import VOCABULARY, Parameter, bad_parameter, read_query
from tilecast._picture.picture import picture_of
from tilecast._picture.svg import PANEL_WIDTH
from tilecast._planner.request import describing
from tilecast._shapes import parse_shape

router = fastapi.APIRouter(include_in_schema=False)
_MEDIA_TYPES = {
    "html": "text/html",
    "css": "text/css",
    "js": "text/javascript",
    "svg": "image/svg+xml",
}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",  # A script of one release must not meet the data of the next.
}
_FILE = {**VOCABULARY, "file": Parameter("The name of the user's file.")}
_PICTURE = {
    **_FILE,
    "body_format": Parameter("The kind of that file.", choices=("raw", "npy")),
    "unloadable_order": Parameter("Of a .npy that NumPy cannot load.", choices=("C", "F")),
    "at": Parameter("The logical index that the window holds."),
    "width": Parameter("The pixels that each panel has."),
    "base": Parameter("The service's address as the browser knows it, for the curl line."),
}
_WIDTHS = range(200, 2000)
# Read now, since a busy server may have no file descriptor left to open them with.
_FILES = {
    path.name: path.read_bytes()
    for path in importlib.resources.files("tilecast._http.explorer").iterdir()
    if path.name.rpartition(".")[2] in _MEDIA_TYPES
}
_FILES["index.html"] = with_fields(_FILES["index.html"].decode()).encode()


def _file_reply(name: str) -> fastapi.Response:
    if name not in _FILES:
        raise HTTPException(404)
    return fastapi.Response(_FILES[name], 200, _HEADERS, _MEDIA_TYPES[name.rpartition(".")[2]])


def _json_reply(document: dict[str, Any]) -> fastapi.Response:
    text = json.dumps(document, separators=(",", ":"))
    return fastapi.Response(text, 200, _HEADERS, "application/json")


@router.api_route("/", methods=["GET", "HEAD"])
async def page() -> fastapi.Response:
    return _file_reply("index.html")


@router.api_route(STATIC + "/explorer/{name}", methods=["GET", "HEAD"])
async def static_file(name: str) -> fastapi.Response:
    return _file_reply(name)


@router.get("/explorer/picture")
async def picture(http: fastapi.Request) -> fastapi.Response:
    exchange = exchange_of(http)
    service = exchange.service
    given = read_query(exchange.scope["query_string"], _PICTURE)
    at, asked = given.get("at"), given.get("backend", "auto")
    base, width = given.get("base", str(http.base_url)), _read_width(given.get("width"))
    is_npy = given.get("body_format") == "npy"
    upload = Upload(given.get("file"), is_npy, given.get("unloadable_order"))
    request, values = read_arguments(given)
    exchange.notes["operation"] = request.operation
    backend = service.choose_backend(asked)

    def answer() -> fastapi.Response:
        job = Job(require_known(conversion_for(request)), values, asked, upload)
        with describing(request):
            warnings = check_values(job.conversion.transfer, values).warnings
        drawn = picture_of(job.conversion, at, backend, warnings=warnings)
        too_large, no_reverse = _why_too_large(job, service), why_not_reversible(job)
        needs_key = service.settings.api_key is not None
        return _json_reply(
            {
                **page_view(job, drawn, width),
                "at": None if at is None else shape_text(parse_shape(at, "at")),
                "reverse": None if no_reverse else reverse_fields(job),
                "no_reverse": no_reverse,
                "too_large": too_large,
                "result_name": job.result_name,
                "curl": None if too_large else curl_lines(job, base, needs_key),
                "command": command_lines(job),
                "python": python_lines(job),
            }
        )

    return await exchange.offload(answer)


def _read_width(text: str | None) -> int:
    if text is None:
        return PANEL_WIDTH
    if not (text.isascii() and text.isdecimal() and len(text) < 5 and int(text) in _WIDTHS):
        raise bad_parameter("width", f"width must be from {_WIDTHS[0]} to {_WIDTHS[-1]}.")
    return int(text)


def _why_too_large(job: Job, service: Service) -> str | None:
    """A tensor of any size is drawn, but this server converts only those within its limits."""
    work = Convert(job.conversion, raw_target=not job.upload.is_npy, values=job.values)
    try:
        Batch.of_one(work, work.src_nbytes, work.dst_nbytes, job.backend).check_limits(service)
    except TilecastError as error:
        return error.detail
    return None


@router.post("/explorer/file")
async def describe_file(http: fastapi.Request) -> fastapi.Response:
    """The body is the start of a file, and the reply has the fields that it fills in."""
    exchange = exchange_of(http)
    typed = read_query(exchange.scope["query_string"], _FILE)
    start = bytes(await exchange.body.peek(npy.MAX_HEADER_SIZE))
    return await exchange.offload(lambda: _json_reply(describe(typed.get("file"), start, typed)))
