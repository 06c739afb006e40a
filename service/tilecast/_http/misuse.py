"""Requests that are built as for another kind of API."""

import re

from tilecast._formats import foreign
from tilecast._http.exchange import Exchange
from tilecast._http.query import bad_parameter

_JSON_OBJECT = re.compile(rb"\s*\{[^\0]*")  # A safetensors file's length has zero bytes.


async def refuse_misuse(exchange: Exchange) -> None:
    """Content-Type alone proves nothing, since clients set it unasked: the body must agree."""
    kind = exchange.headers.get(b"content-type", b"")
    if kind.startswith(b"multipart/") and await exchange.body.peek(2) == b"--":
        raise bad_parameter(
            "Content-Type",
            "The body is a form.",
            "Send the file itself as the body, not in a form: curl --data-binary @FILE, not -F.",
        )
    if (
        kind.startswith(b"application/json")
        and exchange.path.startswith("/v1/")
        and not exchange.scope["query_string"]
        and _JSON_OBJECT.fullmatch(await exchange.body.peek(foreign.PREFIX_SIZE))
    ):
        raise bad_parameter(
            "Content-Type",
            "The body is a JSON document.",
            "Parameters go in the URL's query. The body is the data itself, not JSON.",
        )
