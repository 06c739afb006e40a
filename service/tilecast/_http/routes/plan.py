"""`GET /v1/plan`, which answers the query of `/v1/transform` with no body."""

import dataclasses
from typing import Any

import fastapi
from pydantic import BaseModel, ConfigDict, Field

from tilecast._engine.conversion import conversion_for
from tilecast._engine.values import check_values
from tilecast._executor.batch import Batch
from tilecast._executor.work import Convert
from tilecast._http.exchange import exchange_of
from tilecast._http.headers import warning_headers
from tilecast._http.query import describe_query
from tilecast._http.routes.transform import PARAMETERS, parse_query
from tilecast._http.schema import WARNING_HEADER, problems
from tilecast._layouts.storage import Storage
from tilecast._planner import transfer
from tilecast._planner.request import describing

router = fastapi.APIRouter(tags=["Convert"])


class Descriptor(BaseModel):
    format: str = Field(examples=["NC1HWC0:c0=16"])
    dtype: str = Field(examples=["float32"])
    shape: list[int] = Field(description="As stored; -1 is unknown.", examples=[[1, 1, 1, 2, 16]])
    logical_shape: list[int] = Field(description="Without padding.", examples=[[1, 3, 1, 2]])
    nbytes: int | None = Field(description="As raw bytes; null if unknown.", examples=[128])
    strides: list[int] | None = Field(None, description="In bytes; only where there are gaps.")
    ascend_nbytes: int | None = Field(description="As Ascend pads an output.", examples=[160])


class Caution(BaseModel):
    """What is legal, but almost surely a mistake."""

    model_config = ConfigDict(from_attributes=True)

    code: str = Field(examples=["order_ignored"])
    detail: str
    hint: str | None = None


class Plan(BaseModel):
    src: Descriptor
    dst: Descriptor
    warnings: list[Caution] = Field([], description="Left out where there are none.")


@router.get(
    "/v1/plan",
    summary="Work out both ends of a transfer",
    response_model_exclude_defaults=True,
    responses={200: {"headers": WARNING_HEADER}, **problems(413, 422, 503)},
    openapi_extra={"parameters": describe_query(PARAMETERS)},
)
async def plan(http: fastapi.Request, reply: fastapi.Response) -> Plan:
    """The shapes and sizes, or the error that the transform would give. An extent may be -1."""
    exchange = exchange_of(http)
    request, values, asked, _ = parse_query(exchange.scope["query_string"])
    exchange.notes["operation"] = request.operation
    backend = exchange.service.choose_backend(asked)
    conversion = conversion_for(request)
    with describing(request):
        warnings = conversion.warnings + check_values(conversion.transfer, values).warnings
    if conversion.src.nbytes is not None:
        work = Convert(conversion, raw_target=True, values=values)
        batch = Batch.of_one(work, work.src_nbytes, work.dst_nbytes, backend)
        batch.check_limits(exchange.service)
    reply.raw_headers += warning_headers(warnings)
    src = _describe(conversion.src, conversion.transfer.src_storage)
    dst = _describe(conversion.dst, conversion.transfer.dst_storage)
    return Plan.model_validate({"src": src, "dst": dst, "warnings": warnings})


def _describe(end: transfer.Descriptor, storage: Storage) -> dict[str, Any]:
    return {**dataclasses.asdict(end), "strides": end.strides if storage.pitches else None}
