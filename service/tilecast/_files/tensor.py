"""How what a file says of a tensor joins with what the user says of it."""

import contextlib
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tilecast._ascend.dump import DumpTensor
from tilecast._ascend.restoring import check_described, check_named_dtype
from tilecast._ascend.schema import LATER_LAYOUTS
from tilecast._buffers import Array
from tilecast._dtypes import parse_dtype
from tilecast._engine.conversion import (
    Conversion,
    conversion_for,
    conversion_for_array,
    require_known,
)
from tilecast._errors import TilecastError, invalid_parameter, with_context
from tilecast._files.reading import Reader, Scratch
from tilecast._formats import npy, raw
from tilecast._formats.record import NpyTensor, Tensor, UnreadableTensor
from tilecast._layouts.parse import parse_format
from tilecast._planner.request import Request, describing
from tilecast._planner.transfer import Descriptor
from tilecast_kernels.dtypes import DTYPES, PACKED


@contextlib.contextmanager
def naming(tensor: Tensor) -> Iterator[None]:
    """Say in any refusal which of a file's many tensors it is about."""
    try:
        yield
    except TilecastError as error:
        if tensor.index is not None:
            with_context(error, tensor=tensor.name, index=tensor.index)
        raise


def is_blocked(format: str | None) -> bool:
    return format is not None and parse_format(format).blocked


def with_recorded_layout(tensor: Tensor, request: Request) -> Request:
    """A plain layout may be given another name, and ND takes any tensor as it is stored."""
    if isinstance(tensor, UnreadableTensor):
        raise tensor.error
    if isinstance(tensor, DumpTensor):
        check_described(tensor, request)
    if tensor.format is None:
        return request
    if request.src_format is not None:
        named = parse_format(request.src_format)
        try:
            recorded = parse_format(tensor.format)
        except TilecastError:  # The user may know a tag for a format that we do not convert.
            return request
        if not recorded.blocked or named.name == "ND":
            return request
        if isinstance(tensor, DumpTensor) and named.name == LATER_LAYOUTS.get(recorded.name):
            return request
        if named.name != recorded.name:
            raise invalid_parameter(
                "src_format",
                f"src_format is {named.name}, but the file says the tensor is {recorded.text}.",
                "Leave src_format out, or give ND to take the tensor as it is stored.",
            )
    request = request._replace(src_format=_with_options_of(tensor.format, request.src_format))
    if request.logical_shape is None and is_blocked(request.src_format):
        return request._replace(logical_shape=tensor.logical_shape)
    return request


def _with_options_of(recorded: str, named: str | None) -> str:
    """The user's options win, but to name one does not drop the others, such as the groups."""
    name, *options = recorded.split(":")
    given = (named or "").split(":")[1:]
    keys = {option.partition("=")[0].strip().lower() for option in given}
    return ":".join([name, *given, *(kept for kept in options if kept.split("=")[0] not in keys)])


def plan_for_tensor(tensor: Tensor, request: Request) -> Conversion:
    if isinstance(tensor, UnreadableTensor):
        raise tensor.error
    if isinstance(tensor, NpyTensor):
        return conversion_for_array(request, tensor.shape or (), tensor.header.dtype)
    with describing(request._replace(src_dtype=request.src_dtype or tensor.dtype)):
        conversion = _plan_for_bytes(tensor, request)
        if isinstance(tensor, DumpTensor) and tensor.nbytes >= (conversion.src.nbytes or 0):
            check_named_dtype(tensor, conversion.src)
        elif not _is_in_words(tensor, conversion.src):
            raw.check_size(conversion, tensor.nbytes)
    return conversion


def _is_in_words(tensor: Tensor, source: Descriptor) -> bool:
    """Rows of 4-bit values in 32-bit words may end in nibbles that raw bytes would not have."""
    return tensor.dtype in ("int32", "uint32") and source.dtype in PACKED and bool(tensor.shape)


def _plan_for_bytes(tensor: Tensor, request: Request) -> Conversion:
    named = None if request.src_dtype is None else parse_dtype(request.src_dtype)
    if named and named.bits == 4 and tensor.dtype == "uint8":
        return require_known(conversion_for(request))  # The file's shape counts pairs of values.
    if tensor.dtype is None or tensor.shape is None or (named and tensor.dtype not in DTYPES):
        shape = tensor.shape if request.src_shape is None else request.src_shape
        request = request._replace(src_dtype=request.src_dtype or tensor.dtype, src_shape=shape)
        return require_known(conversion_for(request))
    own = parse_dtype(tensor.dtype)
    if named:
        return conversion_for_array(request, tensor.shape, own.numpy)
    return conversion_for_array(request._replace(src_dtype=own.name), tensor.shape, own.carrier)


class Source(NamedTuple):
    """A tensor as its file holds it."""

    array: Array
    is_raw: bool  # Whether the array is only its bytes.

    def as_array(self, described: Descriptor) -> Array:
        """As a caller of the library would hold it."""
        return raw.read(self.array, described) if self.is_raw else self.array


def read_source(
    tensor: Tensor, data: Reader, source: Descriptor, scratch: Scratch | None = None
) -> Source:
    """With `scratch`, the array lasts until its next use."""
    if isinstance(tensor, NpyTensor):
        return Source(
            npy.view(tensor.header, data.read(tensor.start, tensor.nbytes, scratch)), False
        )
    if _is_in_words(tensor, source):
        shape = tensor.shape or ()
        words = data.read(tensor.start, 4 * math.prod(shape), scratch).view(np.uint32)
        return Source(words.reshape(shape), False)
    return Source(data.read(tensor.start, min(tensor.nbytes, source.nbytes or 0), scratch), True)


def read_values(tensor: Tensor, data: Reader, source: Descriptor) -> Array:
    """The array that a plan with this source takes."""
    return read_source(tensor, data, source).as_array(source)
