"""From what a caller gives as a dtype, or an array holds, to a DType."""

import contextlib
from typing import Any

import numpy as np

from tilecast._dtype_names import dtype_named
from tilecast._errors import invalid_parameter, quote
from tilecast_kernels.dtypes import DTYPES, PACKED, DType

# A name in any spelling of _dtype_names.py, a NumPy dtype or scalar type, or a torch dtype.
DTypeLike = Any

_BY_NUMPY = {dtype.numpy: dtype for dtype in DTYPES.values() if dtype.in_numpy}
_HOLDERS_OF_PAIRS = ("int8", "int32", "uint32")


def dtype_spelling(value: DTypeLike, parameter: str) -> str:
    if isinstance(value, str):
        return value
    if type(value).__module__ == "torch":
        return str(value)
    if isinstance(value, type | np.dtype):
        with contextlib.suppress(TypeError):  # An abstract type, such as numpy.floating.
            return str(np.dtype(value).name)
    raise invalid_parameter(parameter, f"{parameter} {quote(value)} is not a dtype.")


def parse_dtype(value: DTypeLike, parameter: str = "src_dtype") -> DType:
    text = dtype_spelling(value, parameter)
    return DTYPES.get(text) or dtype_named(text.strip(), parameter)


def stored_dtype(
    actual: np.dtype[Any],
    named: DTypeLike | None,
    parameter: str = "src_dtype",
    *,
    may_be_bytes: bool = False,
) -> DType:
    """What an array holds, given its own dtype and the caller's name for it.

    Where a shape is stated apart from the array, uint8 `may_be_bytes` of any dtype.
    """
    own = _BY_NUMPY.get(actual if actual.isnative else actual.newbyteorder("="))
    if own is None and actual.names:
        own = PACKED.get(actual.names[0]) or parse_dtype(str(actual), parameter)
    elif own is None and actual.type is not np.void:
        own = parse_dtype(actual.name, parameter)
    if named is None:
        if own is None:
            raise invalid_parameter(
                parameter,
                f"The data is {actual.itemsize}-byte void, which does not say what it holds.",
                f"Give {parameter}, such as {_likely_dtypes(actual.itemsize)}.",
            )
        return own
    dtype = parse_dtype(named, parameter)
    relabels = (own is None or own.numpy.kind == "u") and dtype.itemsize == actual.itemsize
    holds_pairs = dtype.single and own and own.name in _HOLDERS_OF_PAIRS
    if dtype == own or relabels or holds_pairs or (may_be_bytes and is_bytes_of(dtype, actual)):
        return dtype
    held = own.name if own else f"{actual.itemsize}-byte void"
    hint = f"{parameter} can only rename void or unsigned data of its width; dst_dtype casts."
    if is_bytes_of(dtype, actual):
        hint += f" If these are the bytes of {dtype.name} values, give the shape of those too."
    raise invalid_parameter(
        parameter, f"{parameter} is {dtype.name}, but the data is {held}.", hint
    )


def is_bytes_of(dtype: DType, actual: np.dtype[Any]) -> bool:
    return dtype.itemsize > 1 and actual.type is np.uint8


def _likely_dtypes(itemsize: int) -> str:
    same_width = [dtype for dtype in DTYPES.values() if dtype.itemsize == itemsize]
    lost_by_numpy = [dtype for dtype in same_width if not dtype.in_numpy]
    return ", ".join(dtype.name for dtype in lost_by_numpy or same_width or DTYPES.values())


def packed_nbytes(dtype: DType, count: int) -> int:
    """The size of `count` values as raw bytes, where 4-bit values go two to a byte."""
    return (count * (dtype.single or dtype).bits + 7) // 8
