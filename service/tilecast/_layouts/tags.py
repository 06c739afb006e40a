"""Tags, read into patterns: oneDNN's (`nChw16c`), TVM's (`NCHW16c`) and OpenVINO's names."""

import math
import re
from typing import NamedTuple

from tilecast._layouts.model import GENERIC_AXES, MAX_BLOCK, NAMED_AXES
from tilecast._shapes import MAX_STORED_RANK

WEIGHT_LETTERS = str.maketrans("oi", "nc")
_TOKEN = re.compile(r"([0-9]*)(.?)", re.DOTALL)
_OPENVINO_LETTERS = str.maketrans("bfzyx", "ncdhw")
_OPENVINO_PART = re.compile(
    r"(?P<whole>[gbfoizyx]+)|(?P<split>[gbfoi])s|(?P<block>[gbfoi])s[av](?P<size>[0-9]+)"
)


class TagError(Exception):
    """`position` counts characters from 0. A tag past a limit is otherwise well formed."""

    def __init__(self, position: int, reason: str, *, past_limit: bool = False) -> None:
        super().__init__(reason)
        self.position = position
        self.reason = reason
        self.past_limit = past_limit


class _Token(NamedTuple):
    position: int
    letter: str
    axis: str
    block: int | None


def tag_pattern(tag: str) -> str:
    tokens = _tokens(tag)
    _check_axes(tokens)
    remaining = {
        token.axis: math.prod(t.block or 1 for t in tokens if t.axis == token.axis)
        for token in tokens
    }
    whole_block = dict(remaining)
    split = {token.axis for token in tokens if token.block}
    digits = []
    for position, _, axis, block in tokens:
        if whole_block[axis] > MAX_BLOCK and block:
            reason = f"the blocks of one axis may hold at most {MAX_BLOCK} elements"
            raise TagError(position, reason, past_limit=True)
        if block is None:
            digits.append(f"{axis}/{whole_block[axis]}" if axis in split else axis)
            continue
        modulus, unit = remaining[axis], remaining[axis] // block
        digits.append(f"{axis}%{modulus}" + (f"/{unit}" if unit > 1 else ""))
        remaining[axis] = unit
    return " ".join(digits)


def openvino_tag(name: str) -> str | None:
    """The tag that a name of OpenVINO's spells out: `b_fs_yx_fsv4` is `nChw4c`."""
    # Some of its names for matrices do not list their blocks in stored order.
    if "y" not in name or "x" not in name:
        return None
    tag = ""
    for text in name.split("_"):
        if not (part := _OPENVINO_PART.fullmatch(text)):
            return None
        letters = (part["whole"] or part["split"] or part["block"]).translate(_OPENVINO_LETTERS)
        tag += (part["size"] or "") + (letters.upper() if part["split"] else letters)
    try:
        tag_pattern(tag)
    except TagError:
        return None
    return tag


def recased(tag: str) -> list[str]:
    """The tag that this text is but for its letter case, if there is one."""
    split = re.findall("[0-9]([a-z])", tag.lower())
    candidate = re.sub(
        "(?<![0-9])[a-z]",
        lambda letter: letter[0].upper() if letter[0] in split else letter[0],
        tag.lower(),
    )
    try:
        tag_pattern(candidate)
    except TagError:
        return []
    # In OIhw8i the capital O may have lost its block, so oIhw8i would be another layout.
    capitals = re.findall("(?<![0-9])[A-Z]", tag)
    if not tag.isupper() and any(capital not in candidate for capital in capitals):
        return []
    return [candidate]


def _tokens(tag: str) -> list[_Token]:
    generic = "a" in tag.lower()
    alphabet = GENERIC_AXES if generic else NAMED_AXES
    tokens: list[_Token] = []
    for match in _TOKEN.finditer(tag):
        size, letter = match.groups()
        if not size and not letter:
            break
        axis = letter.lower() if generic else letter.lower().translate(WEIGHT_LETTERS)
        if not letter:
            raise TagError(match.start(), f"the block size {size} needs an axis letter after it")
        if not letter.isascii() or axis not in alphabet:
            letters = "a to l" if generic else "g, n, c, d, h, w, o and i, or run from a"
            raise TagError(match.start(2), f"{letter!r} is not an axis; axes are {letters}")
        if size and letter.isupper():
            raise TagError(
                match.start(2), f"a block's letter is lower case: {size}{letter.lower()}"
            )
        if size and int(size) == 0:
            raise TagError(match.start(), "a block cannot be empty")
        if len(tokens) == MAX_STORED_RANK:
            reason = f"a tag may have at most {MAX_STORED_RANK} letters"
            raise TagError(match.start(), reason, past_limit=True)
        tokens.append(_Token(match.start(), letter, axis, int(size) if size else None))
    if not tokens:
        raise TagError(0, "it is empty")
    return tokens


def _check_axes(tokens: list[_Token]) -> None:
    outer: dict[str, _Token] = {}
    for token in tokens:
        if token.block is None and outer.setdefault(token.axis, token) is not token:
            raise TagError(token.position, f"axis {token.letter!r} appears twice")
    split = {token.axis for token in tokens if token.block}
    for token in tokens:
        if token.block and not (token.axis in outer and outer[token.axis].letter.isupper()):
            reason = f"a block of {token.letter!r} needs a capital {token.letter.upper()!r}"
            raise TagError(token.position, reason)
    # TVM writes every whole axis as a capital; oneDNN only those that are split.
    all_capitals = all(token.letter.isupper() for token in outer.values())
    for token in outer.values():
        if token.letter.isupper() and token.axis not in split and not all_capitals:
            reason = f"the capital {token.letter!r} needs a block, such as 16{token.letter.lower()}"
            raise TagError(token.position, reason)
        if "a" in outer and GENERIC_AXES.index(token.axis) >= len(outer):
            missing = next(letter for letter in GENERIC_AXES if letter not in outer)
            raise TagError(token.position, f"it has {token.letter!r} but no {missing!r}")
