"""`tilecast explain`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from tilecast._cli import options
from tilecast._engine.conversion import conversion_for
from tilecast._files.disk import behind_link, check_outputs, replacing
from tilecast._planner.request import make_request


def explain(
    src_format: options.SrcFormat = None,
    dst_format: options.DstFormat = None,
    src_dtype: options.SrcDtype = None,
    dst_dtype: options.DstDtype = None,
    src_shape: options.SrcShape = None,
    dst_shape: options.DstShape = None,
    logical_shape: options.LogicalShape = None,
    rounding: options.Rounding = None,
    overflow: options.Overflow = None,
    backend: options.Backend = "auto",
    at: Annotated[
        options.Text, options.flag("INDEX", "In a large tensor, the element to show: 0,16,100,100.")
    ] = None,
    svg: Annotated[Path | None, options.flag("FILE", "Also save the picture as SVG.")] = None,
    as_json: options.Json = False,
) -> None:
    """Show where each element lands, with no data.

    Try: --src-format ND --dst-format FRACTAL_NZ --src-shape 20,40 --src-dtype float16
    """
    from rich.console import Console

    from tilecast._picture.picture import as_document, picture_of
    from tilecast._picture.svg import as_svg
    from tilecast._picture.terminal import as_text
    from tilecast._picture.window import TERMINAL_AREA

    request = make_request(
        src_format,
        dst_format,
        src_dtype=src_dtype,
        dst_dtype=dst_dtype,
        src_shape=src_shape,
        dst_shape=dst_shape,
        logical_shape=logical_shape,
        rounding=rounding,
        overflow=overflow,
    )
    conversion = conversion_for(request)
    if svg is not None:
        drawing = as_svg(picture_of(conversion, at, backend)).encode()
        check_outputs([svg], [])
        with replacing(behind_link(svg), len(drawing)) as file:
            file.write(drawing)
    if as_json:
        typer.echo(json.dumps(as_document(picture_of(conversion, at, backend))))
        return
    console = Console()
    for line in as_text(picture_of(conversion, at, backend, TERMINAL_AREA), console.width):
        console.print(line, soft_wrap=True)
