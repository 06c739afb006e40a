"""Numbers of bytes as people write and read them."""

import re
from fractions import Fraction

_PREFIXES = "kmgtpe"
_SIZE = re.compile(
    r"(?P<number>[0-9](?:_?[0-9]){0,19}|[0-9]{0,20}\.[0-9]{1,20}) *"
    rf"(?:(?P<prefix>[{_PREFIXES}])(?P<binary>i)?)?(?P<unit>b|bit)?"
)


def parse_size(text: str) -> int:
    """`64MiB` and `64Mi` count in powers of 1,024, and `64MB` and `64M` in powers of 1,000."""
    size = _SIZE.fullmatch(text.strip().lower())
    if size is None:
        raise ValueError("not a size like 64MiB")
    power = _PREFIXES.index(size["prefix"]) + 1 if size["prefix"] else 0
    amount = Fraction(size["number"]) * (1024 if size["binary"] else 1000) ** power
    return int(amount / 8 if size["unit"] == "bit" else amount)


def show_bytes(nbytes: int) -> str:
    power = min(4, (len(str(nbytes)) - 1) // 3)
    return f"{nbytes / 1000**power:.1f} {'kMGT'[power - 1]}B" if power else f"{nbytes} B"
