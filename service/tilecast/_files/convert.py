"""`tilecast convert`: from the tensors of one file to another file."""

import dataclasses
import math
from pathlib import Path

from tilecast._ascend.dump import DumpTensor
from tilecast._ascend.restoring import in_original_rank, toward_original
from tilecast._errors import TilecastError, quote
from tilecast._files import disk, stored
from tilecast._files.opening import TensorFile, pick, undescribed
from tilecast._files.stream import Output, Piece, as_safetensors
from tilecast._files.tensor import is_blocked, naming, plan_for_tensor, with_recorded_layout
from tilecast._formats import npy
from tilecast._formats.record import Tensor
from tilecast._layouts.parse import parse_format
from tilecast._planner.request import Request, describing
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
        every = [t for t in file.tensors if not (isinstance(t, DumpTensor) and t.is_absent)]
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


def _plan_piece(tensor: Tensor, given: Request) -> Piece:
    with naming(tensor), describing(given._replace(src_format=given.src_format or tensor.format)):
        request = with_recorded_layout(tensor, given)
        if isinstance(tensor, DumpTensor):
            request = toward_original(tensor, request)
        conversion = plan_for_tensor(tensor, request)
    result = tensor.after(conversion)
    if not is_blocked(conversion.src.format):
        return Piece(tensor, result, conversion)
    if isinstance(tensor, DumpTensor) and given.dst_format is None:
        result = in_original_rank(result, tensor)
    return Piece(tensor, result.as_its_own_original(), conversion)
