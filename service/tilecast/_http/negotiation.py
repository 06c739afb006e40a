"""Which kind of reply a client accepts."""

import re

from tilecast._http.replies import NPY, RAW

_QUALITY = re.compile(r";\s*q=([01](?:\.[0-9]*)?)")


def reply_kind(accept: str, own: str) -> str:
    qualities = {}
    for entry in accept.lower().split(","):
        stated = _QUALITY.search(entry)
        qualities[entry.partition(";")[0].strip()] = float(stated[1]) if stated else 1

    def rank(kind: str) -> tuple[float, bool]:
        """The closest entry counts. A kind that is ruled out comes after one that is left out."""
        for pattern in (kind, "application/*", "*/*"):
            if pattern in qualities:
                return (qualities[pattern], pattern == kind) if qualities[pattern] else (-1, False)
        return 0, False

    return max((own, NPY, RAW), key=rank)  # The body's own kind wins a tie.
