"""The socket that the server listens on: a port, or a Unix socket's file."""

import contextlib
import errno
import socket
import stat
from collections.abc import Iterator
from pathlib import Path

from tilecast._errors import TilecastError
from tilecast._http.settings import Settings

_UNIX_HINTS = {
    errno.ENOENT: "Make its folder first.",
    errno.EACCES: "Choose a path that this user may write to.",
    errno.EADDRINUSE: "Stop that server, or choose another --uds.",
    errno.EEXIST: "It was left as it is. Remove it yourself, or choose another --uds.",
    None: "Choose a shorter path: a socket's may take about 100 bytes.",
}


@contextlib.contextmanager
def listening(settings: Settings) -> Iterator[tuple[socket.socket, str]]:
    """The socket, and the address by which clients reach it."""
    if settings.uds is None:
        with listen(settings.host, settings.port) as listener:
            host, port = listener.getsockname()[:2]
            yield listener, f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        return
    path = Path(settings.uds)
    listener = _listen_on_file(path, int(settings.uds_mode, 8))
    try:
        yield listener, f"unix://{path.absolute()}"
    finally:
        listener.close()
        with contextlib.suppress(OSError):  # Such as where the next server has taken the path.
            _remove_if_stale(path)


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, dualstack_ipv6=host == "::")
    except (OSError, ValueError, TypeError) as error:
        detail = f"Cannot listen on {host} port {port}: {error}."
        raise _refusal(detail, "Choose another --port or --host.", f"{host}:{port}") from None


def _listen_on_file(path: Path, mode: int) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    try:
        _remove_if_stale(path)
        listener.bind(str(path))
        path.chmod(mode)  # Nobody can connect before `listen`.
        listener.listen()
    except OSError as error:
        listener.close()
        detail = f"Cannot listen on {path}: {error.strerror or error}."
        hint = _UNIX_HINTS.get(error.errno, "Choose another --uds.")
        raise _refusal(detail, hint, f"unix://{path}") from None
    return listener


def _remove_if_stale(path: Path) -> None:
    """Only a socket that nothing listens on is ever removed."""
    try:
        mode = path.lstat().st_mode
    except FileNotFoundError:
        return
    if not stat.S_ISSOCK(mode):
        raise OSError(errno.EEXIST, "it exists, and is not a socket")
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        try:
            probe.connect(str(path))
        except ConnectionRefusedError:
            path.unlink(missing_ok=True)
            return
        except BlockingIOError:  # Its queue is full.
            pass
    raise OSError(errno.EADDRINUSE, "another server is listening there")


def _refusal(detail: str, hint: str, address: str) -> TilecastError:
    return TilecastError(
        "io_error",
        detail,
        component="http",
        operation="start the server",
        hint=hint,
        address=address,
    )
