"""The files of a folder, in the order in which a person would list them."""

import fnmatch
import os
import re
from collections.abc import Sequence
from pathlib import Path

from tilecast._files import disk

_DIGITS = re.compile("([0-9]+)")
TENSOR_SUFFIXES = (".npy", ".npz", ".bin", ".raw", ".safetensors", ".pb", ".onnx")
_TEXT_NAMES = ("readme", "license", "licence", "notice", "makefile")
# Windows hides these, though their names have no dot in front.
_HIDDEN_NAMES = ("thumbs.db", "desktop.ini")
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
    """Relative names with `/`, at any depth. Hidden ones are left out."""
    names, pending = [], [""]
    walked = [Path(os.path.realpath(folder))]
    while pending:
        prefix = pending.pop()
        with disk.accessing(folder / prefix, "read"), os.scandir(folder / prefix) as entries:
            for entry in sorted(entries, key=lambda entry: entry.name):
                if entry.name.startswith(".") or entry.name.lower() in _HIDDEN_NAMES:
                    continue
                if not entry.is_dir():
                    names.append(prefix + entry.name)
                elif not entry.is_symlink():
                    pending.append(f"{prefix}{entry.name}/")
                elif _is_new(target := Path(os.path.realpath(entry)), walked):
                    walked.append(target)
                    pending.append(f"{prefix}{entry.name}/")
    return sorted(names, key=natural_key)


def _is_new(target: Path, walked: Sequence[Path]) -> bool:
    """A link into or above what is walked anyway would give files twice, or for ever."""
    return not any(target.is_relative_to(root) or root.is_relative_to(target) for root in walked)


def is_text(name: str) -> bool:
    """Whether it is named as the notes, labels and settings that lie beside tensors are."""
    own = name.rpartition("/")[2].lower()
    return own.endswith(_TEXT_SUFFIXES) or own in _TEXT_NAMES


def matches(name: str, globs: Sequence[str]) -> bool:
    """By its path from the folder, or by its own name."""
    own = name.rpartition("/")[2]
    return any(fnmatch.fnmatchcase(text, glob) for glob in globs for text in (name, own))
