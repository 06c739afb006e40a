"""From what a caller gives as a dtype, or an array holds, to a DType."""

import contextlib
from typing import Any

import numpy as np

from tilecast._dtype_names import dtype_named
from tilecast._errors import invalid_parameter, quote
from tilecast_kernels.dtypes import DTYPES, DType

# A name in any spelling of _dtype_names.py, a NumPy dtype or scalar type, or a torch dtype.
DTypeLike = Any

_BY_NUMPY = {dtype.numpy: dtype for dtype in DTYPES.values() if dtype.in_numpy}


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
    return dtype_named(dtype_spelling(value, parameter).strip(), parameter)


def stored_dtype(actual: np.dtype[Any], named: DTypeLike | None) -> DType:
    """What an array holds, given its own dtype and the caller's `src_dtype`."""
    own = _BY_NUMPY.get(actual if actual.isnative else actual.newbyteorder("="))
    opaque = actual.type is np.void and actual.names is None
    if own is None and not opaque:
        own = parse_dtype(actual.name if actual.names is None else str(actual))
    if named is None:
        if own is None:
            raise invalid_parameter(
                "src_dtype",
                f"The data is {actual.itemsize}-byte void, which does not say what it holds.",
                f"Give src_dtype, such as {_likely_dtypes(actual.itemsize)}.",
            )
        return own
    dtype = parse_dtype(named)
    relabels = (own is None or own.numpy.kind == "u") and dtype.itemsize == actual.itemsize
    if dtype != own and not relabels:
        held = own.name if own else f"{actual.itemsize}-byte void"
        raise invalid_parameter(
            "src_dtype",
            f"src_dtype is {dtype.name}, but the data is {held}.",
            "src_dtype can only rename void or unsigned data of its width; dst_dtype casts.",
        )
    return dtype


def _likely_dtypes(itemsize: int) -> str:
    same_width = [dtype for dtype in DTYPES.values() if dtype.itemsize == itemsize]
    lost_by_numpy = [dtype for dtype in same_width if not dtype.in_numpy]
    return ", ".join(dtype.name for dtype in lost_by_numpy or same_width or DTYPES.values())


def packed_nbytes(dtype: DType, count: int) -> int:
    """The size as raw bytes, where 4-bit values go two to a byte."""
    return (count * dtype.bits + 7) // 8
