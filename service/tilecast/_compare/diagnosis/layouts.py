"""Are the values right, but in another layout, or with gaps between their rows?"""

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tilecast._arrays import CarrierArrays
from tilecast._buffers import Array
from tilecast._compare.diagnosis import scales
from tilecast._compare.diagnosis.evidence import Evidence, Verdict, sample, spread_of, verify
from tilecast._compare.diagnosis.guesses import Guess, cut_short, guess_for, guesses
from tilecast._compare.result import Diagnosis
from tilecast._compare.standard import Standard
from tilecast._compare.subject import Subject
from tilecast._compare.values import Values, as_numbers
from tilecast._dtypes import packed_nbytes
from tilecast._engine.conversion import conversion_for
from tilecast._engine.run import execute
from tilecast._files.reading import Scratch
from tilecast._layouts.catalogue import COMMON_ORDERS
from tilecast._layouts.parse import parse_format
from tilecast._planner.request import Request

_BADLY = 0.01  # The share of mismatches from which another layout is looked for.
_SAMPLES = 256
_LEAST_CORRELATION = 0.6
_FULL_CHECKS = 6


class Plain(NamedTuple):
    """The tensor whose layout is trusted."""

    subject: Subject
    values: Values
    format: str

    @property
    def order(self) -> str:
        """One that it has only borrowed is in question too."""
        return "ND" if self.subject.borrows_order else self.format


def diagnose(evidence: Evidence) -> Diagnosis | None:
    found, actual = evidence.found, evidence.actual
    if found.mismatches <= _BADLY * found.size or found.size < 2 or actual.dtype.single:
        return None
    plain = Plain(evidence.golden, evidence.golden_values, evidence.frame.format)
    search = Search(actual, plain, evidence.standard, evidence.error)
    search.must_beat(evidence.actual_values)
    if diagnosis := search.among(search.every_guess()):
        return diagnosis
    layout, order = parse_format(evidence.stored.format), parse_format(plain.format)
    read_as = guess_for(layout, order, actual.dtype, plain.values.shape)
    return read_as and search.among(cut_short(read_as))


def diagnose_misfit(follower: Subject, lead: Plain, standard: Standard) -> Diagnosis | None:
    """For shapes or sizes that disagree. Either tensor may be the one in another layout."""
    if follower.dtype.single or lead.subject.dtype.single or lead.values.size < 2:
        return None
    if follower.known.scaling is not None and follower.known.scaling.numbers is None:
        return None  # Nothing says that its many scales fit the other's shape.
    trials = [(follower, lead)]
    if follower.format == lead.subject.format == "ND" and (shape := follower.tensor.shape):
        values = follower.stored_values()
        if (
            values.size == math.prod(shape) > 1
            and follower.known.scaling is lead.subject.known.scaling
        ):
            trial = lead.subject, Plain(follower, values._replace(shape=shape), "ND")
            trials.insert(lead.subject.role != "ACTUAL", trial)  # ACTUAL is the likelier.
    with np.errstate(all="ignore"):
        searches = (Search(*trial, standard, math.inf) for trial in trials)
        return next(filter(None, (each.among(each.every_guess()) for each in searches)), None)


class Search:
    """Guesses are ranked on a sample by a correlation, which no unknown scale disturbs."""

    def __init__(self, subject: Subject, plain: Plain, standard: Standard, error: float) -> None:
        self._subject, self._plain, self._standard = subject, plain, standard
        self._error = min(error, spread_of(sample(plain.values)))
        stored = subject.stored_values()
        self._stored = stored.bits(0, stored.size, Scratch())
        whole = plain.values.whole()
        self._places = _telling_places(whole.reshape(-1))
        self._wanted = whole.reshape(-1)[self._places]
        self._least = _LEAST_CORRELATION

    def must_beat(self, values: Values) -> None:
        """A better layout leaves at most half as much unexplained as the present one."""
        sampled = values.whole().reshape(-1)[self._places]
        self._least = max(self._least, (1 + _correlation(sampled, self._wanted)) / 2)

    def every_guess(self) -> Iterator[Guess]:
        subject, plain = self._subject, self._plain
        size, shape = self._stored.size, plain.values.shape
        return guesses(size, subject.dtype, shape, plain.order, is_raw=subject.is_raw)

    def among(self, candidates: Iterable[Guess]) -> Diagnosis | None:
        nearest = None
        for guess in self._ranked(candidates)[:_FULL_CHECKS]:
            found = self._check(guess)
            if found and found["within_tolerance"]:
                return found
            nearest = nearest or found
        return nearest

    def _ranked(self, candidates: Iterable[Guess]) -> list[Guess]:
        index = np.unravel_index(self._places, self._plain.values.shape)
        scores: dict[bytes, tuple[float, Guess]] = {}
        for guess in candidates:
            places = guess.places(index)
            present = places < self._stored.size
            if (key := places.tobytes()) not in scores and present.mean() > 1 / 4:
                sampled = as_numbers(self._stored[places[present]], guess.dtype)
                score = _correlation(sampled, self._wanted[present])
                scores[key] = score, guess
        promising = [entry for entry in scores.values() if entry[0] > self._least]
        return [guess for _, guess in sorted(promising, key=lambda entry: -entry[0])]

    def _check(self, guess: Guess) -> Diagnosis | None:
        subject, plain = self._subject, self._plain
        values = Values.of(self._unpacked(self._stored, guess), guess.dtype)
        if subject.known.scaling is not None:
            values = subject.known.scaling.apply(values, plain.format)
        is_cut = self._stored.size < guess.start + guess.storage.span
        wanted = plain.values
        if is_cut:
            present = self._unpacked(np.ones_like(self._stored), guess) != 0
            values, wanted = (Values.of(side.whole()[present]) for side in (values, wanted))
        pair = (values, wanted) if subject.role == "ACTUAL" else (wanted, values)
        verdict, fit = verify(*pair, self._standard, self._error), None
        if verdict is None and subject.lacks_a_scale(plain.subject):
            scaled = scales.find_scale(subject, plain.subject, values, wanted, self._standard)
            fit, verdict = scaled or (None, None)
        if verdict is None:
            return None
        if is_cut:
            return _cut_short(guess, verdict)
        return _describe(guess, subject, plain, verdict, fit)

    def _unpacked(self, stored: Array, guess: Guess) -> Array:
        size = guess.storage.size
        buffer = stored[guess.start : guess.start + size]
        if buffer.size < size:
            buffer = np.concatenate([buffer, np.zeros(size - buffer.size, buffer.dtype)])
        shape = self._plain.values.shape
        request = Request(guess.layout.text, guess.order.text, guess.dtype.name, dst_shape=shape)
        return np.asarray(execute(conversion_for(request), buffer, arrays=CarrierArrays())[0])


def _telling_places(flat: Array) -> Array:
    """Zeros fit any layout, so most places are those of other values, where there are any."""
    places = np.random.default_rng(0).integers(flat.size, size=64 * _SAMPLES)
    telling = places[flat[places] != 0][: _SAMPLES * 3 // 4]
    return np.unique(np.concatenate([telling, places[-_SAMPLES // 4 :]]))


def _correlation(values: Array, wanted: Array) -> float:
    """Scaled down by the share of places at which only one of the two is finite."""
    x, y = (side.real.astype(np.float64) for side in (values, wanted))
    finite = np.isfinite(x) & np.isfinite(y)
    share = np.mean(np.isfinite(x) == np.isfinite(y))
    if not finite.any():
        return 0.0
    x, y = (side[finite] / np.abs(side[finite]).max() for side in (x, y))
    x, y = x - x.mean(), y - y.mean()
    return float(np.nan_to_num(share * (x @ y) / np.sqrt((x @ x) * (y @ y))))


def _describe(
    guess: Guess, subject: Subject, plain: Plain, verdict: Verdict, fit: scales.Fit | None
) -> Diagnosis:
    layout, known = guess.layout, subject.known
    condition = f"{subject.role} is {layout.text}"
    parameters: dict[str, Any] = {subject.parameter("format"): layout.text}
    if (known.shape if any(layout.gaps) else subject.shape) not in (None, guess.shape):
        parameters[subject.parameter("shape")] = guess.shape
    if known.logical_shape not in (None, guess.logical_shape):
        parameters["logical_shape"] = guess.logical_shape
    if guess.offset is not None:
        parameters[subject.parameter("offset")] = subject.tensor.start + guess.offset
        nbytes = packed_nbytes(guess.dtype, guess.storage.size)
        part = f"after its first {guess.offset}" if guess.offset else f"in only its first {nbytes}"
        condition += f" {part} bytes"
    if layout.gaps.pitch:
        condition += f" (a row stride of {layout.gaps.pitch} bytes)"
    if fit:
        condition += f" with {scales.describe(fit)}"
        parameters |= scales.parameters_for(subject, fit)
    if plain.order == "ND" and not guess.order.positional:
        condition += f" and {plain.subject.role} is {guess.order.text}"
        parameters[plain.subject.parameter("format")] = guess.order.text
    diagnosis = _diagnosis(guess, subject.role, verdict, f"these {verdict.verb} if {condition}")
    # No flag overrules a file that says how it is packed.
    recorded = subject.tensor.format or "ND"
    if recorded.partition(":")[0] in (layout.name, "ND", *COMMON_ORDERS):
        diagnosis["flags"] = subject.spell(**parameters)
    if fit:
        diagnosis["scale"], diagnosis["zero_point"] = fit
    return diagnosis


def _cut_short(guess: Guess, verdict: Verdict) -> Diagnosis:
    nbytes = guess.storage.size * guess.dtype.itemsize
    return _diagnosis(
        guess,
        "ACTUAL",
        verdict,
        f"ACTUAL is the start of a buffer with a row stride of {guess.layout.gaps.pitch} bytes, "
        f"and the rows in it {verdict.verb}; save all {nbytes} bytes, as {guess.layout.text}",
    )


def _diagnosis(guess: Guess, role: str, verdict: Verdict, summary: str) -> Diagnosis:
    pitch = guess.layout.gaps.pitch
    diagnosis = Diagnosis(
        kind="row_stride" if pitch else "layout",
        summary=summary,
        within_tolerance=verdict.within_tolerance,
        cosine_similarity=verdict.cosine_similarity,
        flags="",
        side=role.lower(),
        format=guess.layout.text,
    )
    if pitch:
        diagnosis["pitch"] = pitch
    return diagnosis
