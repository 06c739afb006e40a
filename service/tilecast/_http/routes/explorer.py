"""The layout explorer at `/`.

The routes under `/explorer/` feed that page. They are not part of the API: they stay out of the
schema, and change with the page.
"""

import importlib.resources
import json
from typing import Any

import fastapi
from starlette.exceptions import HTTPException

from tilecast._engine.conversion import conversion_for
from tilecast._formats import npy
from tilecast._http.exchange import exchange_of
from tilecast._http.explorer.snippets import (
    Upload,
    curl_lines,
    python_lines,
    result_name,
    shape_text,
)
from tilecast._http.explorer.view import header_fields, page_view, reverse_fields
from tilecast._http.gate import STATIC
from tilecast._http.query import TRANSFER_VOCABULARY, Parameter, bad_parameter, read_query
from tilecast._picture.picture import picture_of
from tilecast._picture.svg import PANEL_WIDTH
from tilecast._planner.request import make_request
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
_KIND = Parameter("The kind of the user's file.", choices=("raw", "npy"))
_PICTURE = {
    **TRANSFER_VOCABULARY,
    "at": Parameter("The logical index that the window holds."),
    "width": Parameter("The pixels that each panel has."),
    "base": Parameter("The service's address as the browser knows it, for the curl line."),
    "file": Parameter("The name of the user's file."),
    "body_format": _KIND,
}
_FILE = {**TRANSFER_VOCABULARY, "body_format": _KIND}
_WIDTHS = range(200, 2000)
# Read now, since a busy server may have no file descriptor left to open them with.
_FILES = {
    path.name: path.read_bytes()
    for path in importlib.resources.files("tilecast._http.explorer").iterdir()
    if path.name.rpartition(".")[2] in _MEDIA_TYPES
}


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
    values = read_query(exchange.scope["query_string"], _PICTURE)
    at, asked = values.pop("at", None), values.pop("backend", "auto")
    base = values.pop("base", str(http.base_url))
    upload = Upload(values.pop("file", None), values.pop("body_format", None) == "npy")
    width = values.pop("width", str(PANEL_WIDTH))
    if not (width.isascii() and width.isdecimal() and len(width) < 5 and int(width) in _WIDTHS):
        raise bad_parameter("width", f"width must be from {_WIDTHS[0]} to {_WIDTHS[-1]}.")
    request = make_request(**values)
    exchange.notes["operation"] = request.operation
    backend = exchange.service.choose_backend(asked)
    needs_key = exchange.service.settings.api_key is not None

    def answer() -> fastapi.Response:
        conversion = conversion_for(request)
        return _json_reply(
            {
                **page_view(picture_of(conversion, at, backend), int(width)),
                "at": None if at is None else shape_text(parse_shape(at, "at")),
                "reverse": reverse_fields(conversion),
                "result_name": result_name(conversion, upload),
                "curl": curl_lines(conversion, asked, upload, base, needs_key),
                "python": python_lines(conversion, asked, upload),
            }
        )

    return await exchange.offload(answer)


@router.post("/explorer/file")
async def describe_file(http: fastapi.Request) -> fastapi.Response:
    """The body is the start of a file, and the reply has the fields that it fills in."""
    exchange = exchange_of(http)
    values = read_query(exchange.scope["query_string"], _FILE)
    start = await exchange.body.peek(npy.MAX_HEADER_SIZE)
    if values.get("body_format") != "npy" and not npy.is_npy(start):
        return _json_reply({"body_format": "raw", "fields": {}})
    fields = header_fields(npy.read_header(start), values.get("src_dtype"), values.get("src_shape"))
    return _json_reply({"body_format": "npy", "fields": fields})
