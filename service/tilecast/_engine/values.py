"""Scales, zero points, means and stds: from what callers give to what steps read."""

from collections.abc import Mapping
from typing import Any, NamedTuple, cast

import numpy as np

from tilecast._arrays import Arrays, arrays_like
from tilecast._dtypes import stored_dtype
from tilecast._errors import TilecastError, invalid_parameter, quote, with_context
from tilecast._planner.parameters import PARAMETERS, VALUE_PARAMETERS
from tilecast._planner.request import READING, GivenValue, Request, make_request, value_dtype
from tilecast._planner.transfer import Transfer
from tilecast._warnings import TilecastWarning
from tilecast_kernels.casts.policy import Role
from tilecast_kernels.dtypes import DTYPES, DType

# A number, a sequence of them, text with commas, or an array.
ValuesLike = Any
_OTHER_PARAMETERS = tuple(name for name in PARAMETERS if name not in VALUE_PARAMETERS)
_FLOAT64 = DTYPES["float64"]
_WHOLE = ("int", "uint")
_UNIT_RANGE = TilecastWarning(
    "unit_range_mean",
    "mean and std lie between 0 and 1, but the uint8 source runs from 0 to 255, and no src_scale "
    "brings it into their range.",
    "Give src_scale=1/255. If they are meant for these values as they are, give src_scale=1.",
)


class Value(NamedTuple):
    bits: Any  # A C-contiguous NumPy or CuPy array of `dtype.raw`.
    dtype: DType

    @property
    def on_gpu(self) -> bool:
        return not isinstance(self.bits, np.ndarray)

    @property
    def numbers(self) -> Any:
        """For a value on the host."""
        return self.bits.view(self.dtype.numpy)


Values = Mapping[Role, Value]


class Operands(NamedTuple):
    """Values that have been checked, each in the dtype that the transfer's cast reads."""

    values: Values
    warnings: tuple[TilecastWarning, ...] = ()


NO_OPERANDS = Operands({})


def read_arguments(arguments: Mapping[str, Any], *, copy: bool = False) -> tuple[Request, Values]:
    """From the parameters among `arguments`, as callers give them. None stands for absent.

    With `copy`, the values no longer change when the caller's arrays do.
    """
    given = {name: value for name, value in arguments.items() if value is not None}
    request = make_request(**{name: given[name] for name in _OTHER_PARAMETERS if name in given})
    values = {} if given.keys().isdisjoint(VALUE_PARAMETERS) else read_values(given, copy=copy)
    return with_values(request, values) if values else request, values


def read_values(arguments: Mapping[str, Any], *, copy: bool = False) -> dict[Role, Value]:
    try:
        return {
            cast(Role, name): read_value(arguments[name], name, copy=copy)
            for name in VALUE_PARAMETERS
            if arguments.get(name) is not None
        }
    except TilecastError as error:
        with_context(error, READING)
        raise


def with_values(request: Request, values: Values) -> Request:
    given = (
        GivenValue(role, value.dtype.name, value.bits.shape, value.on_gpu)
        for role, value in sorted(values.items())
    )
    return request._replace(values=tuple(given))


def read_value(given: ValuesLike, parameter: str, *, copy: bool = False) -> Value:
    if isinstance(given, Value):
        return given
    if isinstance(given, str):
        given = _numbers_in(given, parameter)
    if isinstance(given, int | float | list | tuple | range | np.integer):
        return _from_numbers(given, parameter)
    value = value_of_array(given, parameter, copy=copy)
    check_value_dtype(value.dtype, parameter)
    return value


def check_value_dtype(dtype: DType, parameter: str) -> None:
    kind = dtype.kind
    if kind in _WHOLE and parameter.endswith("scale"):
        raise invalid_parameter(
            parameter,
            f"{parameter} is an array of {dtype.name}, and a scale is a float.",
            "If these bytes are exponents, view them as float8_e8m0fnu; if they are float8, as "
            "that. Whole numbers must be converted to a float dtype.",
        )
    if kind not in (*_WHOLE, "float", "exponent"):
        raise _not_numbers(f"an array of {dtype.name}", parameter)


def value_of_array(
    tensor: Any, parameter: str, named: DType | None = None, *, copy: bool = False
) -> Value:
    """`named` says what unsigned data holds, for a library that lacks the dtype."""
    arrays = arrays_like(tensor)
    with arrays.current():
        array = arrays.view(tensor, parameter)
        own = arrays.dtype_of(tensor, array)
        if own.kind in "OSUMmc" or own.names or (own.type is np.void and named is None):
            raise _not_numbers(f"an array of {own}", parameter)
        dtype = stored_dtype(own, named and named.name, parameter=parameter)
        if not array.dtype.isnative:
            array = array.astype(array.dtype.newbyteorder("="))
        bits = array.view(dtype.raw)
        is_ready = bits.flags.c_contiguous and (arrays.on_gpu or bits.flags.aligned)
        return Value(bits if is_ready and not copy else bits.copy(order="C"), dtype)


def _numbers_in(text: str, parameter: str) -> float | list[float]:
    words = text.strip().strip("()[]").replace(",", " ").split()
    try:
        numbers = [_number_in(word) for word in words]
    except (ValueError, ZeroDivisionError):
        raise _not_numbers(quote(text), parameter) from None
    return numbers[0] if len(numbers) == 1 else numbers


def _number_in(word: str) -> float:
    numerator, is_fraction, denominator = word.partition("/")
    return float(numerator) / float(denominator) if is_fraction else float(word)


def _from_numbers(given: Any, parameter: str) -> Value:
    try:
        numbers = np.asarray(given)
    except (ValueError, TypeError, RuntimeError):
        raise _not_numbers(quote(given), parameter) from None
    if not numbers.size or numbers.dtype == bool or not np.can_cast(numbers.dtype, np.float64):
        raise _not_numbers(quote(given), parameter)
    return Value(numbers.astype(np.float64).view(np.uint64), _FLOAT64)


def _not_numbers(shown: str, parameter: str) -> TilecastError:
    return invalid_parameter(
        parameter,
        f"{parameter} is {shown}, which is not a real number or a list of them.",
        "Write it like 0.5, 1/255 or 0.5,0.25,0.125, or give one array.",
    )


def check_values(transfer: Transfer, values: Values) -> Operands:
    if not values:
        return NO_OPERANDS
    checked: dict[Role, Value] = {}
    warnings: list[TilecastWarning] = []
    for role, dtype in transfer.cast.terms:
        value = values[role]
        if value.dtype != dtype:
            with np.errstate(over="ignore"):
                value = Value(value.numbers.astype(dtype.numpy).view(dtype.raw), dtype)
        if role in ("std", "dst_scale") and not value.on_gpu:
            _check_divisor(value, role)
        if role.endswith("zero_point") and not value.on_gpu:
            end = transfer.src_dtype if role == "src_zero_point" else transfer.dst_dtype
            warnings += check_zero_point(value, role, value_dtype(end))
        checked[role] = value
    if transfer.src_dtype.name == "uint8" and _is_for_unit_range(checked):
        warnings.append(_UNIT_RANGE)
    return Operands(checked, tuple(warnings))


def _check_divisor(value: Value, role: Role) -> None:
    bits, dtype = value.bits, value.dtype
    if dtype.format is None:
        unusable = bits == 0
    elif dtype.kind == "exponent":
        unusable = bits > dtype.format.largest
    else:
        magnitude = bits & dtype.raw.type(dtype.sign_bit - 1)
        unusable = (magnitude == 0) | (magnitude > dtype.raw.type(dtype.format.largest))
    if unusable.any():
        first = int(unusable.argmax())
        place = f" at index {first}" if bits.size > 1 else ""
        raise invalid_parameter(
            role,
            f"{role} is {float(value.numbers.flat[first])}{place} as {dtype.name}, and values "
            "are divided by it.",
            "Give finite values that are not zero. A group of zeros can have a scale of 1.",
        )


def _is_for_unit_range(values: Values) -> bool:
    """Whether the source meets, unscaled, a mean and a std like ImageNet's 0.485 and 0.229."""
    if "src_scale" in values or "mean" not in values or "std" not in values:
        return False
    pair = values["mean"], values["std"]
    if any(value.on_gpu or not value.bits.size or value.numbers.item(0) > 1 for value in pair):
        return False
    numbers = np.concatenate([value.numbers.astype(np.float64).ravel() for value in pair])
    # A mean of 0 and a std of 1 suit any range.
    return bool(((numbers >= 0) & (numbers <= 1)).all() and (numbers % 1).any())


def check_zero_point(value: Value, role: str, end: DType) -> list[TilecastWarning]:
    if end.kind not in _WHOLE or value.dtype == end or not value.bits.size:
        return []
    points = value.numbers if value.dtype.in_numpy else value.numbers.astype(np.float32)
    if role == "dst_zero_point" and not (np.isfinite(points) & (points == np.floor(points))).all():
        raise invalid_parameter(
            role,
            "dst_zero_point must be a whole number, since it is added after rounding.",
            "To shift the values by a fraction before they are rounded, give mean.",
        )
    least, most = end.integer_range
    # GPTQ stores one less than its zero points, so the one just past the range is real.
    stray = [p for p in (float(points.min()), float(points.max())) if p < least or p > most + 1]
    if not stray:
        return []
    return [
        TilecastWarning(
            "zero_point_out_of_range",
            f"{role} is {stray[0]:g}, but {end.name} holds only {least} to {most}.",
            "Check the dtype's sign. Some toolkits give an offset, which is minus the zero point.",
        )
    ]


def operand_buffers(operands: Operands, array: Any, arrays: Arrays) -> dict[str, Any]:
    """On the side of the border where the tensor is."""
    buffers: dict[str, Any] = {}
    for role, value in operands.values.items():
        if value.on_gpu and not (arrays.on_gpu and value.bits.device == array.device):
            raise invalid_parameter(
                role,
                f"{role} is on a GPU where the tensor is not.",
                "Give it on the host, or on the tensor's device.",
            )
        buffers[role] = arrays.module.asarray(value.bits) if arrays.on_gpu else value.bits
    return buffers
