"""Files on disk: the system's errors become ours, and an output appears whole or not at all."""

import contextlib
import errno
import os
import re
import stat
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from tilecast._errors import TilecastError, with_context

_OWN_FILES = Path("/proc/self/fd")
_NAME_SHOWN = 56  # Characters, of up to four bytes each, that a temporary name has room for.
_PARTIAL = re.compile(r"\.(.+)\.[0-9a-f]{12}\.partial")
_REMEDIES = {
    errno.ENOSPC: "Free some space, or write to another disk.",
    errno.EDQUOT: "Free some space, or write to another disk.",
    errno.ENOENT: "Check the path, and that its folder exists.",
}


@contextlib.contextmanager
def accessing(path: Path, verb: str) -> Iterator[None]:
    """Make the system's errors ours, and say in any refusal which file it is about."""
    try:
        yield
    except OSError as error:
        raise TilecastError(
            "io_error",
            f"Cannot {verb} {path}: {error.strerror or error}.",
            component="disk",
            operation=f"{verb} a file",
            hint=_REMEDIES.get(error.errno or 0),
            path=str(path),
        ) from error
    except TilecastError as error:
        with_context(error, f"{verb} a file", path=str(path))
        raise


def require_regular(path: Path) -> None:
    if str(path) == "-" and not path.exists():
        raise OSError("only convert takes a pipe, so save the data as a file")
    mode = path.stat().st_mode
    if stat.S_ISFIFO(mode):
        raise OSError("it is a pipe, and only convert takes one, where it is named -")
    if not stat.S_ISREG(mode):
        raise OSError(f"it is {'a folder' if stat.S_ISDIR(mode) else 'not a regular file'}")


def check_outputs(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    """An output may replace a regular file, but not one that is an input under any name."""
    read = {}
    for path in inputs:
        with accessing(path, "read"):
            read[_identity(path)] = path
    for path in outputs:
        with accessing(path, "write"):
            if not path.exists():
                continue
            if same := read.get(_identity(path)):
                raise TilecastError(
                    "invalid_request",
                    f"The output {path} is the input {same}, which is never written to.",
                    component="disk",
                    hint="Choose another OUT.",
                    parameter="OUT",
                )
            require_regular(path)


def is_inside(folder: Path, name: str) -> bool:
    """Links count, but for those from a Hugging Face snapshot to its own model's blobs."""
    relative = PurePosixPath(name)
    if relative.is_absolute() or ".." in relative.parts or "\\" in name or not name.isprintable():
        return False
    path, real_folder = folder / name, Path(os.path.realpath(folder))
    if Path(os.path.realpath(path)).is_relative_to(real_folder):
        return True
    if not path.is_symlink():
        return False
    blobs = Path(os.path.normpath(os.path.realpath(path.parent) / path.readlink())).parent
    return blobs.name == "blobs" and real_folder.is_relative_to(blobs.with_name("snapshots"))


def behind_link(path: Path) -> Path:
    """An output that the user names through a link goes where the link points, as with cp."""
    return Path(os.path.realpath(path)) if path.is_symlink() else path


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino


@contextlib.contextmanager
def replacing(path: Path, nbytes: int, *, sweeps: bool = True) -> Iterator[BinaryIO]:
    """A new file of `nbytes`, which takes the name `path` once the block ends without error.

    A sweep lists the folder, so who writes many files calls `sweep` once for them all.
    """
    partial = path.with_name(f".{path.name[:_NAME_SHOWN]}.{os.urandom(6).hex()}.partial")
    with accessing(path, "write"):
        try:
            nameless = _open_nameless(path.parent)
            with partial.open("xb") if nameless is None else os.fdopen(nameless, "wb") as file:
                if nameless is not None and nbytes:
                    # A full disk shows at once, and the writes are a third faster.
                    os.posix_fallocate(nameless, 0, nbytes)
                yield file
                file.flush()
                if nameless is not None:
                    # A directory descriptor, though unused, makes Python follow the link.
                    os.link(_OWN_FILES / str(nameless), partial, src_dir_fd=nameless)
            with contextlib.suppress(FileNotFoundError):
                partial.chmod(stat.S_IMODE(path.stat().st_mode))
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    if nameless is None and sweeps:
        sweep([path])


def sweep(written: Collection[Path]) -> None:
    """Remove what a run that was killed left of these files."""
    whole = {path for path in written if len(path.name) <= _NAME_SHOWN}
    for folder in {path.parent for path in whole}:
        for partial in folder.glob(".*.partial"):
            if (found := _PARTIAL.fullmatch(partial.name)) and folder / found[1] in whole:
                with contextlib.suppress(OSError):
                    partial.unlink()


def _open_nameless(folder: Path) -> int | None:
    """A file that a kill leaves no trace of. Linux has them, on local file systems."""
    if hasattr(os, "O_TMPFILE") and _OWN_FILES.is_dir():
        with contextlib.suppress(OSError):
            return os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666)
    return None
