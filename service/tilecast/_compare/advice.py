"""What to tell a user whose mismatch may only come from what was left unsaid."""

from tilecast._compare.measures import Measures
from tilecast._compare.standard import Limits, Standard, usual_limits
from tilecast._compare.subject import Subject

# A few large errors are no rounding, though the error of the whole is as small.
_WIDESPREAD = 0.01  # Of the values.
_SLIGHT = 0.05  # Of their size.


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
    is_widespread = found.mismatches > _WIDESPREAD * found.size
    are_all_slight = found.max_abs_error < _SLIGHT * found.golden_rms
    if limits is None or found.mismatches < 2 or not (is_widespread or are_all_slight):
        return None
    return (
        "The default tolerance allows for one cast only, and these errors are small enough to be "
        f"rounding. That is a guess; if it is right, give {actual.spell(**limits)}."
    )
