"""A checked transfer with the steps that carry it out, and the cache of them."""

import functools
import math
from typing import Any

import numpy as np

from tilecast._engine.buffers import raw_access
from tilecast._engine.fitting import holding, request_for_array
from tilecast._engine.ranges import HOST_BAND
from tilecast._errors import TilecastError, invalid_parameter
from tilecast._executable import Executable
from tilecast._planner.request import Request, describing
from tilecast._planner.steps import AS_DESCRIBED, Access, lower
from tilecast._planner.transfer import Transfer, resolve
from tilecast._planner.warnings import warnings_for
from tilecast._shapes import UNKNOWN, Shape, show_shape
from tilecast._variables import limit_kept_memory
from tilecast_kernels.lazy import cached_property

_CACHED_CONVERSIONS = 256


class Conversion:
    """It holds no data, so calls and threads share it."""

    def __init__(self, request: Request, transfer: Transfer | None = None) -> None:
        limit_kept_memory()
        self.request = request
        self.transfer = transfer or resolve(request)
        self.src = self.transfer.src
        self.dst = self.transfer.dst
        self.warnings = warnings_for(self.transfer, request)

    def __reduce__(self) -> tuple[Any, ...]:
        return conversion_for, (self.request,)

    @cached_property
    def executable(self) -> Executable:
        """For arrays that lie as described, and a tensor that is not empty."""
        return Executable(lower(self.transfer), self.traffic)

    def executable_for(self, src: Access, dst: Access) -> Executable:
        if src == dst == AS_DESCRIBED:
            return self.executable
        return _executable_for_views(self, src, dst)

    @property
    def traffic(self) -> int:
        """Bytes read plus written."""
        ends = self.transfer.src_storage, self.transfer.dst_storage
        return sum(math.prod(end.shape) * end.dtype.itemsize for end in ends)

    @cached_property
    def scratch_nbytes(self) -> int:
        """The memory that a run on dense arrays or raw bytes may take, besides those."""
        if 0 in self.dst.shape:
            return 0
        transfer = self.transfer
        src_forms = {AS_DESCRIBED, raw_access(transfer.src_dtype)}
        dst_forms = {AS_DESCRIBED, raw_access(transfer.dst_dtype)}
        programs = [self.executable_for(s, d).program for s in src_forms for d in dst_forms]
        nbytes = max(program.scratch_nbytes for program in programs)
        if not transfer.checks_range:
            return nbytes
        count = math.prod(transfer.shared_shape)
        if all(len(program.steps) == 1 for program in programs):
            count = min(count, 2 * HOST_BAND)
        checked = transfer.cast.working if transfer.operands else transfer.src_dtype
        return nbytes + count * checked.itemsize


@functools.lru_cache(maxsize=_CACHED_CONVERSIONS)
def conversion_for(request: Request) -> Conversion:
    return Conversion(request)


@functools.lru_cache(maxsize=_CACHED_CONVERSIONS)
def _executable_for_views(conversion: Conversion, src: Access, dst: Access) -> Executable:
    return Executable(lower(conversion.transfer, src, dst), conversion.traffic)


def conversion_for_array(request: Request, shape: Shape, dtype: np.dtype[Any]) -> Conversion:
    """For data that brings its own shape and dtype, as an array or a `.npy` header does."""
    try:
        conversion = require_known(conversion_for(request_for_array(request, shape, dtype)))
        holding(conversion.transfer, request.src_offset, shape, dtype, "src_shape is")
    except TilecastError:
        with describing(request._replace(src_dtype=request.src_dtype or dtype.name)):
            raise
    return conversion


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
                "To convert data, give every extent. Flat or padded data does not show them.",
            )
    return conversion
