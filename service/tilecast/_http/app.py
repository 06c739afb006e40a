"""The ASGI application."""

# Loaded later, these would stall the event loop, or fail for want of a file descriptor.
import ml_dtypes  # noqa: F401
import numpy.ma  # noqa: F401
from fastapi import FastAPI, Request
from fastapi.routing import APIRoute
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send

from tilecast import _dispatch
from tilecast._errors import TilecastError, with_context
from tilecast._executable import never_compile_small_programs
from tilecast._http.exchange import Service
from tilecast._http.gate import Gate, answer_framework_error
from tilecast._http.routes import (
    checkpoints,
    docs,
    explorer,
    health,
    infer,
    models,
    plan,
    quantize,
    shared_memory,
    transfers,
    transform,
)
from tilecast._http.schema import complete_schema
from tilecast._http.settings import Settings, read_settings
from tilecast._http.telemetry import logger
from tilecast._version import __version__
from tilecast_kernels import memory

_ROUTED = (
    transform,
    plan,
    quantize,
    transfers,
    checkpoints,
    explorer,
    docs,
    health,
    models,
    infer,
    shared_memory,
)
_KEPT_OUTSIDE_BUDGET = 64 << 20  # Scratch memory, between one conversion and the next.


def create_app(settings: Settings | None = None) -> FastAPI:
    settings = settings or read_settings()
    _load_backends(settings)
    app = FastAPI(
        title="tilecast",
        summary="Convert tensors between memory layouts and dtypes.",
        version=__version__,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        servers=[{"url": "."}],  # Wherever the document itself was found.
        exception_handlers={HTTPException: answer_framework_error},
    )
    app.state.service = service = Service(settings)
    app.add_middleware(_head_as_get)
    app.add_middleware(_conversions_first)
    app.add_middleware(Gate, service=service)  # The last to be added is the outermost.
    for routes in _ROUTED:
        app.include_router(routes.router)
    complete_schema(app, needs_key=settings.api_key is not None)
    return app


def _head_as_get(app: ASGIApp) -> ASGIApp:
    """The server leaves out the body, since its own scope still says HEAD."""

    async def dispatch(scope: Scope, receive: Receive, send: Send) -> None:
        routed = {**scope, "method": "GET"} if scope.get("method") == "HEAD" else scope
        try:
            await app(routed, receive, send)
        finally:
            scope["route"] = routed.get("route")

    return dispatch


def _conversions_first(app: ASGIApp) -> ASGIApp:
    """FastAPI's routing and dependency machinery would be a third of a small request's time."""
    routes = {
        route.path.format(model=models.MODEL, version=models.VERSION): route
        for route in (*transform.router.routes, *infer.router.routes)
        if isinstance(route, APIRoute)
    }

    async def dispatch(scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") == "POST" and (route := routes.get(scope["path"])):
            scope["route"] = route
            reply = await route.endpoint(Request(scope))
            await reply(scope, receive, send)
        else:
            await app(scope, receive, send)

    return dispatch


def _load_backends(settings: Settings) -> None:
    """Import and probe each one now, so that the event loop never has to."""
    _dispatch.set_gpu_min_bytes(settings.gpu_min_bytes)
    never_compile_small_programs()
    memory.keep_at_most(_KEPT_OUTSIDE_BUDGET)
    reasons = {name: _dispatch.unavailable_reason(name) for name in _dispatch.BACKENDS}
    try:
        _dispatch.require(settings.backend)
    except TilecastError as error:
        with_context(error, "start the server")
        raise
    backend: str = settings.backend
    why = "it is the one that was asked for"
    if backend == "auto":
        backend = next(name for name, reason in reasons.items() if reason is None)
        faster = _dispatch.BACKENDS[: _dispatch.BACKENDS.index(backend)]
        why = "; ".join(f"{name} cannot run: {reasons[name]}" for name in faster) or "a GPU works"
    logger.info("Using the %s backend (%s).", backend, why, extra={"fields": {"backend": backend}})
