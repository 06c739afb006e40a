"""The process: uvicorn around the app, from binding the port to a bounded shutdown."""

import contextlib
import functools
import gc
import ipaddress
import signal
import socket
import sys
from types import FrameType
from typing import Any

import numpy as np
import uvicorn

from tilecast import _dispatch
from tilecast._api import transform
from tilecast._http.app import create_app
from tilecast._http.connection import Connection
from tilecast._http.exchange import Service
from tilecast._http.listening import listening
from tilecast._http.settings import Settings
from tilecast._http.telemetry import log_to_stderr, logger

_KEEP_ALIVE_SECONDS = 75  # Past the 60 s for which load balancers often reuse a connection.
_SWITCH_SECONDS = 0.0005  # The event loop waits this long, per callback, behind a busy thread.
# uvloop accepts one connection from each socket per turn, so a probe would queue behind a burst.
_ACCEPTS_PER_TURN = 32
_NO_KEY = "No api_key is set: anyone who can reach this address can use the server."


class Server(uvicorn.Server):
    def __init__(self, settings: Settings) -> None:
        app = create_app(settings)
        self.service: Service = app.state.service
        protocol: Any = functools.partial(Connection, stall_timeout=settings.body_timeout)
        config = uvicorn.Config(
            app,
            http=protocol,
            ws="none",
            log_config=None,
            access_log=False,
            server_header=False,
            proxy_headers=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_lame_duck=settings.shutdown_delay,
            timeout_graceful_shutdown=settings.shutdown_timeout,
        )
        super().__init__(config)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Unlike uvicorn's, this does not raise the signal again, so a clean stop exits with 0."""
        if sig == signal.SIGINT:  # A person at a terminal has no load balancer to wait for.
            self.config.timeout_lame_duck = 0
            self.force_exit = self.should_exit
        self.should_exit = self.service.stopping = True


def _warm_up(backend: str) -> None:
    """Load the compiler now, so that the first request pays neither its time nor its memory."""
    if backend in ("auto", "llvm") and _dispatch.unavailable_reason("llvm") is None:
        transform(np.zeros((64, 64), np.float32), "ab", "ba", backend="llvm")


def _allow_many_connections() -> None:
    """Under the usual soft limit of 1,024 files, idle connections could shut out real work."""
    import resource

    with contextlib.suppress(ValueError, OSError):  # macOS refuses its own "unlimited".
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


def _is_local(listener: socket.socket) -> bool:
    if listener.family == socket.AF_UNIX:
        return True
    return ipaddress.ip_address(listener.getsockname()[0]).is_loopback


def run(settings: Settings) -> None:
    log_to_stderr(settings.log_level)
    server = Server(settings)
    _warm_up(settings.backend)
    _allow_many_connections()
    with listening(settings) as (listener, url):
        fields = {"url": url, "memory_budget": settings.memory_budget}
        logger.info("Serving on %s", url, extra={"fields": fields})
        if settings.api_key is None and not _is_local(listener):
            logger.warning(_NO_KEY)
        sys.setswitchinterval(_SWITCH_SECONDS)
        gc.freeze()  # Full collections would pause the event loop to walk all that was imported.
        server.run([listener, *(listener.dup() for _ in range(_ACCEPTS_PER_TURN - 1))])
    server.service.workers.shutdown(cancel_futures=True)
    logger.info("Stopped.")
