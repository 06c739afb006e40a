"""A kernel with its geometry and arguments: all that a launch needs, made without a GPU."""

import enum
import functools
from collections.abc import Iterable, Mapping, Sequence
from importlib import resources
from typing import NamedTuple

from tilecast_kernels.casts.policy import Cast
from tilecast_kernels.casts.scales import ScaleRule
from tilecast_kernels.cuda import casts
from tilecast_kernels.nest import Bound, Loop
from tilecast_kernels.program import Step

CHUNK = 16  # Bytes in the widest access.
SECTOR = 32  # Bytes in the least that memory moves.
WARP = 32
ENTRY = "transfer"
OPTIONS = ("--std=c++17",)
HEADERS = ("common.cuh", "digits.cuh", "extremes.cuh", "quick.cuh")
# Unlike the headers, these use each kernel's own types and constants.
_FILES = {
    "stream": ("stream.cu",),
    "tiles": ("tile.cuh", "tile_load.cuh", "tile_table.cuh", "tile_store.cuh", "tiles.cu"),
    "general": ("general.cu",),
}
# Stands in where a nest has no bound, since C++ has no empty arrays.
NO_BOUND = Bound(1, 1)
EXTREME_BYTES = 4


class Task(enum.Flag):
    """What a launch does for its step. Only a step with a rule has the first two."""

    MEASURE = enum.auto()  # Take the extremes of each group.
    FIND = enum.auto()  # Turn extremes into scales and zero points.
    CAST = enum.auto()


class Kernel(NamedTuple):
    family: str
    task: Task
    cast: Cast
    rule: ScaleRule | None
    threads: int
    definitions: str
    launch_shared_bytes: int = 0  # Shared memory that is too large for the kernel to declare.

    @property
    def body(self) -> str:
        tasks = {name: task in self.task for name, task in Task.__members__.items()}
        constants = define({"THREADS": self.threads, **tasks}, self.definitions)
        files = map(read, _FILES[self.family])
        return "\n".join([casts.render(self.cast, self.rule), constants, *files])

    @property
    def source(self) -> str:
        return "\n".join([*map(read, ("hardware.cuh", *HEADERS)), self.body])


class Launch(NamedTuple):
    kernel: Kernel
    blocks: int
    # The kernel's `Arguments`, whose members all have 64 bits, up to the addresses that end it.
    words: tuple[int, ...]


class Axis(NamedTuple):
    """One loop of a `Grid` in common.cuh."""

    extent: int
    src_step: int
    dst_step: int
    operand_steps: tuple[int, ...]
    advance: tuple[int, ...]


@functools.cache
def read(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text(encoding="utf-8")


def define(constants: Mapping[str, int], *more: str) -> str:
    lines = (f"[[maybe_unused]] constexpr u32 {k} = {int(v)};" for k, v in constants.items())
    return "\n".join([*lines, *more])


def scale_index(step: Step) -> int:
    """Which operand a rule finds."""
    return [term.role for term in step.cast.terms].index("dst_scale")


def operand_steps(step: Step, loop: Loop) -> tuple[int, ...]:
    """In bytes, for each of `Operands` in common.cuh. The extremes lie as the scales do."""
    terms = zip(loop.operand_strides, step.cast.terms, strict=True)
    steps = [stride * term.dtype.itemsize for stride, term in terms]
    if step.rule is None:
        return (*steps, 0)
    return (*steps, loop.operand_strides[scale_index(step)] * step.rule.extremes * EXTREME_BYTES)


def grid_words(
    axes: Sequence[Axis], src_start: int, bounds: Sequence[Bound], index_bits: int
) -> list[int]:
    """A `Grid`. Its division is exact for indices below 2**(index_bits - 1)."""
    words: list[int] = []
    for axis in axes:
        shift = (axis.extent - 1).bit_length()
        magic = (((1 << shift) - axis.extent) << index_bits) // axis.extent + 1
        words += (axis.extent, magic, shift, axis.src_step, axis.dst_step)
        words += (*axis.operand_steps, *axis.advance)
    return [*words, src_start, *(b.valid for b in bounds), *(b.written for b in bounds)]


def idle_axis(step: Step, limits: int) -> Axis:
    return Axis(1, 0, 0, (0,) * (len(step.cast.terms) + 1), (0,) * limits)


def unsigned(words: Iterable[int]) -> tuple[int, ...]:
    return tuple(word % (1 << 64) for word in words)


def all_multiples(values: Iterable[int], size: int) -> bool:
    return all(value % size == 0 for value in values)
