"""A transfer, planned here with the library's own checks, and put into the words of a request."""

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
from tilecast._engine.run import readable
from tilecast._engine.values import Value, Values, check_values
from tilecast._planner.parameters import as_text, check_choice
from tilecast._planner.request import Request, describing
from tilecast._shapes import Shape
from tilecast._warnings import TilecastWarning
from tilecast_kernels.casts.policy import Role
from tilecast_kernels.dtypes import DTYPES, DType

# Six lists of this length still fit in the 8 KiB that proxies allow a request's first line.
_MOST_NUMBERS_IN_QUERY = 32


class Form(NamedTuple):
    """What all tensors of one dtype and shape have in common."""

    conversion: Conversion
    query: str
    dtype: DType  # That of the array which is sent.
    carried: Values  # Those that go in the body.
    warnings: tuple[TilecastWarning, ...]
    is_cut_out: bool  # Whether only the tensor's bytes are sent, out of a flat array.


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
        self._texts = numbers_as_text({r: v for r, v in values.items() if r not in carried})
        self._carried = {role: value for role, value in values.items() if role not in self._texts}
        self._forms: dict[tuple[Shape, np.dtype[Any]], Form] = {}

    def job_for(self, tensor: Any, out: Any = None) -> Job:
        arrays = arrays_like(tensor)
        with describing(self._request), arrays.current():
            array = arrays.view(readable(tensor) if self._request.src_dtype else tensor, "array")
            key = array.shape, arrays.dtype_of(tensor, array)
            form = self._forms.get(key) or self._forms.setdefault(key, self._form_for(*key))
            transfer, request = form.conversion.transfer, form.conversion.request
            with describing(request):
                source = array
                if form.is_cut_out:
                    span = as_source(array, "bytes", transfer, request.src_offset, arrays)
                    source = span.array
                storage = transfer.dst_storage
                landing = Landing(arrays, storage.array_shape, storage.dtype, out, [array])
                return Job(form, on_host(source), landing)

    def _form_for(self, shape: Shape, own: np.dtype[Any]) -> Form:
        conversion = conversion_for_array(self._request, shape, own)
        transfer = conversion.transfer
        with describing(conversion.request):
            warnings = conversion.warnings + check_values(transfer, self._values).warnings
            check_choice("backend", self._backend, BACKEND_CHOICES)
        given = {**self._request.parameters, **self._texts, "src_dtype": conversion.src.dtype}
        # Integers may be words, bytes or nibbles of the source's dtype, which the server must see.
        dtype = DTYPES[own.name] if own.kind in "iu" else transfer.src_storage.dtype
        is_cut_out = "src_offset" in given or transfer.src_storage.pitches is not None
        if is_cut_out:
            given.update(src_shape=conversion.src.shape, src_offset=0)
            dtype = DTYPES["uint8"]
        query = as_query({**given, "backend": self._backend})
        return Form(conversion, query, dtype, self._carried, warnings, is_cut_out)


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
