"""What to tell a user whose mismatch may only come from what was left unsaid."""

from tilecast._compare.measures import Measures
from tilecast._compare.parameters import spell
from tilecast._compare.standard import Limits, Standard, UsualLimits, usual_limits
from tilecast._compare.subject import Subject

_WIDESPREAD = 0.01  # Rounding puts at least this share of the values outside one step.


def advice_for(actual: Subject, golden: Subject, standard: Standard, found: Measures) -> str | None:
    """For a mismatch that has no diagnosis."""
    for subject, other in ((actual, golden), (golden, actual)):
        if subject.lacks_a_scale(other) and (found.relative_error or 0) > 1:
            scale, zero_point = subject.parameter("scale"), subject.parameter("zero_point")
            return (
                f"{subject.role} holds integers and {other.role} does not. If they are quantised, "
                f"give {subject.spell(**{scale: ...})} and {subject.spell(**{zero_point: ...})}."
            )
    has_steps = standard.tolerance.rtol > 0
    if standard.limits != Limits() or not has_steps or found.non_finite_mismatches:
        return None
    limits = usual_limits(found.relative_error or 0)
    if limits is None or not is_widespread(found.mismatches, found.size):
        return None
    return about_rounding(limits, "These errors are", as_flags=actual.source.path is not None)


def is_widespread(mismatches: int, count: int) -> bool:
    return mismatches > max(1, _WIDESPREAD * count)


def about_rounding(limits: UsualLimits, opening: str, *, as_flags: bool) -> str:
    given = {"min_cosine": limits.min_cosine, "max_relative_error": limits.max_relative_error}
    return (
        f"The default tolerance allows for one cast only. {opening} small enough to be the "
        f"rounding of work done in {limits.arithmetic}. That is a guess; if it is right, give "
        f"{spell(given, as_flags=as_flags)}."
    )
