"""The sizes that a user of the library can set in the environment."""

import os

from tilecast._errors import invalid_parameter, quote
from tilecast._sizes import parse_size
from tilecast_kernels import memory
from tilecast_kernels.lazy import once


@once
def size_variable(name: str) -> int | None:
    text = os.environ.get(name, "").strip()
    try:
        return parse_size(text) if text else None
    except ValueError as error:
        raise invalid_parameter(name, f"{name} is {quote(text)}, which is {error}.") from None


@once
def limit_kept_memory() -> None:
    if (nbytes := size_variable("TILECAST_KEEP_BYTES")) is not None:
        memory.keep_at_most(nbytes)
