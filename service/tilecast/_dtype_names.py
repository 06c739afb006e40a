"""Dtype names, as each ecosystem spells them."""

import re

import numpy as np

from tilecast._errors import TilecastError, quote
from tilecast._slips import meant
from tilecast_kernels.dtypes import DTYPES, PACKED, DType

# Matched in any letter case, without underscores, and after one of the prefixes.
SPELLINGS = {
    "bool": ("boolean",),
    **{f"int{bits}": (f"I{bits}",) for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": (f"U{bits}",) for bits in (8, 16, 32, 64)},
    "float4_e2m1fn": ("FLOAT4E2M1", "F4"),
    "float8_e4m3fn": ("F8_E4M3", "FP8_E4M3", "FP8_E4M3FN", "e4m3fn"),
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
TENSORRT_SPELLINGS = {"kFP8": "float8_e4m3fn", "kFP4": "float4_e2m1fn", "kE8M0": "float8_e8m0fnu"}
# Matched exactly: FLOAT is ONNX's alone, and I8 is safetensors' alone.
AMBIGUOUS = {
    "float": {"float64": "NumPy", "float32": "ONNX, torch and GraphEngine"},
    "int": {"int64": "NumPy", "int32": "torch"},
    "i8": {"int64": "NumPy", "int8": "safetensors"},
    "u8": {"uint64": "NumPy", "uint8": "safetensors"},
    "i4": {"int32": "NumPy", "int4": "MLIR and OpenVINO"},
    "u4": {"uint32": "NumPy", "uint4": "OpenVINO"},
    "f4": {"float32": "NumPy", "float4_e2m1fn": "safetensors"},
    "f8": {"float64": "NumPy", "float8_e4m3fn": "some lists of 8-bit floats"},
}
NOT_IMPLEMENTED = (
    "hifloat8", "hifloat4", "float4_e1m2", "float6_e2m3fn", "float6_e3m2fn",
    "float6_e2m3", "float6_e3m2", "F6_E2M3", "F6_E3M2", "float8_e3m4", "float8_e4m3",
    "float8_e4m3b11fnuz", "float128", "longdouble", "complex32", "chalf", "complex256", "int1",
    "uint1", "int2", "uint2", "qint8", "qint16", "qint32", "quint8", "quint16", "string", "bytes",
)  # fmt: skip
# Words that stand for several types, and how the names of ours begin.
_FAMILIES = {
    "fp8": "float8", "float8": "float8", "e4m3": "float8_e4m3", "e8m0": "float8_e8m0",
    "fp4": "float4", "float4": "float4", "e2m1": "float4",
    "uint": "uint", "complex": "complex", "bfloat": "bfloat",
}  # fmt: skip
_WORDS = ("float", "bfloat", "int", "uint", "bool", "complex")
_PREFIX = re.compile(
    r"^((torch|numpy|np|ml_dtypes|tf|paddle|trt|tensorrt|tensorproto)\."
    r"|(dt|type|acl|rknn_tensor|cudnn_data|onnx_tensor_element_data_type)_)"
)
_NAMESPACE = re.compile(r"^(nvinfer1::|tensorrt\.|trt\.)?DataType(::|\.)")
_CONSTANT = re.compile(r"^k(TfLite)?(?=[A-Z])")
# NumPy's float and int are 64-bit, so under its prefix they are no clearer than alone.
_NUMPY_NAME = re.compile(r"(?:numpy|np)\.(\w+?)_?")
_TYPE_CODE = re.compile(r"([<>|=]?)(b1|[iu][1248]|f[248]|c8|c16)")


def _fold(spelling: str) -> str:
    return _PREFIX.sub("", _CONSTANT.sub("", spelling).lower()).replace("_", "")


_BY_SPELLING = {
    _fold(spelling): dtype
    for name, dtype in (DTYPES | PACKED).items()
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
    if code := _TYPE_CODE.fullmatch(text):
        return _coded(code[1], np.dtype(code[2]), parameter)
    name = _NAMESPACE.sub("", text)
    folded = _fold(TORCH_SPELLINGS.get(name) or TENSORRT_SPELLINGS.get(name) or name)
    if folded in _BY_SPELLING:
        return _BY_SPELLING[folded]
    if folded in _NOT_IMPLEMENTED:
        raise TilecastError(
            "not_implemented",
            f"{parameter} {quote(text)} is a real dtype that tilecast does not convert.",
            hint="To change only the layout, name an unsigned integer of the same width.",
            parameter=parameter,
            alternatives=[],
        )
    suggestions, hint = _advice(folded)
    raise TilecastError(
        "unknown_dtype",
        f"{parameter} {quote(text)} is not a known dtype.",
        hint=hint,
        parameter=parameter,
        suggestions=suggestions,
    )


def _coded(byte_order: str, dtype: np.dtype[np.generic], parameter: str) -> DType:
    if byte_order == ">" and dtype.itemsize > 1:
        raise TilecastError(
            "not_implemented",
            f"{parameter} names big-endian {dtype.name}, and tilecast's dtypes are little-endian.",
            hint="An array or a .npy file states its own byte order, and needs no src_dtype. "
            "Swap the bytes of raw data yourself.",
            parameter=parameter,
            alternatives=[],
        )
    return DTYPES[dtype.name]


def _advice(folded: str) -> tuple[list[str], str]:
    """The suggestions and the hint for a name that is no dtype."""
    names = [*DTYPES, *PACKED]
    if folded in _FAMILIES:
        members = [name for name in names if name.startswith(_FAMILIES[folded])]
        listed = ", ".join(members)
        return members, f"It is not a whole name. Check which, if any, you mean of: {listed}."
    if slip := meant(folded, names, _WORDS):
        return slip, f"Did you mean {slip[0]}?"
    return [], f"The dtypes are {', '.join(names)}."
