"""The protocol's JSON documents."""

from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from tilecast._errors import quote
from tilecast._http.query import bad_parameter
from tilecast._shapes import MAX_SIZE, MAX_STORED_RANK

Datatype = Literal[
    "BOOL", "INT8", "INT16", "INT32", "INT64", "UINT8", "UINT16", "UINT32", "UINT64",
    "FP16", "BF16", "FP32", "FP64",
]  # fmt: skip
Count = Annotated[int, Field(ge=0, le=MAX_SIZE)]
MAX_INPUTS = 1 << 14


class _Document(BaseModel):
    model_config = ConfigDict(strict=True)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, members: Any) -> Any:
        """Go's and Java's encoders write null for a member that is not set."""
        if not isinstance(members, dict):
            return members
        return {name: value for name, value in members.items() if value is not None}


class SharedMemory(_Document):
    model_config = ConfigDict(extra="forbid")

    shared_memory_region: str | None = None
    shared_memory_offset: Count | None = None
    shared_memory_byte_size: Count | None = None


class _TensorParameters(SharedMemory):
    content_type: str | None = Field(default=None, max_length=64, description="MLServer's codec.")


class InputParameters(_TensorParameters):
    binary_data_size: int | None = Field(default=None, ge=0)


class OutputParameters(_TensorParameters):
    binary_data: bool | None = None


# pydantic would copy a default that is a model for every tensor.
_NO_INPUT_PARAMETERS, _NO_OUTPUT_PARAMETERS = InputParameters(), OutputParameters()


class Input(_Document):
    name: str
    datatype: Datatype
    shape: list[Annotated[int, Field(ge=0)]] = Field(max_length=MAX_STORED_RANK, fail_fast=True)
    parameters: InputParameters = Field(default_factory=lambda: _NO_INPUT_PARAMETERS)
    data: list[Any] | None = Field(None, description="Row-major values, flat or nested.")


class RequestedOutput(_Document):
    name: str = Field(description="That of an input.")
    parameters: OutputParameters = Field(default_factory=lambda: _NO_OUTPUT_PARAMETERS)


class InferRequest(_Document):
    id: str | None = Field(None, max_length=1024)
    parameters: dict[str, Any] = Field({}, description="Those of `POST /v1/transform`.")
    inputs: list[Input] = Field(min_length=1, max_length=MAX_INPUTS, fail_fast=True)
    outputs: list[RequestedOutput] = Field([], max_length=MAX_INPUTS, fail_fast=True)


class Registration(_Document):
    key: str = Field(description="The name that `shm_open` takes.")
    offset: Count = 0
    byte_size: int = Field(ge=1, le=MAX_SIZE)


class Output(BaseModel):
    name: str
    datatype: Datatype
    shape: list[int]
    parameters: dict[str, str | int] = Field(description="The `Tensor-*` headers' values.")
    data: list[bool | float] | None = None


class InferResponse(BaseModel):
    model_name: str
    model_version: str
    id: str | None = None
    outputs: list[Output]


Document = TypeVar("Document", bound=_Document)


def parse(kind: type[Document], text: bytes) -> Document:
    try:
        return kind.model_validate_json(text)
    except ValidationError as error:
        fault = error.errors(include_input=False)[0]
        place = ".".join(map(str, fault["loc"]))[:80] or "body"
        detail = f"The request is wrong at {quote(place)}: {fault['msg']}."
        raise bad_parameter(place, detail) from None
