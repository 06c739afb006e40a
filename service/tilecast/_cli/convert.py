"""`tilecast convert`."""

import warnings
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tilecast._buffers import Array
from tilecast._cli import options
from tilecast._cli.options import Text, flag
from tilecast._cli.output import progress, warn
from tilecast._cli.tensors import warn_of_skipped
from tilecast._engine.conversion import Conversion
from tilecast._engine.values import read_arguments
from tilecast._errors import invalid_parameter, with_context
from tilecast._planner.parameters import PARAMETERS, check_choice
from tilecast._planner.request import Request, check_request, describing
from tilecast._warnings import TilecastWarning

if TYPE_CHECKING:
    from tilecast._files.stream import Convert, Piece
    from tilecast._files.tensor import Source

_IN = "A .npy, .npz, safetensors, ONNX or raw file, an Ascend dump, a folder, or - for a pipe."
_OUT = "Ends in .npy, .bin (raw bytes) or .safetensors. Or a folder, or - for a pipe."
_SUFFIX = "The kind of result in a folder or a pipe: .npy, .bin or .safetensors."
_ON_UNSUPPORTED = "A folder's file that cannot be converted: error stops, skip warns."
_Patterns = list[str] | None


@options.with_flags(PARAMETERS)
def convert(
    source: Annotated[str, typer.Argument(metavar="IN", help=_IN)],
    target: Annotated[str, typer.Argument(metavar="OUT", help=_OUT)],
    given: options.Given,
    tensor: Annotated[Text, flag("NAME", "Which one, of a file that holds several.")] = None,
    include: Annotated[_Patterns, flag("GLOB", "Only these files of a folder.")] = None,
    exclude: Annotated[_Patterns, flag("GLOB", "Not these files of a folder.")] = None,
    suffix: Annotated[Text, flag("SUFFIX", _SUFFIX)] = None,
    on_unsupported: Annotated[str, flag("MODE", _ON_UNSUPPORTED)] = "error",
    backend: options.Backend = "auto",
    server: Annotated[Text, flag("URL", "Convert on this tilecast server.")] = None,
    api_key: Annotated[
        Text, typer.Option(metavar="KEY", envvar="TILECAST_API_KEY", help="The server's key.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Convert a file, or every file of a folder, to another layout, dtype or kind of file.

    An Ascend dump needs no flags: its output goes back to its original shape.
    VALUES are numbers with commas, a .npy file, or FILE.safetensors:NAME.

    Example: tilecast convert x.npy x.bin --src-format NCHW --dst-format NC1HWC0
    """
    from tilecast._cli import convert_report
    from tilecast._files import batch, pipes, stream, writing
    from tilecast._files.values import from_files

    loaded = from_files(given)
    request, values = read_arguments(loaded.given)
    # The file may yet give src_format.
    check_request(request._replace(src_format=request.src_format or request.dst_format))
    with describing(Request()):
        check_choice("on_unsupported", on_unsupported, ("error", "skip"))
    run = stream.on_backend(backend) if server is None else _on_server(server, api_key, backend)
    if as_json and target == pipes.NAME:
        detail = "--json and the result cannot share the standard output."
        error = invalid_parameter("json", detail, "Leave --json out, or name a file as OUT.")
        raise with_context(error, "read the request")
    skips = on_unsupported == "skip"
    wishes = batch.Wishes(
        request, values, loaded.paths, tensor, suffix, include or (), exclude or (), skips
    )
    planned = batch.plan(source, target, wishes)
    convert_report.warn_about(planned)
    with progress("Converting", planned.nbytes, len(planned.items)) as advance:
        written = writing.write(planned, run, advance, skips=skips)
    warn_of_skipped(written.skipped)
    warn(*written.warnings)
    (convert_report.say_document if as_json else convert_report.say_lines)(written, target)


def _on_server(url: str, api_key: str | None, backend: str) -> "Convert":
    from tilecast._client import Client
    from tilecast._formats import raw

    client = Client(url, api_key=api_key)

    def convert(piece: "Piece", conversion: Conversion, source: "Source", out: Array) -> None:
        arguments: dict[str, Any] = {**conversion.request.parameters, "backend": backend}
        arguments.update((role, value.numbers) for role, value in piece.operands.values.items())
        arguments.pop("src_offset", None)  # It was skipped as the file was read.
        array, storage = source.as_array(conversion.src), conversion.transfer.dst_storage
        # The command has planned the same transfer, and says its warnings in its own way.
        with warnings.catch_warnings(action="ignore", category=TilecastWarning):
            if piece.is_raw and storage.dtype.bits == 4:
                out[:] = raw.to_bytes(client.transform(array, **arguments), storage.dtype)
            else:
                result = out.view(storage.dtype.numpy).reshape(storage.array_shape)
                client.transform(array, **arguments, out=result)

    return convert
