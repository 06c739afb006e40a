"""The parts of the OpenAPI document that FastAPI cannot derive, since routes read raw input."""

from typing import Any

from fastapi import FastAPI
from pydantic import BaseModel, ConfigDict, Field

from tilecast._errors import KINDS, TilecastError, to_problem
from tilecast._http.gate import is_public
from tilecast._http.replies import PROBLEM

BINARY = {"schema": {"type": "string", "format": "binary"}}
_CODES = {code: kind.status for code, kind in KINDS.items() if kind.status}
_EXAMPLE = TilecastError(
    "unknown_dtype",
    "dst_dtype 'flaot16' is not a known dtype.",
    operation="NCHW to NC1HWC0",
    hint="Did you mean float16?",
    parameter="dst_dtype",
    suggestions=["float16"],
)


class Problem(BaseModel):
    """RFC 9457. Further members depend on the code, such as `expected` and `actual`."""

    model_config = ConfigDict(extra="allow")

    type: str
    title: str
    status: int
    detail: str
    code: str = Field(json_schema_extra={"enum": [*_CODES]})
    component: str = Field(description="Which part refused.")
    operation: str = Field(description="What it was doing.")
    hint: str | None = Field(None, description="The remedy, where there is one.")


def described_headers(meanings: dict[str, str], *, required: bool = True) -> dict[str, Any]:
    return {
        name: {"description": meaning, "required": required, "schema": {"type": "string"}}
        for name, meaning in meanings.items()
    }


WARNING_HEADER = described_headers(
    {"Tensor-Warning": "One for each warning: a JSON object with code, detail and hint."},
    required=False,
)


def problems(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """A route's `responses`: these statuses, and the 500 that any route can give."""
    return {status: _problem_response(status) for status in (*statuses, 500)}


def _problem_response(status: int) -> dict[str, Any]:
    content: dict[str, Any] = {"schema": {"$ref": "#/components/schemas/Problem"}}
    if status == _EXAMPLE.status:
        content["example"] = to_problem(_EXAMPLE)
    codes = (f"`{code}`" for code in _CODES if _CODES[code] == status)
    return {"description": ", ".join(codes), "content": {PROBLEM: content}}


def inline_schema(model: type[BaseModel]) -> Any:
    """A model's schema with its references written out, for use outside `components`."""
    schema = model.model_json_schema()
    definitions = schema.pop("$defs", {})

    def expand(node: Any) -> Any:
        if isinstance(node, list):
            return [expand(item) for item in node]
        if not isinstance(node, dict):
            return node
        if "$ref" in node:
            return expand(definitions[node["$ref"].rpartition("/")[2]])
        return {key: expand(value) for key, value in node.items()}

    return expand(schema)


def complete_schema(app: FastAPI, *, needs_key: bool) -> None:
    """Add to the document that the app keeps and serves; call it once every route is in."""
    document = app.openapi()
    document["components"]["schemas"]["Problem"] = Problem.model_json_schema()
    if needs_key:
        document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        for path, operations in document["paths"].items():
            for operation in () if is_public(path) else operations.values():
                operation["security"] = [{"key": []}]
                operation["responses"]["401"] = _problem_response(401)
