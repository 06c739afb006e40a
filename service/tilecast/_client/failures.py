"""Why a request failed: the server's refusal, a proxy's own answer, or no answer at all."""

import contextlib
import ssl

from tilecast._client.address import Address
from tilecast._client.reply import Reply
from tilecast._errors import TilecastError, from_problem, quote, reissued
from tilecast._sizes import show_bytes

_CHECK_ADDRESS = "Check the address, and that `tilecast serve` is running there."
_CHECK_UPSTREAM = "A proxy answered, but cannot reach the server. Check that it is running."
_FOREIGN_HINTS = {
    400: "Check whether the address should begin with https, and whether it wants a cert_file.",
    401: "A proxy in front of the server wants credentials of its own.",
    403: "A proxy in front of the server does not let this request through.",
    404: "Check the address, with any path prefix.",
    407: "Put the proxy's user and password in its address: http://USER:PASSWORD@HOST.",
    502: _CHECK_UPSTREAM,
    503: _CHECK_UPSTREAM,
    504: "A proxy gave up waiting for the server. In nginx, raise proxy_read_timeout.",
}
# The client plans each request first, so only a server that knows less can give these.
_PLANNERS_CODES = (
    "unknown_format",
    "unknown_dtype",
    "unknown_scheme",
    "unsupported_transfer",
    "not_implemented",
    "unresolved_shape",
    "shape_mismatch",
)
_OLDER = "the server may run an older tilecast than this client. Upgrade it."


def refusal_in(reply: Reply, address: Address, sent_nbytes: int) -> TilecastError:
    with contextlib.suppress(TypeError):
        return _from_server(from_problem(reply.document()))
    status = f"{reply.status} {reply.reason}"
    if reply.status == 413:
        return TilecastError(
            "too_large",
            f"A proxy refused a body of {show_bytes(sent_nbytes)} for {address}, with {status}.",
            component="proxy",
            hint="Raise the proxy's limit. In nginx it is client_max_body_size, 1 MiB by default.",
            limit=None,
            address=address.url,
        )
    hint = _FOREIGN_HINTS.get(reply.status, _CHECK_ADDRESS)
    if place := reply.headers.get("Location"):
        hint = f"It points to {quote(place.partition('?')[0])}, and redirects are not followed."
    return _failed(address, f"the reply is {status}", hint)


def _from_server(error: TilecastError) -> TilecastError:
    if error.code == "not_found":
        return reissued(error, f"Check the address's path prefix. If that is right, {_OLDER}")
    is_of_query = error.code == "invalid_request" and error.component == "http"
    is_of_format = str(getattr(error, "parameter", "")).endswith("_format")
    if error.code in _PLANNERS_CODES or is_of_query or is_of_format:
        return reissued(error, f"The request is valid here, so {_OLDER}")
    return error


def no_answer(address: Address, error: BaseException) -> TilecastError:
    cause = error.__cause__ or error  # urllib3 wraps what the system says of connecting.
    hint = _CHECK_ADDRESS
    if isinstance(cause, TimeoutError):
        hint = f"{hint} If it is only slow, raise timeout."
    elif isinstance(cause, ssl.SSLCertVerificationError):
        hint = "Check the host's name. For a private authority, give its certificate as ca_file."
    elif isinstance(cause, ssl.SSLError):
        hint = "Check that this port speaks https, and whether it wants a cert_file."
    elif isinstance(cause, PermissionError):
        hint = "This user may not connect. For a Unix socket, see the server's --uds-mode."
    return _failed(address, str(cause), hint)


def _failed(address: Address, reason: str, hint: str) -> TilecastError:
    detail = f"No answer came from a tilecast server at {address}: {reason}."
    return TilecastError(
        "connection_failed", detail, component="client", hint=hint, address=address.url
    )
