"""`tilecast convert`: from the tensors of one file to another file."""

import dataclasses
import math
from pathlib import Path

from tilecast._ascend.dump import DumpTensor
from tilecast._ascend.restoring import in_original_rank, toward_original
from tilecast._engine.conversion import Conversion, conversion_for
from tilecast._engine.values import NO_OPERANDS, Values, check_values
from tilecast._errors import TilecastError, invalid_parameter, quote
from tilecast._files import disk, stored
from tilecast._files.opening import TensorFile, holds_nothing, pick, undescribed
from tilecast._files.stream import Output, Piece, as_safetensors
from tilecast._files.tensor import is_blocked, naming, plan_for_tensor, with_recorded_layout
from tilecast._formats import npy
from tilecast._formats.record import Tensor
from tilecast._layouts.parse import parse_format
from tilecast._layouts.storage import Storage
from tilecast._planner.request import Request, describing
from tilecast._planner.transfer import Transfer
from tilecast_kernels.dtypes import DTYPES, DType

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


def plan_output(
    file: TensorFile,
    name: str | None,
    request: Request,
    kind: str,
    values: Values = NO_OPERANDS.values,
) -> Output:
    """A safetensors file takes every tensor, unless one is named. The others hold just one."""
    with disk.accessing(file.path, "read"):
        if file.kind == "raw" and request.src_dtype is None:
            raise undescribed(file, "--src-dtype and --src-shape")
        if file.kind != "raw" and request.src_offset is not None:
            raise invalid_parameter(
                "src_offset",
                "src_offset is for raw bytes, but this file says where its values are.",
                "Leave it out. To read the file as raw bytes after all, end its name in .raw.",
            )
        if kind == "raw":
            return Output(b"", [_plan_piece(pick(file, name), request, values)])
        if kind == "npy":
            return _as_npy(_plan_piece(pick(file, name), request, values))
        every = [t for t in file.tensors if not (isinstance(t, DumpTensor) and t.is_absent)]
        if not every and file.kind != "safetensors":
            raise holds_nothing(file)
        chosen = every if name is None else [pick(file, name)]
        pieces = [_recorded(_plan_piece(each, request, values), name) for each in chosen]
        return as_safetensors(pieces, file.metadata)


def _as_npy(piece: Piece) -> Output:
    shape, dtype = piece.result.shape or (), DTYPES[piece.result.dtype or ""]
    result = dataclasses.replace(piece.result, nbytes=math.prod(shape) * dtype.itemsize)
    return Output(npy.header_for(shape, dtype), [piece._replace(result=result)])


def _recorded(piece: Piece, name: str | None) -> Piece:
    """As a safetensors file is to list it."""
    result = dataclasses.replace(piece.result, name=name or piece.source.name)
    if _keeps_its_original(piece):
        result = dataclasses.replace(result, original=piece.source.original)
    elif result.format == "ND" and not stored.needs_record(result):
        result = dataclasses.replace(result, format=None)
    return piece._replace(result=result)


def _keeps_its_original(piece: Piece) -> bool:
    """Whether `unpack` can still take the result back to where an earlier `pack` began."""
    packed, conversion = piece.source, piece.conversion
    if (
        isinstance(packed, DumpTensor)
        or conversion is None
        or conversion.src.format != packed.format
        or not _can_be_undone(conversion.transfer)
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


def has_gaps_or_pairs(storage: Storage, dtype: DType) -> bool:
    """No file has a name for these, so it holds the array that carries them."""
    return bool(storage.pitches or dtype.single)


def _can_be_undone(transfer: Transfer) -> bool:
    """Stored format 1 has no place for a scale or a flip."""
    return not (
        transfer.operands
        or transfer.flips
        or has_gaps_or_pairs(transfer.src_storage, transfer.src_dtype)
        or has_gaps_or_pairs(transfer.dst_storage, transfer.dst_dtype)
    )


def _plan_piece(tensor: Tensor, given: Request, values: Values) -> Piece:
    with naming(tensor), describing(given._replace(src_format=given.src_format or tensor.format)):
        request = with_recorded_layout(tensor, given)
        if isinstance(tensor, DumpTensor):
            request = toward_original(tensor, request)
        conversion = plan_for_tensor(tensor, request)
        operands = check_values(conversion.transfer, values)
    if skipped := request.src_offset:  # So that what comes before the tensor is never read.
        start, nbytes = tensor.start + skipped, tensor.nbytes - skipped
        tensor = dataclasses.replace(tensor, start=start, nbytes=nbytes)
        conversion = conversion_for(conversion.request._replace(src_offset=0))
    return Piece(tensor, _result(tensor, conversion, given), conversion, operands=operands)


def _result(tensor: Tensor, conversion: Conversion, given: Request) -> Tensor:
    transfer, result = conversion.transfer, tensor.after(conversion)
    if has_gaps_or_pairs(storage := transfer.dst_storage, transfer.dst_dtype):
        dtype, shape = storage.dtype.name, storage.array_shape
        array = dataclasses.replace(
            result, format="ND", dtype=dtype, shape=shape, logical_shape=shape
        )
        return array.as_its_own_original()
    if not is_blocked(conversion.src.format):
        return result if _can_be_undone(transfer) else result.as_its_own_original()
    if isinstance(tensor, DumpTensor) and given.dst_format is None:
        result = in_original_rank(result, tensor)
    return result.as_its_own_original()
