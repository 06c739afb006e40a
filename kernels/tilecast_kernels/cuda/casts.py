"""Render a cast as the CUDA function `Dst convert(Src)`."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tilecast_kernels.casts.expr import Expr
from tilecast_kernels.casts.policy import Cast
from tilecast_kernels.casts.recipes import recipe
from tilecast_kernels.dtypes import DTYPES

_INFIX = {"add": "+", "sub": "-", "mul": "*", "shl": "<<", "shr": ">>", "and": "&", "or": "|"}
_COMPARISONS = {"lt": "<", "eq": "==", "ne": "!="}
_CALLS = {"min": "least", "max": "most"}
# Targets that have an instruction, and whether it saturates. See hardware.cuh.
_HARDWARE_TARGETS = {("bfloat16", False), ("float8_e4m3fn", True), ("float8_e5m2", True)}
_FLOAT32, _FLOAT64 = DTYPES["float32"], DTYPES["float64"]


@functools.cache
def render(cast: Cast) -> str:
    body = portable = [f"return {_call(recipe(cast), 'bits')};"]
    if shortcut := _with_hardware(cast):
        body = ["#if __CUDA_ARCH__ >= 890", *shortcut, "#else", *portable, "#endif"]
    return "\n".join(
        [
            f"using Src = {_type(cast.src.raw)};",
            f"using Dst = {_type(cast.dst.raw)};",
            "DEVICE Dst convert(Src bits) {",
            *body,
            "}",
        ]
    )


def _with_hardware(cast: Cast) -> list[str] | None:
    """Done in integer code, these casts would be bound by arithmetic and not by memory."""
    src, dst = cast.src, cast.dst
    if (
        cast.is_move
        or cast.terms
        or cast.nibble
        or src.kind != "float"
        or src.bits > 32
        or dst.kind != "float"
    ):
        return None
    encodes = (dst.name, cast.saturate) in _HARDWARE_TARGETS
    if src.name == "float8_e4m3fn":
        value = "float32_from_float8_e4m3fn(bits)"
    elif encodes:
        widening = recipe(Cast(src, _FLOAT64))
        decoded = max(index for index, node in enumerate(widening) if node.type == np.float32)
        value = _call(widening[: decoded + 1], "bits")
    else:
        return None
    if encodes:
        result = f"{dst.name}_from_float32(value)"
    elif dst == _FLOAT32:
        result = "bit_cast<u32>(value)"
    else:
        rest = recipe(cast._replace(src=_FLOAT32))
        return [f"return {_call(rest, f'bit_cast<u32>({value})')};"]
    return [
        f"const f32 value = {value};",
        f"const Dst result = {result};",
        f"return value != value ? Dst({dst.floating.nan}) : result;",
    ]


def _call(nodes: Sequence[Expr], argument: str) -> str:
    """An expression for the last node's value."""
    names = {node: f"v{index}" for index, node in enumerate(nodes)}
    (bits,) = (node for node in nodes if node.op == "input")
    lines = [
        f"  const {_type(node.type)} {names[node]} = {_value(node, [names[a] for a in node.args])};"
        for node in nodes
        if node is not bits
    ]
    head, tail = f"[]({_type(bits.type)} {names[bits]}) {{", f"  return {names[nodes[-1]]};"
    return "\n".join([head, *lines, tail, f"}}({argument})"])


def _type(dtype: np.dtype[Any]) -> str:
    return "bool" if dtype.kind == "b" else f"{dtype.kind}{8 * dtype.itemsize}"


def _value(node: Expr, operands: list[str]) -> str:
    op, result = node.op, _type(node.type)
    if op == "constant":
        bits = np.array(node.value, node.type).view(f"u{node.type.itemsize}")
        return f"bit_cast<{result}>({_type(bits.dtype)}({int(bits):#x}ULL))"
    if op == "convert" and node.type.kind == node.args[0].type.kind == "f":
        return f"{node.type.name}_from_{node.args[0].type.name}({operands[0]})"
    if op == "convert":
        return f"{result}({operands[0]})"
    if op == "bitcast":
        return f"bit_cast<{result}>({operands[0]})"
    if op == "select":
        return "{} ? {} : {}".format(*operands)
    if op == "rint":
        return f"{'rintf' if result == 'f32' else 'rint'}({operands[0]})"
    if op in _CALLS:
        return f"{_CALLS[op]}({', '.join(operands)})"
    if op in _COMPARISONS:
        return f" {_COMPARISONS[op]} ".join(operands)
    if op in ("add", "sub", "mul", "shl") and node.type.kind != "f":  # Only unsigned types wrap.
        operands = [f"u{max(32, 8 * node.type.itemsize)}({operand})" for operand in operands]
    return f"{result}({f' {_INFIX[op]} '.join(operands)})"
