"""What a reply's headers say of its tensor, its warnings and its time."""

import json
from collections.abc import Iterable

from tilecast._http.exchange import Exchange
from tilecast._planner.transfer import Descriptor
from tilecast._warnings import TilecastWarning, warning_document

# With its default settings, nginx refuses a reply whose head is over 4 KiB.
_MAX_WARNINGS_BYTES = 1400
_MAX_WARNING_TEXT = 600
_LEAST_SHOWN_WAIT = 0.001


def describe(end: Descriptor) -> dict[str, str]:
    """What it takes to send a result back."""
    return {
        "format": end.format,
        "dtype": end.dtype,
        "shape": ",".join(map(str, end.shape)),
        "logical_shape": ",".join(map(str, end.logical_shape)),
    }


def tensor_headers(described: dict[str, str]) -> dict[str, str]:
    return {f"tensor-{name.replace('_', '-')}": value for name, value in described.items()}


def warning_headers(warnings: Iterable[TilecastWarning]) -> list[tuple[bytes, bytes]]:
    """One for each distinct warning, as far as they fit. Every code comes before any repeats."""
    distinct = list({warning.args: warning for warning in warnings}.values())
    if not distinct:
        return []
    firsts = {warning.code: warning for warning in reversed(distinct)}
    distinct.sort(key=lambda warning: warning is not firsts[warning.code])
    values: list[bytes] = []
    for value in map(_as_header, distinct):
        if values and sum(map(len, values)) + len(value) > _MAX_WARNINGS_BYTES:
            left = distinct[len(values) :]
            codes = ", ".join(dict.fromkeys(warning.code for warning in left))
            detail = f"There is no room in the headers for {len(left)} more: {codes}."
            values.append(_as_header(TilecastWarning("more_warnings", detail)))
            break
        values.append(value)
    return [(b"tensor-warning", value) for value in values]


def _as_header(warning: TilecastWarning) -> bytes:
    """JSON escapes all but printable ASCII, so a user's text cannot end the line."""
    document = {name: _shortened(text) for name, text in warning_document(warning).items()}
    return json.dumps(document, separators=(",", ":")).encode()


def _shortened(text: str) -> str:
    kept = text[:_MAX_WARNING_TEXT]
    while len(json.dumps(kept)) > _MAX_WARNING_TEXT:
        kept = kept[: len(kept) * 3 // 4]
    return text if kept == text else f"{kept}..."


def server_timing(exchange: Exchange) -> str:
    timings = exchange.timings()
    for part, seconds in (
        ("queue-memory", exchange.reservation.waited),
        ("queue-worker", exchange.waited_for_worker),
    ):
        if seconds >= _LEAST_SHOWN_WAIT:
            timings[part] = seconds
    return ", ".join([f"{name};dur={seconds * 1000:.3f}" for name, seconds in timings.items()])
