"""`tilecast convert`."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tilecast._cli import options
from tilecast._cli.options import Text, flag
from tilecast._cli.output import progress, say, say_json
from tilecast._cli.tensors import as_document, as_text, warn_if_integers_are_cast
from tilecast._planner.request import check_request, make_request

if TYPE_CHECKING:
    from tilecast._files.stream import Convert


def convert(
    source: Annotated[
        Path, typer.Argument(metavar="IN", help="A .npy, raw bytes, safetensors or an Ascend dump.")
    ],
    target: Annotated[
        Path, typer.Argument(metavar="OUT", help="Ends in .npy, .bin (raw bytes) or .safetensors.")
    ],
    src_format: options.SrcFormat = None,
    dst_format: options.DstFormat = None,
    src_dtype: options.SrcDtype = None,
    dst_dtype: options.DstDtype = None,
    src_shape: options.SrcShape = None,
    dst_shape: options.DstShape = None,
    logical_shape: options.LogicalShape = None,
    rounding: options.Rounding = None,
    overflow: options.Overflow = None,
    tensor: Annotated[Text, flag("NAME", "Which one, of a file that holds several.")] = None,
    backend: options.Backend = "auto",
    server: Annotated[Text, flag("URL", "Convert on this tilecast server.")] = None,
    api_key: Annotated[
        Text, typer.Option(metavar="KEY", envvar="TILECAST_API_KEY", help="The server's key.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Convert a tensor in a file to another layout, dtype or kind of file.

    An Ascend dump needs no flags: its output goes back to its original shape.

    Example: tilecast convert x.npy x.bin --src-format NCHW --dst-format NC1HWC0
    """
    from tilecast._files import disk, stream
    from tilecast._files.convert import output_kind, plan_output
    from tilecast._files.opening import open_file
    from tilecast._files.reading import allocate

    request = make_request(
        src_format, dst_format, src_dtype=src_dtype, dst_dtype=dst_dtype, src_shape=src_shape,
        dst_shape=dst_shape, logical_shape=logical_shape, rounding=rounding, overflow=overflow,
    )  # fmt: skip
    # The file may yet give src_format.
    check_request(request._replace(src_format=src_format or dst_format))
    run = stream.on_backend(backend) if server is None else _on_server(server, api_key, backend)
    disk.check_outputs([target], [source])
    file = open_file(source)
    output = plan_output(file, tensor, request, output_kind(target))
    planned = [
        (piece.result, piece.conversion) for piece in output.pieces_by_index if piece.conversion
    ]
    if len(planned) > 1:
        for result, conversion in planned:
            warn_if_integers_are_cast(result.name, conversion, "tensor")
    buffer = allocate(output.buffer_nbytes)

    def chunks() -> Iterator[Any]:
        with disk.accessing(source, "read"):  # Or a refusal would name OUT.
            yield from stream.chunks(output.pieces, file.data, run, buffer)

    with (
        progress("Converting", output.nbytes) as advance,
        disk.replacing(disk.behind_link(target), output.nbytes) as written,
    ):
        advance(written.write(output.header))
        for chunk in chunks():
            advance(written.write(chunk.data))
    ends = [
        (dataclasses.replace(result, format=result.format or "ND"), conversion.src)
        for result, conversion in planned
    ]
    if as_json:
        tensors = [
            {"name": result.name, "src": as_document(src), "dst": as_document(result)}
            for result, src in ends
        ]
        say_json({"path": str(target), "nbytes": output.nbytes, "tensors": tensors})
        return
    for result, src in ends:
        before, after = (as_text(end.format, end.dtype, end.shape) for end in (src, result))
        say(f"{result.name}: {before} -> {after}")


def _on_server(url: str, api_key: str | None, backend: str) -> "Convert":
    from tilecast._client import Client
    from tilecast_kernels.dtypes import DTYPES

    client = Client(url, api_key=api_key)
    return lambda conversion, values, out: client.transform(
        values,
        **conversion.request._asdict(),
        out=out.view(DTYPES[conversion.dst.dtype].numpy),
        backend=backend,
    )
