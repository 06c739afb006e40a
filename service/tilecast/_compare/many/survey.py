"""Compare every pair, and find where things go wrong."""

import collections
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from tilecast._compare import result
from tilecast._compare.many.manifest import Manifest
from tilecast._compare.many.pairing import Pair, Pairing
from tilecast._compare.pair import compare_pair
from tilecast._compare.result import Comparison
from tilecast._compare.sources import Source
from tilecast._errors import TilecastError, quote, to_problem, with_context
from tilecast._warnings import TilecastWarning

# A diagnosis costs many comparisons, and the layers after a bad one are only wrong because of it.
_MOST_DIAGNOSES, _MOST_IN_VAIN = 12, 3
_VALUES_IN_ONE_TRY = 1 << 22
_LEAST_JUMP = 2
_LEAST_ERROR = 1e-7  # About float32's rounding.


class Row(NamedTuple):
    name: str
    outcome: Comparison | TilecastError


class Jump(NamedTuple):
    name: str
    before: float  # The largest relative error of the tensors before it.
    after: float


class Survey(NamedTuple):
    rows: list[Row]
    only_in_actual: list[str]
    only_in_golden: list[str]
    ignores_missing: bool = False

    @property
    def compared(self) -> dict[str, Comparison]:
        return {name: found for name, found in self.rows if isinstance(found, Comparison)}

    @property
    def refused(self) -> dict[str, TilecastError]:
        return {name: found for name, found in self.rows if isinstance(found, TilecastError)}

    @property
    def mismatches(self) -> dict[str, Comparison]:
        return {name: found for name, found in self.compared.items() if not found.match}

    @property
    def lacks_tensors(self) -> bool:
        return bool(self.only_in_golden) and not self.ignores_missing

    @property
    def match(self) -> bool:
        return not (self.mismatches or self.refused or self.lacks_tensors)

    @property
    def first_mismatch(self) -> str | None:
        return next(iter(self.mismatches), None)

    @property
    def largest_jump(self) -> Jump | None:
        """Where the error is the most times any before it. A mismatch outranks every match."""
        ranked, before = [], None
        for name, found in self.compared.items():
            after = error_of(found)
            if before is not None and math.isfinite(before):
                factor = after / max(before, _rounding_of(found))
                if factor >= _LEAST_JUMP:
                    ranked.append((not found.match, factor, Jump(name, before, after)))
            before = max(before or 0, after)
        return max(ranked, key=lambda entry: entry[:2])[2] if ranked else None

    def warnings(self) -> Iterator[TilecastWarning]:
        """One of each kind, for the first tensor that has it."""
        by_code = collections.defaultdict(list)
        for name, found in self.compared.items():
            for warning in found.warnings:
                by_code[warning.code].append((name, warning))
        for (name, warning), *others in by_code.values():
            which = quote(name) + (f" (and {len(others)} more)" if others else "")
            yield TilecastWarning(warning.code, f"For {which}: {warning.detail}", warning.hint)


def error_of(found: Comparison) -> float:
    """A NaN that should not be there is worse than any number."""
    return math.inf if found.non_finite_mismatches else found.relative_error or 0.0


def _rounding_of(found: Comparison) -> float:
    """The relative error that rounding to the tolerance gives. To come up to it is no jump."""
    step = found.rtol + (found.atol / found.golden_rms if found.golden_rms else 0)
    return max(_LEAST_ERROR, step / math.sqrt(12))


def survey(
    pairing: Pairing, manifest: Manifest, worst: int, advance: Callable[[int], object]
) -> Survey:
    rows: list[Row] = []
    undiagnosed: dict[str, int] = {}  # The place of each such mismatch.
    made = in_vain = 0
    for pair in pairing.pairs:
        diagnoses = made < _MOST_DIAGNOSES and in_vain < _MOST_IN_VAIN
        rows.append(_row(pair, manifest, worst, diagnoses=diagnoses))
        found = rows[-1].outcome
        if isinstance(found, TilecastError):
            made += found.code in ("shape_mismatch", "size_mismatch")
        elif not (found.match or diagnoses):
            undiagnosed[pair.name] = len(rows) - 1
        elif not found.match:
            made += 1
            in_vain += 0 if found.diagnosis else 1 + found.count // _VALUES_IN_ONE_TRY
        advance(nbytes_of(pair))
    draft = Survey(rows, [], [])
    jump = draft.largest_jump
    for name in undiagnosed.keys() & {draft.first_mismatch, jump and jump.name}:
        place = undiagnosed[name]
        rows[place] = _row(pairing.pairs[place], manifest, worst, diagnoses=True)
    return Survey(rows, pairing.only_in_actual, pairing.only_in_golden)


def sources_of(pair: Pair) -> tuple[Source, Source]:
    actual, golden = pair.actual.source, pair.golden.source
    if isinstance(actual, TilecastError):
        raise actual
    if isinstance(golden, TilecastError):
        raise golden
    return actual, golden


def _row(pair: Pair, manifest: Manifest, worst: int, *, diagnoses: bool) -> Row:
    parameters = manifest.parameters_for(pair.name)
    try:
        return Row(
            pair.name, compare_pair(sources_of(pair), parameters, worst, diagnoses=diagnoses)
        )
    except TilecastError as error:
        with_context(error, "compare")
        # Its traceback and its causes would keep both tensors in memory.
        error.__cause__ = error.__context__ = None
        return Row(pair.name, error.with_traceback(None))


def nbytes_of(pair: Pair) -> int:
    sources = pair.actual.source, pair.golden.source
    return sum(source.tensor.nbytes for source in sources if isinstance(source, Source))


def document(whole: Survey) -> dict[str, Any]:
    jump = whole.largest_jump
    return {
        "match": whole.match,
        "tensors": [{"name": name, **_fields(found)} for name, found in whole.rows],
        "first_mismatch": whole.first_mismatch,
        "largest_jump": jump and jump.name,
        "not_compared": list(whole.refused),
        "only_in_actual": whole.only_in_actual,
        "only_in_golden": whole.only_in_golden,
    }


def _fields(found: Comparison | TilecastError) -> dict[str, Any]:
    if isinstance(found, TilecastError):
        return {"match": False, "error": to_problem(found)}
    return result.document(found)
