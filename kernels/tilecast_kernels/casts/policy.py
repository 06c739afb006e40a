"""A cast with its rounding and overflow choices settled."""

from typing import NamedTuple

from tilecast_kernels.dtypes import DTYPES, DType


class Cast(NamedTuple):
    """Between real types. Build it with `settle`, so that equal casts share a kernel."""

    src: DType
    dst: DType
    nearest: bool = False  # Float to integer: ties to even, in place of truncation.
    saturate: bool = False  # Clamp, in place of wrapping or overflowing to infinity or NaN.

    @property
    def is_move(self) -> bool:
        return self.src == self.dst


def move(dtype: DType) -> Cast:
    raw = DTYPES[dtype.raw.name]
    return Cast(raw, raw)


def settle(src: DType, dst: DType, rounding: str | None, overflow: str) -> Cast:
    """Under `overflow="error"` this is the cast of a tensor that has passed the range check."""
    if src == dst:
        return move(src)
    if dst.kind == "bool":
        return Cast(src, dst)
    if dst.format is None:
        if src.format is None:
            return Cast(src, dst, saturate=overflow == "saturate")
        nearest = rounding == "nearest" if rounding else dst.bits == 4
        return Cast(src, dst, nearest, saturate=True)
    saturate = (
        overflow == "saturate"
        or dst.format.nan is None
        or (overflow == "default" and dst.bits == 8)
        or (overflow == "error" and dst.kind == "exponent")  # Its underflow would give NaN.
    )
    return Cast(src, dst, saturate=saturate)
