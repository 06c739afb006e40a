"""The files of a folder, in the order in which a person would list them."""

import fnmatch
import os
import re
from collections.abc import Sequence
from pathlib import Path

from tilecast._files import disk

_DIGITS = re.compile("([0-9]+)")
_TEXT_SUFFIXES = (
    ".txt", ".md", ".json", ".jsonl", ".csv", ".toml", ".yaml", ".yml", ".xml", ".html", ".log",
    ".py", ".sh",
)  # fmt: skip


def natural_key(name: str) -> tuple[list[tuple[int, str]], str]:
    """Puts `layer2` before `layer10`, whatever the letter case or the leading zeros."""
    parts = []
    for place, part in enumerate(_DIGITS.split(name.casefold())):
        # By length and then as text, since int() refuses a very long number.
        digits = part.lstrip("0")
        parts.append((len(digits), digits) if place % 2 else (0, part))
    return parts, name


def files_in(folder: Path) -> list[str]:
    """Relative names with `/`, at any depth. Hidden ones and links to folders are left out."""
    names, pending = [], [""]
    while pending:
        prefix = pending.pop()
        with disk.accessing(folder / prefix, "read"), os.scandir(folder / prefix) as entries:
            for entry in entries:
                if entry.name.startswith("."):
                    continue
                if entry.is_dir(follow_symlinks=False):
                    pending.append(f"{prefix}{entry.name}/")
                elif not entry.is_dir():
                    names.append(prefix + entry.name)
    return sorted(names, key=natural_key)


def is_text(name: str) -> bool:
    """Whether it is named as the notes, labels and settings that lie beside tensors are."""
    return name.lower().endswith(_TEXT_SUFFIXES)


def matches(name: str, globs: Sequence[str]) -> bool:
    """By its path from the folder, or by its own name."""
    own = name.rpartition("/")[2]
    return any(fnmatch.fnmatchcase(text, glob) for glob in globs for text in (name, own))
