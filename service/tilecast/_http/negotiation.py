"""Which kind of reply a client accepts."""

import re

from tilecast._http.replies import NPY, RAW

_QUALITY = re.compile(r";\s*q=([01](?:\.[0-9]*)?)")


def reply_kind(accept: str, own: str) -> str:
    quality = {own: 0.0, NPY: 0.0, RAW: 0.0}  # The body's own kind wins a tie.
    for entry in accept.lower().split(","):
        if (kind := entry.partition(";")[0].strip()) in quality:
            stated = _QUALITY.search(entry)
            quality[kind] = float(stated[1]) if stated else 1
    return max(quality, key=quality.__getitem__)
