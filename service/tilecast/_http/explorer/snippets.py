"""The `curl`, command and Python lines that repeat what the page does, and work as copied."""

import math
import re
import shlex
import urllib.parse
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from tilecast._engine.conversion import Conversion
from tilecast._engine.values import Value, Values
from tilecast._http.explorer.upload import Upload, shape_text, suffix_of
from tilecast._planner.parameters import PARAMETERS, as_text
from tilecast_kernels.dtypes import DType


class Job(NamedTuple):
    """All that the page's fields and its file ask for."""

    conversion: Conversion
    values: Values
    backend: str
    upload: Upload

    @property
    def arguments(self) -> dict[str, Any]:
        """In the order of the table."""
        given = self.conversion.request.parameters
        given.update((role, numbers_of(value)) for role, value in self.values.items())
        ordered = {name: given[name] for name in PARAMETERS if name in given}
        return ordered if self.backend == "auto" else {**ordered, "backend": self.backend}

    @property
    def texts(self) -> dict[str, str]:
        return {name: as_text(value) or shape_text(()) for name, value in self.arguments.items()}

    @property
    def src_nbytes(self) -> int:
        return (self.conversion.request.src_offset or 0) + (self.conversion.src.nbytes or 0)

    @property
    def result_name(self) -> str:
        """Of characters that no browser or file system changes, so the page saves the same name."""
        source, dst = self.upload.name or "", self.conversion.dst
        stem = re.sub(r"[^\w.-]+", "_", PurePosixPath(source).stem)[:48].lstrip(".-")
        layout = dst.format.partition(":")[0][:48]
        name = f"{stem or 'result'}.{layout}.{dst.dtype}.{'npy' if self.upload.is_npy else 'bin'}"
        return f"new.{name}" if source.startswith(name) else name  # No line may write over it.


def numbers_of(value: Value) -> float | tuple[float, ...]:
    numbers = tuple(map(_shortest, value.numbers.ravel().tolist()))
    return numbers if value.bits.ndim else numbers[0]


def _shortest(number: float) -> float:
    """A whole number needs no point, but an integer has no -0."""
    is_whole = repr(number).endswith(".0") and repr(number) != "-0.0"
    return int(number) if is_whole else number


def curl_lines(job: Job, base: str, needs_key: bool) -> str:
    """The reply takes the result's name only once it is known to be whole, and no refusal."""
    query = job.texts
    if suffix_of(job.upload.name) == ".raw":  # Even if it begins as a .npy does.
        query["body_format"] = "raw"
    url = f"{base}v1/transform?{urllib.parse.urlencode(query, safe=',:=()')}"
    return f"out={shlex.quote(job.result_name)}\n" + _continued(
        *_zeros_piped(job),
        f"curl -sS --fail-with-body --data-binary {shlex.quote('@' + _path(job.upload))}",
        *(['-H "Authorization: Bearer $TILECAST_API_KEY"'] if needs_key else []),
        '-o "$out.part"',
        shlex.quote(url),
        '&& mv "$out.part" "$out"',
        '|| { cat "$out.part"; rm -f "$out.part"; false; }',
    )


def command_lines(job: Job) -> str:
    flags = (f"--{name.replace('_', '-')} {shlex.quote(text)}" for name, text in job.texts.items())
    start = f"tilecast convert {shlex.quote(_path(job.upload))}"
    return _continued(*_zeros_piped(job), start, shlex.quote(job.result_name), *flags)


def _continued(*parts: str) -> str:
    return " \\\n  ".join(parts)


def _zeros_piped(job: Job) -> list[str]:
    return [] if job.upload.name else [f"head -c {job.src_nbytes} /dev/zero |"]


def _path(upload: Upload) -> str:
    """A lone dash is the standard input, and any other name that begins with one is a flag."""
    name = upload.name or ""
    return f"./{name}" if name.startswith("-") else name or "-"


def python_lines(job: Job) -> str:
    conversion, arguments = job.conversion, job.arguments
    imports = ["import numpy as np", "import tilecast"]
    if job.upload.is_npy:
        load = list(_load_npy(job))
    elif _stays_bytes(conversion):
        load = [f"x = {_read(job, repr('uint8'), job.src_nbytes)}"]
        arguments["src_shape"] = conversion.src.shape  # Flat bytes have none of their own.
    else:
        load = list(_load_values(job))
        if conversion.transfer.src_dtype.bits == 4:
            arguments.pop("src_offset", None)
        if not conversion.transfer.src_dtype.in_numpy:
            imports.insert(0, "import ml_dtypes")
    call = "".join(f"    {name}={_literal(value)},\n" for name, value in arguments.items())
    return "\n".join(
        [*imports, "", *load, f"y = tilecast.transform(\n    x,\n{call})", *_save(job)]
    )


def _literal(value: Any) -> str:
    """Letters read better as text, and Python has no literal for an infinity or a NaN."""
    items = value if isinstance(value, tuple) else (value,)
    is_text = any(isinstance(item, str) or not math.isfinite(item) for item in items)
    return repr(as_text(value) if is_text else value)


def _stays_bytes(conversion: Conversion) -> bool:
    """Whether the library is to find the values among the bytes."""
    transfer = conversion.transfer
    has_header = conversion.request.src_offset is not None and transfer.src_dtype.bits != 4
    return bool(has_header or transfer.src_storage.pitches or transfer.src_dtype.single)


def _read(job: Job, dtype: str, shape: object) -> str:
    name = job.upload.name
    return f"np.fromfile({name!r}, {dtype})" if name else f"np.zeros({shape}, {dtype})"


def _numpy_name(dtype: DType) -> str:
    return repr(dtype.name) if dtype.in_numpy else f"ml_dtypes.{dtype.name}"


def _load_values(job: Job) -> Iterator[str]:
    request, dtype = job.conversion.request, job.conversion.transfer.src_dtype
    name, shape = job.upload.name, job.conversion.src.shape
    if len(request.src_shape or ()) == 1:  # A blocked source may be given as flat.
        shape = (math.prod(shape),)
    if name and dtype.bits == 4:
        skip = f", offset={request.src_offset}" if request.src_offset else ""
        yield f"pairs = np.fromfile({name!r}, 'uint8'{skip})  # two values to a byte"
        yield f"x = np.stack([pairs & 15, pairs >> 4], 1).ravel()[:{math.prod(shape)}]"
        yield f"x = x.view({_numpy_name(dtype)}).reshape({shape})"
    else:
        yield f"x = {_read(job, _numpy_name(dtype), shape)}" + f".reshape({shape})" * bool(name)


def _load_npy(job: Job) -> Iterator[str]:
    name, order = job.upload.name, job.upload.unloadable_order
    if order is None:
        yield f"x = np.load({name!r})"
        return
    shape = job.conversion.transfer.src_storage.array_shape
    yield f"data = np.fromfile({name!r}, 'uint8')  # np.load does not know this file's dtype"
    yield f"x = data[data.size - {math.prod(shape)}:].reshape({shape}, order={order!r})"


def _save(job: Job) -> Iterator[str]:
    name, dtype = job.result_name, job.conversion.transfer.dst_storage.dtype
    if job.upload.is_npy:
        # NumPy cannot load all of ml_dtypes' types again, but it can load void.
        view = "" if dtype.in_numpy else f".view('V{dtype.itemsize}')"
        yield f"np.save({name!r}, y{view})"
    elif dtype.bits == 4:
        yield "low = np.append(y.view('uint8'), np.uint8(0)) & 15"
        yield f"(low[:-1:2] | low[1::2] << 4).tofile({name!r})  # two values to a byte"
    else:
        yield f"y.tofile({name!r})"
