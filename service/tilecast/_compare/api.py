"""`tilecast.compare`."""

from typing import Any

import numpy as np

from tilecast._arrays import arrays_like
from tilecast._buffers import Array
from tilecast._compare.pair import compare_pair
from tilecast._compare.parameters import read_parameters, read_worst
from tilecast._compare.result import Comparison
from tilecast._compare.sources import ArraySource
from tilecast._dtypes import DTypeLike
from tilecast._errors import doing
from tilecast._shapes import ShapeLike
from tilecast._tracing import uncompiled
from tilecast._warnings import warn_caller


@uncompiled
def compare(
    actual: Any,
    golden: Any,
    src_format: str | None = None,
    dst_format: str | None = None,
    *,
    src_dtype: DTypeLike | None = None,
    dst_dtype: DTypeLike | None = None,
    src_shape: ShapeLike | None = None,
    dst_shape: ShapeLike | None = None,
    logical_shape: ShapeLike | None = None,
    src_scale: Any = None,
    src_zero_point: Any = None,
    dst_scale: Any = None,
    dst_zero_point: Any = None,
    scale_axis: str | int | None = None,
    scale_block: ShapeLike | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    min_cosine: float | None = None,
    max_relative_error: float | None = None,
    worst: int = 5,
) -> Comparison:
    """Compare a NumPy, CuPy or torch array with a golden one, whatever their layouts.

    The `src_` parameters describe `actual`, and the `dst_` ones `golden`. The result is true if
    the two match, and says what is wrong if not: `assert tilecast.compare(actual, golden)`.
    Arrays that cannot be compared raise a `TilecastError`.
    """
    given = dict(locals())
    with doing("compare"):
        parameters = read_parameters(given)
        sources = ArraySource(_on_host(actual, "actual")), ArraySource(_on_host(golden, "golden"))
        result = compare_pair(sources, parameters, read_worst(worst))
    warn_caller(result.warnings)
    return result


def _on_host(tensor: Any, parameter: str) -> Array:
    arrays = arrays_like(tensor)
    with arrays.current():
        view = arrays.view(tensor, parameter)
        dtype = arrays.dtype_of(tensor, view)
        host = view.get() if arrays.on_gpu else view
    return np.asarray(host if host.dtype == dtype else host.view(dtype))
