"""Triton's system shared-memory extension: the routes that register regions."""

import fastapi
from pydantic import BaseModel

from tilecast._executor.regions import Region, Regions
from tilecast._http.exchange import exchange_of
from tilecast._http.inference import documents
from tilecast._http.query import bad_parameter
from tilecast._http.routes.models import protocol_router
from tilecast._http.schema import inline_schema, problems

router = protocol_router()
_MAX_BODY_BYTES = 1 << 12
_REGION = "/systemsharedmemory/region/{name:path}"
_NAME = [{"name": "name", "in": "path", "required": True, "schema": {"type": "string"}}]
_REGISTRATION = {
    "schema": inline_schema(documents.Registration),
    "example": {"key": "/frames", "offset": 0, "byte_size": 1228800},
}


class Status(BaseModel):
    name: str
    key: str
    offset: int
    byte_size: int


def _status(region: Region) -> Status:
    return Status(name=region.name, key=region.key, offset=region.offset, byte_size=region.nbytes)


def _regions(http: fastapi.Request) -> Regions:
    regions = exchange_of(http).service.shared_regions()
    # With no key, any page that the user has open could post to a server on this machine.
    if http.headers.get("sec-fetch-site") in ("cross-site", "same-site"):
        raise bad_parameter("Sec-Fetch-Site", "Another site's page may not manage shared memory.")
    return regions


@router.get("/systemsharedmemory/status", summary="List the regions")
async def status_of_all(http: fastapi.Request) -> list[Status]:
    return list(map(_status, _regions(http).all()))


@router.get(f"{_REGION}/status", summary="Describe a region", openapi_extra={"parameters": _NAME})
async def status_of_one(http: fastapi.Request) -> list[Status]:
    return [_status(_regions(http).find(http.path_params["name"]))]


@router.post(
    f"{_REGION}/register",
    summary="Register a region",
    responses=problems(408, 413, 415),
    openapi_extra={
        "parameters": _NAME,
        "requestBody": {"required": True, "content": {"application/json": _REGISTRATION}},
    },
)
async def register(http: fastapi.Request) -> dict[str, str]:
    regions = _regions(http)
    text = await exchange_of(http).body.peek(_MAX_BODY_BYTES + 1)
    if len(text) > _MAX_BODY_BYTES:
        raise bad_parameter("body", f"A registration has at most {_MAX_BODY_BYTES} bytes.")
    asked = documents.parse(documents.Registration, text)
    regions.register(http.path_params["name"], asked.key, asked.offset, asked.byte_size)
    return {}


@router.post(
    f"{_REGION}/unregister", summary="Unregister a region", openapi_extra={"parameters": _NAME}
)
async def unregister_one(http: fastapi.Request) -> dict[str, str]:
    _regions(http).unregister(http.path_params["name"])
    return {}


@router.post("/systemsharedmemory/unregister", summary="Unregister every region")
async def unregister_all(http: fastapi.Request) -> dict[str, str]:
    regions = _regions(http)
    for region in regions.all():
        regions.unregister(region.name)
    return {}


@router.post("/cudasharedmemory/unregister", include_in_schema=False)
async def unregister_all_on_gpus() -> dict[str, str]:
    """There are none, but programs written after Triton's examples begin with this call."""
    return {}
