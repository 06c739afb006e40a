"""Dtype names, as each ecosystem spells them."""

import re

import numpy as np

from tilecast._errors import TilecastError, closest, quote
from tilecast_kernels.dtypes import DTYPES, DType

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


def dtype_named(text: str, parameter: str) -> DType:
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
