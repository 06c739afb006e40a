"""A body of one tensor, raw or in a file: what it holds, and what its length must be."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

from tilecast._engine.conversion import (
    Conversion,
    conversion_for,
    conversion_for_array,
    require_known,
)
from tilecast._errors import TilecastError
from tilecast._executor.executor import Executor
from tilecast._executor.work import Held
from tilecast._formats import foreign, npy, raw, safetensors
from tilecast._http import safetensors_body
from tilecast._http.exchange import Exchange
from tilecast._http.misuse import refuse_misuse
from tilecast._http.query import bad_parameter
from tilecast._planner.axes import match_axes
from tilecast._planner.extents import GivenShapes, resolve_shared_shape, with_stored_c0
from tilecast._planner.request import Request, describing, read_dtypes, read_layouts
from tilecast._shapes import UNKNOWN


class Single(NamedTuple):
    conversion: Conversion
    held: Held | None  # None for raw bytes.
    check_size: Callable[[int], object]

    @property
    def is_exact(self) -> bool:
        """Whether nothing may follow the tensor."""
        return self.held is not None or self.conversion.request.src_offset is None


async def open_single(exchange: Exchange, request: Request, body_format: str | None) -> Single:
    """Plan for the body, of which this reads no more than a header."""
    _refuse_unread(exchange, request)
    await refuse_misuse(exchange)
    if body_format == "safetensors":
        return await _open_safetensors(exchange, request)
    opening = b"" if body_format else await exchange.body.peek(foreign.PREFIX_SIZE)
    if request.src_offset and npy.is_npy(opening):
        raise bad_parameter(
            "body_format",
            "The body is a .npy file, so src_offset could count from its start or from its data.",
            "Add body_format=raw to count from the start, or body_format=npy from the data.",
        )
    if body_format == "npy" or npy.is_npy(opening):
        return await _open_npy(exchange, request)
    return _open_raw(exchange, request, opening)


def _refuse_unread(exchange: Exchange, request: Request) -> None:
    """Raise what no body could put right, so that a client which asks first need send none."""
    service = exchange.service
    if request.src_shape is not None and UNKNOWN not in request.src_shape:
        if request.src_dtype is None:
            _check_shape_alone(request, service)
        else:
            conversion = conversion_for(request)
            src_nbytes, dst_nbytes = conversion.src.nbytes or 0, conversion.dst.nbytes or 0
            service.check_limit(src_nbytes, "The input")
            service.check_limit(dst_nbytes, "The result")
            service.budget.check_fits(src_nbytes + dst_nbytes)
    if announced := exchange.body.remaining:
        if announced > service.max_tensor_bytes + npy.MAX_HEADER_SIZE:
            service.check_limit(announced, "The body")
        if request.src_offset is None:
            service.budget.check_fits(announced - npy.MAX_HEADER_SIZE)


def _check_shape_alone(request: Request, executor: Executor) -> None:
    """A .npy header will bring the dtype, which decides the blocks and takes a byte or more."""
    assert request.src_shape is not None
    count = math.prod(request.src_shape)
    with describing(request):
        src, dst = read_layouts(request)
        with_stored_c0(src, request.src_shape)
        if not src.blocked:
            given = GivenShapes(request.src_shape, None, request.logical_shape)
            resolve_shared_shape(*match_axes(src, dst or src), given)
    executor.check_limit(count, "The input")
    if not src.blocked and (dtype := read_dtypes(request)[1]):
        executor.check_limit(count * dtype.bits // 8, "The result")


def _open_raw(exchange: Exchange, request: Request, opening: bytes) -> Single:
    exchange.service.check_limit(exchange.body.remaining or 0, "The body")
    shapes = request.src_shape, request.dst_shape, request.logical_shape
    if (request.src_dtype is None or shapes == (None,) * 3) and (hint := _other_file(opening)):
        missing = "src_dtype" if request.src_dtype is None else "src_shape"
        raise bad_parameter(missing, f"The body was read as raw bytes, which need {missing}.", hint)
    conversion = require_known(conversion_for(request))
    return Single(conversion, None, functools.partial(_check_raw_size, conversion, opening))


def _check_raw_size(conversion: Conversion, opening: bytes, nbytes: int) -> None:
    src = conversion.src
    is_exact = conversion.request.src_offset is None and not conversion.transfer.src_storage.pitches
    if is_exact and nbytes != src.nbytes and (hint := _other_file(opening)):
        raise TilecastError(
            "size_mismatch",
            f"The body was read as raw bytes: it should have {src.nbytes}, but has {nbytes}.",
            component="raw",
            hint=hint,
            expected=src.nbytes,
            actual=nbytes,
        )
    raw.check_size(conversion, nbytes)


def _other_file(opening: bytes) -> str | None:
    if safetensors.is_safetensors(opening):
        return (
            "It is a safetensors file. To convert each of its tensors, add "
            "body_format=safetensors. To pack a checkpoint, send it to /v1/pack."
        )
    return " ".join(foreign.identify(opening) or ()) or None


async def _open_npy(exchange: Exchange, request: Request) -> Single:
    body = exchange.body
    size = npy.header_size(await body.peek(npy.PREFIX_SIZE))
    header = npy.read_header(await body.peek(size))
    body.skip(size)
    conversion = conversion_for_array(request, header.shape, header.dtype)
    exchange.notes["operation"] = conversion.request.operation
    held = Held(header.shape, header.dtype)
    if header.big_endian or header.fortran_order:
        # The engine follows Fortran's order, except where the elements are not the values.
        is_copied = header.fortran_order and header.shape != conversion.src.shape
        read = functools.partial(npy.view, header, may_overwrite=True)  # The body is ours alone.
        held = held._replace(read=read, read_nbytes=header.nbytes if is_copied else 0)
    return Single(conversion, held, functools.partial(npy.check_size, header))


async def _open_safetensors(exchange: Exchange, request: Request) -> Single:
    header = await safetensors_body.receive_header(exchange)
    if len(header.entries) != 1:
        detail = f"The body has {len(header.entries)} tensors, and this route takes one."
        raise bad_parameter("body", detail, "For a whole checkpoint, run `tilecast quantize`.")
    safetensors_body.own_metadata(header)
    conversion, held = safetensors_body.open_entry(request, header.entries[0])
    return Single(conversion, held, functools.partial(safetensors.check_size, header))
