"""Liveness, readiness and metrics."""

from typing import Literal

import fastapi
from prometheus_client import generate_latest
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4
from pydantic import BaseModel, Field
from starlette.responses import PlainTextResponse

from tilecast import _dispatch
from tilecast._errors import TilecastError
from tilecast._http.exchange import exchange_of
from tilecast._http.schema import problems

router = fastapi.APIRouter(tags=["Operate"])


class Health(BaseModel):
    status: Literal["ok", "degraded"] = Field(description="Degraded: a fault took the GPU away.")
    gpu: Literal["available", "unavailable", "failed"]


@router.get("/healthz", summary="Liveness", responses=problems(503))
async def live(http: fastapi.Request) -> Health:
    """Fails only if the backend that the server is set to has been lost: a restart is due."""
    _dispatch.require(exchange_of(http).service.settings.backend)
    if _dispatch.gpu_failed():
        return Health(status="degraded", gpu="failed")
    usable = _dispatch.unavailable_reason("cuda") is None
    return Health(status="ok", gpu="available" if usable else "unavailable")


@router.get("/readyz", summary="Readiness", responses=problems(503))
async def ready(http: fastapi.Request) -> Health:
    """As liveness, and fails too from the moment that the server is told to stop."""
    if exchange_of(http).service.stopping:
        raise TilecastError(
            "busy",
            "The server is shutting down.",
            component="http",
            operation="check readiness",
            hint="Send new work to another server.",
        )
    return await live(http)


@router.get(
    "/metrics", summary="Prometheus metrics", response_class=PlainTextResponse, responses=problems()
)
async def metrics(http: fastapi.Request) -> fastapi.Response:
    text = generate_latest(exchange_of(http).service.metrics.registry)
    return fastapi.Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)
