"""The driver that runs blocks through a pipeline of three stages.

In one beat, the tiles of one block fill a staging buffer, the next block's source is prefetched,
and the last block's buffer is written out. The three advance in small turns, so that reading,
shuffling and writing overlap.
"""

import contextlib
import ctypes
from collections.abc import Iterator

from tilecast_kernels.llvm.direct_driver import Walker
from tilecast_kernels.llvm.records import (
    DST_STREAM,
    FIRST_PIECE,
    LAST_PIECE,
    LINE_BYTES,
    SRC_STREAM,
    Block,
    Claim,
    Kind,
    PipelineJob,
    Read,
    Write,
)
from tilecast_kernels.llvm.scalar_ir import POSITION, Function, Record, Value, Variable

# The size of a turn. A longer burst of prefetches would wait for free miss buffers.
READ_PIECE_BYTES = 256
WRITE_PIECE_BYTES = 1024
_UNROLLED_BYTES = 256  # Divides WRITE_PIECE_BYTES.


class _HeldBlock:
    """A block in one stage of the pipeline, with the address of each of its streams."""

    def __init__(self, code: Function, position: Value, kind: Value) -> None:
        self.position, self.kind_address = code.variable(position), code.variable(kind)

    @property
    def kind(self) -> Record:
        return Record(Kind, self.kind_address.value)

    @property
    def dst(self) -> Value:
        return self.position.value.stream(DST_STREAM)

    def take_over(self, other: "_HeldBlock") -> None:
        self.position.value = other.position.value
        self.kind_address.value = other.kind_address.value

    def carry_to(self, following: "_HeldBlock") -> Value:
        """The length of this block's runs if `following` continues every one, and else 0."""
        length = self.kind.carry
        alike = self.kind_address.value.equals(following.kind_address.value)
        return length.unless(~(alike & following.dst.equals(self.dst + length)), 0)


class _Stage:
    """A staging buffer, and the kind of block that it last held."""

    def __init__(self, code: Function, address: Value) -> None:
        self.address, self.kind_address = code.variable(address), code.variable(0)

    def swap(self, other: "_Stage") -> None:
        for ours, theirs in (self.address, other.address), (self.kind_address, other.kind_address):
            ours.value, theirs.value = theirs.value, ours.value


class _Claims:
    """Hands one thread its blocks, and then the idle block for ever."""

    def __init__(self, code: Function, job: Record, origin: Value, cursor: Value) -> None:
        self._code, self._job, self._origin, self._cursor = code, job, origin, cursor
        self._claim, self._blocks_taken = code.variable(0), code.variable(0)
        self._block_count = code.variable(0)

    def take_block(self, into: _HeldBlock) -> None:
        code, job = self._code, self._job
        with code.when(self._blocks_taken.value.equals(self._block_count.value)):
            number = code.take_number(self._cursor).at_most(job.claim_count)
            claim = Record(Claim, job.claims, number)
            self._claim.value, self._block_count.value = claim.address, claim.block_count
            self._blocks_taken.value = code.lift(0)
        claim = Record(Claim, self._claim.value)
        block = Record(Block, claim.blocks, self._blocks_taken.value)
        into.position.value = self._origin + claim.start + block.start
        into.kind_address.value = block.kind
        self._blocks_taken.value += 1
        code.prefetch(block.address + 2 * ctypes.sizeof(Block), to_first_cache=True)


class _Pace:
    """Spreads `count` actions evenly over `turns`."""

    def __init__(self, code: Function, count: Value, turns: Value) -> None:
        self._code, self._count, self._turns = code, count, turns
        self._credit = code.variable(0)

    @contextlib.contextmanager
    def when_due(self) -> Iterator[None]:
        self._credit.value += self._count
        with self._code.when(self._credit.value > 0):
            self._credit.value -= self._turns
            yield


class _Drain:
    """Writes a staged block to the result, piece by piece.

    Whole cache lines are streamed, and a line belongs to the piece in which it ends. That holds
    across blocks too, where one continues the runs of the other: the end of each run is then
    carried over, into the free line before that run in the next block's stage.
    """

    def __init__(self, pipeline: "_Pipeline") -> None:
        self._code = pipeline.code
        self._staged, self._next_stage = (
            pipeline.drained.address.value,
            pipeline.filled.address.value,
        )
        self._dst, self._next_dst = pipeline.before.dst, pipeline.now.dst
        self._next_write = self._code.variable(pipeline.before.kind.writes)
        self._was_carried_to = pipeline.was_carried_to.value
        self.carry = pipeline.before.carry_to(pipeline.now)
        self._next_carry = pipeline.now.carry_to(pipeline.after)

    def write_piece(self) -> None:
        code, write = self._code, Record(Write, self._next_write.value)
        self._next_write.value += ctypes.sizeof(Write)
        source, to = self._staged + write.stage_offset, self._dst + write.dst_offset
        # A first piece that was carried to is like one from the middle of a run.
        ends = write.ends.unless(self._was_carried_to, write.ends & ~FIRST_PIECE)
        with code.when(ends.equals(0)):
            self._stream_middle(to, source, write.length)
        with code.when(ends.differs(0)):
            self._stream_end(to, source, write, ends)
            self._prefetch_partial_lines(write)

    def _stream_middle(self, to: Value, source: Value, length: Value) -> None:
        back = -(to & (LINE_BYTES - 1))
        with self._code.counting(back, back + length, _UNROLLED_BYTES) as done:
            for line in range(0, _UNROLLED_BYTES, LINE_BYTES):
                self._code.stream_line(to + done + line, source + done + line)

    def _stream_end(self, to: Value, source: Value, write: Record, ends: Value) -> None:
        code, length = self._code, write.length
        back = -(to & (LINE_BYTES - 1))
        head = (back & (LINE_BYTES - 1)).at_most(length)
        done = code.variable(back.unless((ends & FIRST_PIECE).differs(0), head))
        with code.when(done.value > 0):
            code.copy(to, source, head)
        with code.loop():
            code.leave_if(done.value + LINE_BYTES > length)
            code.stream_line(to + done.value, source + done.value)
            done.value += LINE_BYTES
        tail = length - done.value
        with code.when((ends & LAST_PIECE).differs(0) & (tail > 0)):
            with code.when(self.carry.equals(0)):
                code.copy(to + done.value, source + done.value, tail)
            with code.when(self.carry.differs(0)):
                last_line = length - LINE_BYTES
                free_line = self._next_stage + write.stage_offset + last_line - self.carry
                code.copy(free_line, source + last_line, LINE_BYTES)

    def _prefetch_partial_lines(self, write: Record) -> None:
        """They take ordinary stores, which would stall on a miss. Neighbouring blocks are mostly
        alike, so this piece tells where those of the next block are."""
        start = self._next_dst + write.dst_offset
        for end, address, carry in (
            (FIRST_PIECE, start, self.carry),
            (LAST_PIECE, start + write.length, self._next_carry),
        ):
            with self._code.when(carry.equals(0)):
                is_partial = (write.ends & end).differs(0) & (address & (LINE_BYTES - 1)).differs(0)
                self._code.prefetch(write.address.unless(is_partial, address))


class _Pipeline:
    def __init__(self) -> None:
        self.code = code = Function(4)
        job_address, origin_address, cursor, stages = code.arguments
        self.job = job = Record(PipelineJob, job_address)
        origin = Variable(origin_address.pointer(), POSITION).value
        self._claims = _Claims(code, job, origin, cursor)
        self.before, self.now, self.after = (_HeldBlock(code, origin, job.idle) for _ in range(3))
        self.filled = _Stage(code, stages + LINE_BYTES)
        self.drained = _Stage(code, stages + LINE_BYTES + job.stage_nbytes)
        self.was_carried_to = code.variable(False)

    def source(self) -> str:
        code = self.code
        self._claims.take_block(self.now)
        with code.loop():
            self._claims.take_block(self.after)
            self._clear_padding()
            self._beat()
            code.leave_if(self.now.kind_address.value.equals(self.job.idle))
            self.before.take_over(self.now)
            self.now.take_over(self.after)
            self.filled.swap(self.drained)
        code.do("fence seq_cst")  # Streaming stores are weakly ordered.
        return code.source()

    def _clear_padding(self) -> None:
        """Tiles write nothing but zeros there, so it lasts while a stage holds one kind."""
        kind, stage = self.now.kind, self.filled
        with self.code.when(
            kind.has_padding.differs(0) & kind.address.differs(stage.kind_address.value)
        ):
            self.code.clear(stage.address.value - LINE_BYTES, self.job.stage_nbytes)
        stage.kind_address.value = kind.address

    def _beat(self) -> None:
        code, drain = self.code, _Drain(self)
        staged = self.now.position.value.with_stream(DST_STREAM, self.filled.address.value)
        next_src = self.after.position.value.stream(SRC_STREAM)
        walker = Walker(code, self.now.kind.walks, staged, next_src - staged.stream(SRC_STREAM))
        next_read = code.variable(self.after.kind.reads)

        counts = self.after.kind.read_count, self.now.kind.strip_count, self.before.kind.write_count
        turns = counts[0].at_least(counts[1]).at_least(counts[2])
        reads, strips, writes = (_Pace(code, count, turns) for count in counts)
        with code.counting(0, turns):
            with reads.when_due():
                self._prefetch(next_src, Record(Read, next_read.value))
                next_read.value += ctypes.sizeof(Read)
            with strips.when_due():
                walker.run_strip()
            with writes.when_due():
                drain.write_piece()
        self.was_carried_to.value = drain.carry.differs(0)

    def _prefetch(self, src: Value, read: Record) -> None:
        code, start, length = self.code, src + read.offset, read.length
        with code.when(length.equals(READ_PIECE_BYTES)):
            for line in range(0, READ_PIECE_BYTES, LINE_BYTES):
                code.prefetch(start + line)
        with (
            code.when(length.differs(READ_PIECE_BYTES)),
            code.counting(0, length, LINE_BYTES) as at,
        ):
            code.prefetch(start + at)
        code.prefetch(start + length - 1)


def source() -> str:
    """The last argument is the thread's own memory for two stages."""
    return _Pipeline().source()
