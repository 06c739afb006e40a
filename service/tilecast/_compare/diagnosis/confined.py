"""Do the errors lie in a part of the tensor only: some channels, or the last ragged block?"""

import math

import numpy as np

from tilecast._buffers import Array
from tilecast._compare.diagnosis.evidence import LEFT_OF_A_NEAR_MATCH, Evidence, show_indexes
from tilecast._compare.measures import Tolerance, distances, measure
from tilecast._compare.result import Diagnosis
from tilecast._compare.values import Values, fits_float32, slabs, widened
from tilecast._files.reading import Scratch
from tilecast._layouts.parse import parse_format

_SLAB = 1 << 17
_GAP = 16  # In squares, between the least wrong of the bad indexes and the worst of the others.
_MOST_BAD = 0.75  # Of an axis.
_LEAST_WRONG = 0.1  # Of the values in the part. Fewer are strays, which the worst ones show.
_HUGE = 1e6  # What a NaN counts as, in units of the whole error.
_USUAL_BLOCKS = (128, 64, 32, 16, 8, 4)

# For each axis along which the part is not whole, whether each index is in it.
Part = dict[int, Array]


def diagnose(evidence: Evidence) -> Diagnosis | None:
    if not evidence.frame.shape or not 0 < evidence.error < math.inf:
        return None
    profiles = map(_bad_indexes, *_profiles(evidence))
    part = {axis: bad for axis, bad in enumerate(profiles) if bad is not None}
    if not part:
        return None
    actual, golden = _without(evidence.actual_values, part), _without(evidence.golden_values, part)
    rest = measure(actual, golden, evidence.standard.tolerance)
    share = math.prod(float(bad.mean()) for bad in part.values())
    if rest.non_finite_mismatches or not _is_filled(evidence, part, share, rest.mismatches):
        return None
    # Each was averaged over the whole tensor.
    inside, outside = evidence.error / math.sqrt(share), rest.rms_error / math.sqrt(1 - share)
    if outside > LEFT_OF_A_NEAR_MATCH * inside:
        return None
    matches = not evidence.standard.failures(rest)
    if not matches and not (rest.relative_error or 0) < LEFT_OF_A_NEAR_MATCH:
        return None
    return _describe(evidence, part, matches, rest.cosine_similarity, rest.relative_error)


def _profiles(evidence: Evidence) -> tuple[list[Array], list[Array]]:
    """For each axis, the sums of the squared errors and golden values at each of its indexes."""
    sides, shape = (evidence.actual_values, evidence.golden_values), evidence.frame.shape
    narrow = all(fits_float32(side.dtype) for side in sides)
    dtype = np.float32 if narrow else np.float64
    has_non_finite = evidence.found.finite < evidence.found.size
    errors, sizes = ([np.zeros(extent) for extent in shape] for _ in range(2))
    scratches = Scratch(), Scratch()
    for slab in slabs(shape, _SLAB):
        stop = slab.start + math.prod(slab.shape)
        a, g = (
            widened(side.band(slab.start, stop, scratch), dtype)
            for side, scratch in zip(sides, scratches, strict=True)
        )
        error = distances(a, g, Tolerance(0, 0))[0] if has_non_finite else a - g
        error, size = error / dtype(evidence.error), g / dtype(evidence.found.golden_rms or 1)
        if has_non_finite:
            error, size = np.minimum(error, _HUGE), np.nan_to_num(size, posinf=0, neginf=0)
        for totals, values in ((errors, error), (sizes, size)):
            _add_along_each_axis(totals, np.square(values, out=values), slab.corner, slab.shape)
    return errors, sizes


def _add_along_each_axis(
    totals: list[Array], values: Array, corner: tuple[int, ...], shape: tuple[int, ...]
) -> None:
    for total, first, extent in zip(totals, corner, shape, strict=True):
        rows = values.reshape(extent, -1)
        total[first : first + extent] += rows.sum(axis=1)
        values = rows if extent == 1 else rows.sum(axis=0)


def _bad_indexes(errors: Array, sizes: Array) -> Array | None:
    """Those above the last wide gap in the errors, among the ones that are worth a word."""
    if errors.size < 2:
        return None
    # Rounding grows with the values, so a large channel may have a large error and be healthy.
    scores = errors / np.maximum(sizes, sizes.mean() or 1)
    ranked = np.sort(scores)[::-1]
    most = max(1, int(_MOST_BAD * errors.size))
    counts = np.flatnonzero(ranked[:most] > _GAP * ranked[1 : most + 1]) + 1
    counts = counts[ranked[counts - 1] > ranked[0] / _GAP**3]
    return scores >= ranked[counts[-1] - 1] if counts.size else None


def _without(values: Values, part: Part) -> Values:
    """With zeros in the part."""

    def band(start: int, stop: int, scratch: Scratch) -> Array:
        places, inside = np.arange(start, stop), np.ones(stop - start, bool)
        for axis, bad in part.items():
            inside &= bad[places // math.prod(values.shape[axis + 1 :]) % bad.size]
        kept = values.band(start, stop, scratch).copy()
        kept[inside] = 0
        return kept

    return values.with_band(band)


def _is_filled(evidence: Evidence, part: Part, share: float, mismatches_outside: int) -> bool:
    """Whether the part is wrong as a whole, and not just the box round a few strays."""
    wrong = evidence.found.mismatches - mismatches_outside
    lists = [np.flatnonzero(bad) for bad in part.values()]
    scattered = max((each.size for each in lists if np.ptp(each) >= each.size), default=1)
    return wrong >= max(2 * scattered, _LEAST_WRONG * share * evidence.found.size)


def _ragged_block(bad: Array, own: tuple[int, ...]) -> int | None:
    """The block size of which these indexes are the last block, the one that is not full."""
    first, count = int(bad.argmax()), int(bad.sum())
    for block in (*own, *_USUAL_BLOCKS):
        left = bad.size % block
        # A dead channel may be right by luck.
        if left and block < bad.size and first >= bad.size - left and 2 * count > left:
            return block
    return None


def _describe(
    evidence: Evidence, part: Part, matches: bool, cosine: float | None, error: float | None
) -> Diagnosis:
    layout = parse_format(evidence.stored.format)
    rank = layout.logical_rank(len(evidence.stored.shape))
    digits = [digit for each in layout.dimensions(rank) for digit in each] if layout.blocked else []
    own = tuple(digit.modulus for digit in digits if digit.modulus)
    names, words, places, blocks = evidence.axis_names, [], {}, []
    for axis, bad in part.items():
        places[names[axis]] = np.flatnonzero(bad).tolist()
        words.append(f"{show_indexes(places[names[axis]])} of {names[axis]}")
        if block := _ragged_block(bad, own):
            words[-1] += f" (its last, ragged block of {block})"
            blocks.append(block)
    rest = "matches" if matches else f"has a relative error of {error:.2g}"
    diagnosis = Diagnosis(
        kind="confined",
        summary=f"the {'' if matches else 'large '}errors are confined to {' and '.join(words)}; "
        f"the rest {rest}",
        within_tolerance=matches,
        cosine_similarity=cosine,
        flags="",
        places=places,
    )
    if blocks:
        diagnosis["block"] = blocks[0]
    return diagnosis
