"""How formats and dtypes may be written, and what a wrong name is told."""

import contextlib

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tilecast
from tests.support import casts
from tests.support.errors import refusal


def target(dst_format, src_format="NCHW", shape=(32, 3, 4, 5)):
    return tilecast.plan(src_format, dst_format, src_dtype="float16", src_shape=shape).dst


def dtype_named(spelling):
    return tilecast.plan(src_dtype=spelling, src_shape=(1,)).dst.dtype


@pytest.mark.parametrize(
    ("text", "reported"),
    [
        ("nhwc", "NHWC"),
        ("nChw", "NCHW"),
        ("hwio", "HWIO"),
        ("FORMAT_NCHW", "NCHW"),
        ("ACL_FORMAT_FRACTAL_NZ", "FRACTAL_NZ:c0=16"),
        ("5HD", "NC1HWC0:c0=16"),
        ("nd", "ND"),
        ("c1hwncoc0", "C1HWNCoC0:c0=16"),
        ("B_FS_YX_FSV16", "b_fs_yx_fsv16"),
        (" fractal_z : GROUPS=32 ", "FRACTAL_Z:c0=16:groups=32"),
        ("FRACTAL_Z:groups=2:c0=8", "FRACTAL_Z:c0=8:groups=2"),
        ("FRACTAL_Z:groups=1", "FRACTAL_Z:c0=16"),
        ("DLA_LINEAR", "DLA_LINEAR:c0=32"),
        ("nChw16c", "nChw16c"),
        ("NCHW16c", "NCHW16c"),
        ("gOihw8o:groups=1", "gOihw8o:groups=1"),
    ],
)
def test_a_reported_format_spells_out_its_options_and_reads_back(text, reported):
    assert target(text).format == reported
    assert target(reported) == target(text)


def test_a_tag_with_an_a_is_generic_and_one_without_is_named():
    assert target("dcba").shape == (5, 4, 3, 32)
    assert target("dc", "cd", (2, 3)).shape == (3, 2)
    refusal("unsupported_transfer", target, "dc", "nc", (2, 3))


@pytest.mark.parametrize(
    ("tag", "position"),
    [
        ("nChw16", 4),
        ("nChw0c", 4),
        ("nchw16c", 4),
        ("nChw16C", 6),
        ("nChw16x", 6),
        ("nChW8c", 3),
        ("nchwn", 4),
        ("abd", 2),
        ("aBcd8b!", 6),
        ("", 0),
    ],
)
def test_a_malformed_tag_is_pointed_at(tag, position):
    error = refusal("unknown_format", target, tag)
    assert (error.parameter, error.position) == ("dst_format", position)
    assert f"character {position + 1}" in error.detail


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("FRACTALZ", "FRACTAL_Z"),
        ("FRAC_NZ", "FRACTAL_NZ"),
        ("FRACTLA_NZ", "FRACTAL_NZ"),
        ("fractal-z 3d", "FRACTAL_Z_3D"),
        ("NC1HWCO", "NC1HWC0"),
        ("FORMAT_NClHWC0", "NC1HWC0"),
        ("DLA_LINAER", "DLA_LINEAR"),
        ("nChw16C", "nChw16c"),
        ("nchw8c", "nChw8c"),
        ("OIHW16I16O", "OIhw16i16o"),
    ],
)
def test_a_near_miss_suggests_the_format(text, meant):
    error = refusal("unknown_format", target, text)
    assert error.suggestions == [meant]
    assert meant in error.hint


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        ("kLINEAR", "NCHW"),
        ("TensorFormat.LINEAR", "NCHW"),
        ("kHWC", "NHWC"),
        ("trt.TensorFormat.HWC", "NHWC"),
        ("kCHW4", "CHW4"),
        ("kCHW32", "CHW32"),
        ("kDLA_LINEAR", "DLA_LINEAR"),
        ("NHWC8", "HWC8"),
        ("NC8HW8", "nChw8c"),
        ("kNC2HW2", "nChw2c"),
        ("RKNN_TENSOR_NC1HWC2:c0=8", "NC1HWC2:c0=8"),
        ("RKNN_TENSOR_NHWC", "NHWC"),
        ("CUDNN_TENSOR_NCHW_VECT_C:c0=4", "NCHW_VECT_C:c0=4"),
        ("MNN_DATA_FORMAT_NC4HW4", "NC4HW4"),
        ("dnnl_OIhw4i16o4i", "OIhw4i16o4i"),
        ("byxf", "NHWC"),
        ("yxio", "HWIO"),
        ("b_fs_yx_fsv4", "nChw4c"),
        ("ge::FORMAT_FRACTAL_Z:c0=8", "FRACTAL_Z:c0=8"),
        ("format::bs_fs_yx_bsv32_fsv16", "NChw32n16c"),
        ("os_iyx_osv16", "Oihw16o"),
        ("os_is_yx_isa8_osv16_isv4", "OIhw8i16o4i"),
        ("g_os_iyx_osv8:groups=2", "gOihw8o:groups=2"),
    ],
)
def test_a_vendors_spelling_has_the_vendors_meaning(text, meaning):
    assert target(text) == target(meaning)


def test_ncl_is_a_plain_order():
    values = np.arange(24, dtype="int8").reshape(2, 3, 4)
    for order in ("NWC", "NLC"):
        assert np.array_equal(tilecast.transform(values, "NCL", order), values.transpose(0, 2, 1))


@pytest.mark.parametrize(
    "text",
    [
        "NV12", "NCHW4", "NCHW44", "NC4HW8", "NC1HWC1", "NC1HWC", "NHWC4", "HWC4", "CHW8", "kCHW",
        "CDHW16", "FRACTAL_ZN", "FRACTAL_NN", "FRACTAL_Z_2D", "FRACTAL_NZ_C0_64", "FRACTAL",
        "b_fs_yx", "bs_fs_fsv8_bsv8", "os_iyx_osv32__ai32", "os_is_yx_osv32_isv4_swizzled_by_2",
        "SCALE_8x4", "RKNN_TENSOR_UNDEFINED", "OIhw8i", "aBcd",
    ],
)  # fmt: skip
def test_a_format_that_only_looks_like_ours_is_given_no_stand_in(text):
    assert refusal("unknown_format", target, text).suggestions == []


@pytest.mark.parametrize("text", ["FRACTAL_Z_WINO", "C1HWNC0", "NHWC1C0", "FSR_NCHW"])
def test_a_format_that_is_not_converted_is_given_no_stand_in(text):
    assert refusal("not_implemented", target, text).alternatives == []


@pytest.mark.parametrize(
    "text",
    [
        "nChw99999999999999999999c",
        "nChw512c512c",
        "A" + "1a" * 40,
        "n" * 100_000,
        "NC1HWC0:c0=0",
        "NC1HWC0:c0=65537",
        "NC1HWC0:c0=-8",
        "NC1HWC0:c0",
        "NC1HWC0:c0=8:c0=4",
        "NC1HWC0:groups=2",
        "NHWC:c0=8",
        "gOihw8o",
        16,
    ],
    ids=lambda text: str(text)[:30],
)
def test_absurd_blocks_and_wrong_options(text):
    error = refusal("invalid_request", target, text)
    assert error.parameter == "dst_format"
    assert len(str(error)) < 300


@settings(max_examples=300)
@given(*[st.lists(st.sampled_from([*"nchwgNCHWOIoiabABd0248:=_é", ":groups=2"]), max_size=8)] * 2)
def test_any_text_is_planned_or_refused(src, dst):
    with contextlib.suppress(tilecast.TilecastError):
        assert target("".join(dst), "".join(src), (2, 2)).nbytes >= 8


SPELLINGS = {
    "bool": ["BOOL", "DT_BOOL", "TYPE_BOOL", "torch.bool", bool, np.bool_],
    "int4": ["INT4", "DT_INT4", ml_dtypes.int4],
    "int8": ["INT8", "I8", "DT_INT8", "torch.int8"],
    "uint8": ["UINT8", "U8", "TYPE_UINT8"],
    "int16": ["I16", "torch.short"],
    "int32": ["I32", "torch.int", np.dtype(">i4")],
    "int64": ["I64", "torch.long", np.longlong],
    "float4_e2m1fn": ["FLOAT4E2M1", "F4", "DT_FLOAT4_E2M1"],
    "float8_e4m3fn": ["FLOAT8E4M3FN", "F8_E4M3", "DT_FLOAT8_E4M3FN", "torch.float8_e4m3fn"],
    "float8_e4m3fnuz": ["FLOAT8E4M3FNUZ", "F8_E4M3FNUZ"],
    "float8_e5m2": ["FLOAT8E5M2", "F8_E5M2", "DT_FLOAT8_E5M2"],
    "float8_e5m2fnuz": ["FLOAT8E5M2FNUZ", "F8_E5M2FNUZ"],
    "float8_e8m0fnu": ["FLOAT8E8M0", "F8_E8M0", "DT_FLOAT8_E8M0"],
    "float16": ["FLOAT16", "FP16", "F16", "TYPE_FP16", "torch.half", "DT_FLOAT16", " fp16 "],
    "bfloat16": ["BFLOAT16", "BF16", "DT_BF16", ml_dtypes.bfloat16],
    "float32": ["FLOAT", "FP32", "F32", "torch.float", "DT_FLOAT", "TensorProto.FLOAT"],
    "float64": ["DOUBLE", "FP64", "F64", "torch.double", "DT_DOUBLE", "np.float64", float],
    "complex64": ["COMPLEX64", "C64", "torch.cfloat"],
    "complex128": ["DT_COMPLEX128", "torch.cdouble"],
}


@pytest.mark.parametrize("name", casts.BITS)
def test_dtype_spellings(name):
    for spelling in (name, casts.numpy_dtype(name), *SPELLINGS.get(name, ())):
        assert dtype_named(spelling) == name, spelling


@pytest.mark.parametrize(
    ("spelling", "readings"),
    [
        ("float", {"float32", "float64"}),
        ("np.float_", {"float32", "float64"}),
        ("int", {"int32", "int64"}),
        ("i8", {"int8", "int64"}),
        ("u8", {"uint8", "uint64"}),
        ("f4", {"float32", "float4_e2m1fn"}),
        ("f8", {"float64", "float8_e4m3fn"}),
    ],
)
def test_a_spelling_with_two_meanings_is_refused_with_both(spelling, readings):
    error = refusal("unknown_dtype", dtype_named, spelling)
    assert set(error.suggestions) == readings
    assert all(name in error.detail for name in readings)


@pytest.mark.parametrize(
    ("spelling", "meant"),
    [
        ("flaot16", "float16"),
        ("fp8", "float8_e4m3fn"),
        ("unit8", "uint8"),
        ("torch.bflot16", "bfloat16"),
        ("floatt32", "float32"),
        ("floatl6", "float16"),
    ],
)
def test_a_near_miss_suggests_the_dtype(spelling, meant):
    error = refusal("unknown_dtype", dtype_named, spelling)
    assert error.suggestions[0] == meant
    assert meant in error.hint


@pytest.mark.parametrize(
    ("name", "spellings"),
    [
        ("bool", ["|b1", "kBOOL"]),
        ("int8", ["i1", "kINT8", "RKNN_TENSOR_INT8", "kTfLiteInt8"]),
        ("uint8", ["u1", "|u1", ">u1"]),
        ("int64", ["<i8"]),
        ("float4_e2m1fn", ["kFP4"]),
        ("float8_e4m3fn", ["kFP8", "nvinfer1::DataType::kFP8"]),
        ("float16", ["f2", "kHALF", "trt.DataType.HALF", "ACL_FLOAT16", "CUDNN_DATA_HALF"]),
        ("float32", ["<f4", "kFLOAT", "ACL_FLOAT", "ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT"]),
        ("float64", ["<f8", "tf.float64"]),
    ],
)
def test_vendors_constants_and_numpys_codes(name, spellings):
    assert [dtype_named(spelling) for spelling in spellings] == [name] * len(spellings)


@pytest.mark.parametrize(
    "spelling",
    [
        "nf4", "tf32", "tfloat32", "mxfp4", "mxint8", "nvfp4", "qint4", "sint8", "int12", "uint3",
        "float1", "float24", "bfloat8", "bloat16", "unt8", "floatb16", "float8_e5m3", "f", "q4_0",
        "float8_e5m2fn",
    ],
)  # fmt: skip
def test_a_dtype_that_only_looks_like_ours_is_given_no_stand_in(spelling):
    assert refusal("unknown_dtype", dtype_named, spelling).suggestions == []


@pytest.mark.parametrize("spelling", ["hifloat8", "float8_e4m3", "int1", "qint8", ">f4"])
def test_a_dtype_that_is_not_converted_is_given_no_stand_in(spelling):
    assert refusal("not_implemented", dtype_named, spelling).alternatives == []


def test_a_familys_name_is_answered_with_every_member():
    hint = refusal("unknown_dtype", dtype_named, "fp8").hint
    assert all(name in hint for name in casts.BITS if name.startswith("float8"))


@pytest.mark.parametrize(("dtype", "rule"), [("float8_e8m0fnu", "up"), ("float16", "to nearest")])
def test_the_refusal_of_rounding_says_how_the_cast_rounds(dtype, rule):
    options = {"dst_dtype": dtype, "rounding": "nearest"}
    error = refusal("invalid_request", tilecast.transform, np.float32([1.1]), **options)
    assert f"rounds {rule}" in error.hint


@pytest.mark.parametrize("value", [1, np.floating, ["float32"]])
def test_what_is_not_a_dtype(value):
    assert refusal("invalid_request", dtype_named, value).parameter == "src_dtype"
