"""The `curl` and Python lines that repeat what the page does, and work as they are copied."""

import math
import re
import shlex
import urllib.parse
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import NamedTuple

from tilecast._engine.conversion import Conversion
from tilecast._shapes import Shape
from tilecast_kernels.dtypes import DTYPES


class Upload(NamedTuple):
    """The user's file. Without a name, the lines make a tensor of zeros to stand in for it."""

    name: str | None
    is_npy: bool


def result_name(conversion: Conversion, upload: Upload) -> str:
    """Of characters that no browser or file system changes, so the page saves the same name."""
    stem = re.sub(r"[^\w.-]+", "_", PurePosixPath(upload.name or "").stem)[:48].lstrip(".-")
    layout = conversion.dst.format.partition(":")[0][:48]
    name = f"{stem or 'result'}.{layout}.{conversion.dst.dtype}.{'npy' if upload.is_npy else 'bin'}"
    return f"new.{name}" if name == upload.name else name  # The lines must not write over it.


def _arguments(conversion: Conversion, backend: str) -> dict[str, str | Shape]:
    given = {**conversion.request.parameters, "backend": None if backend == "auto" else backend}
    return {name: value for name, value in given.items() if value is not None}


def shape_text(shape: Shape) -> str:
    return ",".join(map(str, shape)) or "()"


def curl_lines(
    conversion: Conversion, backend: str, upload: Upload, base: str, needs_key: bool
) -> str:
    given = _arguments(conversion, backend)
    texts = {name: v if isinstance(v, str) else shape_text(v) for name, v in given.items()}
    url = f"{base}v1/transform?{urllib.parse.urlencode(texts, safe=',:=()')}"
    # To curl, `@-` is the standard input.
    body = "@-" if upload.name is None else "@./-" if upload.name == "-" else f"@{upload.name}"
    parts = [
        *([f"head -c {conversion.src.nbytes} /dev/zero |"] if upload.name is None else []),
        f"curl --fail-with-body --data-binary {shlex.quote(body)}",
        *(['-H "Authorization: Bearer $TILECAST_API_KEY"'] if needs_key else []),
        f"-o {shlex.quote(result_name(conversion, upload))}",
        shlex.quote(url),
    ]
    return " \\\n  ".join(parts)


def python_lines(conversion: Conversion, backend: str, upload: Upload) -> str:
    given = _arguments(conversion, backend)
    call = "".join(f"    {name}={value!r},\n" for name, value in given.items())
    lines = ["import numpy as np", "import tilecast", "", *_load(conversion, upload)]
    return "\n".join(
        [*lines, f"y = tilecast.transform(\n    x,\n{call})", *_save(conversion, upload)]
    )


def _load(conversion: Conversion, upload: Upload) -> Iterator[str]:
    name, shape, dtype = upload.name, conversion.src.shape, conversion.src.dtype
    if len(conversion.request.src_shape or ()) == 1:  # A blocked source may be given as flat.
        shape = (math.prod(shape),)
    if name is None:
        yield f"x = np.zeros({shape}, {dtype!r})"
    elif upload.is_npy:
        yield f"x = np.load({name!r})"
    elif DTYPES[dtype].bits == 4:
        yield f"pairs = np.fromfile({name!r}, 'uint8')  # two values to a byte"
        yield f"x = np.stack([pairs & 15, pairs >> 4], 1).ravel()[:{math.prod(shape)}]"
        yield f"x = x.reshape({shape})"
    else:
        yield f"x = np.fromfile({name!r}, {dtype!r}).reshape({shape})"


def _save(conversion: Conversion, upload: Upload) -> Iterator[str]:
    name, dtype = result_name(conversion, upload), DTYPES[conversion.dst.dtype]
    if upload.is_npy:
        # NumPy cannot load all of ml_dtypes' types again, but it can load void.
        view = "" if dtype.in_numpy else f".view('V{dtype.itemsize}')"
        yield f"np.save({name!r}, y{view})"
    elif dtype.bits == 4:
        yield "low = np.append(y.view('uint8'), np.uint8(0)) & 15"
        yield f"(low[:-1:2] | low[1::2] << 4).tofile({name!r})  # two values to a byte"
    else:
        yield f"y.tofile({name!r})"
