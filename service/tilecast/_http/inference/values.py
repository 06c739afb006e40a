"""The protocol's datatypes, and tensors as its JSON spells them."""

import itertools
import json
import math
from typing import Any, get_args

import numpy as np

from tilecast._buffers import Array
from tilecast._dtypes import parse_dtype
from tilecast._errors import TilecastError
from tilecast._http.inference.documents import Datatype, Input
from tilecast._http.query import bad_parameter
from tilecast._shapes import Shape, shape_mismatch, show_shape
from tilecast_kernels import stopping
from tilecast_kernels.dtypes import DType

_DTYPES = {name: parse_dtype(name) for name in get_args(Datatype)}
_DATATYPES = {dtype: name for name, dtype in _DTYPES.items()}
_JSON_TYPES: dict[str, set[type]] = {
    "bool": {bool},
    "int": {int},
    "uint": {int},
    "float": {int, float},
}
_BATCH = 1 << 13  # Values to print before another thread may have the interpreter.
USE_BINARY = "Use the protocol's binary form, or POST /v1/transform."


def dtype_of(datatype: Datatype) -> DType:
    return _DTYPES[datatype]


def carrier(dtype: DType) -> tuple[Any, DType]:
    """The datatype in which a result travels: its own, or else the unsigned one of its width."""
    if dtype not in _DATATYPES:
        if dtype.itemsize > 8:
            detail = f"The protocol has no datatype as wide as {dtype.name}."
            raise bad_parameter("dst_dtype", detail, "Use POST /v1/transform.")
        dtype = parse_dtype(dtype.raw)
    return _DATATYPES[dtype], dtype


def read_values(tensor: Input) -> Array:
    """A value that the datatype cannot hold is refused, never wrapped or truncated."""
    dtype, values = dtype_of(tensor.datatype), tensor.data or []
    shape = tuple(tensor.shape)
    nesting: Shape = (len(values),)
    while (types := set(map(type, values))) == {list}:
        if len(set(map(len, values))) > 1:
            raise bad_parameter("data", "data has rows of different lengths.")
        nesting = (*nesting, len(values[0]))
        values = list(itertools.chain.from_iterable(values))
    if values and len(nesting) > 1 and nesting != shape:
        detail = f"data is nested as {show_shape(nesting)}, but shape is {show_shape(shape)}."
        raise shape_mismatch(detail, shape, nesting, "Nest it as shape says, or send it flat.")
    if len(values) != (count := math.prod(shape)):
        raise TilecastError(
            "size_mismatch",
            f"The shape {show_shape(shape)} has {count} values, but data has {len(values)}.",
            component="http",
            expected=count,
            actual=len(values),
        )
    if dtype.name == "bfloat16":
        raise bad_parameter("data", "BF16 has no JSON form.", USE_BINARY)
    try:
        if types <= _JSON_TYPES[dtype.kind]:
            with np.errstate(over="raise"):
                return np.array(values, dtype.numpy).reshape(shape)
    except (OverflowError, FloatingPointError):
        pass
    raise bad_parameter("data", f"data holds a value that is not a valid {tensor.datatype}.")


def write_values(values: Array) -> str:
    """With commas between them, and no brackets."""
    if values.dtype.kind not in "biu":
        with np.errstate(invalid="ignore"):
            values = values.astype(np.float64)
        if not np.isfinite(values).all():
            detail = "The result holds NaN or infinity, which JSON cannot."
            raise bad_parameter("binary_data", detail, USE_BINARY)
    parts = []
    for start in range(0, values.size, _BATCH):
        stopping.checkpoint()
        batch = values[start : start + _BATCH].tolist()
        parts.append(json.dumps(batch, separators=(",", ":")).strip("[]"))
    return ",".join(parts)
