"""A prepared transfer, and what it takes to apply one to an array."""

import functools
import math
from typing import Any

import numpy as np

from tilecast._arrays import Arrays, Source, arrays_like, as_source, check_out
from tilecast._dispatch import BACKEND_CHOICES, Outcome, Program, choose
from tilecast._dtypes import stored_dtype
from tilecast._errors import TilecastError, invalid_parameter
from tilecast._planner.request import Request, check_choice, describing
from tilecast._planner.steps import lower
from tilecast._planner.transfer import Descriptor, resolve, unpacking
from tilecast._shapes import UNKNOWN, Shape, product, shape_mismatch, shapes_agree, show_shape
from tilecast_kernels.casts.ranges import find_misfits
from tilecast_kernels.dtypes import DType
from tilecast_kernels.nest import Runner

_CACHED_PLANS = 256


class Plan:
    """A checked transfer, made by `tilecast.plan`. Call it on an array; threads may share it."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._transfer = resolve(request)
        self._shortcut: Runner | None = None

    @property
    def src(self) -> Descriptor:
        return self._transfer.src

    @property
    def dst(self) -> Descriptor:
        return self._transfer.dst

    def __repr__(self) -> str:
        ends = (f"{end.format} {end.dtype} {show_shape(end.shape)}" for end in (self.src, self.dst))
        return f"<Plan {' to '.join(ends)}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return plan_for, (self._request,)

    def __call__(self, array: Any, *, out: Any = None, backend: str = "auto") -> Any:
        transfer = self._transfer
        # For a small tensor the general checks would cost more than the conversion.
        if (
            self._shortcut is not None
            and out is None
            and backend == "auto"
            and type(array) is np.ndarray
            and array.dtype == transfer.src_dtype.numpy
            and array.shape == transfer.src.shape
            and array.flags.c_contiguous
        ):
            result = np.empty(transfer.dst.shape, transfer.dst_dtype.numpy)
            self._shortcut(array, result)
            return result
        return execute(self, array, out, backend)[0]

    @functools.cached_property
    def _program(self) -> Program:
        return Program(lower(self._transfer))


@functools.lru_cache(maxsize=_CACHED_PLANS)
def plan_for(request: Request) -> Plan:
    return Plan(request)


def plan_for_array(request: Request, shape: Shape, dtype: np.dtype[Any]) -> Plan:
    """Plan for data that brings its own shape and dtype, as an array or a `.npy` header does."""
    with describing(request._replace(src_dtype=request.src_dtype or dtype.name)):
        src_dtype = stored_dtype(dtype, request.src_dtype)
        stated = request.src_shape
        if stated is not None and not shapes_agree(stated, shape):
            if shape != (product(stated),):
                raise _wrong_array_shape(stated, shape, src_dtype, "src_shape is")
            shape = stated
        return require_known(plan_for(request._replace(src_dtype=src_dtype.name, src_shape=shape)))


def require_known(plan: Plan) -> Plan:
    if plan.src.nbytes is None:
        with describing(plan._request):
            shapes = plan._request._asdict()
            raise invalid_parameter(
                next(
                    name for name in shapes if "shape" in name and UNKNOWN in (shapes[name] or ())
                ),
                f"The unpadded shape {show_shape(plan.src.logical_shape)} has an unknown extent.",
                "Only a plan takes -1; to convert data, give every extent.",
            )
    return plan


def _wrong_array_shape(expected: Shape, actual: Shape, dtype: DType, claim: str) -> TilecastError:
    detail = f"The data has the shape {show_shape(actual)}, but {claim} {show_shape(expected)}."
    hint = "In an array, each 4-bit value takes a whole byte." if dtype.bits == 4 else None
    return shape_mismatch(detail, expected, actual, hint)


def execute(
    plan: Plan, tensor: Any, out: Any = None, backend: str = "auto", arrays: Arrays | None = None
) -> tuple[Any, Outcome]:
    """The result, and which backend made it."""
    arrays = arrays or arrays_like(tensor)
    with describing(plan._request), arrays.current():
        array = arrays.view(tensor, "array")
        dtype = arrays.dtype_of(tensor, array)
        if plan.src.nbytes is None:
            request = plan._request._replace(src_format=plan.src.format, src_shape=plan.src.shape)
            plan = plan_for_array(request, array.shape, dtype)
        src_dtype = stored_dtype(dtype, plan.src.dtype)
        if array.shape not in (plan.src.shape, (math.prod(plan.src.shape),)):
            raise _wrong_array_shape(plan.src.shape, array.shape, src_dtype, "the plan is for")
        return _run(plan, array, out, backend, arrays)


def transform_tensor(
    request: Request, tensor: Any, out: Any = None, backend: str = "auto"
) -> tuple[Any, Outcome]:
    """Plan for the tensor's own shape and dtype, and run."""
    arrays = arrays_like(tensor)
    with describing(request), arrays.current():
        array = arrays.view(tensor, "array")
        plan = plan_for_array(request, array.shape, arrays.dtype_of(tensor, array))
        with describing(plan._request):
            return _run(plan, array, out, backend, arrays)


def _run(plan: Plan, array: Any, out: Any, backend: str, arrays: Arrays) -> tuple[Any, Outcome]:
    backend = "auto" if backend is None else backend
    check_choice("backend", backend, BACKEND_CHOICES)
    transfer, shape = plan._transfer, plan.dst.shape
    try:
        if out is None:
            out = arrays.empty(shape, transfer.dst_dtype)
            target = arrays.view(out, "out")
        else:
            target = check_out(out, array, shape, transfer.dst_dtype, arrays)
        if 0 in shape:
            return out, Outcome(choose(backend, 0, arrays.on_gpu))
        source = as_source(array, plan.src.shape, arrays)
        if transfer.checks_range:
            _check_range(plan, source, backend, arrays)
        strided = source.strides is not None
        program = _strided_program(plan, source.strides) if strided else plan._program
        outcome = program.run(source.buffer, target, backend, arrays.on_gpu)
    except MemoryError as error:
        raise TilecastError(
            "too_large",
            f"There is not enough memory for a result of the shape {show_shape(shape)}.",
            component="memory",
            hint="Convert the tensor in parts along its first axis.",
            limit=None,
        ) from error
    if (backend, outcome) == ("auto", ("numpy", None)) and not transfer.checks_range:
        plan._shortcut = plan._program.runner("numpy")
    return out, outcome


@functools.lru_cache(maxsize=_CACHED_PLANS // 4)
def _strided_program(plan: Plan, strides: Shape) -> Program:
    return Program(lower(plan._transfer, strides))


def _check_range(plan: Plan, source: Source, backend: str, arrays: Arrays) -> None:
    """Screen the buffer as it lies; only a hit, which may be padding, is traced to an element."""
    transfer = plan._transfer
    raw = transfer.cast.src.raw
    if not find_misfits(source.buffer.reshape(-1).view(raw), transfer.cast)[0]:
        return
    program = Program(lower(unpacking(transfer), source.strides))
    plain = arrays.module.empty(program.steps[-1].nest.dst_size, raw)
    program.run(source.buffer, plain, backend, arrays.on_gpu)
    halves = 2 if transfer.src_dtype.kind == "complex" else 1
    count, first = find_misfits(plain, transfer.cast, halves=halves)
    if first is None:
        return
    index = [int(i) for i in np.unravel_index(first, plan.src.logical_shape)]
    layout = transfer.src_side.layout
    axes = layout.axis_names(len(index))[-len(index) :]
    order = "" if layout.positional else f", in the order {', '.join(axes)}"
    raise TilecastError(
        "cast_overflow",
        f"{count} {'value does' if count == 1 else 'values do'} not fit in {plan.dst.dtype}; "
        f"the first is at {show_shape(tuple(index))}{order}.",
        component="cast",
        operation=f"cast {plan.src.dtype} to {plan.dst.dtype}",
        hint="Use overflow=saturate to clamp them, or a wider dst_dtype.",
        count=count,
        first_index=index,
    )
