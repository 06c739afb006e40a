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
        ("kCHW4", "CHW4"),
        ("nchw8c", "nChw8c"),
        ("OIHW16I16O", "OIhw16i16o"),
    ],
)
def test_a_near_miss_suggests_the_format(text, meant):
    error = refusal("unknown_format", target, text)
    assert error.suggestions[0] == meant
    assert meant in error.hint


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
    ],
)
def test_a_spelling_with_two_meanings_is_refused_with_both(spelling, readings):
    error = refusal("unknown_dtype", dtype_named, spelling)
    assert set(error.suggestions) == readings
    assert all(name in error.detail for name in readings)


@pytest.mark.parametrize(
    ("spelling", "meant"),
    [("flaot16", "float16"), ("fp8", "float8_e4m3fn"), ("<f4", "float32"), ("u1", "uint8")],
)
def test_a_near_miss_suggests_the_dtype(spelling, meant):
    error = refusal("unknown_dtype", dtype_named, spelling)
    assert error.suggestions[0] == meant
    assert meant in error.hint


@pytest.mark.parametrize("value", [1, np.floating, ["float32"]])
def test_what_is_not_a_dtype(value):
    assert refusal("invalid_request", dtype_named, value).parameter == "src_dtype"
