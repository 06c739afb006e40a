"""The Open Inference Protocol's documents, and tensors as its JSON spells them."""

import itertools
import json
import math
from typing import Annotated, Any, Literal, get_args

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from tilecast._buffers import Array
from tilecast._dtypes import parse_dtype
from tilecast._errors import TilecastError, quote
from tilecast._http.query import bad_parameter
from tilecast._shapes import MAX_STORED_RANK, Shape, shape_mismatch, show_shape
from tilecast_kernels.dtypes import DType

Datatype = Literal[
    "BOOL", "INT8", "INT16", "INT32", "INT64", "UINT8", "UINT16", "UINT32", "UINT64",
    "FP16", "BF16", "FP32", "FP64",
]  # fmt: skip
_DATATYPES = {parse_dtype(name): name for name in get_args(Datatype)}
_JSON_TYPES: dict[str, set[type]] = {
    "bool": {bool},
    "int": {int},
    "uint": {int},
    "float": {int, float},
}
_BATCH = 1 << 13  # Values to print before another thread may have the interpreter.
USE_BINARY = "Use the protocol's binary form, or POST /v1/transform."


class _Document(BaseModel):
    model_config = ConfigDict(strict=True)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, members: Any) -> Any:
        """Go's and Java's encoders write null for a member that is not set."""
        if not isinstance(members, dict):
            return members
        return {name: value for name, value in members.items() if value is not None}


class InputParameters(_Document):
    model_config = ConfigDict(extra="forbid")

    binary_data_size: int | None = Field(default=None, ge=0)


class OutputParameters(_Document):
    model_config = ConfigDict(extra="forbid")

    binary_data: bool | None = None


class Input(_Document):
    name: Literal["tensor"]
    datatype: Datatype
    shape: list[Annotated[int, Field(ge=0)]] = Field(max_length=MAX_STORED_RANK, fail_fast=True)
    parameters: InputParameters = InputParameters()
    data: list[Any] | None = Field(None, description="Row-major values, flat or nested.")


class RequestedOutput(_Document):
    name: Literal["tensor"]
    parameters: OutputParameters = OutputParameters()


class InferRequest(_Document):
    id: str | None = Field(None, max_length=1024)
    parameters: dict[str, Any] = Field({}, description="Those of `POST /v1/transform`.")
    inputs: list[Input] = Field(min_length=1, max_length=1, fail_fast=True)
    outputs: list[RequestedOutput] = Field([], max_length=1, fail_fast=True)

    @property
    def wants_binary(self) -> bool:
        own = self.outputs[0].parameters.binary_data if self.outputs else None
        return self.parameters.get("binary_data_output") is True if own is None else own


class Output(BaseModel):
    name: Literal["tensor"] = "tensor"
    datatype: Datatype
    shape: list[int]
    parameters: dict[str, str | int] = Field(description="The `Tensor-*` headers' values.")
    data: list[bool | float] | None = None


class InferResponse(BaseModel):
    model_name: str
    model_version: str
    id: str | None = None
    outputs: list[Output]


def parse_request(text: bytes) -> InferRequest:
    try:
        return InferRequest.model_validate_json(text)
    except ValidationError as error:
        fault = error.errors(include_input=False)[0]
        place = ".".join(map(str, fault["loc"]))[:80] or "body"
        detail = f"The inference request is wrong at {quote(place)}: {fault['msg']}."
        raise bad_parameter(place, detail) from None


def carrier(dtype: DType) -> tuple[Any, DType]:
    """The datatype in which a result travels: its own, or else the unsigned one of its width."""
    if dtype not in _DATATYPES:
        if dtype.itemsize > 8:
            detail = f"The protocol has no datatype as wide as {dtype.name}."
            raise bad_parameter("dst_dtype", detail, "Use POST /v1/transform.")
        dtype = parse_dtype(dtype.raw)
    return _DATATYPES[dtype], dtype


def read_values(tensor: Input) -> Array:
    """Flat. A value that the datatype cannot hold is refused, never wrapped or truncated."""
    dtype, values = parse_dtype(tensor.datatype), tensor.data or []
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
                return np.array(values, dtype.numpy)
    except (OverflowError, FloatingPointError):
        pass
    raise bad_parameter("data", f"data holds a value that is not a valid {tensor.datatype}.")


def write_with_values(response: InferResponse, values: Array) -> bytes:
    if values.dtype.kind not in "biu":
        with np.errstate(invalid="ignore"):
            values = values.astype(np.float64)
        if not np.isfinite(values).all():
            detail = "The result holds NaN or infinity, which JSON cannot."
            raise bad_parameter("binary_data", detail, USE_BINARY)
    batches = (values[start : start + _BATCH].tolist() for start in range(0, values.size, _BATCH))
    data = ",".join(json.dumps(batch, separators=(",", ":"))[1:-1] for batch in batches)
    document = response.model_dump_json(exclude_none=True).removesuffix("}]}")
    return f'{document},"data":[{data}]}}]}}'.encode()
