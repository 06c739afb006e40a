"""A transfer, planned here with the library's own checks, and put into the words of a request."""

import functools
import urllib.parse
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from tilecast._arrays import arrays_like
from tilecast._buffers import Array
from tilecast._client.arrays import Landing, on_host
from tilecast._dispatch import BACKEND_CHOICES
from tilecast._engine.buffers import as_source
from tilecast._engine.conversion import Conversion, conversion_for_array
from tilecast._engine.run import readable, warn_of_transposed_pairs
from tilecast._engine.values import NO_OPERANDS, Value, Values, check_values
from tilecast._planner.parameters import as_text, check_choice
from tilecast._planner.request import Request, describing
from tilecast._shapes import Shape
from tilecast._warnings import TilecastWarning
from tilecast_kernels.casts.policy import Role
from tilecast_kernels.dtypes import DTYPES, DType

# Six lists of this length still fit in the 8 KiB that proxies allow a request's first line.
_MOST_NUMBERS_IN_QUERY = 32
_CACHED_FORMS = 256
_CACHED_QUERIES = 64


class Form(NamedTuple):
    """What all tensors of one dtype and shape have in common."""

    conversion: Conversion
    query: str
    dtype: DType  # That of the array which is sent.
    is_cut_out: bool  # Whether only the tensor's bytes are sent, out of a flat array.
    result_shape: Shape
    result_dtype: DType
    warnings: tuple[TilecastWarning, ...]
    carried: Values = NO_OPERANDS.values  # Those that go in the body.


class Job(NamedTuple):
    form: Form
    source: Array
    landing: Landing


class Order:
    """What a caller asks for. The values that are `carried` go in the body, however few."""

    def __init__(
        self, request: Request, values: Values, backend: str | None, carried: Collection[Role] = ()
    ) -> None:
        self._request, self._values, self._backend = request, values, backend
        texts = numbers_as_text({role: values[role] for role in values if role not in carried})
        self._texts = tuple(texts.items())
        self._carried = {role: values[role] for role in values if role not in texts}
        self._forms: dict[tuple[Shape, np.dtype[Any]], Form] = {}

    def job_for(self, tensor: Any, out: Any = None) -> Job:
        arrays = arrays_like(tensor)
        if type(tensor) is np.ndarray and out is None:  # The quick way, for many small arrays.
            form = self._forms.get((tensor.shape, tensor.dtype))
            if form and not form.is_cut_out:
                return Job(form, tensor, Landing(arrays, form.result_shape, form.result_dtype))
        with describing(self._request), arrays.current():
            array = arrays.view(readable(tensor) if self._request.src_dtype else tensor, "array")
            own = arrays.dtype_of(tensor, array)
            form = self.form_for(array.shape, own)
            transfer, request = form.conversion.transfer, form.conversion.request
            with describing(request):
                check_choice("backend", self._backend, BACKEND_CHOICES)
                warn_of_transposed_pairs(form.conversion, array, own)
                source = array
                if form.is_cut_out:
                    source = as_source(array, "bytes", transfer, request.src_offset, arrays).array
                landing = Landing(arrays, form.result_shape, form.result_dtype, out, [array])
                return Job(form, on_host(source), landing)

    def form_for(self, shape: Shape, own: np.dtype[Any]) -> Form:
        if (shape, own) not in self._forms:
            self._forms[shape, own] = self._checked_form(shape, own)
        return self._forms[shape, own]

    def _checked_form(self, shape: Shape, own: np.dtype[Any]) -> Form:
        backend = "auto" if self._backend is None else str(self._backend)
        form = _plan_form(self._request, self._texts, backend, shape, own)
        if not self._values:
            return form
        with describing(form.conversion.request):
            operands = check_values(form.conversion.transfer, self._values)
        return form._replace(warnings=form.warnings + operands.warnings, carried=self._carried)


@functools.lru_cache(maxsize=_CACHED_FORMS)
def _plan_form(
    request: Request,
    texts: tuple[tuple[str, str], ...],
    backend: str,
    shape: Shape,
    own: np.dtype[Any],
) -> Form:
    conversion = conversion_for_array(request, shape, own)
    source, result = conversion.transfer.src_storage, conversion.transfer.dst_storage
    settled: dict[str, Any] = {**dict(texts), "src_dtype": conversion.src.dtype, "backend": backend}
    # Integers may be words, bytes or nibbles of the source's dtype, which the server must see.
    dtype = DTYPES[own.name] if own.kind in "iu" else source.dtype
    is_cut_out = request.src_offset is not None or source.pitches is not None
    if is_cut_out:
        settled.update(src_shape=conversion.src.shape, src_offset=0)
        dtype = dtype if dtype.itemsize == 1 else DTYPES["uint8"]
    query = _query_for(request, tuple(settled.items()))
    return Form(
        conversion, query, dtype, is_cut_out, result.array_shape, result.dtype, conversion.warnings
    )


@functools.lru_cache(maxsize=_CACHED_QUERIES)
def _query_for(request: Request, settled: tuple[tuple[str, Any], ...]) -> str:
    """Tensors of many shapes share one, which takes longer to spell than each does to plan."""
    return as_query({**request.parameters, **dict(settled)})


def as_query(parameters: Mapping[str, Any]) -> str:
    texts = {name: as_text(value) for name, value in parameters.items() if value is not None}
    return urllib.parse.urlencode(texts, safe=",:")


def numbers_as_text(values: Values) -> dict[str, str]:
    """Those of the values that a query can hold exactly."""
    return {
        role: ",".join(map(repr, value.numbers.astype(np.float64).ravel().tolist()))
        for role, value in values.items()
        if _fits_in_query(value)
    }


def _fits_in_query(value: Value) -> bool:
    """Text has no shape but that of a number or a longer list, and is read as float64."""
    bits = value.bits
    is_short = bits.ndim == 0 or (bits.ndim == 1 and 1 < bits.size <= _MOST_NUMBERS_IN_QUERY)
    return is_short and not value.on_gpu and value.dtype.name not in ("int64", "uint64")
