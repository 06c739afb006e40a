"""How a dump's tensor goes back to what it was before the device packed or transposed it."""

import dataclasses
import math

from tilecast._ascend.dump import DumpTensor
from tilecast._ascend.readings import Reading, ambiguity, dump_readings
from tilecast._ascend.schema import LATER_LAYOUTS
from tilecast._dtypes import packed_nbytes
from tilecast._errors import TilecastError, invalid_parameter
from tilecast._formats.record import Tensor
from tilecast._formats.size_hints import dtypes_by_width
from tilecast._layouts.catalogue import COMMON_ORDERS
from tilecast._layouts.parse import parse_format
from tilecast._planner.request import Request
from tilecast._planner.transfer import Descriptor
from tilecast._shapes import Shape, shape_mismatch, show_shape, squeezed
from tilecast_kernels.arithmetic import round_up
from tilecast_kernels.dtypes import DTYPES

_BUFFER_UNIT = 32  # Ascend rounds a buffer up to this, and may add as much again.


def toward_original(tensor: DumpTensor, request: Request) -> Request:
    """The request, which has the dump's own format, with the original filled in where it is due."""
    if request.src_format is not None and parse_format(request.src_format).blocked:
        return _with_original_shape(tensor, request)
    return _in_original_order(tensor, request)


def in_original_rank(result: Tensor, tensor: DumpTensor) -> Tensor:
    """A vector or a matrix gained extents of 1 to be packed, and loses them again."""
    original = tensor.original.shape
    if original is None or result.shape is None or original == result.shape:
        return result
    if squeezed(original) != squeezed(result.shape):
        return result
    return dataclasses.replace(result, format="ND", shape=original, logical_shape=original)


def check_described(tensor: DumpTensor, request: Request) -> None:
    """Refuse what the dump leaves unsaid, or says and we cannot follow."""
    if tensor.dtype is None and request.src_dtype is None:
        detail = "The dump does not record this tensor's dtype."
        raise invalid_parameter("src_dtype", detail, _dtype_hint(tensor))
    name, _, groups = (tensor.format or "").partition(":groups=")
    if not groups or "groups" in parse_format(name).options:
        return
    if parse_format(request.src_format or name).name in (name, LATER_LAYOUTS.get(name)):
        raise TilecastError(
            "not_implemented",
            f"The tensor is {name} in {groups} groups, a layout that tilecast does not have.",
            component="dump",
            hint="Give src_format ND to take the tensor as it is stored.",
            alternatives=[],
        )


def check_named_dtype(tensor: DumpTensor, source: Descriptor) -> None:
    """Padding may follow the values, but not so much that a wider dtype is the likelier truth."""
    expected = source.nbytes or 0
    if tensor.dtype not in DTYPES and tensor.nbytes >= max(2 * expected, _padded(expected) + 1):
        raise TilecastError(
            "size_mismatch",
            f"{source.dtype} of the shape {show_shape(source.shape)} takes {expected} bytes, but "
            f"the dump has {tensor.nbytes}, which is more than padding explains.",
            component="dump",
            hint=_dtype_hint(tensor),
            expected=expected,
            actual=tensor.nbytes,
        )


def _padded(nbytes: int) -> int:
    return round_up(nbytes, _BUFFER_UNIT) + _BUFFER_UNIT


def _dtype_hint(tensor: DumpTensor) -> str:
    fitting = []
    for dtypes in dtypes_by_width().values():
        nbytes = packed_nbytes(dtypes[0], math.prod(tensor.shape or ()))
        if tensor.shape is not None and nbytes <= tensor.nbytes <= _padded(nbytes):
            fitting += [dtype.name for dtype in dtypes]
    if not fitting:
        return "Give src_dtype, from the model."
    return f"Give src_dtype, from the model. The size alone would fit any of {', '.join(fitting)}."


def _in_original_order(tensor: DumpTensor, request: Request) -> Request:
    """A plain tensor may have been transposed, as from NCHW to NHWC."""
    stored, order = tensor.format or "ND", tensor.original.format or "ND"
    if request.dst_format is not None or request.dst_shape is not None:
        return request
    if request.src_format != stored or stored not in COMMON_ORDERS:
        return request
    if sorted(stored) != sorted(order) or tensor.shape is None:
        return request
    shape = tuple(tensor.shape[stored.index(axis)] for axis in order)
    return request._replace(dst_format=order) if tensor.original.shape in (None, shape) else request


def _with_original_shape(tensor: DumpTensor, request: Request) -> Request:
    """A packed tensor goes back to its original shape, whose axis order may not be recorded."""
    if request.dst_shape is not None:
        if request.dst_format is None:
            raise invalid_parameter(
                "dst_format",
                "dst_shape is given without its axis order.",
                "Give dst_format too, such as NCHW.",
            )
        if not parse_format(request.dst_format, "dst_format").blocked:
            return request
    found, original = dump_readings(tensor, request), tensor.original.shape
    if request.logical_shape is None and original is not None:
        if not found:
            raise _unfitting(tensor, request, original)
        found = [_as_matrix(reading, original, request) for reading in found]
        shapes = {reading.logical_shape for reading in found}
        if len(shapes) > 1 or (len(found) > 1 and request.dst_format is None):
            flags = " or ".join(dict.fromkeys(_flags(reading, request) for reading in found))
            raise ambiguity("The dump's original shape", original, found, f"Give {flags}.")
        request = request._replace(logical_shape=found[0].logical_shape)
    return request._replace(dst_format=request.dst_format or (found[0].format if found else "ND"))


def _as_matrix(reading: Reading, original: Shape, request: Request) -> Reading:
    """Unless the target names axes, FRACTAL_Z's matrix stays one, and is not seen as (N, C)."""
    source = parse_format(request.src_format or "ND")
    is_matrix = len(original) == 2 and (reading.format, reading.shape[2:]) == ("HWCN", original)
    if not is_matrix or source.name != "FRACTAL_Z" or source.groups:
        return reading
    is_positional = parse_format(request.dst_format or "ND", "dst_format").positional
    return Reading("ND", original, original) if is_positional else reading


def _flags(reading: Reading, request: Request) -> str:
    extents = ",".join(map(str, reading.logical_shape))
    return f"--dst-format {request.dst_format or reading.format} --logical-shape {extents}"


def _unfitting(tensor: DumpTensor, request: Request, original: Shape) -> TilecastError:
    hint = "Give logical_shape, or src_format ND to take the tensor as it is stored."
    layout = parse_format(request.src_format or "ND")
    later = LATER_LAYOUTS.get(layout.name)
    if later and dump_readings(tensor, request._replace(src_format=later)):
        hint = (
            f"The shapes fit src_format {later}, as later Ascend software has it. The order within "
            "its tiles is a guess, so check the result."
        )
    elif layout.fold == "gates":
        hint = "Check the sizes in src_format against the model's recurrent layer."
    return shape_mismatch(
        f"The dump's original shape {show_shape(original)} does not pack to its stored shape "
        f"{show_shape(tensor.shape or ())} as {request.src_format}, in any usual axis order.",
        tensor.shape or (),
        original,
        hint,
    )
