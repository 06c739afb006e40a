"""How commands show a tensor of a file."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from tilecast._cli.output import warn
from tilecast._engine.conversion import Conversion
from tilecast._errors import TilecastError
from tilecast._planner.request import value_dtype
from tilecast._planner.transfer import Descriptor
from tilecast._shapes import Shape, show_shape
from tilecast._warnings import TilecastWarning

if TYPE_CHECKING:
    from tilecast._formats.record import Tensor


def as_document(tensor: "Tensor | Descriptor") -> dict[str, Any]:
    fields = ("format", "dtype", "shape", "logical_shape", "nbytes")
    return {field: getattr(tensor, field) for field in fields}


def warn_if_integers_are_cast(name: str, conversion: Conversion, flag: str) -> None:
    """A cast of a whole checkpoint is mostly meant for its weights, not its ids and counters."""
    is_integer = not value_dtype(conversion.transfer.src_dtype).format
    is_cast = conversion.src.dtype != conversion.dst.dtype and not conversion.transfer.operands
    if is_integer and is_cast:
        cast = f"{name} holds {conversion.src.dtype} and is cast to {conversion.dst.dtype}"
        warn(TilecastWarning("integers_cast", f"{cast}, since no --{flag} narrows the choice."))


def warn_of_skipped(refusals: Iterable[TilecastError]) -> None:
    """Each is about one file of a folder."""
    for error in refusals:
        detail = f"skipped {error.path}: {error.code}: {error.detail}"
        warn(TilecastWarning("file_skipped", detail, error.hint))


def as_text(format: str | None, dtype: str | None, shape: Shape | None) -> str:
    return " ".join(filter(None, (format, dtype, None if shape is None else show_shape(shape))))
