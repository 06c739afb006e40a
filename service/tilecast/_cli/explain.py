"""`tilecast explain`."""

import functools
from pathlib import Path
from typing import Annotated

from tilecast._cli import options
from tilecast._cli.output import say_report, warn
from tilecast._engine.conversion import conversion_for
from tilecast._engine.values import check_values, read_arguments
from tilecast._files.disk import behind_link, check_outputs, replacing
from tilecast._planner.parameters import PARAMETERS
from tilecast._planner.request import describing


@options.with_flags(PARAMETERS)
def explain(
    given: options.Given,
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

    from tilecast._files.values import from_files
    from tilecast._picture.document import as_document
    from tilecast._picture.picture import picture_of
    from tilecast._picture.svg import as_svg
    from tilecast._picture.terminal import as_text
    from tilecast._picture.window import PAGE_AREA, TERMINAL_AREA

    request, values = read_arguments(from_files(given).given)
    conversion = conversion_for(request)
    with describing(request):
        operands = check_values(conversion.transfer, values)
    picture = functools.partial(picture_of, conversion, at, backend, warnings=operands.warnings)
    shown = picture(PAGE_AREA if as_json else TERMINAL_AREA)
    if svg is not None:
        drawing = as_svg(picture()).encode()
        check_outputs([svg], [])
        with replacing(behind_link(svg), len(drawing)) as file:
            file.write(drawing)
    if not as_json:
        console = Console()
        for line in as_text(shown, console.width):
            console.print(line, soft_wrap=True)
    warn(*shown.warnings)  # Last, so that the maps do not push them off the screen.
    if as_json:
        say_report(as_document(shown))
