"""Writes the IR of one tile function: vector loads, shuffles, the cast, and stores."""

import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tilecast_kernels.casts.expr import Expr
from tilecast_kernels.casts.policy import Cast
from tilecast_kernels.casts.recipes import recipe

_FLOATS = {2: "half", 4: "float", 8: "double"}
# The instruction for signed, unsigned and float operands.
_BINARY = {
    "add": ("add", "add", "fadd"),
    "sub": ("sub", "sub", "fsub"),
    "mul": ("mul", "mul", "fmul"),
    "and": ("and", "and", ""),
    "or": ("or", "or", ""),
    "shl": ("shl", "shl", ""),
    "shr": ("ashr", "lshr", ""),
    "lt": ("icmp slt", "icmp ult", "fcmp olt"),
    "eq": ("icmp eq", "icmp eq", "fcmp oeq"),
    "ne": ("icmp ne", "icmp ne", "fcmp une"),
}


class Vector(NamedTuple):
    name: str
    length: int
    element: str

    @property
    def type(self) -> str:
        return f"<{self.length} x {self.element}>"

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


def _element(dtype: np.dtype[Any]) -> str:
    if dtype.kind == "f":
        return _FLOATS[dtype.itemsize]
    return "i1" if dtype.kind == "b" else f"i{8 * dtype.itemsize}"


class TileWriter:
    """The function runs its body `count` times, stepping through the source and the stage.

    `offsets` is a table of byte offsets, by which a body finds its rows and columns.
    """

    def __init__(self, cast: Cast) -> None:
        self._cast = cast
        self._declarations: set[str] = set()
        self._entry: list[str] = []
        self._body: list[str] = []
        self._rows: dict[tuple[str, int], str] = {}

    def _emit(self, instruction: str) -> str:
        name = f"%v{len(self._body)}"
        self._body.append(f"{name} = {instruction}")
        return name

    def _address(self, base: str, entry: int | None, nbytes: int) -> str:
        if entry is not None:
            if (base, entry) not in self._rows:
                self._entry += [
                    f"%at{entry} = getelementptr i64, ptr %offsets, i64 {entry}",
                    f"%offset{entry} = load i64, ptr %at{entry}",
                ]
                row = self._emit(f"getelementptr i8, ptr {base}, i64 %offset{entry}")
                self._rows[base, entry] = row
            base = self._rows[base, entry]
        return self._emit(f"getelementptr i8, ptr {base}, i64 {nbytes}") if nbytes else base

    def load(self, entry: int | None, start: int, length: int) -> Vector:
        """Exactly `length` source elements, from `start` elements past an entry of `offsets`."""
        whole = 1 << length.bit_length() - 1
        if whole != length:  # Two overlapping loads beat the ladder of sizes that LLVM would use.
            ends = self.load(entry, start, whole), self.load(entry, start + length - whole, whole)
            return self.shuffle([*range(whole), *range(3 * whole - length, 2 * whole)], *ends)
        size = self._cast.src.itemsize
        vector = Vector("", length, f"i{8 * size}")
        address = self._address("%src", entry, start * size)
        return vector._replace(name=self._emit(f"load {vector.type}, ptr {address}, align 1"))

    def store(self, vector: Vector, entry: int | None, start: int = 0) -> None:
        whole = 1 << vector.length.bit_length() - 1
        if whole != vector.length:
            tail = 1 << (vector.length - whole - 1).bit_length()
            for skip, length in ((0, whole), (vector.length - tail, tail)):
                self.store(self.slice(vector, skip, length), entry, start + skip)
            return
        address = self._address("%stage", entry, start * self._cast.dst.itemsize)
        self._body.append(f"store {vector}, ptr {address}, align 1")

    def shuffle(self, picks: Sequence[int | None], a: Vector, b: Vector | None = None) -> Vector:
        """A pick of None is left undefined."""
        if list(picks) == list(range(a.length)):
            return a
        mask = ", ".join(f"i32 {'poison' if pick is None else pick}" for pick in picks)
        second = b or a._replace(name="poison")
        name = self._emit(f"shufflevector {a}, {second}, <{len(picks)} x i32> <{mask}>")
        return Vector(name, len(picks), a.element)

    def slice(self, vector: Vector, start: int, length: int) -> Vector:
        """Elements past the end are undefined."""
        picks = range(start, start + length)
        return self.shuffle([pick if pick < vector.length else None for pick in picks], vector)

    def join(self, parts: Sequence[Vector]) -> Vector:
        """Of a power of two of equally long parts."""
        if len(parts) == 1:
            return parts[0]
        half = len(parts) // 2
        low, high = self.join(parts[:half]), self.join(parts[half:])
        return self.shuffle(range(2 * low.length), low, high)

    def zeros(self, length: int, itemsize: int) -> Vector:
        return Vector("zeroinitializer", length, f"i{8 * itemsize}")

    def cast(self, bits: Vector) -> Vector:
        values: dict[Expr, Vector] = {}
        for node in recipe(self._cast):
            result = Vector(bits.name, bits.length, _element(node.type))
            if node.op != "input":
                name = self._node(node, result, values)
                result = result._replace(name=name)
            values[node] = result
        return result

    def _node(self, node: Expr, result: Vector, values: dict[Expr, Vector]) -> str:
        args = [values[argument] for argument in node.args]
        if node.op == "constant":
            # IR spells every float constant as the bits of a double.
            is_float = node.type.kind == "f"
            value = f"0x{struct.pack('>d', node.value).hex()}" if is_float else node.value
            return f"splat ({result.element} {value})"
        if node.op in ("convert", "bitcast"):
            if args[0].element == result.element:
                return args[0].name
            how = "bitcast" if node.op == "bitcast" else _conversion(node.args[0].type, node.type)
            return self._emit(f"{how} {args[0]} to {result.type}")
        if node.op == "select":
            return self._emit(f"select {args[0]}, {args[1]}, {args[2]}")
        if node.op == "rint":
            return self._intrinsic("roundeven", node, args)
        if _is_saturating_subtraction(node):
            return self._intrinsic("usub.sat", node, [values[a] for a in node.args[0].args])
        kind = {"i": 0, "u": 1, "b": 1, "f": 2}[node.args[0].type.kind]
        a, b = args
        if node.op in ("min", "max"):
            lower, upper = (a, b) if node.op == "min" else (b, a)
            keeps_a = self._emit(f"{_BINARY['lt'][kind]} {lower}, {upper.name}")
            return self._emit(f"select <{a.length} x i1> {keeps_a}, {a}, {b}")
        return self._emit(f"{_BINARY[node.op][kind]} {a}, {b.name}")

    def _intrinsic(self, name: str, node: Expr, args: list[Vector]) -> str:
        kind = "f" if node.type.kind == "f" else "i"
        function = f"{args[0].type} @llvm.{name}.v{args[0].length}{kind}{8 * node.type.itemsize}"
        self._declarations.add(f"declare {function}({', '.join(arg.type for arg in args)})")
        return self._emit(f"call {function}({', '.join(map(str, args))})")

    def source(self) -> str:
        return "\n".join(
            [
                *sorted(self._declarations),
                "define void @kernel(ptr noalias %first_src, ptr noalias %first_stage,"
                " ptr noalias %offsets, i64 %count, i64 %src_step, i64 %stage_step) nounwind {",
                "entry:",
                *self._entry,
                "br label %tile",
                "tile:",
                "%left = phi i64 [ %count, %entry ], [ %still_left, %tile ]",
                "%src = phi ptr [ %first_src, %entry ], [ %next_src, %tile ]",
                "%stage = phi ptr [ %first_stage, %entry ], [ %next_stage, %tile ]",
                *self._body,
                "%next_src = getelementptr i8, ptr %src, i64 %src_step",
                "%next_stage = getelementptr i8, ptr %stage, i64 %stage_step",
                "%still_left = sub i64 %left, 1",
                "%more = icmp ne i64 %still_left, 0",
                "br i1 %more, label %tile, label %exit",
                "exit:",
                "ret void",
                "}",
            ]
        )


def _is_saturating_subtraction(node: Expr) -> bool:
    """`max(x, k) - k`, which is one instruction."""
    if node.op != "sub" or node.type.kind != "u" or node.args[0].op != "max":
        return False
    floor, amount = node.args[0].args[1], node.args[1]
    return floor.op == amount.op == "constant" and floor.value == amount.value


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
