"""Which name a mistyped one was meant to be, where that cannot change what it means.

Resemblance is no guide: nf4 is not int4, and NHWC8 is not NHWC. Every axis letter, number and
suffix of a name has a meaning. Only its separators and its English words can safely be put right.
"""

import re
from collections.abc import Iterable

_SEPARATORS = re.compile(r"[\s_.-]")
_SAME_GLYPHS = str.maketrans("oli", "011")


def meant(text: str, names: Iterable[str], words: Iterable[str]) -> list[str]:
    """The one name that `text` is but for a slip in one of `words`, or no name at all."""
    typed = _fold(text)
    by_folded = {_fold(name): name for name in names}
    if typed in by_folded:
        return [by_folded[typed]]
    near: dict[str, bool] = {}
    for word in map(_fold, words):
        for folded, name in by_folded.items():
            before, found, after = folded.partition(word)
            if found and typed.startswith(before) and typed.endswith(after):
                mistyped = typed[len(before) : len(typed) - len(after)]
                if _one_edit_apart(mistyped, word):
                    near[name] = near.get(name, False) or _is_slip(mistyped, word)
    # With a second name as near, as bloat16 has, there is no telling.
    return [name for name, is_slip in near.items() if is_slip and len(near) == 1]


def _fold(text: str) -> str:
    return _SEPARATORS.sub("", text.lower()).translate(_SAME_GLYPHS)


def _one_edit_apart(typed: str, word: str) -> bool:
    for place in range(len(word) + 1):
        head, tail = word[:place], word[place:]
        dropped, swapped = tail[1:], tail[:2][::-1] + tail[2:]
        if typed in (head + dropped, head + swapped):
            return True
        if typed.startswith(head) and typed[place + 1 :] in (tail, dropped):
            return True
    return False


def _is_slip(typed: str, word: str) -> bool:
    """A new first letter or an added one makes another word, as in tfloat32 and floatb16."""
    doubled = {word[: place + 1] + word[place:] for place in range(len(word))}
    return typed[:1] == word[0] and (len(typed) <= len(word) or typed in doubled)
