"""Find each tensor's partner, and put the pairs in order."""

import collections
import itertools
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from tilecast._compare.many.members import Member
from tilecast._compare.many.names import loosely
from tilecast._compare.sources import Source
from tilecast._files.folder import natural_key


class Pair(NamedTuple):
    name: str
    actual: Member
    golden: Member


class Pairing(NamedTuple):
    pairs: list[Pair]
    only_in_actual: list[str]
    only_in_golden: list[str]

    @property
    def names(self) -> list[str]:
        return [*(pair.name for pair in self.pairs), *self.only_in_actual, *self.only_in_golden]

    @property
    def paths(self) -> set[Path]:
        sources = (member.source for pair in self.pairs for member in (pair.actual, pair.golden))
        return {source.path for source in sources if isinstance(source, Source) and source.path}

    def keeping(self, is_kept: Callable[[str], bool]) -> "Pairing":
        return Pairing(
            [pair for pair in self.pairs if is_kept(pair.name)],
            list(filter(is_kept, self.only_in_actual)),
            list(filter(is_kept, self.only_in_golden)),
        )


def pair_up(actual: list[Member], golden: list[Member]) -> Pairing:
    """By equal names, then by ever looser aliases. A name that two tensors share pairs neither."""
    left, right = dict(enumerate(actual)), dict(enumerate(golden))
    depth = 1 + max((len(member.aliases) for member in (*actual, *golden)), default=0)
    pairs = []
    for ranks in sorted(itertools.product(range(depth + 1), repeat=2), key=sum):
        if not (left and right):
            break
        partners = _by_key(right, ranks[1])
        for key, place in _by_key(left, ranks[0]).items():
            if key in partners:
                first, second = left.pop(place), right.pop(partners[key])
                pairs.append(Pair(first.name, first, second))
    pairs.sort(key=lambda pair: (pair.actual.moment or pair.golden.moment, natural_key(pair.name)))
    return Pairing(pairs, _in_order(left), _in_order(right))


def _by_key(members: dict[int, Member], rank: int) -> dict[str, int]:
    """Rank 0 is the name itself, 1 the name spelled loosely, and the aliases follow."""
    places = collections.defaultdict(list)
    for place, member in members.items():
        if rank == 0:
            places[member.name].append(place)
        elif rank <= 1 + len(member.aliases):
            places[loosely((member.name, *member.aliases)[rank - 1])].append(place)
    return {key: found[0] for key, found in places.items() if len(found) == 1}


def _in_order(members: dict[int, Member]) -> list[str]:
    ordered = sorted(members.values(), key=lambda member: (member.moment, natural_key(member.name)))
    return [member.name for member in ordered]
