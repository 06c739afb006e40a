"""The backend that is always there: strided views, cast in pieces that stay in cache."""

import functools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilecast_kernels import stopping
from tilecast_kernels.casts.expr import Expr
from tilecast_kernels.casts.recipes import CACHED_RECIPES, recipe
from tilecast_kernels.casts.scales import ScaleRule, finding
from tilecast_kernels.cutting import Box, data_boxes, leaves_gaps, written_boxes
from tilecast_kernels.memory import allocate
from tilecast_kernels.program import Program, Runner, Step, StepRunner, in_sequence

REMEDY = None
Array = NDArray[Any]
_PIECE = 1 << 14
_OPERATIONS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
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
    "trunc": np.trunc,
}


def unavailable_reason() -> str | None:
    return None


def details() -> dict[str, str]:
    import importlib.metadata

    return {name: importlib.metadata.version(name) for name in ("NumPy", "ml_dtypes")}


def prepare(program: Program) -> Runner:
    return in_sequence(program, prepare_step, allocate)


def prepare_step(step: Step) -> StepRunner:
    if step.rule is None:
        return _prepare_cast(step)
    find = _prepare_finding(step, step.rule)
    if step.dst is None:
        return find
    cast = _prepare_cast(step)

    def run(src: Any, dst: Any, operands: Sequence[Any]) -> None:
        find(src, dst, operands)
        cast(src, dst, operands)

    return run


class _View(NamedTuple):
    """A box of a nest in one buffer. The offset and strides count bytes."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    offset: int
    strides: tuple[int, ...]

    def of(self, buffer: Any) -> Array:
        return np.ndarray(self.shape, self.dtype, buffer, self.offset, self.strides)


def _view(box: Box, strides: Sequence[int], dtype: np.dtype[Any], start: int = 0) -> _View:
    size = dtype.itemsize
    offset = (start + box.offset(strides)) * size
    return _View(box.extents, dtype, offset, tuple(stride * size for stride in strides))


def _operand_views(step: Step, box: Box) -> list[_View]:
    return [
        _view(box, step.nest.operand_strides(index), term.dtype.raw)
        for index, term in enumerate(step.cast.terms)
    ]


def _prepare_cast(step: Step) -> StepRunner:
    nest, cast = step.nest, step.cast
    zeroed = []
    if nest.writes_zeros and leaves_gaps(nest):
        zeroed = [_view(box, nest.dst_strides, cast.dst.raw) for box in written_boxes(nest)]
    elif nest.writes_zeros:
        zeroed = [_view(Box((0,), (nest.dst_size,)), (1,), cast.dst.raw)]
    boxes = [
        (
            _view(box, nest.src_strides, cast.src.raw, nest.src_offset),
            _view(box, nest.dst_strides, cast.dst.raw),
            _operand_views(step, box),
        )
        for box in data_boxes(nest)
    ]
    nodes = None if cast.is_move else recipe(cast)

    def run(src: Any, dst: Any, operands: Sequence[Any]) -> None:
        for view in zeroed:
            view.of(dst).fill(0)
        for source, target, terms in boxes:
            if nodes is None:
                target.of(dst)[...] = source.of(src)
            else:
                values = list(map(_View.of, terms, operands))
                _cast(nodes, source.of(src), target.of(dst), values)

    return run


@np.errstate(all="ignore")
def _cast(nodes: tuple[Expr, ...], source: Array, target: Array, operands: list[Array]) -> None:
    evaluate = _evaluator(nodes)
    for piece in _pieces(source.shape):
        terms = [_distinct(operand[piece]) for operand in operands]
        target[piece] = evaluate([source[piece]], terms)[nodes[-1]]


def _distinct(array: Array) -> Array:
    """One element along each axis that only repeats it."""
    return array[(*(slice(None if stride else 1) for stride in array.strides), ...)]


def _prepare_finding(step: Step, rule: ScaleRule) -> StepRunner:
    nest, cast = step.nest, step.cast
    nodes, results = finding(rule, cast)
    evaluate, raw = _evaluator(nodes), (cast.src.single or cast.src).raw
    group_strides = nest.operand_strides(results[0][0])
    boxes = list(data_boxes(nest))
    groups = 1 + max(box.reach(group_strides)[1] for box in boxes)

    @np.errstate(all="ignore")
    def run(src: Any, _: Any, operands: Sequence[Any]) -> None:
        extremes = np.zeros((rule.extremes, groups), raw)
        for box in boxes:
            source = _view(box, nest.src_strides, cast.src.raw, nest.src_offset).of(src)
            _take_extremes(source, list(map(_view(box, group_strides, raw).of, extremes)))
        for box in boxes:
            found = [_distinct(_view(box, group_strides, raw).of(each)) for each in extremes]
            terms = list(map(_View.of, _operand_views(step, box), operands))
            values = evaluate(found, list(map(_distinct, terms)))
            for index, node in results:
                _distinct(terms[index])[...] = values[node]

    return run


def _take_extremes(source: Array, extremes: list[Array]) -> None:
    """Raise each group's `extremes`, which are laid out as `source` is, to those of its bits."""
    raw = extremes[0].dtype
    sign = raw.type(1 << (8 * raw.itemsize - 1))
    for piece in _pieces(source.shape):
        bits = np.ascontiguousarray(source[piece][..., None]).view(raw)  # A pair comes apart.
        if len(extremes) == 1:
            kinds = [bits & ~sign]
        else:
            kinds = [np.where(bits < sign, bits, raw.type(0)), np.maximum(bits, sign) - sign]
        for magnitudes, extreme in zip(kinds, extremes, strict=True):
            so_far = extreme[piece]
            within = (*(axis for axis, step in enumerate(so_far.strides) if not step), -1)
            greatest = magnitudes.max(within, keepdims=True)[..., 0]
            np.maximum(_distinct(so_far), greatest, out=_distinct(so_far))


@functools.lru_cache(maxsize=CACHED_RECIPES)
def _evaluator(nodes: tuple[Expr, ...]) -> Callable[[list[Array], list[Array]], dict[Expr, Any]]:
    constants = {node: np.array(node.value, node.type) for node in nodes if node.op == "constant"}
    leaves = [node for node in nodes if node.op in ("input", "operand")]
    operations = [(node, _operation(node)) for node in nodes if node.args]

    def evaluate(inputs: list[Array], operands: list[Array]) -> dict[Expr, Any]:
        values = dict(constants)
        for leaf in leaves:
            values[leaf] = (inputs if leaf.op == "input" else operands)[int(leaf.value)]
        for node, operation in operations:
            values[node] = operation(*[values[argument] for argument in node.args])
        return values

    return evaluate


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
            stopping.checkpoint()
            yield (*outer, slice(start, start + rows))
