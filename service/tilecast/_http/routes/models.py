"""`/v2`: what the Open Inference Protocol says of the server, and of its one model."""

from collections.abc import Callable
from typing import Any

import fastapi
from pydantic import BaseModel

from tilecast._errors import TilecastError, quote
from tilecast._http.exchange import exchange_of
from tilecast._http.query import read_query
from tilecast._http.routes import health
from tilecast._http.schema import problems
from tilecast._version import __version__

MODEL, VERSION = "transform", "1"


async def _check_address(http: fastapi.Request) -> None:
    read_query(http.scope["query_string"], {})
    for key, only in (("model", MODEL), ("version", VERSION)):
        if (asked := http.path_params.get(key, only)) != only:
            raise TilecastError(
                "not_found",
                f"There is no {key} {quote(asked)}.",
                component="http",
                operation="find the model",
                hint=f"The only {key} is {only}.",
            )


def protocol_router() -> fastapi.APIRouter:
    return fastapi.APIRouter(
        prefix="/v2",
        tags=["Open Inference Protocol"],
        dependencies=[fastapi.Depends(_check_address)],
        responses=problems(404, 422, 503),
    )


def model_route(
    router: fastapi.APIRouter, method: str, suffix: str, **options: Any
) -> Callable[[Any], None]:
    """Each model route exists with and without a version."""

    def register(endpoint: Any) -> None:
        extra = options.pop("openapi_extra", {})
        for path in ("/models/{model}", "/models/{model}/versions/{version}"):
            parameters = [
                {"name": key, "in": "path", "required": True, "schema": {"enum": [only]}}
                for key, only in (("model", MODEL), ("version", VERSION))
                if f"{{{key}}}" in path
            ]
            described = {**extra, "parameters": parameters}
            router.add_api_route(
                path + suffix, endpoint, methods=[method], openapi_extra=described, **options
            )

    return register


class ServerMetadata(BaseModel):
    name: str = "tilecast"
    version: str = __version__
    extensions: list[str]


class TensorMetadata(BaseModel):
    """The protocol cannot say that any datatype and rank will do, as here they do."""

    name: str = "tensor"
    datatype: str = "FP32"
    shape: list[int] = [-1]


class ModelMetadata(BaseModel):
    name: str = MODEL
    versions: list[str] = [VERSION]
    platform: str = "tilecast"
    inputs: list[TensorMetadata] = [TensorMetadata()]
    outputs: list[TensorMetadata] = [TensorMetadata()]


class TensorConfig(BaseModel):
    name: str = "tensor"
    data_type: str = "TYPE_FP32"
    dims: list[int] = [-1]


class ModelConfig(BaseModel):
    """Triton's own description of a model. No batch axis is implied."""

    name: str = MODEL
    platform: str = "tilecast"
    backend: str = "tilecast"
    max_batch_size: int = 0
    input: list[TensorConfig] = [TensorConfig()]
    output: list[TensorConfig] = [TensorConfig()]


router = protocol_router()


@router.get("")
async def server_metadata(http: fastapi.Request) -> ServerMetadata:
    extensions = ["binary_tensor_data", "model_configuration"]
    if exchange_of(http).service.settings.shared_memory:
        extensions.append("system_shared_memory")
    return ServerMetadata(extensions=extensions)


@router.get("/health/live")
async def server_live(http: fastapi.Request) -> dict[str, bool]:
    await health.live(http)
    return {"live": True}


@router.get("/health/ready")
async def server_ready(http: fastapi.Request) -> dict[str, bool]:
    await health.ready(http)
    return {"ready": True}


@model_route(router, "GET", "")
async def model_metadata() -> ModelMetadata:
    return ModelMetadata()


@model_route(router, "GET", "/ready")
async def model_ready(http: fastapi.Request) -> dict[str, str | bool]:
    await health.ready(http)
    return {"name": MODEL, "ready": True}


@model_route(router, "GET", "/config")
async def model_config() -> ModelConfig:
    return ModelConfig()
