"""What the bits of each element type mean."""

import functools
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from tilecast_kernels.lazy import cached_property, no_fork


@dataclass(frozen=True)
class FloatFormat:
    """A binary float. Codes are bit patterns; `largest` and `infinity` are without the sign."""

    mantissa_bits: int
    bias: int
    largest: int
    infinity: int | None
    nan: int | None  # The one pattern that a cast NaN becomes.


@dataclass(frozen=True)
class DType:
    name: str
    kind: Literal["bool", "int", "uint", "float", "exponent", "complex", "pair"]
    bits: int
    format: FloatFormat | None = None
    single: "DType | None" = None  # Each half of a pair. The first value is in the low bits.

    def __hash__(self) -> int:
        return hash(self.name)

    @cached_property
    def itemsize(self) -> int:
        """Bytes in an array, where a 4-bit value takes a whole byte."""
        return max(1, self.bits // 8)

    @cached_property
    def in_numpy(self) -> bool:
        """Whether NumPy itself has the type. The others are ml_dtypes'."""
        return self.kind == "bool" or self.name in vars(np)  # NumPy 1 has no np.bool.

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        if self.in_numpy:
            return np.dtype(self.name)
        if self.single:  # No library but torch has one, so its field says what it is.
            return np.dtype([(self.name, self.raw)])
        with no_fork:
            import ml_dtypes  # It can take a second to load.

        scalar: type[np.generic] = getattr(ml_dtypes, self.name)
        return np.dtype(scalar)

    @property
    def carrier(self) -> np.dtype[Any]:
        """NumPy's own type, or else void of its width, which moves the bits with no ml_dtypes."""
        return np.dtype(self.name if self.in_numpy else f"V{self.itemsize}")

    @cached_property
    def raw(self) -> np.dtype[Any]:
        """The unsigned type that holds a real element's bits."""
        return np.dtype(f"u{self.itemsize}")

    @property
    def integer_range(self) -> tuple[int, int]:
        if self.kind == "int":
            return -self.sign_bit, self.sign_bit - 1
        return 0, 1 if self.kind == "bool" else (1 << self.bits) - 1

    @property
    def floating(self) -> FloatFormat:
        if self.format is None:
            raise TypeError(f"{self.name} is not a float")
        return self.format

    @property
    def sign_bit(self) -> int:
        return 1 << (self.bits - 1)

    @property
    def component(self) -> "DType":
        """The type of each half of a complex value; any other type is its own."""
        return DTYPES[f"float{self.bits // 2}"] if self.kind == "complex" else self


@functools.cache
def pair_of(dtype: DType, *, packed: bool) -> DType:
    """Two neighbouring values as one element: in one byte if `packed`, and else side by side."""
    if packed:
        return DType(f"{dtype.name}_x2", "pair", 8, single=dtype)
    return DType(f"two of {dtype.name}", "pair", 16 * dtype.itemsize, single=dtype)


def _ieee(name: str, bits: int, mantissa_bits: int) -> DType:
    exponent_bits = bits - 1 - mantissa_bits
    infinity = ((1 << exponent_bits) - 1) << mantissa_bits
    bias = (1 << (exponent_bits - 1)) - 1
    quiet_nan = infinity | (1 << (mantissa_bits - 1))
    return DType(
        name, "float", bits, FloatFormat(mantissa_bits, bias, infinity - 1, infinity, quiet_nan)
    )


DTYPES = {
    dtype.name: dtype
    for dtype in (
        DType("bool", "bool", 8),
        *(DType(f"int{bits}", "int", bits) for bits in (4, 8, 16, 32, 64)),
        *(DType(f"uint{bits}", "uint", bits) for bits in (4, 8, 16, 32, 64)),
        DType("float4_e2m1fn", "float", 4, FloatFormat(1, 1, 0x7, None, None)),
        DType("float8_e4m3fn", "float", 8, FloatFormat(3, 7, 0x7E, None, 0x7F)),
        DType("float8_e4m3fnuz", "float", 8, FloatFormat(3, 8, 0x7F, None, 0x80)),
        _ieee("float8_e5m2", 8, 2),
        DType("float8_e5m2fnuz", "float", 8, FloatFormat(2, 16, 0x7F, None, 0x80)),
        DType("float8_e8m0fnu", "exponent", 8, FloatFormat(0, 127, 0xFE, None, 0xFF)),
        _ieee("float16", 16, 10),
        _ieee("bfloat16", 16, 7),
        _ieee("float32", 32, 23),
        _ieee("float64", 64, 52),
        DType("complex64", "complex", 64),
        DType("complex128", "complex", 128),
    )
}
# The 4-bit types as checkpoints and devices hold them.
PACKED = {
    f"{dtype.name}_x2": pair_of(dtype, packed=True) for dtype in DTYPES.values() if dtype.bits == 4
}
