"""What an operator can set, each as a flag and as a `TILECAST_*` variable."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
    ValidationError,
)

from tilecast._dispatch import BACKEND_HELP, GPU_MIN_BYTES, BackendChoice
from tilecast._errors import TilecastError
from tilecast._sizes import parse_size

Bytes = Annotated[int, BeforeValidator(lambda value: parse_size(str(value)))]
Size = Annotated[Bytes, Field(gt=0)]
Seconds = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Token = Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"^[!-~]+$")]


def _cgroup_limits(root: Path, membership: Path) -> Iterator[int]:
    groups = {PurePosixPath("/")}
    with contextlib.suppress(OSError):
        for line in membership.read_text().splitlines():
            group = PurePosixPath(line.split(":", 2)[2])
            groups |= {group, *group.parents}
    for group in groups:
        for file in (f"{root}{group}/memory.max", f"{root}/memory{group}/memory.limit_in_bytes"):
            with contextlib.suppress(OSError, ValueError):  # Absent, or "max".
                yield int(Path(file).read_text())


def usable_memory(
    cgroups: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")
) -> int:
    """The least of the machine's memory, the container's and the process's own limits."""
    import resource

    own = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min(size for size in (machine, *own, *_cgroup_limits(cgroups, membership)) if size > 0)


@dataclasses.dataclass(frozen=True)
class Flag:
    """How `tilecast serve --help` shows a setting."""

    metavar: str | None
    meaning: str
    default: str | None = None  # Where the field's own default would not read well.


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    host: Annotated[str, Field(min_length=1), Flag("ADDRESS", "Where to listen.")] = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65535), Flag("NUMBER", "0 takes a free port.")] = 8000
    uds: Annotated[
        Annotated[str, Field(min_length=1)] | None,
        Flag("PATH", "Listen on this Unix socket, in place of a port.", "none"),
    ] = None
    uds_mode: Annotated[
        str,
        Field(pattern=r"^0?[0-7]{3}$"),
        Flag("OCTAL", "Who may connect to it: 600 is its owner, and 660 its group too."),
    ] = "600"
    backend: Annotated[BackendChoice, Flag("NAME", BACKEND_HELP)] = "auto"
    max_tensor_bytes: Annotated[Size, Flag("SIZE", "The largest input or result.", "4GiB")] = (
        4 << 30
    )
    memory_budget: Annotated[
        Size, Flag("SIZE", "Memory for all requests together.", "half of the memory")
    ] = Field(default_factory=lambda: usable_memory() // 2)
    admission_timeout: Annotated[
        Seconds, Flag("SECONDS", "How long a request waits for memory.")
    ] = 5
    body_timeout: Annotated[
        Seconds, Field(gt=0), Flag("SECONDS", "How long an upload or a reader may stall.")
    ] = 30
    shutdown_delay: Annotated[
        int, Field(ge=0), Flag("SECONDS", "How long to go on accepting after SIGTERM.")
    ] = 1
    shutdown_timeout: Annotated[
        int, Field(ge=0), Flag("SECONDS", "How long requests then have to finish.")
    ] = 20
    gpu_min_bytes: Annotated[
        Bytes, Flag("SIZE", "Input plus result from which auto takes the GPU.", "64MiB")
    ] = GPU_MIN_BYTES
    api_key: Annotated[
        Token | None,
        Flag("KEY", "The bearer token to require. The variable hides it from ps.", "none"),
    ] = Field(None, repr=False)
    shared_memory: Annotated[
        bool, Flag(None, "Let clients have the server read and write /dev/shm, under /v2.", "off")
    ] = False
    log_level: Annotated[
        Literal["debug", "info", "warning", "error"],
        Flag("LEVEL", "debug, info, warning or error."),
    ] = "info"


def flag_of(name: str) -> Flag:
    field = Settings.model_fields[name]
    (flag,) = (each for each in field.metadata if isinstance(each, Flag))
    return dataclasses.replace(flag, default=flag.default or str(field.default))


def read_settings(**flags: Any) -> Settings:
    """A flag wins over its variable, and an empty variable is unset."""
    variables = {name: os.environ.get(_variable(name)) or None for name in Settings.model_fields}
    given = [item for item in (*variables.items(), *flags.items()) if item[1] is not None]
    try:
        return Settings.model_validate(dict(given))
    except ValidationError as error:
        fault = error.errors()[0]
        name = str(fault["loc"][0])
        raise TilecastError(
            "invalid_request",
            f"The setting {name} is not valid: {fault['msg']}.",
            component="settings",
            operation="start the server",
            hint=f"Check --{name.replace('_', '-')} and {_variable(name)}.",
            parameter=name,
        ) from None


def _variable(name: str) -> str:
    return f"TILECAST_{name.upper()}"
