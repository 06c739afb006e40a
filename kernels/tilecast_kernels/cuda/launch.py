"""A kernel with its geometry and arguments: all that a launch needs, made without a GPU."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from importlib import resources
from typing import NamedTuple

from tilecast_kernels.casts.policy import Cast
from tilecast_kernels.cuda import casts
from tilecast_kernels.nest import Bound

CHUNK = 16  # Bytes in the widest access.
SECTOR = 32  # Bytes in the least that memory moves.
ENTRY = "transfer"
OPTIONS = ("--std=c++17",)
HEADERS = ("common.cuh", "digits.cuh")
# Stands in where a nest has no bound, since C++ has no empty arrays.
NO_BOUND = Bound(1, 1)


class Kernel(NamedTuple):
    family: str
    cast: Cast
    threads: int
    definitions: str

    @property
    def body(self) -> str:
        parts = casts.render(self.cast), define({"THREADS": self.threads}), self.definitions
        return "\n".join([*parts, read(f"{self.family}.cu")])

    @property
    def source(self) -> str:
        return "\n".join([*map(read, ("hardware.cuh", *HEADERS)), self.body])


class Launch(NamedTuple):
    kernel: Kernel
    blocks: int
    words: tuple[int, ...]  # The kernel's `Arguments`, whose members all have 64 bits.


class Axis(NamedTuple):
    """One loop of a `Grid` in common.cuh."""

    extent: int
    src_step: int
    dst_step: int
    advance: tuple[int, ...]


@functools.cache
def read(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text(encoding="utf-8")


def define(constants: Mapping[str, int], *more: str) -> str:
    return "\n".join([*(f"constexpr u32 {k} = {int(v)};" for k, v in constants.items()), *more])


def grid_words(
    axes: Sequence[Axis], rank: int, bounds: Sequence[Bound], index_bits: int
) -> list[int]:
    """A `Grid` of `rank` axes. Its division is exact for indices below 2**(index_bits - 1)."""
    idle = Axis(1, 0, 0, (0,) * len(bounds))
    words: list[int] = []
    for axis in (*axes, *[idle] * (rank - len(axes))):
        shift = (axis.extent - 1).bit_length()
        magic = ((1 << shift) - axis.extent << index_bits) // axis.extent + 1
        words += (axis.extent, magic, shift, axis.src_step, axis.dst_step, *axis.advance)
    return [*words, *(bound.valid for bound in bounds), *(bound.written for bound in bounds)]


def all_multiples(values: Iterable[int], size: int) -> bool:
    return all(value % size == 0 for value in values)
