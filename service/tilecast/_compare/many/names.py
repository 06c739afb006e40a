"""The names under which a file's tensor may be known to the other side."""

import re
from pathlib import PurePosixPath
from typing import NamedTuple

from tilecast._files.folder import TENSOR_SUFFIXES

_SEPARATORS = str.maketrans("./\\: ", "_____")  # Ascend's tools write each as an underscore.
_NUMBER = "[0-9]{1,20}"
_TIME = "[0-9]{10,20}"
# TYPE.OPERATOR.TASK.STREAM.TIME, to which some versions add more numbers.
_DUMP = re.compile(rf"[^.]+\.(.+?)((?:\.{_NUMBER}){{2,7}})")
# A dump's output, as a converter names it.
_CONVERTED = re.compile(
    rf"[^.]+\.([^.]+)((?:\.{_NUMBER}){{1,2}}\.{_TIME})(?:\.output\.({_NUMBER})(?:\..*)?)?"
)
# OPERATOR.OUTPUT.TIME, as Ascend's tools name a golden file.
_GOLDEN = re.compile(rf"(.+)\.({_NUMBER})\.{_TIME}")
_SHARD = re.compile(r".*-[0-9]+-of-[0-9]+\.safetensors")


class Run(NamedTuple):
    """One execution of an operator."""

    operator: str
    moment: tuple[int, ...]  # Earlier runs sort first.
    output: int = 0


def loosely(name: str) -> str:
    return name.translate(_SEPARATORS)


def without_suffix(name: str) -> str:
    """Only a suffix that we know, since `layer1.conv2` has none."""
    stem, dot, suffix = name.rpartition(".")
    return stem if (dot + suffix).lower() in TENSOR_SUFFIXES else name


def without_any_suffix(name: str) -> str:
    suffix = PurePosixPath(name).suffix
    return name if suffix[1:].isdecimal() else name.removesuffix(suffix)


def is_shard(name: str) -> bool:
    return _SHARD.fullmatch(name) is not None


def run_of_dump(stem: str) -> Run | None:
    found = _DUMP.fullmatch(stem)
    return found and Run(found[1], _moment(found[2]))


def run_of_converted_dump(stem: str) -> Run | None:
    found = _CONVERTED.fullmatch(stem)
    return found and Run(found[1], _moment(found[2]), int(found[3] or 0))


def run_of_golden(stem: str) -> Run | None:
    found = _GOLDEN.fullmatch(stem)
    return found and Run(found[1], (), int(found[2]))


def _moment(numbers: str) -> tuple[int, ...]:
    """The time's place varies, but it is by far the largest. Tasks break a tie."""
    fields = [int(field) for field in numbers.split(".")[1:]]
    return max(fields), *fields


def names_of_output(operator: str, output: int) -> list[str]:
    numbered = [f"{operator}.{output}", f"{operator}.output.{output}"]
    return numbered if output else [operator, *numbered]
