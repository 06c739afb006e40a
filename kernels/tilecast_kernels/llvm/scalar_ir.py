"""Write a function of LLVM IR in Python's own syntax: arithmetic, variables, branches and loops.

A value is a signed 64-bit number (an address is one too), a truth value, or a whole `Position`.
"""

import contextlib
import ctypes
from collections.abc import Iterator
from typing import Any

from tilecast_kernels.llvm.records import LINE_BYTES, STREAMS, Position

WORD, FLAG, POSITION = "i64", "i1", f"<{STREAMS} x i64>"
_LINE = f"<{LINE_BYTES // 8} x i64>"
PREFETCH_DECLARATION = "declare void @llvm.prefetch.p0(ptr, i32, i32, i32)"
_DECLARATIONS = """
declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)
declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)
!0 = !{ i32 1 }
"""


def prefetch(pointer: str, to_first_cache: bool = False) -> str:
    """The instruction. Data in bulk goes only as far as the second cache."""
    return f"call void @llvm.prefetch.p0({pointer}, i32 0, i32 {3 if to_first_cache else 2}, i32 1)"


class Value:
    def __init__(self, function: "Function", name: str, type_: str) -> None:
        self.function, self.name, self.type = function, name, type_

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def _with(self, instruction: str, other: "Value | int", result: str | None = None) -> "Value":
        second = other.name if isinstance(other, Value) else other
        return self.function.emit(result or self.type, f"{instruction} {self}, {second}")

    def __add__(self, other: "Value | int") -> "Value":
        return self._with("add", other)

    def __sub__(self, other: "Value | int") -> "Value":
        return self._with("sub", other)

    def __mul__(self, other: "Value | int") -> "Value":
        return self._with("mul", other)

    def __floordiv__(self, other: "Value | int") -> "Value":
        return self._with("udiv", other)

    def __mod__(self, other: "Value | int") -> "Value":
        return self._with("urem", other)

    def __and__(self, other: "Value | int") -> "Value":
        return self._with("and", other)

    def __neg__(self) -> "Value":
        return self * -1

    def __invert__(self) -> "Value":
        return self._with("xor", -1)

    def __lt__(self, other: "Value | int") -> "Value":
        return self._with("icmp slt", other, FLAG)

    def __gt__(self, other: "Value | int") -> "Value":
        return self._with("icmp sgt", other, FLAG)

    def equals(self, other: "Value | int") -> "Value":
        return self._with("icmp eq", other, FLAG)

    def differs(self, other: "Value | int") -> "Value":
        return self._with("icmp ne", other, FLAG)

    def unless(self, condition: "Value", replacement: "Value | int") -> "Value":
        """This value, or `replacement` where `condition` holds."""
        other = self.function.lift(replacement)
        return self.function.emit(self.type, f"select {condition}, {other}, {self}")

    def at_most(self, other: "Value") -> "Value":
        return self.unless(other < self, other)

    def at_least(self, other: "Value") -> "Value":
        return self.unless(other > self, other)

    def stream(self, number: int) -> "Value":
        return self.function.emit(WORD, f"extractelement {self}, i32 {number}")

    def with_stream(self, number: int, value: "Value") -> "Value":
        return self.function.emit(POSITION, f"insertelement {self}, {value}, i32 {number}")

    def in_every_stream(self) -> "Value":
        first = Value(self.function, "poison", POSITION).with_stream(0, self)
        picks = f"<{STREAMS} x i32> zeroinitializer"
        return self.function.emit(POSITION, f"shufflevector {first}, {first}, {picks}")

    def pointer(self) -> "Value":
        return self.function.emit("ptr", f"inttoptr {self} to ptr")


class Variable:
    """A place in memory. `value` reads and writes it."""

    def __init__(self, pointer: Value, type_: str = WORD) -> None:
        self.pointer, self._type = pointer, type_

    @property
    def value(self) -> Value:
        return self.pointer.function.emit(self._type, f"load {self._type}, {self.pointer}, align 8")

    @value.setter
    def value(self, value: Value) -> None:
        self.pointer.function.do(f"store {value}, {self.pointer}, align 8")


class Record:
    """Entry `index` of a table of records. Each attribute reads the field of that name."""

    def __init__(self, layout: type[ctypes.Structure], table: Value, index: Value | None = None):
        self._layout = layout
        self.address = table if index is None else table + index * ctypes.sizeof(layout)

    def field(self, name: str) -> Variable:
        place = getattr(self._layout, name)
        is_position = place.size == ctypes.sizeof(Position)
        return Variable((self.address + place.offset).pointer(), POSITION if is_position else WORD)

    def __getattr__(self, name: str) -> Value:
        return self.field(name).value


class Function:
    """`@kernel`, which takes numbers and returns nothing."""

    def __init__(self, argument_count: int) -> None:
        self.arguments = [Value(self, f"%argument{n}", WORD) for n in range(argument_count)]
        self._stack: list[str] = []
        self._lines: list[str] = []
        self._label_count = 0
        self._loop_exits: list[str] = []

    def do(self, instruction: str) -> None:
        self._lines.append(instruction)

    def emit(self, type_: str, instruction: str) -> Value:
        value = Value(self, f"%v{len(self._lines)}", type_)
        self.do(f"{value.name} = {instruction}")
        return value

    def lift(self, value: Value | int) -> Value:
        if isinstance(value, Value):
            return value
        return Value(self, str(int(value)), FLAG if isinstance(value, bool) else WORD)

    def _reserve(self, type_: str) -> Value:
        pointer = Value(self, f"%stack{len(self._stack)}", "ptr")
        # A store that crosses a cache line cannot be forwarded to the load that follows it.
        self._stack.append(f"{pointer.name} = alloca {type_}, align {LINE_BYTES}")
        return pointer

    def variable(self, initial: Value | int) -> Variable:
        value = self.lift(initial)
        variable = Variable(self._reserve(value.type), value.type)
        variable.value = value
        return variable

    def room_for(self, layout: Any) -> Value:
        """The address of memory on the stack, of the size of a ctypes type."""
        pointer = self._reserve(f"[{ctypes.sizeof(layout)} x i8]")
        return self.emit(WORD, f"ptrtoint {pointer} to i64")

    def _new_label(self) -> str:
        self._label_count += 1
        return f"block{self._label_count}"

    def _jump(self, target: str, next_label: str) -> None:
        self.do(f"br label %{target}\n{next_label}:")

    @contextlib.contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        body, after = self._new_label(), self._new_label()
        self.do(f"br {condition}, label %{body}, label %{after}\n{body}:")
        yield
        self._jump(after, after)

    @contextlib.contextmanager
    def loop(self) -> Iterator[None]:
        """Repeats until `leave_if` ends it."""
        top, after = self._new_label(), self._new_label()
        self._jump(top, top)
        self._loop_exits.append(after)
        yield
        self._jump(top, self._loop_exits.pop())

    def leave_if(self, condition: Value) -> None:
        onward = self._new_label()
        self.do(f"br {condition}, label %{self._loop_exits[-1]}, label %{onward}\n{onward}:")

    @contextlib.contextmanager
    def counting(self, start: Value | int, stop: Value, step: int = 1) -> Iterator[Value]:
        """As `for index in range(start, stop, step)`."""
        counter = self.variable(start)
        with self.loop():
            index = counter.value
            self.leave_if(~(index < stop))
            yield index
            counter.value = index + step

    def call(self, address: Value, *arguments: Value) -> None:
        self.do(f"call void {address.pointer().name}({', '.join(map(str, arguments))})")

    def take_number(self, counter: Value) -> Value:
        """The number at an address that all threads share, which then counts up by one."""
        return self.emit(WORD, f"atomicrmw add {counter.pointer()}, i64 1 monotonic")

    def prefetch(self, address: Value, to_first_cache: bool = False) -> None:
        self.do(prefetch(str(address.pointer()), to_first_cache))

    def copy(self, to: Value, source: Value, nbytes: Value | int) -> None:
        arguments = f"{to.pointer()}, {source.pointer()}, {self.lift(nbytes)}"
        self.do(f"call void @llvm.memcpy.p0.p0.i64({arguments}, i1 false)")

    def clear(self, address: Value, nbytes: Value) -> None:
        self.do(f"call void @llvm.memset.p0.i64({address.pointer()}, i8 0, {nbytes}, i1 false)")

    def stream_line(self, to: Value, source: Value) -> None:
        """Write a whole cache line straight to memory, without reading what it held."""
        line = self.emit(_LINE, f"load {_LINE}, {source.pointer()}, align 1")
        self.do(f"store {line}, {to.pointer()}, align {LINE_BYTES}, !nontemporal !0")

    def source(self) -> str:
        head = f"define void @kernel({', '.join(map(str, self.arguments))}) nounwind {{"
        body = [*self._stack, *self._lines, "ret void"]
        return "\n".join([PREFETCH_DECLARATION, _DECLARATIONS, head, *body, "}"])
