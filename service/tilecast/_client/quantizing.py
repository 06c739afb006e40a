"""`quantize` and `dequantize` on a server."""

import dataclasses
from typing import Any

import numpy as np

from tilecast._arrays import Arrays, arrays_like
from tilecast._client.arrays import Landing, as_npy, bytes_of, on_host
from tilecast._client.jobs import as_query
from tilecast._client.reply import Reply, Unexpected
from tilecast._client.transport import Transport
from tilecast._dtypes import DTypeLike, stored_dtype
from tilecast._engine.values import ValuesLike
from tilecast._errors import TilecastError
from tilecast._formats import quantized, safetensors
from tilecast._quantization import planning
from tilecast._quantization.dequantize import check_codes, plan_dequantize
from tilecast._quantization.quantize import given_global_scale, weights_dtype
from tilecast._quantization.quantized import Quantized
from tilecast._quantization.schemes import Scheme
from tilecast._warnings import warn_caller

_ARRAYS = ("values", "scale", "zero_point", "global_scale")


def quantize(
    transport: Transport,
    tensor: Any,
    scheme: Scheme,
    dst_format: str | None,
    scale_format: str | None,
    global_scale: ValuesLike,
    backend: str,
) -> Quantized:
    arrays = arrays_like(tensor)
    with arrays.current():
        array = arrays.view(tensor, "array")
        dtype = stored_dtype(arrays.dtype_of(tensor, array), None, "array")
        conversion, _ = planning.quantizing(
            scheme, array.shape, weights_dtype(dtype, "array"), dst_format, scale_format
        )
        warn_caller(conversion.warnings)
        bits = given_global_scale(global_scale, scheme)
        body = as_npy(on_host(array), dtype)
    parameters = {
        "scheme": scheme.text,
        "src_dtype": dtype.name,
        "dst_format": dst_format,
        "scale_format": scale_format,
        "global_scale": None if bits is None else float(bits.view(np.float32)),
        "backend": backend,
    }
    with transport.ask("/v1/quantize", as_query(parameters), body) as reply:
        q = _read_quantized(reply)
        if (q.scheme, q.logical_shape) != (scheme.text, array.shape):
            raise Unexpected
    warn_caller(reply.warnings_besides(conversion.warnings))
    return q if arrays is arrays_like(q.values) else _in_library(q, arrays)


def _read_quantized(reply: Reply) -> Quantized:
    try:
        header = safetensors.read_header(reply.safetensors_header())
        data = np.empty(header.nbytes, np.uint8).data
        reply.read_into(data)
        reply.expect_end()
        return quantized.read(header, data)
    except TilecastError as error:
        raise Unexpected(f"cannot be read. {str(error).rstrip('.')}") from None


def _in_library(q: Quantized, arrays: Arrays) -> Quantized:
    moved = {}
    for name in _ARRAYS:
        if (array := getattr(q, name)) is not None:
            with arrays.current():
                landing = Landing(arrays, array.shape, stored_dtype(array.dtype, None))
            landing.memory[:] = bytes_of(array)
            moved[name] = landing.result()
    return dataclasses.replace(q, **moved)


def dequantize(
    transport: Transport,
    q: Quantized,
    dst_dtype: DTypeLike,
    dst_format: str | None,
    out: Any,
    backend: str,
) -> Any:
    conversion, operands = plan_dequantize(q, dst_dtype, dst_format)
    warnings = (*operands.warnings, *check_codes(q, conversion, operands))
    warn_caller(warnings)
    arrays, storage = arrays_like(q.values), conversion.transfer.dst_storage
    with arrays.current():
        inputs = [arrays.view(q.values, "values"), *(v.bits for v in operands.values.values())]
        landing = Landing(arrays, storage.array_shape, storage.dtype, out, inputs)
        body = quantized.to_safetensors(q)
    parameters = {"dst_dtype": conversion.dst.dtype, "dst_format": dst_format, "backend": backend}
    with transport.ask("/v1/dequantize", as_query(parameters), body) as reply:
        landing.read_npy(reply)
    warn_caller(reply.warnings_besides(warnings))
    return landing.result()
