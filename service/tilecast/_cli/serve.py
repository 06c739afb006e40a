"""`tilecast serve`."""

from typing import Annotated, Any

import typer


def _flag(metavar: str, meaning: str, default: str) -> Any:
    """Values stay text here: the settings read flags and variables alike."""
    return typer.Option(metavar=metavar, help=meaning, show_default=default)


Text = str | None


def serve(
    context: typer.Context,
    host: Annotated[Text, _flag("ADDRESS", "Where to listen.", "127.0.0.1")] = None,
    port: Annotated[Text, _flag("NUMBER", "0 takes a free port.", "8000")] = None,
    backend: Annotated[Text, _flag("NAME", "auto, cuda, llvm or numpy.", "auto")] = None,
    max_tensor_bytes: Annotated[Text, _flag("SIZE", "The largest input or result.", "4GiB")] = None,
    memory_budget: Annotated[
        Text, _flag("SIZE", "Memory for all requests together.", "half of the memory")
    ] = None,
    admission_timeout: Annotated[
        Text, _flag("SECONDS", "How long a request waits for memory.", "5")
    ] = None,
    body_timeout: Annotated[
        Text, _flag("SECONDS", "How long an upload or a reader may stall.", "30")
    ] = None,
    shutdown_delay: Annotated[
        Text, _flag("SECONDS", "How long to go on accepting after SIGTERM.", "1")
    ] = None,
    shutdown_timeout: Annotated[
        Text, _flag("SECONDS", "How long requests then have to finish.", "20")
    ] = None,
    gpu_min_bytes: Annotated[
        Text, _flag("SIZE", "Input plus result from which auto takes the GPU.", "the library's")
    ] = None,
    api_key: Annotated[
        Text, _flag("KEY", "The bearer token to require. The variable hides it from ps.", "none")
    ] = None,
    log_level: Annotated[Text, _flag("LEVEL", "debug, info, warning or error.", "info")] = None,
) -> None:
    """Run the HTTP service.

    Each option is also a variable: --memory-budget is TILECAST_MEMORY_BUDGET.
    """
    from tilecast._http.server import run
    from tilecast._http.settings import read_settings

    run(read_settings(**context.params))
