"""Dtype names, as each ecosystem spells them."""

import contextlib
import re
from typing import Any

import numpy as np

from tilecast._errors import TilecastError, closest, invalid_parameter, quote
from tilecast_kernels.dtypes import DTYPES, DType

# A name in any of the spellings below, a NumPy dtype or scalar type, or a torch dtype.
DTypeLike = Any

# Matched in any letter case, without underscores, and after one of the prefixes.
SPELLINGS = {
    "bool": ("boolean",),
    **{f"int{bits}": (f"I{bits}",) for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": (f"U{bits}",) for bits in (8, 16, 32, 64)},
    "float4_e2m1fn": ("FLOAT4E2M1", "F4"),
    "float8_e4m3fn": ("F8_E4M3", "FP8_E4M3", "e4m3fn"),
    "float8_e4m3fnuz": ("F8_E4M3FNUZ", "e4m3fnuz"),
    "float8_e5m2": ("F8_E5M2", "FP8_E5M2", "e5m2"),
    "float8_e5m2fnuz": ("F8_E5M2FNUZ", "e5m2fnuz"),
    "float8_e8m0fnu": ("FLOAT8E8M0", "F8_E8M0", "e8m0fnu"),
    "float16": ("FP16", "F16", "half"),
    "bfloat16": ("BF16",),
    "float32": ("FP32", "F32", "FLOAT", "single"),
    "float64": ("FP64", "F64", "DOUBLE"),
    "complex64": ("C64",),
}
TORCH_SPELLINGS = {
    "torch.short": "int16",
    "torch.int": "int32",
    "torch.long": "int64",
    "torch.cfloat": "complex64",
    "torch.cdouble": "complex128",
}
# Matched exactly: FLOAT is ONNX's alone, and I8 is safetensors' alone.
AMBIGUOUS = {
    "float": {"float64": "NumPy", "float32": "ONNX, torch and GraphEngine"},
    "int": {"int64": "NumPy", "int32": "torch"},
    "i8": {"int64": "NumPy", "int8": "safetensors"},
    "u8": {"uint64": "NumPy", "uint8": "safetensors"},
    "i4": {"int32": "NumPy", "int4": "MLIR and OpenVINO"},
    "u4": {"uint32": "NumPy", "uint4": "OpenVINO"},
    "f4": {"float32": "NumPy", "float4_e2m1fn": "safetensors"},
}
NOT_IMPLEMENTED = (
    "hifloat8", "hifloat4", "float4_e1m2", "float4_e2m1fn_x2", "float6_e2m3fn", "float6_e3m2fn",
    "float6_e2m3", "float6_e3m2", "F6_E2M3", "F6_E3M2", "float8_e3m4", "float8_e4m3",
    "float8_e4m3b11fnuz", "float128", "longdouble", "complex32", "chalf", "complex256", "int1",
    "uint1", "int2", "uint2", "qint8", "qint16", "qint32", "quint8", "quint16", "string", "bytes",
)  # fmt: skip
_PREFIX = re.compile(r"^(torch\.|numpy\.|np\.|ml_dtypes\.|tensorproto\.|dt_|type_)")
# NumPy's float and int are 64-bit, so under its prefix they are no clearer than alone.
_NUMPY_NAME = re.compile(r"(?:numpy|np)\.(\w+?)_?")
_TYPE_CODE = re.compile(r"[<|=]?(b1|[iu][1248]|f[248]|c8|c16)")


def _fold(spelling: str) -> str:
    return _PREFIX.sub("", spelling.lower()).replace("_", "")


_BY_SPELLING = {
    _fold(spelling): dtype
    for name, dtype in DTYPES.items()
    for spelling in (name, *SPELLINGS.get(name, ()))
}
_NOT_IMPLEMENTED = frozenset(map(_fold, NOT_IMPLEMENTED))
_BY_NUMPY = {dtype.numpy: dtype for dtype in DTYPES.values() if dtype.in_numpy}


def dtype_spelling(value: DTypeLike, parameter: str) -> str:
    if isinstance(value, str):
        return value
    if type(value).__module__ == "torch":
        return str(value)
    if isinstance(value, type | np.dtype):
        with contextlib.suppress(TypeError):  # An abstract type, such as numpy.floating.
            return str(np.dtype(value).name)
    raise invalid_parameter(parameter, f"{parameter} {quote(value)} is not a dtype.")


def parse_dtype(value: DTypeLike, parameter: str = "src_dtype") -> DType:
    text = dtype_spelling(value, parameter).strip()
    numpy_name = _NUMPY_NAME.fullmatch(text)
    if readings := AMBIGUOUS.get(numpy_name[1] if numpy_name else text):
        both = " but ".join(f"{name} in {where}" for name, where in readings.items())
        raise TilecastError(
            "unknown_dtype",
            f"{parameter} {quote(text)} means {both}.",
            hint=f"Write {' or '.join(readings)}.",
            parameter=parameter,
            suggestions=list(readings),
        )
    folded = _fold(TORCH_SPELLINGS.get(text, text))
    if folded in _BY_SPELLING:
        return _BY_SPELLING[folded]
    suggestions = _suggestions(text)
    if folded in _NOT_IMPLEMENTED:
        raise TilecastError(
            "not_implemented",
            f"{parameter} {quote(text)} is a real dtype that tilecast does not convert.",
            hint="To change only the layout, name an unsigned integer of the same width.",
            parameter=parameter,
            alternatives=suggestions,
        )
    raise TilecastError(
        "unknown_dtype",
        f"{parameter} {quote(text)} is not a known dtype.",
        hint=f"Did you mean {' or '.join(suggestions[:2])}?"
        if suggestions
        else f"Use {', '.join(DTYPES)}.",
        parameter=parameter,
        suggestions=suggestions,
    )


def _suggestions(text: str) -> list[str]:
    """What a NumPy type code stands for and what the text is short for; else what it resembles."""
    folded = _fold(text)
    if not folded:
        return []
    coded = [np.dtype(text).name] if _TYPE_CODE.fullmatch(text) else []
    longer = [dtype.name for key, dtype in _BY_SPELLING.items() if key.startswith(folded)]
    return list(dict.fromkeys(coded + longer)) or closest(folded, DTYPES)


def stored_dtype(actual: np.dtype[Any], named: DTypeLike | None) -> DType:
    """What an array holds, given its own dtype and the caller's `src_dtype`."""
    own = _BY_NUMPY.get(actual if actual.isnative else actual.newbyteorder("="))
    opaque = actual.type is np.void and actual.names is None
    if own is None and not opaque:
        own = parse_dtype(actual.name if actual.names is None else str(actual))
    if named is None:
        if own is None:
            raise invalid_parameter(
                "src_dtype",
                f"The data is {actual.itemsize}-byte void, which does not say what it holds.",
                f"Give src_dtype, such as {_likely_dtypes(actual.itemsize)}.",
            )
        return own
    dtype = parse_dtype(named)
    relabels = (own is None or own.numpy.kind == "u") and dtype.itemsize == actual.itemsize
    if dtype != own and not relabels:
        held = own.name if own else f"{actual.itemsize}-byte void"
        raise invalid_parameter(
            "src_dtype",
            f"src_dtype is {dtype.name}, but the data is {held}.",
            "src_dtype can only rename void or unsigned data of its width; dst_dtype casts.",
        )
    return dtype


def _likely_dtypes(itemsize: int) -> str:
    same_width = [dtype for dtype in DTYPES.values() if dtype.itemsize == itemsize]
    lost_by_numpy = [dtype for dtype in same_width if not dtype.in_numpy]
    return ", ".join(dtype.name for dtype in lost_by_numpy or same_width or DTYPES.values())


def packed_nbytes(dtype: DType, count: int) -> int:
    """The size as raw bytes, where 4-bit values go two to a byte."""
    return (count * dtype.bits + 7) // 8
