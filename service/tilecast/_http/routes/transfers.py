"""`GET /v1/transfers` and `/v1/transfers/check`: what converts, as the planner itself answers."""

import functools
from collections.abc import Iterable

import fastapi
from pydantic import BaseModel, Field

from tilecast import _dispatch
from tilecast._api import supports
from tilecast._dtypes import parse_dtype
from tilecast._errors import TilecastError, to_problem
from tilecast._http.exchange import exchange_of
from tilecast._http.query import PAIR, bad_parameter, describe_query, read_query
from tilecast._http.schema import Problem, problems
from tilecast._layouts.catalogue import LISTED_NAMES
from tilecast._layouts.parse import parse_format
from tilecast._planner.request import check_request, make_request
from tilecast._quantization.schemes import SCHEMES
from tilecast._shapes import MAX_RANK
from tilecast_kernels.dtypes import DTYPES

router = fastapi.APIRouter(tags=["Discover"], responses=problems(422))
_QUERY = {"parameters": describe_query(PAIR)}


class Pair(BaseModel):
    src: str
    dst: str


class Backend(BaseModel):
    name: str = Field(examples=["llvm"])
    available: bool
    reason: str | None = Field(None, description="Why not, if it is not available.")


class Limits(BaseModel):
    max_tensor_bytes: int = Field(description="For input and result alike.")
    memory_budget: int = Field(description="For all requests' input and result together.")
    body_timeout: float = Field(description="Seconds for which a body may stall.")
    max_rank: int


class Transfers(BaseModel):
    formats: list[str] = Field(examples=[["NCHW", "NC1HWC0"]])
    dtypes: list[str] = Field(examples=[["float16", "float32"]])
    layouts: list[Pair] = Field(examples=[[{"src": "NCHW", "dst": "NC1HWC0"}]])
    casts: list[Pair] = Field(examples=[[{"src": "float16", "dst": "float32"}]])
    schemes: list[str] = Field(description="For /v1/quantize.", examples=[["mxfp4", "nvfp4"]])
    backends: list[Backend]
    limits: Limits


class Verdict(BaseModel):
    supported: bool
    reason: Problem | None = Field(default=None, description="Why not, if it is not supported.")


@functools.lru_cache(maxsize=16)
def _pairs(kind: str, src: str | None, dst: str | None) -> list[Pair]:
    listed = LISTED_NAMES if kind == "format" else tuple(DTYPES)
    return [
        Pair(src=source, dst=target)
        for source in ((src,) if src else listed)
        for target in ((dst,) if dst else listed)
        if supports(**{f"src_{kind}": source, f"dst_{kind}": target})
    ]


def _names(pairs: Iterable[Pair]) -> list[str]:
    return list(dict.fromkeys(name for pair in pairs for name in (pair.src, pair.dst)))


@router.get(
    "/v1/transfers",
    summary="List what this server can do",
    response_model_exclude_none=True,
    openapi_extra=_QUERY,
)
async def transfers(http: fastapi.Request) -> Transfers:
    """Each parameter narrows the lists. Unfiltered, they cover names but not tags."""
    exchange = exchange_of(http)
    names = {
        key: parse_format(text, key).text if "format" in key else parse_dtype(text, key).name
        for key, text in read_query(exchange.scope["query_string"], PAIR).items()
    }
    layouts, casts = await exchange.offload(
        lambda: [
            _pairs(kind, names.get(f"src_{kind}"), names.get(f"dst_{kind}"))
            for kind in ("format", "dtype")
        ]
    )
    reasons = {name: _dispatch.unavailable_reason(name) for name in _dispatch.BACKENDS}
    return Transfers(
        formats=_names(layouts),
        dtypes=_names(casts),
        layouts=layouts,
        casts=casts,
        schemes=list(SCHEMES),
        backends=[Backend(name=n, available=why is None, reason=why) for n, why in reasons.items()],
        limits=Limits(**exchange.service.settings.model_dump(), max_rank=MAX_RANK),
    )


@router.get(
    "/v1/transfers/check",
    summary="Ask whether one transfer is supported",
    response_model_exclude_unset=True,
    openapi_extra=_QUERY,
)
async def check(http: fastapi.Request) -> Verdict:
    """Give formats, dtypes or both. Any tag may be asked about."""
    values = read_query(http.scope["query_string"], PAIR)
    if not values:
        raise bad_parameter("src_format", "There is nothing to check.", "Give formats or dtypes.")
    try:
        check_request(make_request(**values))
    except TilecastError as error:
        return Verdict(supported=False, reason=Problem(**to_problem(error)))
    return Verdict(supported=True)
