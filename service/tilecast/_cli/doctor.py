"""`tilecast doctor`: what was found, whether each backend gives the right bits, what to install."""

import json
import platform
from collections.abc import Iterator
from typing import Annotated, Any, NamedTuple

import numpy as np
import typer

from tilecast._api import transform
from tilecast._dispatch import BACKENDS, backend_named
from tilecast._version import __version__


class Finding(NamedTuple):
    name: str
    status: str  # ok, unavailable or failed
    reason: str | None
    remedy: str | None
    found: dict[str, str]


def _trials() -> Iterator[tuple[Any, dict[str, Any], Any]]:
    """A transposition, a ragged block with a cast, and a cast, with NumPy's own answers."""
    x = np.random.default_rng(0).standard_normal((2, 19, 33, 35), np.float32)
    x[0, 0, 0, :3] = 1e-40, 1e-7, -0.0  # Subnormal in float32, subnormal in float16, signed zero.
    yield x, {"src_format": "NCHW", "dst_format": "NHWC"}, x.transpose(0, 2, 3, 1)
    blocks = np.pad(x, ((0, 0), (0, 13), (0, 0), (0, 0))).reshape(2, 2, 16, 33, 35)
    packing = {"src_format": "NCHW", "dst_format": "NC1HWC0", "dst_dtype": "float16"}
    yield x, packing, blocks.transpose(0, 1, 3, 4, 2).astype(np.float16)
    yield x, {"dst_dtype": "float64"}, x.astype(np.float64)


def _self_check(backend: Any) -> str | None:
    for source, options, expected in _trials():
        try:
            result = transform(source, backend=backend, **options)
        except Exception as error:  # Whatever goes wrong is the finding.
            return f"{options} raised {type(error).__name__}: {error}"
        if result.tobytes() != expected.tobytes():
            return f"{options} gave wrong bits"
    return None


def _examine(name: str) -> Finding:
    backend = backend_named(name)
    if reason := backend.unavailable_reason():
        return Finding(name, "unavailable", reason, backend.REMEDY, backend.details())
    if fault := _self_check(name):
        remedy = "Name another backend, and report this with the output of `tilecast doctor`."
        return Finding(name, "failed", fault, remedy, backend.details())
    return Finding(name, "ok", None, None, backend.details())


def doctor(
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON document.")] = False,
) -> None:
    """Say what was found, check each backend, and say what to install.

    The exit status is 1 if a backend that can run fails its check.
    """
    findings = [_examine(backend) for backend in BACKENDS]
    system = f"Python {platform.python_version()}, {platform.system()} {platform.machine()}"
    if as_json:
        backends = [finding._asdict() for finding in findings]
        typer.echo(json.dumps({"version": __version__, "system": system, "backends": backends}))
    else:
        typer.echo(f"tilecast {__version__} on {system}")
        for finding in findings:
            typer.echo(
                f"\n{finding.name}: {finding.status}, {finding.reason or 'self-check passed'}"
            )
            for label, text in {**finding.found, "to do": finding.remedy}.items():
                if text:
                    typer.echo(f"  {label}: {text}")
    if any(finding.status == "failed" for finding in findings):
        raise typer.Exit(1)
