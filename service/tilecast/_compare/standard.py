"""What counts as a match, and what to say when that is too strict or too lax to be meant."""

import math
import numbers
from collections.abc import Iterator
from typing import Literal, NamedTuple

from tilecast._compare.measures import Measures, Tolerance
from tilecast._errors import invalid_parameter, quote
from tilecast._warnings import TilecastWarning
from tilecast_kernels.dtypes import DType

Failure = Literal["tolerance", "non_finite", "min_cosine", "max_relative_error"]

_LEAST_RTOL, _LEAST_ATOL = 1e-5, 1e-8  # As in numpy.allclose.
_UNSEEN_FACTOR = 0.05  # A change of size from which a cosine alone is not to be trusted.
_ROOM_TO_GROW = 10  # Rounding errors add up from one layer to the next.


class Limits(NamedTuple):
    """As the user gave them."""

    rtol: float | None = None
    atol: float | None = None
    min_cosine: float | None = None
    max_relative_error: float | None = None


def read_limit(name: str, value: object) -> float | None:
    if value is None:
        return None
    low, high = (-1, 1) if name == "min_cosine" else (0, math.inf)
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if isinstance(value, numbers.Real) and is_number:
        number = float(value)
        if math.isfinite(number) and low <= number <= high:
            return number
    span = "from -1 to 1, such as 0.99" if name == "min_cosine" else "from 0 up"
    raise invalid_parameter(name, f"{name} is {quote(value)}; it must be a number {span}.")


def one_step(dtype: DType, scale: float | None = None) -> Tolerance:
    """Between neighbouring values: for a float, among normal ones and among subnormal ones."""
    if dtype.component.kind == "float":
        format = dtype.component.floating
        least = 2.0 ** (1 - format.bias - format.mantissa_bits) * abs(scale or 1)
        return Tolerance(max(_LEAST_RTOL, 2.0**-format.mantissa_bits), max(_LEAST_ATOL, least))
    # Integers with no scale are exact, and one step of an e8m0 would be a factor of two.
    if scale is None or dtype.kind == "exponent":
        return Tolerance(0.0, 0.0)
    return Tolerance(_LEAST_RTOL, max(_LEAST_ATOL, abs(scale)))


class Standard(NamedTuple):
    limits: Limits
    tolerance: Tolerance

    @classmethod
    def of(cls, limits: Limits, *steps: Tolerance) -> "Standard":
        """What the user left out is the coarsest of the steps."""
        rtol = max(step.rtol for step in steps) if limits.rtol is None else limits.rtol
        atol = max(step.atol for step in steps) if limits.atol is None else limits.atol
        return cls(limits, Tolerance(rtol, atol))

    @property
    def elementwise(self) -> bool:
        """A limit on the whole tensor replaces the default tolerance, but not a given one."""
        limits = self.limits
        on_the_whole = limits.min_cosine is not None or limits.max_relative_error is not None
        return not on_the_whole or limits.rtol is not None or limits.atol is not None

    def failures(self, found: Measures) -> list[Failure]:
        failures: list[Failure] = []
        if self.elementwise and found.mismatches:
            failures.append("tolerance")
        elif found.non_finite_mismatches:
            failures.append("non_finite")
        least, most = self.limits.min_cosine, self.limits.max_relative_error
        cosine = found.cosine_similarity
        # A tensor of zeros has no cosine, and passes only beside another.
        if least is not None and found.rms_error and (cosine is None or cosine < least):
            failures.append("min_cosine")
        if most is not None and (found.relative_error or 0) > most:
            failures.append("max_relative_error")
        return failures

    def warnings(self, found: Measures) -> Iterator[TilecastWarning]:
        if self._passes_zeros(found):
            yield self._too_lax(found)
        if self.failures(found):
            return
        if not found.size:
            yield _proves_nothing("Both tensors are empty")
        elif not found.finite:
            yield _proves_nothing("Both tensors hold only NaN or infinities")
        elif not (found.actual_rms or found.golden_rms):
            yield _proves_nothing("Both tensors are all zeros")
        elif found.nans[1]:
            yield TilecastWarning(
                "nan_on_both_sides",
                f"Both tensors have NaN in {found.nans[1]} of {found.size} places, which count as "
                "equal.",
                "Check that the golden values are meant to have them.",
            )
        if self._hides_a_factor(found):
            yield TilecastWarning(
                "factor_unseen",
                f"ACTUAL is {found.actual_rms / found.golden_rms:.3g} times the size of GOLDEN, "
                "which a cosine does not see.",
                "Give max_relative_error too. If the values are quantised, give their scale.",
            )

    def _passes_zeros(self, found: Measures) -> bool:
        """Whether every test would let through an error as large as the golden values."""
        size, limits = found.golden_rms, self.limits
        rtol, atol = self.tolerance
        if not size or (self.elementwise and atol + rtol * size < size):
            return False
        return (limits.min_cosine or 0) <= 0 and (
            limits.max_relative_error is None or limits.max_relative_error >= 1
        )

    def _too_lax(self, found: Measures) -> TilecastWarning:
        rtol, atol = self.tolerance
        allowed = f"The tolerance (rtol {rtol:.3g}, atol {atol:.3g}) is"
        return TilecastWarning(
            "tolerance_too_wide",
            f"{allowed if self.elementwise else 'The limits allow errors'} above the size of "
            f"GOLDEN's own values (root mean square {found.golden_rms:.3g}), so a match says "
            "little.",
            "Give a smaller tolerance, or a max_relative_error such as 0.15. If the values are "
            "quantised, give their scale.",
        )

    def _hides_a_factor(self, found: Measures) -> bool:
        least = self.limits.min_cosine
        if self.elementwise or least is None or self.limits.max_relative_error is not None:
            return False
        allowed = max(_UNSEEN_FACTOR, math.sqrt(1 - least**2))
        return abs(found.actual_rms - found.golden_rms) > allowed * found.golden_rms > 0


def _proves_nothing(fact: str) -> TilecastWarning:
    return TilecastWarning(
        "nothing_compared",
        f"{fact}, so their match proves nothing.",
        "Check that both were filled before they were saved.",
    )


# For float32, float16, bfloat16 and 8 bits. Each error is about the one that goes with its cosine.
_USUAL_LIMITS = {0.001: 0.999999, 0.01: 0.9999, 0.05: 0.999, 0.15: 0.99}


def usual_limits(relative_error: float) -> dict[str, float] | None:
    """The tightest that rounding of this size would stay within. None if it is not so small."""
    widest = max(_USUAL_LIMITS)
    if relative_error > widest:
        return None
    most = next((each for each in _USUAL_LIMITS if each >= _ROOM_TO_GROW * relative_error), widest)
    return {"min_cosine": _USUAL_LIMITS[most], "max_relative_error": most}
