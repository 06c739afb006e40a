"""A small typed expression language for element-wise code."""

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

# input, operand, constant: leaves. `value` numbers the first two.
# convert: as a C cast. To a float it rounds to nearest even and keeps subnormals; to an integer
#   it is given only floats that fit. A NaN may become any NaN.
# add, sub, mul: wrap on integers. On floats they and div round once, to nearest even, keep
#   subnormals, and are never fused.
# shl, shr: by a constant; shr keeps the sign of a signed type.
# lt, eq, ne: give bool; only ne is true of a NaN.    min, max: never given a NaN.
# rint, trunc: to a whole float, the nearest with ties to even, or toward zero.
# Comparisons, min, max, rint and trunc may run in flush-to-zero mode.
# call: the function `name` of the one backend that put it in its own codec.
Op = Literal[
    "input", "operand", "constant", "convert", "bitcast", "add", "sub", "mul", "div", "and", "or",
    "shl", "shr", "lt", "eq", "ne", "min", "max", "select", "rint", "trunc", "call",
]  # fmt: skip
Argument: TypeAlias = "Expr | int | float"
BOOL = np.dtype(bool)


@dataclass(frozen=True, eq=False)
class Expr:
    op: Op
    type: np.dtype[Any]
    args: tuple["Expr", ...] = ()
    value: int | float = 0
    name: str = ""

    def convert(self, target: DTypeLike) -> "Expr":
        return self._retype("convert", np.dtype(target))

    def bitcast(self, target: DTypeLike) -> "Expr":
        return self._retype("bitcast", np.dtype(target))

    def _retype(self, op: Op, target: np.dtype[Any]) -> "Expr":
        return self if target == self.type else Expr(op, target, (self,))

    def _with(self, op: Op, other: Argument) -> "Expr":
        result = BOOL if op in ("lt", "eq", "ne") else self.type
        return Expr(op, result, (self, _lift(other, self.type)))

    def __add__(self, other: Argument) -> "Expr":
        return self._with("add", other)

    def __sub__(self, other: Argument) -> "Expr":
        return self._with("sub", other)

    def __mul__(self, other: Argument) -> "Expr":
        return self._with("mul", other)

    def __truediv__(self, other: Argument) -> "Expr":
        return self._with("div", other)

    def __and__(self, other: Argument) -> "Expr":
        return self._with("and", other)

    def __or__(self, other: Argument) -> "Expr":
        return self._with("or", other)

    def __lshift__(self, count: int) -> "Expr":
        return self._with("shl", count) if count else self

    def __rshift__(self, count: int) -> "Expr":
        return self._with("shr", count) if count else self

    def __lt__(self, other: Argument) -> "Expr":
        return self._with("lt", other)

    def __gt__(self, other: Argument) -> "Expr":
        return _lift(other, self.type)._with("lt", self)

    def equals(self, other: Argument) -> "Expr":
        return self._with("eq", other)

    def differs(self, other: Argument) -> "Expr":
        return self._with("ne", other)

    def at_most(self, other: Argument) -> "Expr":
        return self._with("min", other)

    def at_least(self, other: Argument) -> "Expr":
        return self._with("max", other)

    def rint(self) -> "Expr":
        return Expr("rint", self.type, (self,))

    def trunc(self) -> "Expr":
        return Expr("trunc", self.type, (self,))

    def unless(self, condition: "Expr", replacement: Argument) -> "Expr":
        """This value, or `replacement` where `condition` holds."""
        return Expr("select", self.type, (condition, _lift(replacement, self.type), self))


def constant(value: int | float, dtype: DTypeLike) -> Expr:
    return Expr("constant", np.dtype(dtype), value=value)


def _lift(argument: Argument, dtype: np.dtype[Any]) -> Expr:
    return argument if isinstance(argument, Expr) else constant(argument, dtype)


def in_order(*results: Expr) -> tuple[Expr, ...]:
    """Every node once, each after its arguments."""
    seen: dict[Expr, None] = {}

    def visit(node: Expr) -> None:
        if node not in seen:
            for argument in node.args:
                visit(argument)
            seen[node] = None

    for result in results:
        visit(result)
    return tuple(seen)
