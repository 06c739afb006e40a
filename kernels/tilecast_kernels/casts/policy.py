"""A cast with its arithmetic, rounding and overflow choices settled."""

import functools
from typing import Literal, NamedTuple

from tilecast_kernels.dtypes import DTYPES, DType

# In the order of use:
#   x = ((src - src_zero_point) * src_scale - mean) / std / dst_scale + early_zero_point
#   dst = round(x) + dst_zero_point
# A global multiplier or divisor is applied to the cast's one scale, before that scale is used.
Role = Literal[
    "src_zero_point", "src_scale", "mean", "std", "dst_scale", "early_zero_point",
    "dst_zero_point", "global_multiplier", "global_divisor",
]  # fmt: skip


class Term(NamedTuple):
    """One operand of a cast's arithmetic. Its values are data, and never part of a kernel."""

    role: Role
    dtype: DType


class Cast(NamedTuple):
    """Between real types, or pairs of them. `settle` builds it, so that equal casts are equal."""

    src: DType
    dst: DType
    nearest: bool = False  # Float to integer: ties to even, in place of truncation.
    saturate: bool = False  # Clamp, in place of wrapping or overflowing to infinity or NaN.
    terms: tuple[Term, ...] = ()
    nibble: Literal["low", "high", None] = None  # Which half of a source byte holds the value.
    drops_negative_zero: bool = False  # A quotient of -0 counts as +0.

    @property
    def is_move(self) -> bool:
        return self.src == self.dst and not self.terms and self.nibble is None

    @property
    def working(self) -> DType:
        """The type that the arithmetic is done in."""
        return working_dtype(self.src.single or self.src, self.dst.single or self.dst)


def working_dtype(src: DType, dst: DType) -> DType:
    return DTYPES["float64" if "float64" in (src.name, dst.name) else "float32"]


@functools.cache
def move(dtype: DType) -> Cast:
    raw = DTYPES[dtype.raw.name]
    return Cast(raw, raw)


def settle(
    src: DType, dst: DType, rounding: str | None, overflow: str, terms: tuple[Term, ...] = ()
) -> Cast:
    """Under `overflow="error"` this is the cast of a tensor that has passed the range check."""
    if src == dst and not terms:
        return move(src)
    if dst.kind == "bool":
        return Cast(src, dst, terms=terms)
    if dst.format is None:
        if src.format is None and not terms:
            return Cast(src, dst, saturate=overflow == "saturate")
        quantises = any(term.role in ("dst_scale", "dst_zero_point") for term in terms)
        nearest = rounding == "nearest" if rounding else quantises or dst.bits == 4
        return Cast(src, dst, nearest, saturate=True, terms=terms)
    saturate = (
        overflow == "saturate"
        or dst.format.nan is None
        or (overflow == "default" and dst.bits == 8)
        or (overflow == "error" and dst.kind == "exponent")  # Its underflow would give NaN.
    )
    return Cast(src, dst, saturate=saturate, terms=terms)
