"""The one error that the library, the command and the service all report."""

import contextlib
import difflib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal, NamedTuple

Code = Literal[
    "unknown_format",
    "unknown_dtype",
    "unknown_scheme",
    "unsupported_transfer",
    "not_implemented",
    "unresolved_shape",
    "shape_mismatch",
    "size_mismatch",
    "cast_overflow",
    "tensor_not_found",
    "invalid_request",
    "invalid_file",
    "unauthorized",
    "not_found",
    "method_not_allowed",
    "timeout",
    "too_large",
    "unsupported_encoding",
    "busy",
    "backend_unavailable",
    "io_error",
    "connection_failed",
    "internal",
]


class Kind(NamedTuple):
    status: int | None
    title: str


KINDS: dict[Code, Kind] = {
    "unknown_format": Kind(422, "Unknown format"),
    "unknown_dtype": Kind(422, "Unknown dtype"),
    "unknown_scheme": Kind(422, "Unknown scheme"),
    "unsupported_transfer": Kind(422, "Unsupported transfer"),
    "not_implemented": Kind(422, "Not implemented"),
    "unresolved_shape": Kind(422, "Unresolved shape"),
    "shape_mismatch": Kind(422, "Shape mismatch"),
    "size_mismatch": Kind(422, "Size mismatch"),
    "cast_overflow": Kind(422, "Cast overflow"),
    "tensor_not_found": Kind(422, "Tensor not found"),
    "invalid_request": Kind(422, "Invalid request"),
    "invalid_file": Kind(422, "Invalid file"),
    "unauthorized": Kind(401, "Unauthorized"),
    "not_found": Kind(404, "Not found"),
    "method_not_allowed": Kind(405, "Method not allowed"),
    "timeout": Kind(408, "Timeout"),
    "too_large": Kind(413, "Too large"),
    "unsupported_encoding": Kind(415, "Unsupported encoding"),
    "busy": Kind(503, "Busy"),
    "backend_unavailable": Kind(503, "Backend unavailable"),
    "io_error": Kind(None, "Input or output error"),
    "connection_failed": Kind(None, "Connection failed"),
    "internal": Kind(500, "Internal error"),
}
_QUOTE_LIMIT = 80


class TilecastError(Exception):
    """A refusal. `code` says which kind; what else a code carries is read as attributes."""

    def __init__(
        self,
        code: Code,
        detail: str,
        *,
        component: str = "planner",
        operation: str = "",
        hint: str | None = None,
        **fields: Any,
    ) -> None:
        super().__init__(code, detail)
        self.code = code
        self.detail = detail
        self.component = component
        self.operation = operation
        self.hint = hint
        self._fields = fields

    def __getattr__(self, name: str) -> Any:
        try:
            return self.__dict__["_fields"][name]
        except KeyError:
            raise AttributeError(name) from None

    def __str__(self) -> str:
        return f"{self.detail} {self.hint}" if self.hint else self.detail

    @property
    def status(self) -> int | None:
        """The HTTP status of this code, where it has one."""
        return _kind(self.code).status


def _kind(code: Code) -> Kind:
    # A newer server may send a code that this client has not heard of.
    return KINDS.get(code, Kind(None, code))


def with_context(error: TilecastError, operation: str = "", **fields: Any) -> TilecastError:
    """Fill in what the place that raised could not know; what it did say is kept."""
    error.operation = error.operation or operation
    error._fields = {**fields, **error._fields}
    return error


@contextlib.contextmanager
def doing(operation: str) -> Iterator[None]:
    """Say in any refusal what was being done."""
    try:
        yield
    except TilecastError as error:
        with_context(error, operation)
        raise


def reissued(cause: TilecastError, hint: str | None) -> TilecastError:
    """The refusal of a job that `cause` has stopped, with a remedy that suits that job."""
    return from_problem({**to_problem(cause), "hint": hint})


def with_further_hint(cause: TilecastError, *sentences: str | None) -> TilecastError:
    """The same, where the remedy of `cause` still holds and the job has more to say."""
    return reissued(cause, " ".join(filter(None, (cause.hint, *sentences))))


def to_problem(error: TilecastError) -> dict[str, Any]:
    """The RFC 9457 document. Its values are all JSON types."""
    return {
        "type": f"urn:tilecast:error:{error.code}",
        "title": _kind(error.code).title,
        **({"status": error.status} if error.status else {}),
        "detail": error.detail,
        "code": error.code,
        "component": error.component,
        "operation": error.operation,
        **({"hint": error.hint} if error.hint else {}),
        **error._fields,
    }


def from_problem(problem: Mapping[str, Any]) -> TilecastError:
    derived = ("type", "title", "status")
    return TilecastError(**{key: value for key, value in problem.items() if key not in derived})


def invalid_parameter(parameter: str, detail: str, hint: str | None = None) -> TilecastError:
    return TilecastError("invalid_request", detail, hint=hint, parameter=parameter)


def quote(value: object) -> str:
    """A user's value, made short and printable for a message."""
    text = repr(value)
    return text if len(text) <= _QUOTE_LIMIT else f"{text[:_QUOTE_LIMIT]}..."


def closest(text: str, names: Iterable[str]) -> list[str]:
    by_folded = {name.casefold(): name for name in names}
    matches = difflib.get_close_matches(text[:_QUOTE_LIMIT].casefold(), by_folded, cutoff=0.5)
    return [by_folded[match] for match in matches]
