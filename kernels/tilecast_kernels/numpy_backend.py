"""The backend that is always there: strided views, cast in pieces that stay in cache."""

import functools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilecast_kernels.casts.expr import Expr
from tilecast_kernels.casts.policy import Cast
from tilecast_kernels.casts.recipes import recipe
from tilecast_kernels.nest import Runner, Step, chain, data_boxes

_PIECE = 1 << 14
_OPERATIONS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "and": operator.and_,
    "or": operator.or_,
    "shl": operator.lshift,
    "shr": operator.rshift,
    "lt": operator.lt,
    "eq": operator.eq,
    "ne": operator.ne,
    "min": np.minimum,
    "max": np.maximum,
    "select": np.where,
    "rint": np.rint,
}


def unavailable_reason() -> str | None:
    return None


def prepare(steps: Sequence[Step]) -> Runner:
    return chain(steps, [_prepare_step(step) for step in steps], lambda n: np.empty(n, np.uint8))


def _prepare_step(step: Step) -> Runner:
    nest, cast = step
    src_type, dst_type = cast.src.raw, cast.dst.raw
    reads = tuple(loop.src_stride * src_type.itemsize for loop in nest.loops)
    writes = tuple(loop.dst_stride * dst_type.itemsize for loop in nest.loops)
    boxes = [(box.extents, box.offset(reads), box.offset(writes)) for box in data_boxes(nest)]
    transfer = None if cast.is_move else _caster(cast)
    writes_zeros = nest.writes_zeros

    def run(src: Any, dst: Any) -> None:
        if writes_zeros:
            np.ndarray(nest.dst_size, dst_type, dst).fill(0)
        for shape, src_offset, dst_offset in boxes:
            source = np.ndarray(shape, src_type, src, src_offset, reads)
            target = np.ndarray(shape, dst_type, dst, dst_offset, writes)
            if transfer is None:
                target[...] = source
            else:
                transfer(source, target)

    return run


@functools.cache
def _caster(cast: Cast) -> Callable[[NDArray[Any], NDArray[Any]], None]:
    nodes = recipe(cast)
    constants = {node: np.array(node.value, node.type) for node in nodes if node.op == "constant"}
    (bits,) = (node for node in nodes if node.op == "input")
    program = [(node, _operation(node)) for node in nodes if node.args]

    @np.errstate(all="ignore")
    def transfer(source: NDArray[Any], target: NDArray[Any]) -> None:
        for piece in _pieces(source.shape):
            values = {**constants, bits: source[piece]}
            for node, operation in program:
                values[node] = operation(*[values[argument] for argument in node.args])
            target[piece] = values[nodes[-1]]

    return transfer


def _operation(node: Expr) -> Callable[..., Any]:
    if node.op == "convert":
        return operator.methodcaller("astype", node.type)
    if node.op == "bitcast":
        return operator.methodcaller("view", node.type)
    return _OPERATIONS[node.op]


def _pieces(shape: tuple[int, ...]) -> Iterator[Any]:
    """Indices that cut an array into parts of about `_PIECE` elements."""
    if math.prod(shape) <= _PIECE:
        yield ...
        return
    axis = next(axis for axis in range(len(shape)) if math.prod(shape[axis + 1 :]) <= _PIECE)
    rows = _PIECE // math.prod(shape[axis + 1 :])
    for outer in np.ndindex(shape[:axis]):
        for start in range(0, shape[axis], rows):
            yield (*outer, slice(start, start + rows))
