"""The one form in which every backend receives its work: steps over named buffers."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from tilecast_kernels.casts.policy import Cast
from tilecast_kernels.casts.scales import ScaleRule
from tilecast_kernels.nest import Nest


class Slot(NamedTuple):
    """Where a step's elements start. The offset counts bytes, and keeps elements aligned."""

    buffer: str
    offset: int = 0


SRC, DST = Slot("src"), Slot("dst")


class Step(NamedTuple):
    """Cast each point of a nest, with one operand for each term of the cast.

    With a `rule`, the scale and any zero point are results too. The points that share their place
    are a group, from whose data the rule finds them before they are used. They have the same
    strides, and the source is then float16, bfloat16 or float32, or pairs of one of these.
    With no `dst`, they are the only results.
    """

    nest: Nest
    cast: Cast
    src: Slot = SRC
    dst: Slot | None = DST
    operands: tuple[Slot, ...] = ()
    rule: ScaleRule | None = None

    @property
    def src_nbytes(self) -> int:
        return self.nest.src_size * self.cast.src.itemsize

    @property
    def dst_nbytes(self) -> int:
        return self.nest.dst_size * self.cast.dst.itemsize if self.dst else 0

    @property
    def unplaced(self) -> "Step":
        """The same work wherever its buffers are, so that such steps can share a runner."""
        return self._replace(src=SRC, dst=self.dst and DST, operands=())


class Program(NamedTuple):
    """Steps run in order. The backend provides the `scratch` buffers, and the caller the rest."""

    steps: tuple[Step, ...]
    scratch: tuple[tuple[str, int], ...] = ()  # Each one's name, and its size in bytes.

    @property
    def scratch_nbytes(self) -> int:
        return sum(nbytes for _, nbytes in self.scratch)


# Arrays are C-contiguous, whatever their shape and dtype, and all on the host or on one device.
Buffers = Mapping[str, Any]
Runner = Callable[[Buffers], None]
# Takes a step's source, its destination or None, and its operands, each from its slot onward.
StepRunner = Callable[[Any, Any, Sequence[Any]], None]


def held_bytes(runner: Runner | StepRunner) -> int:
    """The memory that a prepared runner keeps between calls, where it says so in `nbytes`."""
    return getattr(runner, "nbytes", 0)


def _from_offset(array: Any, offset: int) -> Any:
    return array.reshape(-1).view("u1")[offset:]


def in_sequence(
    program: Program,
    prepare_step: Callable[[Step], StepRunner],
    allocate: Callable[[int], Any],
    advance: Callable[[Any, int], Any] = _from_offset,
) -> Runner:
    """`allocate` makes a scratch buffer, and `advance` gives a buffer from some byte onward."""
    shared = {work: prepare_step(work) for work in {step.unplaced for step in program.steps}}
    runs = [(shared[step.unplaced], step) for step in program.steps]
    first_runner, first = runs[0]

    def run_only_step(buffers: Buffers) -> None:
        """For a small tensor the loop below would cost as much as the conversion."""
        first_runner(buffers["src"], buffers["dst"], ())

    def run(given: Buffers) -> None:
        buffers = {**given, **{name: allocate(nbytes) for name, nbytes in program.scratch}}

        def at(slot: Slot) -> Any:
            buffer = buffers[slot.buffer]
            return advance(buffer, slot.offset) if slot.offset else buffer

        for runner, step in runs:
            runner(at(step.src), step.dst and at(step.dst), [at(slot) for slot in step.operands])

    chosen = run_only_step if program.steps == (first.unplaced,) and first.dst else run
    vars(chosen)["nbytes"] = sum(map(held_bytes, shared.values()))
    return chosen
