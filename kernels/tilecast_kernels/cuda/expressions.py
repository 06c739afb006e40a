"""Write the nodes of an expression as CUDA statements."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tilecast_kernels.casts.expr import Expr

_INFIX = {"add": "+", "sub": "-", "mul": "*", "shl": "<<", "shr": ">>", "and": "&", "or": "|"}
_COMPARISONS = {"lt": "<", "eq": "==", "ne": "!="}
_CALLS = {"min": "least", "max": "most"}


def c_type(dtype: np.dtype[Any]) -> str:
    return "bool" if dtype.kind == "b" else f"{dtype.kind}{8 * dtype.itemsize}"


def statements(
    results: Sequence[Expr], known: Callable[[Expr], str | None]
) -> tuple[list[str], list[str]]:
    """The lines that compute `results`, and a name for each of those.

    `known` spells the nodes that the caller has already, which must include the inputs.
    """
    names: dict[Expr, str] = {}
    lines: list[str] = []

    def name_of(node: Expr) -> str:
        if node not in names:
            value = known(node) or _value(node, [name_of(argument) for argument in node.args])
            names[node] = f"v{len(names)}"
            lines.append(f"const {c_type(node.type)} {names[node]} = {value};")
        return names[node]

    return lines, [name_of(result) for result in results]


def _value(node: Expr, arguments: list[str]) -> str:
    op, result, is_float = node.op, c_type(node.type), node.type.kind == "f"
    if op == "constant":
        bits = np.array(node.value, node.type).view(f"u{node.type.itemsize}")
        return f"bit_cast<{result}>({c_type(bits.dtype)}({int(bits):#x}ULL))"
    if op == "convert" and is_float and node.args[0].type.kind == "f":
        return f"{node.type.name}_from_{node.args[0].type.name}({arguments[0]})"
    if op == "convert":
        return f"{result}({arguments[0]})"
    if op == "bitcast":
        return f"bit_cast<{result}>({arguments[0]})"
    if op == "select":
        return "{} ? {} : {}".format(*arguments)
    if op in ("rint", "trunc"):
        return f"{op}{'f' if result == 'f32' else ''}({arguments[0]})"
    if op == "call" or op in _CALLS:
        return f"{node.name or _CALLS[op]}({', '.join(arguments)})"
    if op in _COMPARISONS:
        return f" {_COMPARISONS[op]} ".join(arguments)
    if is_float:  # C's own operators would be flushed and fused: see hardware.cuh.
        return f"rounded_{op}({', '.join(arguments)})"
    if op in ("add", "sub", "mul", "shl"):  # Only unsigned types wrap.
        arguments = [f"u{max(32, 8 * node.type.itemsize)}({argument})" for argument in arguments]
    return f"{result}({f' {_INFIX[op]} '.join(arguments)})"
