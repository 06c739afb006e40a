"""From callers' arrays to the flat buffers that steps use, without a copy where possible."""

from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from tilecast._arrays import Arrays
from tilecast._engine.fitting import Holding, in_words, source_bytes
from tilecast._errors import TilecastError, invalid_parameter
from tilecast._layouts.placement import origin_and_size
from tilecast._planner.steps import AS_DESCRIBED, Access
from tilecast._planner.transfer import Transfer
from tilecast._shapes import Shape, shape_mismatch, show_shape
from tilecast_kernels.dtypes import DType

_RAW_NIBBLES = Access(raw=True)
_OVERLAP_WORK: Any = 100_000  # Past this many tries, two views are taken to overlap.


class Buffer(NamedTuple):
    array: Any  # C-contiguous.
    access: Access = AS_DESCRIBED


def raw_access(dtype: DType) -> Access:
    return _RAW_NIBBLES if dtype.bits == 4 else AS_DESCRIBED


def as_source(
    array: Any, holding: Holding, transfer: Transfer, offset: int | None, arrays: Arrays
) -> Buffer:
    """Only byte-swapped or misaligned data is copied; other strides join the plan."""
    storage = transfer.src_storage
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="), order="K")
    if holding != "elements" and not array.flags.c_contiguous:
        if storage.pitches and array.ndim > 1:
            raise invalid_parameter(
                "src_format",
                f"{transfer.src.format} describes flat data, but the array has gaps of its own.",
                f"Its strides are followed, so {transfer.src_side.layout.name} is enough.",
            )
        array = array.copy(order="C")
    if holding in ("bytes", "raw"):
        flat = array.reshape(-1).view(np.uint8)
        array = flat[source_bytes(transfer, offset, flat.size, raw=holding == "raw")]
        if not _is_aligned(array, transfer, storage.dtype, arrays):
            array = array.copy()
        return Buffer(array, raw_access(transfer.src_dtype) if holding == "raw" else AS_DESCRIBED)
    if holding == "words":
        rows = array.reshape(in_words(storage.shape)).view(np.uint8)
        array = rows[..., : storage.shape[-1] if storage.shape else 1]
    if not _is_aligned(array, transfer, storage.dtype, arrays):
        array = array.copy(order="C")
    if array.flags.c_contiguous:
        return Buffer(array)
    array = array.reshape(storage.shape)
    return _strided(array, transfer.src_dtype, arrays) or Buffer(array.copy(order="C"))


def as_target(view: Any, transfer: Transfer, arrays: Arrays) -> Buffer | None:
    """None for a view that steps cannot write in place."""
    storage, side = transfer.dst_storage, transfer.dst_side
    if view.flags.c_contiguous and not arrays.on_gpu:
        return Buffer(view)
    if not _is_aligned(view, transfer, storage.dtype, arrays):
        return None
    if view.flags.c_contiguous:
        return Buffer(view)
    buffer = None if storage.pitches else _strided(view, transfer.dst_dtype, arrays)
    if buffer is None or not _are_nested(view.shape, view.strides, view.itemsize):
        return None
    is_plain = not (side.layout.blocked or side.splits_groups or transfer.dst_dtype.single)
    return buffer if is_plain or min(buffer.access.strides or ()) >= 0 else None


def _is_aligned(array: Any, transfer: Transfer, element: DType, arrays: Arrays) -> bool:
    size = element.component.itemsize
    if not arrays.on_gpu:
        return bool(array.flags.aligned if array.itemsize >= size else not _start(array) % size)
    # Beside packed 4-bit values, a GPU reads or writes two elements at a time.
    in_pairs = transfer.src_dtype.single or transfer.dst_dtype.single
    return not _start(array) % (2 * size if in_pairs else size)


def _start(array: Any) -> int:
    is_host = isinstance(array, np.ndarray)
    return int(array.__array_interface__["data"][0] if is_host else array.data.ptr)


def _strided(view: Any, dtype: DType, arrays: Arrays) -> Buffer | None:
    """The memory that a view spans, and its strides in it."""
    itemsize = view.itemsize
    steps = [stride if n > 1 else 0 for n, stride in zip(view.shape, view.strides, strict=True)]
    if any(step % itemsize for step in steps):
        return None
    if dtype.single and view.shape[-1] > 1 and steps[-1] != 1:
        return None
    strides = tuple(step // itemsize for step in steps)
    forwards = _bits(view)[tuple(slice(None, None, -1 if s < 0 else 1) for s in strides)]
    _, size = origin_and_size(view.shape, strides)
    spanned = arrays.module.lib.stride_tricks.as_strided(forwards, (size,), (itemsize,))
    return Buffer(spanned, Access(strides))


def _bits(array: Any) -> Any:
    return array.view(f"u{array.itemsize}") if array.itemsize <= 8 else array


def copy_into(view: Any, result: Any) -> None:
    _bits(view)[...] = _bits(result)


def check_out(out: Any, inputs: Iterable[Any], shape: Shape, dtype: DType, arrays: Arrays) -> Any:
    """The view of `out` to write to."""
    if not arrays.accepts_out(out):
        raise _bad_out("a plain array of the input's library, on the input's device")
    if tuple(out.shape) != shape:
        raise shape_mismatch(
            f"out has the shape {show_shape(tuple(out.shape))}, but the result has "
            f"{show_shape(shape)}.",
            shape,
            tuple(out.shape),
        )
    if out.dtype != (wanted := arrays.result_dtype(dtype)):
        raise _bad_out(f"of the result's dtype, {wanted}, not {out.dtype}")
    view = arrays.view(out, "out")
    if not arrays.on_gpu and not view.flags.writeable:
        raise _bad_out("writable")
    if not view.flags.c_contiguous and _overlaps_itself(view):
        raise _bad_out("a view in which no two elements share memory")
    if any(_share_bytes(view, array) for array in inputs):
        raise _bad_out("clear of the input's memory")
    arrays.will_write(out)
    return view


def _bad_out(requirement: str) -> TilecastError:
    return invalid_parameter("out", f"out must be {requirement}.")


def _are_nested(shape: Shape, strides: Shape, itemsize: int) -> bool:
    """As in every slice or transpose of a whole array."""
    span = itemsize
    for stride, extent in sorted(zip(map(abs, strides), shape, strict=True)):
        if extent > 1 and stride < span:
            return False
        span += (extent - 1) * stride
    return True


def _overlaps_itself(view: Any) -> bool:
    if not view.size or _are_nested(view.shape, view.strides, view.itemsize):
        return False
    last_start = origin_and_size(view.shape, view.strides)[1] - 1
    if view.nbytes > last_start + view.itemsize:
        return True
    offsets = np.zeros(1, np.int64)
    for extent, stride in zip(view.shape, view.strides, strict=True):
        offsets = np.add.outer(offsets, np.arange(extent) * stride).ravel()
    return bool((np.diff(np.sort(offsets)) < view.itemsize).any())


def _share_bytes(first: Any, second: Any) -> bool:
    views = _by_address(first), _by_address(second)
    try:
        return bool(np.shares_memory(*views, _OVERLAP_WORK))
    except np.exceptions.TooHardError:
        return True


def _by_address(array: Any) -> Any:
    """For NumPy to compare, and never to read: CuPy sees no overlap between two DLPack imports."""
    if isinstance(array, np.ndarray):
        return array
    if not array.size:
        return np.empty(0)
    interface = {
        "version": 3,
        "data": (array.data.ptr, True),
        "shape": array.shape,
        "strides": array.strides,
        "typestr": f"|V{array.itemsize}",
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))
