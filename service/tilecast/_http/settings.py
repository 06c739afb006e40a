"""What an operator can set, each as a flag and as a `TILECAST_*` variable."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ByteSize, ConfigDict, Field, StringConstraints, ValidationError

from tilecast._errors import TilecastError

Size = Annotated[ByteSize, Field(gt=0)]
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


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    host: str = Field("127.0.0.1", min_length=1)
    port: int = Field(8000, ge=0, le=65535)
    backend: Literal["auto", "cuda", "llvm", "numpy"] = "auto"
    max_tensor_bytes: Size = ByteSize(4 << 30)
    memory_budget: Size = Field(default_factory=lambda: ByteSize(usable_memory() // 2))
    admission_timeout: Seconds = 5
    body_timeout: Annotated[Seconds, Field(gt=0)] = 30
    shutdown_delay: int = Field(1, ge=0)
    shutdown_timeout: int = Field(20, ge=0)
    gpu_min_bytes: ByteSize | None = None
    api_key: Token | None = Field(None, repr=False)
    log_level: Literal["debug", "info", "warning", "error"] = "info"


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
