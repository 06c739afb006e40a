"""`tilecast convert`: from the tensors of one file to another file."""

import contextlib
import dataclasses
import math
from pathlib import Path

from tilecast._ascend.dump import DumpTensor
from tilecast._ascend.readings import ambiguity, dump_readings, without_ones
from tilecast._errors import TilecastError, invalid_parameter, quote
from tilecast._files import disk, stored
from tilecast._files.opening import TensorFile, pick, undescribed
from tilecast._files.stream import Output, Piece, as_safetensors
from tilecast._files.tensor import is_blocked, naming, plan_for_tensor, with_recorded_layout
from tilecast._formats import npy
from tilecast._formats.record import Tensor
from tilecast._layouts.parse import parse_format
from tilecast._planner.request import Request, describing
from tilecast._shapes import Shape, shape_mismatch, show_shape
from tilecast_kernels.dtypes import DTYPES

KINDS_BY_SUFFIX = {".npy": "npy", ".bin": "raw", ".raw": "raw", ".safetensors": "safetensors"}


def output_kind(path: Path) -> str:
    if kind := KINDS_BY_SUFFIX.get(path.suffix.lower()):
        return kind
    raise TilecastError(
        "invalid_request",
        f"The name {quote(path.name)} does not say what kind of file to write.",
        component="files",
        operation="write a file",
        hint="End it in .npy, .safetensors, or .bin for raw bytes.",
        parameter="OUT",
    )


def plan_output(file: TensorFile, name: str | None, request: Request, kind: str) -> Output:
    """A safetensors file takes every tensor, unless one is named. The others hold just one."""
    with disk.accessing(file.path, "read"):
        if file.kind == "raw" and request.src_dtype is None:
            raise undescribed(file, "--src-dtype and --src-shape")
        if kind != "safetensors":
            piece = _plan_piece(pick(file, name), request)
            if kind == "raw":
                return Output(b"", [piece])
            shape, dtype = piece.result.shape or (), DTYPES[piece.result.dtype or ""]
            result = dataclasses.replace(piece.result, nbytes=math.prod(shape) * dtype.itemsize)
            return Output(npy.header_for(shape, dtype), [piece._replace(result=result)])
        # An operator's optional input that was not given has a description but no bytes.
        every = [
            t
            for t in file.tensors
            if t.nbytes or t.dtype in DTYPES or not isinstance(t, DumpTensor)
        ]
        pieces = []
        for tensor in every if name is None else [pick(file, name)]:
            piece = _plan_piece(tensor, request)
            result = dataclasses.replace(piece.result, name=name or tensor.name)
            if _keeps_its_original(piece):
                result = dataclasses.replace(result, original=tensor.original)
            elif result.format == "ND" and not stored.needs_record(result):
                result = dataclasses.replace(result, format=None)
            pieces.append(piece._replace(result=result))
        return as_safetensors(pieces, file.metadata)


def _keeps_its_original(piece: Piece) -> bool:
    """Whether `unpack` can still take the result back to where an earlier `pack` began."""
    packed, conversion = piece.source, piece.conversion
    if (
        isinstance(packed, DumpTensor)
        or conversion is None
        or conversion.src.format != packed.format
    ):
        return False
    if conversion.dst.format == packed.format:
        return conversion.dst.shape == packed.shape
    formats = (packed.original.format or "ND", packed.format, conversion.dst.format)
    # A positional format takes a plain one's axes as stored, so a mix could reorder them.
    return (
        is_blocked(conversion.dst.format)
        and len({parse_format(f).positional for f in formats}) == 1
    )


def _plan_piece(tensor: Tensor, request: Request) -> Piece:
    with (
        naming(tensor),
        describing(request._replace(src_format=request.src_format or tensor.format)),
    ):
        request = with_recorded_layout(tensor, request)
        unpacks = isinstance(tensor, DumpTensor) and is_blocked(request.src_format)
        to_original = unpacks and request.dst_format is None
        if unpacks:
            request = _with_original_shape(tensor, request)
        elif isinstance(tensor, DumpTensor):
            request = _in_original_order(tensor, request)
        conversion = plan_for_tensor(tensor, request)
    result = tensor.after(conversion)
    original, shape = tensor.original.shape if to_original else None, conversion.dst.shape
    if original and original != shape and without_ones(original) == without_ones(shape):
        result = dataclasses.replace(result, format="ND", shape=original, logical_shape=original)
    return Piece(
        tensor,
        result.as_its_own_original() if is_blocked(conversion.src.format) else result,
        conversion,
    )


def _in_original_order(tensor: Tensor, request: Request) -> Request:
    """A dump's plain tensor may have been transposed, as from NCHW to NHWC."""
    if tensor.original.format and request.dst_format is None and request.dst_shape is None:
        back = request._replace(dst_format=tensor.original.format, dst_shape=tensor.original.shape)
        with contextlib.suppress(TilecastError):
            if request.src_format == tensor.format and plan_for_tensor(tensor, back):
                return back
    return request


def _with_original_shape(tensor: Tensor, request: Request) -> Request:
    """A dump's packed tensor goes back to its original shape, whose axis order is not recorded."""
    if (
        request.dst_format is not None
        and request.dst_shape is not None
        and not is_blocked(request.dst_format)
    ):
        return request
    found, original = dump_readings(tensor, request), tensor.original.shape
    if request.dst_format is None and request.dst_shape is not None:
        raise invalid_parameter(
            "dst_format",
            "dst_shape is given without its axis order.",
            "Give dst_format too, such as NCHW.",
        )
    if request.logical_shape is None and original is not None:
        shapes = {reading.logical_shape for reading in found}
        if not found:
            _refuse_unfitting(tensor, request, original)
        if len(shapes) > 1 or (len(found) > 1 and request.dst_format is None):
            flags = " or ".join(
                f"--dst-format {request.dst_format or reading.format} "
                f"--logical-shape {','.join(map(str, reading.logical_shape))}"
                for reading in found
            )
            raise ambiguity("The dump's original shape", original, found, f"Give {flags}.")
        request = request._replace(logical_shape=found[0].logical_shape)
    return request._replace(dst_format=request.dst_format or (found[0].format if found else "ND"))


def _refuse_unfitting(tensor: Tensor, request: Request, original: Shape) -> None:
    try:
        plan_for_tensor(tensor, request)
    except TilecastError as error:
        if error.code != "unresolved_shape":  # The fault is then not the original shape's.
            raise
    raise shape_mismatch(
        f"The dump's original shape {show_shape(original)} does not pack to its stored shape "
        f"{show_shape(tensor.shape or ())} as {request.src_format}, in any usual axis order.",
        tensor.shape or (),
        original,
        "Give logical_shape, or src_format ND to take the tensor as it is stored.",
    )
