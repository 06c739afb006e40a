"""A server's reply, read straight into the memory where it is wanted."""

import http.client
import json
from collections.abc import Iterable
from typing import Any

from tilecast._errors import TilecastError
from tilecast._formats import safetensors
from tilecast._warnings import TilecastWarning, warning_from

_MAX_DOCUMENT_BYTES = 1 << 20


class Unexpected(http.client.HTTPException):
    """Whatever answered, this is not the reply to our request."""

    def __init__(self, fault: str = "is not the tensor that was asked for") -> None:
        super().__init__(f"the reply {fault}")


class Reply:
    def __init__(self, response: http.client.HTTPResponse) -> None:
        self.status, self.reason, self.headers = response.status, response.reason, response.headers
        self._body = response

    def read_into(self, memory: memoryview) -> None:
        filled = 0
        while filled < len(memory) and (count := self._body.readinto(memory[filled:])):
            filled += count
        if filled < len(memory):
            raise Unexpected("was cut short")

    def expect(self, opening: bytes) -> None:
        if self._body.read(len(opening)) != opening:
            raise Unexpected

    def expect_end(self) -> None:
        if self._body.read(1):
            raise Unexpected("is too long")

    def safetensors_header(self) -> bytes:
        prefix = self._body.read(safetensors.PREFIX_SIZE)
        try:
            return prefix + self._body.read(safetensors.header_size(prefix) - len(prefix))
        except TilecastError:
            raise Unexpected from None

    def document(self) -> dict[str, Any]:
        """Empty if the body is not a JSON object."""
        try:
            document = json.loads(self._body.read(_MAX_DOCUMENT_BYTES))
        except (ValueError, RecursionError):
            return {}
        return document if isinstance(document, dict) else {}

    def warnings_besides(self, known: Iterable[TilecastWarning]) -> list[TilecastWarning]:
        """Headers may shorten a warning or count the last few, so only codes are compared."""
        if not (text := ",".join(self.headers.get_all("Tensor-Warning", ()))):
            return []
        try:
            sent = [warning_from(document) for document in json.loads(f"[{text}]")]
        except (ValueError, TypeError, KeyError):
            raise Unexpected("has a Tensor-Warning header that cannot be read") from None
        codes = {warning.code for warning in known}
        if all(warning.code in (*codes, "more_warnings") for warning in sent):
            return []
        return [warning for warning in sent if warning.code not in codes]
