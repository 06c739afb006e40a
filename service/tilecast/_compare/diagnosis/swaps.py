"""Are the values right, but with the channels, or another axis, in another order?"""

import numpy as np

from tilecast._buffers import Array
from tilecast._compare.diagnosis.evidence import Evidence, show_indexes, verify
from tilecast._compare.result import Diagnosis
from tilecast._compare.values import Values

_MOST_CHANNELS = 1 << 13
_LEAST_VALUES = 4  # In each channel. With fewer, some order fits by chance.
_SAMPLED_VALUES = 1 << 18
_LEAST_SAMPLED = 64
_ROWS_AT_A_TIME = 256
_CLOSER = 0.1  # In squares: a channel has moved if it is this much nearer to another.


def diagnose(evidence: Evidence) -> Diagnosis | None:
    names = evidence.axis_names
    actual, golden = evidence.actual_values.whole(), evidence.golden_values.whole()
    for axis in sorted(range(actual.ndim), key=lambda axis: names[axis] != "C"):
        extent = actual.shape[axis]
        if not 1 < extent <= _MOST_CHANNELS or actual.size < _LEAST_VALUES * extent:
            continue
        for order in _orders(_channels(actual, axis), _channels(golden, axis)):
            reordered = Values.of(np.take(golden, order, axis))
            error = min(evidence.error, evidence.spread)
            if verdict := verify(evidence.actual_values, reordered, evidence.standard, error):
                fault = _describe(names[axis], order)
                return Diagnosis(
                    kind="swapped",
                    summary=f"these {verdict.verb} but for the order along {names[axis]}: {fault}",
                    within_tolerance=verdict.within_tolerance,
                    cosine_similarity=verdict.cosine_similarity,
                    flags="",
                    axis=names[axis],
                    order=order,
                )
    return None


def _channels(array: Array, axis: int) -> Array:
    """A row for each index of the axis, sampled at the same places in each."""
    moved = np.moveaxis(array, axis, 0)
    count, wanted = moved[0].size, max(_LEAST_SAMPLED, _SAMPLED_VALUES // len(moved))
    places = np.random.default_rng(0).choice(count, min(count, wanted), replace=False)
    index: tuple[slice | Array, ...] = (slice(None), *np.unravel_index(places, moved.shape[1:]))
    rows = moved[index]
    return np.nan_to_num(rows.astype(np.float64), posinf=0, neginf=0)


def _orders(actual: Array, golden: Array) -> list[list[int]]:
    """For each of ACTUAL's rows, the row of GOLDEN that it may hold."""
    in_place = ((actual - golden) ** 2).sum(axis=1)
    worst = in_place.argmax()
    if not ((actual[worst] - golden) ** 2).sum(axis=1).min() < _CLOSER * in_place[worst]:
        return []
    # A reversal is tried whole, since rows that are alike would hide it.
    reversal = list(range(len(actual)))[::-1]
    reversed_error = ((actual - golden[::-1]) ** 2).sum()
    orders = [reversal] if reversed_error < _CLOSER * in_place.sum() else []
    nearest = _nearest(actual, golden)
    distance = ((actual - golden[nearest]) ** 2).sum(axis=1)
    moved = np.flatnonzero(distance < _CLOSER * in_place)
    order, free = list(range(len(actual))), set(moved.tolist())
    for row in moved[np.argsort(-in_place[moved], kind="stable")].tolist():
        source = int(nearest[row])
        if source not in free:  # Rows that are alike, as dead channels are, take what is left.
            left = sorted(free)
            source = left[((golden[left] - actual[row]) ** 2).sum(axis=1).argmin()]
        order[row] = source
        free.remove(source)
    return [*orders, order] if order not in (reversal, sorted(order)) or not orders else orders


def _nearest(actual: Array, golden: Array) -> Array:
    sizes = (golden**2).sum(axis=1)
    parts = (
        actual[first : first + _ROWS_AT_A_TIME] for first in range(0, len(actual), _ROWS_AT_A_TIME)
    )
    return np.concatenate([(sizes - 2 * part @ golden.T).argmin(axis=1) for part in parts])


def _describe(axis: str, order: list[int]) -> str:
    moved = [index for index, source in enumerate(order) if index != source]
    if order == sorted(order, reverse=True) and len(order) > 2:
        is_colour = len(order) == 3 and axis not in "NDHW"
        return "it is reversed" + ", as BGR is to RGB" * is_colour
    if len(moved) == 2:
        return f"{moved[0]} and {moved[1]} are swapped"
    sources = show_indexes([order[index] for index in moved])
    return f"ACTUAL's {show_indexes(moved)} hold GOLDEN's {sources}"
