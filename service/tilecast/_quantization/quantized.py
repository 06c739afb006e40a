"""A quantised tensor: its values, with all that is needed to read them."""

from dataclasses import dataclass
from typing import Any

from tilecast._arrays import arrays_like
from tilecast._dtypes import stored_dtype
from tilecast._engine.conversion import conversion_for_array
from tilecast._errors import TilecastError, invalid_parameter, with_context
from tilecast._layouts.parse import parse_format
from tilecast._planner.request import Request
from tilecast._quantization.planning import values_dtype
from tilecast._quantization.schemes import Scheme, parse_scheme
from tilecast._shapes import Shape, parse_shape, show_shape
from tilecast_kernels.dtypes import DType


@dataclass(frozen=True, eq=False, repr=False)
class Quantized:
    """What `quantize` returns and `dequantize` takes. It can also hold another tool's arrays.

    `logical_shape` is needed only where `values` does not show it: in a `format` with blocks or
    gaps, or where packed rows do not fill their last byte or word.
    """

    values: Any
    scale: Any
    scheme: str
    zero_point: Any = None
    global_scale: Any = None
    logical_shape: Shape | None = None
    format: str = "ND"
    scale_format: str = "ND"

    def __post_init__(self) -> None:
        try:
            scheme = parse_scheme(self.scheme)
            given = self.logical_shape
            shape = (
                _shape_of(self, scheme) if given is None else parse_shape(given, "logical_shape")
            )
        except TilecastError as error:
            with_context(error, "read a quantised tensor")
            raise
        object.__setattr__(self, "logical_shape", shape)

    def __repr__(self) -> str:
        return f"<Quantized {self.scheme} {self.format} {show_shape(self.logical_shape or ())}>"


def _shape_of(quantized: Quantized, scheme: Scheme) -> Shape:
    layout = parse_format(quantized.format, "format")
    if layout.blocked or any(layout.gaps):
        raise TilecastError(
            "unresolved_shape",
            f"{quantized.format} does not record the unpadded shape.",
            hint="Give logical_shape.",
            ranges={},
        )
    held_shape, own = shape_and_dtype(quantized.values)
    request = Request(quantized.format, src_dtype=held_dtype(scheme, own).name)
    return conversion_for_array(request, held_shape, own).src.logical_shape


def shape_and_dtype(values: Any) -> tuple[Shape, Any]:
    """As NumPy would give them, whichever library the array is of."""
    arrays = arrays_like(values)
    with arrays.current():
        array = arrays.view(values, "values")
        return array.shape, arrays.dtype_of(values, array)


def held_dtype(scheme: Scheme, own: Any) -> DType:
    """How an array of the NumPy dtype `own` holds a scheme's values."""
    if own.name == scheme.dtype.name or (own.name, scheme.dtype.name) == ("int8", "int4"):
        return stored_dtype(own, None)  # One value to a byte.
    try:
        return stored_dtype(own, values_dtype(scheme).name)
    except TilecastError:
        pairs = ", two to a byte" if scheme.dtype.bits == 4 else ""
        raise invalid_parameter(
            "values",
            f"values is an array of {own}, but {scheme.text} has {scheme.dtype.name}{pairs}.",
            "Check the scheme and its options, or pass the bytes as uint8.",
        ) from None
