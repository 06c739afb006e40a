"""The fields and numbers of an Ascend dump's header that we read; protobuf skips all others."""

from tilecast._formats.protobuf import Schema

# The numbers are the dump's own: GraphEngine numbers its dtypes differently.
DTYPE_NAMES = {
    1: "float32", 2: "float16", 3: "int8", 4: "uint8", 5: "int16", 6: "uint16", 7: "int32",
    8: "int64", 9: "uint32", 10: "uint64", 11: "bool", 12: "float64", 13: "string",
    16: "complex64", 17: "complex128", 18: "qint8", 19: "qint16", 20: "qint32", 21: "quint8",
    22: "quint16", 27: "bfloat16", 28: "int4", 29: "uint1", 30: "int2", 31: "uint2",
    32: "complex32", 33: "hifloat8", 34: "float8_e5m2", 35: "float8_e4m3fn", 36: "float8_e8m0fnu",
    37: "float6_e3m2fn", 38: "float6_e2m3fn", 39: "float4_e2m1fn", 40: "float4_e1m2",
    41: "hifloat4", 42: "hifloat4_scale",
}  # fmt: skip
FORMAT_NAMES = {
    0: "NCHW", 1: "NHWC", 2: "ND", 3: "NC1HWC0", 4: "FRACTAL_Z", 5: "NC1C0HWPAD", 6: "NHWC1C0",
    7: "FSR_NCHW", 8: "FRACTAL_DECONV", 9: "C1HWNC0", 10: "FRACTAL_DECONV_TRANSPOSE",
    11: "FRACTAL_DECONV_SP_STRIDE_TRANS", 12: "NC1HWC0_C04", 13: "FRACTAL_Z_C04", 14: "CHWN",
    15: "FRACTAL_DECONV_SP_STRIDE8_TRANS", 16: "HWCN", 17: "NC1KHKWHWC0", 18: "BN_WEIGHT",
    19: "FILTER_HWCK", 25: "C1HWNCoC0", 26: "MD", 27: "NDHWC", 28: "FRACTAL_ZZ", 29: "FRACTAL_NZ",
    30: "NCDHW", 31: "DHWCN", 32: "NDC1HWC0", 33: "FRACTAL_Z_3D", 36: "DHWNC",
    37: "FRACTAL_Z_3D_TRANSPOSE", 38: "FRACTAL_ZN_LSTM", 39: "FRACTAL_Z_G", 43: "ND_RNN_BIAS",
    44: "FRACTAL_ZN_RNN", 45: "NYUV", 46: "NYUV_A", 47: "NCW", 48: "FRACTAL_Z_WINO", 49: "C1HWC0",
    50: "FRACTAL_NZ_C0_16", 51: "FRACTAL_NZ_C0_32", 52: "FRACTAL_NZ_C0_2", 53: "FRACTAL_NZ_C0_4",
    54: "FRACTAL_NZ_C0_8",
    # CN, NC, RESERVED, ALL and NULL say no more than that the tensor is plain.
    **dict.fromkeys((34, 35, 40, 41, 42), "ND"),
}  # fmt: skip
# A number that has meant two layouts, and the one that later software means by it.
LATER_LAYOUTS = {"FRACTAL_Z_3D_TRANSPOSE": "FRACTAL_Z_3D_TRANSPOSE_N16"}

_TENSOR = {"dtype": (1, "int32"), "format": (2, "int32"), "shape": (3, "Shape")}
SCHEMA = Schema(
    Shape={"extents": (1, "*int64")},
    Origin={"format": (4, "int32")},
    Output={
        **_TENSOR,
        "origin": (4, "Origin"),
        "size": (6, "uint64"),
        "original_shape": (7, "Shape"),
        "groups": (8, "int32"),
    },
    Input={
        **_TENSOR,
        "size": (5, "uint64"),
        "original_shape": (6, "Shape"),
        "groups": (7, "int32"),
    },
    Space={"size": (3, "uint64")},
    Header={
        "outputs": (3, "*Output"),
        "inputs": (4, "*Input"),
        "buffers": (5, "*Space"),
        "operator": (6, "bytes"),
        "workspaces": (8, "*Space"),
    },
)
