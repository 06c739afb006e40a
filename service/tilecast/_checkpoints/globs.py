"""Match a name against many globs, at a cost that does not grow with their number."""

import collections
import fnmatch
import re
from collections.abc import Iterable

_WILDCARD = re.compile(r"[*?[]")


class Globs:
    """Each is filed under its rarest whole part between dots, which a match must have too."""

    def __init__(self, globs: Iterable[str]) -> None:
        self._all = dict.fromkeys(globs)
        parts = {glob: _plain_parts(glob) for glob in self._all if _WILDCARD.search(glob)}
        uses = collections.Counter(part for found in parts.values() for part in found)
        self._by_part: dict[str | None, list[str]] = collections.defaultdict(list)
        for glob, found in parts.items():
            self._by_part[min(found, key=uses.__getitem__, default=None)].append(glob)

    def matching(self, name: str) -> set[str]:
        # A name that has brackets in it is still a pattern for itself.
        found = {name} if name in self._all else set()
        for part in {None, *name.split(".")} if self._by_part else ():
            filed = self._by_part.get(part, ())
            found.update(glob for glob in filed if fnmatch.fnmatchcase(name, glob))
        return found


def _plain_parts(glob: str) -> list[str]:
    """A dot may stand between brackets, so all from the first to the last is one wildcard."""
    parts = re.sub(r"(?s)\[.*", _as_wildcard, glob).split(".")
    return [part for part in parts if not _WILDCARD.search(part)]


def _as_wildcard(rest: re.Match[str]) -> str:
    return "*" + rest[0].rpartition("]")[2]
