"""LLVM IR on vectors: shuffles, and the operations of `casts.expr`."""

import re
import struct
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tilecast_kernels.casts.expr import Expr

PADDING = -1
Picks = tuple[int | None, ...]
_NAME = re.compile(r"%\w+")
_TABLE_PART = 64  # Bytes in a register.
_FLOATS = {2: "half", 4: "float", 8: "double"}
# The instruction for signed, unsigned and float operands.
_BINARY = {
    "add": ("add", "add", "fadd"),
    "sub": ("sub", "sub", "fsub"),
    "mul": ("mul", "mul", "fmul"),
    "div": ("", "", "fdiv"),
    "and": ("and", "and", ""),
    "or": ("or", "or", ""),
    "shl": ("shl", "shl", ""),
    "shr": ("ashr", "lshr", ""),
    "lt": ("icmp slt", "icmp ult", "fcmp olt"),
    "eq": ("icmp eq", "icmp eq", "fcmp oeq"),
    "ne": ("icmp ne", "icmp ne", "fcmp une"),
}
_ROUNDINGS = {"rint": "roundeven", "trunc": "trunc"}


@dataclass(frozen=True, eq=False)
class Lookup(Expr):
    """The entry of `table` that a byte numbers. It needs AVX-512 VBMI."""

    table: bytes = b""


class Vector(NamedTuple):
    """`holds` follows each place through shuffles: the number of one of the tile's elements,
    PADDING, or None for a value that will not be stored."""

    name: str
    element: str
    holds: Picks

    @property
    def length(self) -> int:
        return len(self.holds)

    @property
    def bits(self) -> int:
        """Of each integer."""
        return int(self.element.removeprefix("i"))

    @property
    def type(self) -> str:
        return f"<{self.length} x {self.element}>"

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


class Spread(NamedTuple):
    """A long vector that repeats the values of a short one, and so is cheap to compute with."""

    values: Vector
    picks: Picks


class VectorCode:
    """Code in nested loops, where each value is computed in the outermost loop that it can be.

    `depths` says inside how many loops each name from elsewhere is defined.
    """

    def __init__(self, depths: Mapping[str, int]) -> None:
        self.declarations: set[str] = set()
        self.lines: list[list[str]] = [[] for _ in range(max(depths.values()) + 1)]  # By depth.
        self.body = self.lines[-1]
        self._depths = dict(depths)
        self._names: dict[str, str] = {}

    def emit(self, instruction: str) -> str:
        """The name of the result. The same instruction must always give the same value."""
        if instruction not in self._names:
            name = self._names[instruction] = f"%v{len(self._names)}"
            innermost = len(self.lines) - 1
            used = (self._depths.get(each, innermost) for each in _NAME.findall(instruction))
            depth = self._depths[name] = max(used, default=0)
            self.lines[depth].append(f"{name} = {instruction}")
        return self._names[instruction]

    def shuffle(self, picks: Sequence[int | None], a: Vector, b: Vector | None = None) -> Vector:
        """A pick of None is left undefined."""
        if list(picks) == list(range(a.length)):
            return a
        second = b or Vector("poison", a.element, (None,) * a.length)
        mask = ", ".join(f"i32 {'poison' if pick is None else pick}" for pick in picks)
        name = self.emit(f"shufflevector {a}, {second}, <{len(picks)} x i32> <{mask}>")
        both = a.holds + second.holds
        return Vector(name, a.element, tuple(None if at is None else both[at] for at in picks))

    def slice(self, vector: Vector, start: int, length: int) -> Vector:
        """Places past the end are undefined."""
        picks = range(start, start + length)
        return self.shuffle([pick if pick < vector.length else None for pick in picks], vector)

    def join(self, parts: Sequence[Vector]) -> Vector:
        """Of equally long parts."""
        if len(parts) == 1:
            return parts[0]
        half = (len(parts) + 1) // 2
        low, high = self.join(parts[:half]), self.join(parts[half:])
        return self.shuffle(range(low.length + high.length), low, self.slice(high, 0, low.length))

    def padded(self, picks: Sequence[int | None], vector: Vector) -> Vector:
        """A shuffle in which a pick of PADDING gives zero."""
        zeros = Vector("zeroinitializer", vector.element, (PADDING,) * vector.length)
        return self.shuffle([vector.length if at == PADDING else at for at in picks], vector, zeros)

    def intrinsic(self, name: str, *arguments: Vector) -> Vector:
        first = arguments[0]
        suffix = {"half": "f16", "float": "f32", "double": "f64"}.get(first.element, first.element)
        function = f"{first.type} @llvm.{name}.v{first.length}{suffix}"
        self.declarations.add(f"declare {function}({', '.join(each.type for each in arguments)})")
        return first._replace(name=self.emit(f"call {function}({', '.join(map(str, arguments))})"))

    def evaluate(
        self, nodes: Sequence[Expr], leaf: Callable[[Expr], Spread], length: int
    ) -> Callable[[Expr], Vector]:
        """Gives any node's value, `length` long. `leaf` gives the inputs and the operands."""
        values: dict[Expr, Spread] = {}
        for node in nodes:
            if node.op == "constant":
                values[node] = Spread(splat(node.value, node.type, 1), (0,) * length)
            elif not node.args:
                values[node] = leaf(node)
            else:
                values[node] = self._spread_operation(node, values, length)
        return lambda node: self._expand(values[node].values, values[node].picks)

    def _spread_operation(self, node: Expr, values: dict[Expr, Spread], length: int) -> Spread:
        """On the short vectors, where all the arguments repeat their values alike."""
        node = _as_one_instruction(node)
        arguments = [values[each] for each in node.args]
        patterns = {
            (each.values.length, each.picks) for each in arguments if each.values.length > 1
        }
        if len(patterns) > 1:
            picks: Picks = tuple(range(length))
            vectors = [self._expand(each.values, each.picks) for each in arguments]
        else:
            short, picks = patterns.pop() if patterns else (1, (0,) * length)
            vectors = [
                each.values if each.values.length > 1 else self._expand(each.values, (0,) * short)
                for each in arguments
            ]
        result = Vector("", _element(node.type), vectors[0].holds)
        return Spread(result._replace(name=self._operation(node, vectors, result)), picks)

    def _expand(self, values: Vector, picks: Picks) -> Vector:
        if values.name.startswith("splat"):
            return values._replace(holds=(None,) * len(picks))
        return self.shuffle(picks, values)

    def _operation(self, node: Expr, arguments: list[Vector], result: Vector) -> str:
        if isinstance(node, Lookup):
            planes = np.frombuffer(node.table, np.uint8).reshape(256, -1).T
            found = [self._look_up(arguments[0], plane.tobytes()) for plane in planes]
            whole = self._call("side_by_side", *found) if len(found) > 1 else found[0]
            return self.bitcast(whole, node.type).name
        if node.op == "call":
            return self.bitcast(self._call(node.name, *arguments), node.type).name
        if node.op in ("convert", "bitcast"):
            if arguments[0].element == result.element:
                return arguments[0].name
            how = "bitcast" if node.op == "bitcast" else _conversion(node.args[0].type, node.type)
            return self.emit(f"{how} {arguments[0]} to {result.type}")
        if node.op == "select":
            return self.emit(f"select {', '.join(map(str, arguments))}")
        if node.op in _ROUNDINGS:
            return self.intrinsic(_ROUNDINGS[node.op], *arguments).name
        kind = {"i": 0, "u": 1, "b": 1, "f": 2}[node.args[0].type.kind]
        a, b = arguments
        if node.op in ("min", "max"):
            lower, upper = (a, b) if node.op == "min" else (b, a)
            keeps_a = self.emit(f"{_BINARY['lt'][kind]} {lower}, {upper.name}")
            return self.emit(f"select <{a.length} x i1> {keeps_a}, {a}, {b}")
        return self.emit(f"{_BINARY[node.op][kind]} {a}, {b.name}")

    def _call(self, name: str, *arguments: Vector) -> Vector:
        first = arguments[0]
        if name == "as_high_half":
            return self._call("side_by_side", splat(0, np.dtype("u2"), first.length), first)
        if name == "side_by_side":
            places = range(first.length)
            return self.shuffle(
                [at + side for at in places for side in (0, first.length)], *arguments
            )
        if name in ("low_half", "high_half"):
            halves = self.bitcast(first, np.dtype(f"u{first.bits // 16}"))
            return self.shuffle(range(name == "high_half", halves.length, 2), halves)
        return self.intrinsic(name, *arguments)

    def _look_up(self, indices: Vector, table: bytes) -> Vector:
        """One instruction looks in two registers, so in half of a table of 256 bytes."""
        parts = []
        for start in range(0, indices.length, _TABLE_PART):
            index = self.slice(indices, start, _TABLE_PART)
            function = f"{index.type} @llvm.x86.avx512.vpermi2var.qi.512"
            self.declarations.add(f"declare {function}({index.type}, {index.type}, {index.type})")
            a, b, c, d = (
                f"{index.type} <{', '.join(f'i8 {byte}' for byte in table[at : at + _TABLE_PART])}>"
                for at in range(0, len(table), _TABLE_PART)
            )
            low, high = (
                self.emit(f"call {function}({x}, {index}, {y})") for x, y in ((a, b), (c, d))
            )
            is_high = self.emit(f"icmp slt {index}, zeroinitializer")
            choice = (
                f"select <{index.length} x i1> {is_high}, {index.type} {high}, {index.type} {low}"
            )
            parts.append(index._replace(name=self.emit(choice)))
        return self.slice(self.join(parts), 0, indices.length)

    def bitcast(self, vector: Vector, dtype: np.dtype[Any]) -> Vector:
        """The same bits, as more or fewer integers."""
        length = vector.length * vector.bits // (8 * dtype.itemsize)
        result = Vector("", _element(dtype), (None,) * length)
        return result._replace(name=self.emit(f"bitcast {vector} to {result.type}"))


def unspread(vector: Vector) -> Spread:
    return Spread(vector, tuple(range(vector.length)))


def splat(value: int | float, dtype: np.dtype[Any], length: int) -> Vector:
    # IR spells every float constant as the bits of a double.
    text = f"0x{struct.pack('>d', dtype.type(value)).hex()}" if dtype.kind == "f" else int(value)
    return Vector(f"splat ({_element(dtype)} {text})", _element(dtype), (None,) * length)


def _element(dtype: np.dtype[Any]) -> str:
    if dtype.kind == "f":
        return _FLOATS[dtype.itemsize]
    return "i1" if dtype.kind == "b" else f"i{8 * dtype.itemsize}"


def _as_one_instruction(node: Expr) -> Expr:
    """A call in place of `max(x, k) - k`, or of two integers widened and put side by side."""
    if node.type.kind != "u" or len(node.args) != 2:
        return node
    a, b = node.args
    if node.op == "sub" and a.op == "max":
        floor = a.args[1]
        if floor.op == b.op == "constant" and floor.value == b.value:
            return Expr("call", node.type, a.args, name="usub.sat")
    if node.op == "or" and b.op == "shl" and a.op == b.args[0].op == "convert":
        halves, shift = (a.args[0], b.args[0].args[0]), b.args[1].value
        if all(half.type.kind == "u" and 8 * half.type.itemsize == shift for half in halves):
            is_whole = 2 * shift == 8 * node.type.itemsize
            return Expr("call", node.type, halves, name="side_by_side") if is_whole else node
    return node


def _conversion(src: np.dtype[Any], dst: np.dtype[Any]) -> str:
    widens = dst.itemsize > src.itemsize or src.kind == "b"
    if src.kind == "f" and dst.kind == "f":
        return "fpext" if widens else "fptrunc"
    if src.kind == "f":
        return "fptosi" if dst.kind == "i" else "fptoui"
    if dst.kind == "f":
        return "sitofp" if src.kind == "i" else "uitofp"
    if widens:
        return "sext" if src.kind == "i" else "zext"
    return "trunc"
