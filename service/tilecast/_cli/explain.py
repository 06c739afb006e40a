"""`tilecast explain`."""

import functools
from pathlib import Path
from typing import Annotated

from tilecast._cli import options
from tilecast._cli.output import say_report, warn
from tilecast._engine.conversion import Conversion, conversion_for, require_known
from tilecast._engine.values import check_values, read_arguments
from tilecast._errors import invalid_parameter
from tilecast._files.disk import behind_link, check_outputs, replacing
from tilecast._planner.parameters import PARAMETERS
from tilecast._planner.request import Request, describing
from tilecast._quantization.planning import WEIGHT_DTYPES, quantizing
from tilecast._quantization.schemes import parse_scheme

_SCHEME = "Computed scales"
_WITH_A_SCHEME = ("src_shape", "src_dtype", "dst_format")


@options.with_flags(PARAMETERS)
def explain(
    given: options.Given,
    scheme: Annotated[
        options.Text, options.flag("NAME", "Show a quantisation, such as nvfp4.", panel=_SCHEME)
    ] = None,
    scale_format: Annotated[
        options.Text, options.flag("FORMAT", "The layout of that scheme's scales.", panel=_SCHEME)
    ] = None,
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

    loaded = from_files(given)
    request, values = read_arguments(loaded.given)
    with describing(request):
        if scheme is None and scale_format is None:
            conversion = conversion_for(request)
        else:
            conversion = _quantizing(given, request, scheme, scale_format)
        operands = check_values(conversion.transfer, values)
    picture = functools.partial(picture_of, conversion, at, backend, warnings=operands.warnings)
    shown = picture(PAGE_AREA if as_json else TERMINAL_AREA)
    if svg is not None:
        drawing = as_svg(picture()).encode()
        check_outputs([svg], loaded.paths)
        with replacing(behind_link(svg), len(drawing)) as file:
            file.write(drawing)
    if not as_json:
        console = Console()
        for line in as_text(shown, console.width):
            console.print(line, soft_wrap=True)
    warn(*shown.warnings)  # Last, so that the maps do not push them off the screen.
    if as_json:
        say_report(as_document(shown))


def _quantizing(
    given: options.Given, request: Request, scheme: str | None, scale_format: str | None
) -> Conversion:
    if scheme is None:
        raise invalid_parameter(
            "scale_format", "scale_format is for a scheme's scales.", "Give --scheme too."
        )
    for name, text in given.items():
        if text is not None and name not in _WITH_A_SCHEME:
            hint = f"A scheme takes only {', '.join(_WITH_A_SCHEME)} and scale_format."
            raise invalid_parameter(name, f"{name} has no meaning beside a scheme.", hint)
    parsed = parse_scheme(scheme)
    plain = Request(src_dtype=request.src_dtype, src_shape=request.src_shape)
    weights = require_known(conversion_for(plain)).transfer
    if weights.src_dtype.name not in WEIGHT_DTYPES:
        raise invalid_parameter(
            "src_dtype",
            f"Scales are not found from {weights.src_dtype.name}.",
            f"Use one of {', '.join(WEIGHT_DTYPES)}.",
        )
    shape, dtype = weights.shared_shape, weights.src_dtype
    return quantizing(parsed, shape, dtype, request.dst_format, scale_format)[0]
