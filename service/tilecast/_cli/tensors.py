"""How commands show a tensor of a file."""

from typing import TYPE_CHECKING, Any

from tilecast._planner.transfer import Descriptor
from tilecast._shapes import Shape, show_shape

if TYPE_CHECKING:
    from tilecast._files.tensor import Tensor


def as_document(tensor: "Tensor | Descriptor") -> dict[str, Any]:
    fields = ("format", "dtype", "shape", "logical_shape", "nbytes")
    return {field: getattr(tensor, field) for field in fields}


def as_text(format: str | None, dtype: str | None, shape: Shape | None) -> str:
    return " ".join(filter(None, (format, dtype, None if shape is None else show_shape(shape))))
