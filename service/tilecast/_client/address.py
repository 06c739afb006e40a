"""Where a server is and how to reach it, as a pool of urllib3's connections."""

import os
import socket
import ssl
import urllib.parse
from pathlib import Path
from typing import Any

import urllib3
from urllib3.connection import HTTPConnection

from tilecast._errors import invalid_parameter, quote

FilePath = str | os.PathLike[str]
_UNIX = "unix://"
_KEPT_CONNECTIONS = 128  # More threads than this still work, with connections of their own.


class _UnixConnection(HTTPConnection):
    def __init__(self, *args: Any, socket_path: str, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._socket_path = socket_path

    def connect(self) -> None:
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.settimeout(self.timeout)
        self.sock.connect(self._socket_path)


class _UnixPool(urllib3.HTTPConnectionPool):
    ConnectionCls: Any = _UnixConnection


class Address:
    """It holds no connection, so it can be pickled."""

    def __init__(
        self,
        url: str,
        proxy: str | None,
        ca_file: FilePath | None,
        cert_file: FilePath | None,
        key_file: FilePath | None,
    ) -> None:
        self.url = str(url)
        path = self.url.removeprefix(_UNIX) if self.url.startswith(_UNIX) else ""
        self._socket_path = path and str(Path(path).absolute())
        parts = _split("http://localhost" if self._socket_path else self.url)
        if parts is None or "@" in parts.netloc or "\0" in self.url:
            raise invalid_parameter(
                "url",
                f"url {quote(url)} is not a server's address.",
                "Write it like http://localhost:8000, or unix:///run/tilecast.sock.",
            )
        self._origin, self._is_secure = f"{parts.scheme}://{parts.netloc}", parts.scheme == "https"
        self._proxy = None if proxy is None else self._read_proxy(proxy)
        self._files = ca_file, cert_file, key_file
        if any(file is not None for file in self._files):
            self._ssl_context()
        # What every request's path begins with. A proxy that only forwards is told the server too.
        self.prefix = urllib.parse.quote(parts.path.rstrip("/"), safe="/%")
        if self._proxy and not self._is_secure:
            self.prefix = self._origin + self.prefix

    def __str__(self) -> str:
        if self._proxy is None:
            return self.url
        return f"{self.url} through the proxy {self._proxy.netloc.rpartition('@')[2]}"

    def _read_proxy(self, proxy: str) -> urllib.parse.SplitResult:
        if self._socket_path:
            raise invalid_parameter("proxy", "A proxy cannot reach a Unix socket.", "Leave it out.")
        if parts := _split(str(proxy)):
            return parts
        # It is not quoted, since it may hold a password.
        hint = "Write it like http://localhost:3128."
        raise invalid_parameter("proxy", "proxy is not a proxy's address.", hint)

    def _ssl_context(self) -> ssl.SSLContext:
        ca_file, cert_file, key_file = self._files
        parameter, file = ("ca_file", ca_file) if ca_file is not None else ("cert_file", cert_file)
        if not self._is_secure:
            detail = f"Certificates are for https, and the url is {quote(self.url)}."
            raise invalid_parameter(parameter, detail, "Begin it with https://, or leave them out.")
        if cert_file is None and key_file is not None:
            raise invalid_parameter("cert_file", "key_file is given without its cert_file.")
        try:
            context = ssl.create_default_context(cafile=ca_file)
            parameter, file = "cert_file", cert_file
            if cert_file is not None:
                context.load_cert_chain(cert_file, key_file)
        except (OSError, TypeError, ValueError) as error:
            raise invalid_parameter(
                parameter,
                f"{parameter} {quote(str(file))} cannot be loaded: {error}.",
                "Give a PEM file. A cert_file needs its private key, in it or in key_file.",
            ) from None
        return context

    def open_pool(self, timeout: float | None) -> urllib3.HTTPConnectionPool:
        options: dict[str, Any] = {"timeout": timeout, "maxsize": _KEPT_CONNECTIONS}
        if self._socket_path:
            return _UnixPool("localhost", socket_path=self._socket_path, **options)
        if self._is_secure:
            options["ssl_context"] = self._ssl_context()
        if self._proxy is None:
            return urllib3.PoolManager(**options).connection_from_url(self._origin)
        login, _, host = self._proxy.netloc.rpartition("@")
        headers = urllib3.make_headers(proxy_basic_auth=urllib.parse.unquote(login) or None)
        manager = urllib3.ProxyManager(
            f"{self._proxy.scheme}://{host}", proxy_headers=headers, **options
        )
        return manager.connection_from_url(self._origin)


def _split(url: str) -> urllib.parse.SplitResult | None:
    try:
        parts = urllib.parse.urlsplit(url)
        urllib3.util.parse_url(f"//{parts.netloc}")
        has_host = parts.hostname and parts.port != 0 and " " not in parts.netloc
    except ValueError:
        return None
    return parts if has_host and parts.scheme in ("http", "https") else None
