"""The service, called as the library is."""

import collections
import contextlib
import http.client
import json
import os
import random
import time
import urllib.parse
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from tilecast._arrays import arrays_like
from tilecast._buffers import Array
from tilecast._dispatch import BACKEND_CHOICES
from tilecast._dtypes import DTypeLike
from tilecast._engine.buffers import check_out, copy_into
from tilecast._engine.conversion import conversion_for_array
from tilecast._errors import TilecastError, from_problem, invalid_parameter, quote
from tilecast._formats import npy
from tilecast._planner.parameters import check_choice
from tilecast._planner.request import describing, make_request
from tilecast._shapes import ShapeLike, show_shape
from tilecast_kernels.dtypes import DTYPES

_SLICE = 1 << 22  # The timeout covers a whole send, so a large body goes in parts.
_MAX_PROBLEM_BYTES = 1 << 20
_MAX_RETRY_AFTER = 30
_CONNECTIONS = {"http": http.client.HTTPConnection, "https": http.client.HTTPSConnection}


class _IdleConnections(collections.deque[http.client.HTTPConnection]):
    """They are one process's: on a shared socket, two processes could read each other's results."""

    def __init__(self) -> None:
        self.process = os.getpid()

    def __reduce__(self) -> Any:
        return _IdleConnections, ()

    def close(self) -> None:
        with contextlib.suppress(IndexError):
            while True:
                self.pop().close()

    def __del__(self) -> None:
        for connection in self:
            connection.close()


class Client:
    """Converts on a tilecast server. It keeps connections open; threads and forks may share it.

    `timeout` is how many seconds the server may stay silent. A `busy` server is asked again up
    to `retries` times.
    """

    def __init__(
        self,
        url: str = "http://127.0.0.1:8000",
        *,
        api_key: str | None = None,
        timeout: float | None = 60,
        retries: int = 3,
    ) -> None:
        try:
            parts = urllib.parse.urlsplit(str(url))
            self._connection_type = _CONNECTIONS[parts.scheme]
            self._connection_type(parts.netloc)
            valid = bool(parts.hostname) and parts.port != 0 and "@" not in parts.netloc
        except (KeyError, ValueError, http.client.InvalidURL):
            valid = False
        if not valid:
            detail = f"url {quote(url)} is not a server's address."
            raise invalid_parameter("url", detail, "Write it like http://localhost:8000.")
        key = (api_key or "").strip() if isinstance(api_key, str | None) else None
        if key is None or not (key.isascii() and key.isprintable()):
            raise invalid_parameter("api_key", "api_key must be text, of printable ASCII.")
        if not (timeout is None or (isinstance(timeout, int | float) and 0 < timeout < 1e9)):
            detail = f"timeout cannot be {quote(timeout)}."
            raise invalid_parameter("timeout", detail, "Give seconds, or None for no limit.")
        if not isinstance(retries, int):
            raise invalid_parameter("retries", f"retries {quote(retries)} is not a count.")
        self._url, self._host = url, parts.netloc
        self._path = urllib.parse.quote(parts.path.rstrip("/"), safe="/%") + "/v1/transform"
        self._headers = {"Authorization": f"Bearer {key}"} if key else {}
        self._timeout, self._retries = timeout, retries
        self._idle = _IdleConnections()

    def close(self) -> None:
        """Close the idle connections. A later call opens a new one."""
        self._idle.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def transform(
        self,
        array: Any,
        src_format: str | None = None,
        dst_format: str | None = None,
        *,
        src_dtype: DTypeLike | None = None,
        dst_dtype: DTypeLike | None = None,
        src_shape: ShapeLike | None = None,
        dst_shape: ShapeLike | None = None,
        logical_shape: ShapeLike | None = None,
        rounding: str | None = None,
        overflow: str = "default",
        out: Any = None,
        backend: str = "auto",
    ) -> Any:
        """As `tilecast.transform`, with the same errors. `backend` is one of the server's."""
        request = make_request(
            src_format,
            dst_format,
            src_dtype=src_dtype,
            dst_dtype=dst_dtype,
            src_shape=src_shape,
            dst_shape=dst_shape,
            logical_shape=logical_shape,
            rounding=rounding,
            overflow=overflow,
        )
        arrays = arrays_like(array)
        with describing(request), arrays.current():
            source = arrays.view(array, "array")
            conversion = conversion_for_array(request, source.shape, arrays.dtype_of(array, source))
        with describing(conversion.request), arrays.current():
            check_choice("backend", backend, BACKEND_CHOICES)
            shape, dtype = conversion.dst.shape, DTYPES[conversion.dst.dtype]
            if out is None:
                out = _allocate(arrays.empty, shape, dtype)
                target = arrays.view(out, "out")
            else:
                target = check_out(out, [source], shape, dtype, arrays)
            given = {**request.parameters, "src_dtype": conversion.src.dtype, "backend": backend}
            query = {
                name: show_shape(value) if isinstance(value, tuple) else value
                for name, value in given.items()
                if value is not None
            }
            is_direct = target.flags.c_contiguous and not arrays.on_gpu
            landing = target if is_direct else np.empty(target.shape, target.dtype)
            self._convert(
                f"{self._path}?{urllib.parse.urlencode(query)}",
                _as_npy(source.get() if arrays.on_gpu else source, conversion.src.dtype),
                npy.header_for(shape, dtype),
                landing.reshape(-1).view(np.uint8).data,
            )
            if not is_direct:
                copy_into(target, arrays.module.asarray(landing))
            return out

    def _convert(self, path: str, body: list[Any], header: bytes, result: memoryview) -> None:
        for retries_left in reversed(range(max(self._retries, 0) + 1)):
            with self._post(path, body) as reply:
                if reply.status == 200:
                    return _read_result(reply, header, result)
                error = _read_problem(reply)
            if error.code != "busy" or not retries_left:
                raise error
            pause = reply.getheader("Retry-After", "")
            seconds = min(int(pause), _MAX_RETRY_AFTER) if pause.isdecimal() else 1
            time.sleep(seconds * random.uniform(1, 1.5))  # So that clients do not return as one.
        return None

    @contextlib.contextmanager
    def _post(self, path: str, body: list[Any]) -> Iterator[http.client.HTTPResponse]:
        if self._idle.process != os.getpid():
            self._idle = _IdleConnections()
        try:
            connection = self._idle.pop()
        except IndexError:
            connection = self._connection_type(self._host, timeout=self._timeout)
        reusable = False
        try:
            was_open = connection.sock is not None
            try:
                reply = self._send(connection, path, body)
            except OSError as error:
                # The server closes idle connections, and a conversion is safe to ask for twice.
                if not was_open or isinstance(error, TimeoutError):
                    raise
                connection.close()
                reply = self._send(connection, path, body)
            with reply:
                yield reply
                reusable = reply.isclosed()
        except (OSError, http.client.HTTPException) as error:
            slow = ", or raise timeout" if isinstance(error, TimeoutError) else ""
            raise TilecastError(
                "connection_failed",
                f"No answer came from a tilecast server at {self._url}: {error}.",
                component="client",
                hint=f"Check the address, and that `tilecast serve` is running there{slow}.",
                address=self._url,
            ) from error
        finally:
            if reusable:
                self._idle.append(connection)
            else:
                connection.close()

    def _send(
        self, connection: http.client.HTTPConnection, path: str, body: list[Any]
    ) -> http.client.HTTPResponse:
        length = str(sum(map(len, body)))
        headers = {**self._headers, "Content-Type": "application/x-npy", "Content-Length": length}
        if connection.sock is None:
            connection.connect()
        # A proxy may refuse and close mid-upload; its answer is still there to be read.
        with contextlib.suppress(ConnectionError):
            connection.request("POST", path, body, headers)
        return connection.getresponse()


def _allocate(empty: Any, shape: tuple[int, ...], dtype: Any) -> Any:
    try:
        return empty(shape, dtype)
    except MemoryError as error:
        detail = f"There is not enough memory for a result of the shape {show_shape(shape)}."
        raise TilecastError("too_large", detail, component="memory", limit=None) from error


def _as_npy(array: Array, dtype: str) -> list[Any]:
    """A header and slices of the array's own memory, if it is contiguous in either order."""
    header = npy.header_for(array.shape, DTYPES[dtype])
    if array.flags.f_contiguous and not array.flags.c_contiguous:
        header, array = header.replace(b"False", b"True "), array.T
    array = np.asarray(array, array.dtype.newbyteorder("<"), order="C")
    data = array.reshape(-1).view(np.uint8).data
    return [header, *(data[start : start + _SLICE] for start in range(0, len(data), _SLICE))]


def _read_result(reply: http.client.HTTPResponse, header: bytes, result: memoryview) -> None:
    if reply.read(len(header)) != header:
        raise http.client.HTTPException("the reply is not the tensor that was asked for")
    filled = 0
    while filled < len(result) and (count := reply.readinto(result[filled:])):
        filled += count
    if filled < len(result) or reply.read(1):
        raise http.client.HTTPException("the reply was cut short, or is too long")


def _read_problem(reply: http.client.HTTPResponse) -> TilecastError:
    try:
        return from_problem(json.loads(reply.read(_MAX_PROBLEM_BYTES)))
    except (ValueError, TypeError, AttributeError):
        raise http.client.HTTPException(f"the reply is {reply.status} {reply.reason}") from None
