"""A checked transfer with the steps that carry it out, and the cache of them."""

import functools
from typing import Any

import numpy as np

from tilecast._dispatch import Executable
from tilecast._dtypes import stored_dtype
from tilecast._errors import TilecastError, invalid_parameter
from tilecast._planner.request import Request, describing
from tilecast._planner.steps import lower
from tilecast._planner.transfer import resolve
from tilecast._planner.warnings import warnings_for
from tilecast._shapes import UNKNOWN, Shape, product, shape_mismatch, shapes_agree, show_shape
from tilecast_kernels.dtypes import DType
from tilecast_kernels.lazy import cached_property
from tilecast_kernels.program import Program

_CACHED_CONVERSIONS = 256


def executable_for(program: Program) -> Executable:
    return Executable(program, program.steps[0].src_nbytes + program.steps[-1].dst_nbytes)


class Conversion:
    """It holds no data, so calls and threads share it."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.transfer = resolve(request)
        self.src = self.transfer.src
        self.dst = self.transfer.dst
        self.warnings = warnings_for(self.transfer)

    def __reduce__(self) -> tuple[Any, ...]:
        return conversion_for, (self.request,)

    @cached_property
    def executable(self) -> Executable:
        """For dense arrays, and a tensor that is not empty."""
        return executable_for(lower(self.transfer))

    @cached_property
    def scratch_nbytes(self) -> int:
        """The memory that a run may take, besides the source and the result."""
        if 0 in self.dst.shape:
            return 0
        steps = self.executable.program.steps
        between = sum(step.dst_nbytes for step in steps[:-1])
        return between + (steps[0].src_nbytes if self.transfer.checks_range else 0)


@functools.lru_cache(maxsize=_CACHED_CONVERSIONS)
def conversion_for(request: Request) -> Conversion:
    return Conversion(request)


@functools.lru_cache(maxsize=_CACHED_CONVERSIONS // 4)
def strided_executable(conversion: Conversion, strides: Shape) -> Executable:
    return executable_for(lower(conversion.transfer, strides))


def conversion_for_array(request: Request, shape: Shape, dtype: np.dtype[Any]) -> Conversion:
    """For data that brings its own shape and dtype, as an array or a `.npy` header does."""
    with describing(request._replace(src_dtype=request.src_dtype or dtype.name)):
        src_dtype = stored_dtype(dtype, request.src_dtype)
        stated = request.src_shape
        if stated is not None and not shapes_agree(stated, shape):
            if shape != (product(stated),):
                raise wrong_array_shape(stated, shape, src_dtype, "src_shape is")
            shape = stated
        bound = request._replace(src_dtype=src_dtype.name, src_shape=shape)
        return require_known(conversion_for(bound))


def require_known(conversion: Conversion) -> Conversion:
    if conversion.src.nbytes is None:
        request = conversion.request
        shapes = {
            "src_shape": request.src_shape,
            "dst_shape": request.dst_shape,
            "logical_shape": request.logical_shape,
        }
        with describing(request):
            raise invalid_parameter(
                next(name for name, shape in shapes.items() if UNKNOWN in (shape or ())),
                f"The unpadded shape {show_shape(conversion.src.logical_shape)} has an unknown "
                "extent.",
                "Only a plan takes -1; to convert data, give every extent.",
            )
    return conversion


def wrong_array_shape(expected: Shape, actual: Shape, dtype: DType, claim: str) -> TilecastError:
    detail = f"The data has the shape {show_shape(actual)}, but {claim} {show_shape(expected)}."
    hint = "In an array, each 4-bit value takes a whole byte." if dtype.bits == 4 else None
    return shape_mismatch(detail, expected, actual, hint)
