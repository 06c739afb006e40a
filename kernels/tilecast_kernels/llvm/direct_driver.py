"""The machine code that steps through walks, and the driver that does nothing else."""

import ctypes

from tilecast_kernels.llvm.records import MAX_LEVELS, DirectJob, Level, Strip, Walk, Word
from tilecast_kernels.llvm.scalar_ir import POSITION, Function, Record, Value, Variable

_AHEAD_BYTES = 4096


class Walker:
    """Runs the strips of a table of walks, one at a time, with the streams at `origin`."""

    def __init__(self, code: Function, walks: Value, origin: Value, ahead: Value) -> None:
        self._code, self._origin = code, origin
        self._next_walk = code.variable(walks)
        self._walk = code.variable(walks)
        self._strips_left = code.variable(0)
        self._indices = code.room_for(Word * MAX_LEVELS)
        self._strip = Record(Strip, code.room_for(Strip))
        self._position = self._strip.field("position")
        self._strip.field("ahead").value = ahead

    def skip(self, strip_count: Value) -> None:
        """Before any strip has run, and not past the last."""
        code, left = self._code, self._code.variable(strip_count)
        with code.loop():
            in_walk = Record(Walk, self._next_walk.value).strip_count
            code.leave_if(left.value < in_walk)
            left.value -= in_walk
            self._next_walk.value += ctypes.sizeof(Walk)
        walk = self._enter_next_walk()
        self._strips_left.value -= left.value
        with code.counting(0, walk.level_count) as number:
            level = Record(Level, walk.levels, number)
            self._move(number, level, (left.value % level.count * level.take).at_most(level.last))
            left.value //= level.count

    def run_strip(self) -> None:
        code = self._code
        with code.when(self._strips_left.value.equals(0)):
            self._enter_next_walk()
        walk = Record(Walk, self._walk.value)
        arguments = [walk.address, self._strip.address]
        for number in (walk.along, walk.across):
            level = Record(Level, walk.levels, number)
            arguments += [
                level.address,
                level.take.at_most(level.extent - self._index(number).value),
            ]
        code.call(walk.tile, *arguments)
        self._strips_left.value -= 1
        with code.when(self._strips_left.value > 0):
            self._advance(walk)

    def _index(self, level: Value) -> Variable:
        return Variable((self._indices + level * ctypes.sizeof(Word)).pointer())

    def _enter_next_walk(self) -> Record:
        walk = Record(Walk, self._next_walk.value)
        self._walk.value = walk.address
        self._next_walk.value += ctypes.sizeof(Walk)
        self._strips_left.value = walk.strip_count
        self._position.value = self._origin + walk.start
        with self._code.counting(0, walk.level_count) as number:
            self._index(number).value = self._code.lift(0)
        return walk

    def _advance(self, walk: Record) -> None:
        """As an odometer does: a level that is at its end starts again, and the next moves on."""
        with self._code.counting(0, walk.level_count) as number:
            level, index = Record(Level, walk.levels, number), self._index(number).value
            step = level.take.at_most(level.last - index)
            self._move(number, level, step.unless(step.equals(0), -index))
            self._code.leave_if(step > 0)

    def _move(self, number: Value, level: Record, change: Value) -> None:
        self._index(number).value += change
        self._position.value += level.stride * change.in_every_stream()


def source() -> str:
    """Each thread claims the next few strips until none is left. Tiles write the result itself."""
    code = Function(3)
    job_address, origin_address, cursor = code.arguments
    job = Record(DirectJob, job_address)
    origin = Variable(origin_address.pointer(), POSITION).value
    with code.loop():
        first = code.take_number(cursor) * job.strips_per_claim
        end = (first + job.strips_per_claim).at_most(job.strip_count)
        code.leave_if(~(first < end))
        walker = Walker(code, job.walks, origin, code.lift(_AHEAD_BYTES))
        walker.skip(first)
        with code.counting(first, end):
            walker.run_strip()
    return code.source()
