"""`tilecast serve`."""

from typing import Annotated

import typer


def serve(
    host: Annotated[str, typer.Option(envvar="TILECAST_HOST")] = "127.0.0.1",
    port: Annotated[int, typer.Option(envvar="TILECAST_PORT")] = 8000,
) -> None:
    """Run the HTTP service."""
    import uvicorn

    uvicorn.run("tilecast._http.app:create_app", factory=True, host=host, port=port)
