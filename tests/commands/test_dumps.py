"""Ascend dumps, through `convert` and `inspect`."""

from pathlib import Path

import numpy as np
import pytest

from tests.files.samples import dump_bytes, dumped, normal, read_safetensors
from tests.support.layouts import layout
from tests.support.transfers import assert_same_bits

DUMP = "Conv2D.conv1.2.5.1700000000000000"


def packed(values, name):
    """With rubbish in the padding, as a device leaves it."""
    reference = layout(name, values.itemsize * 8)
    size = np.prod(reference.stored_shape(values.shape))
    return reference.pack(values, np.full(size, 77, values.dtype))


def write(*outputs, **others):
    Path(DUMP).write_bytes(dump_bytes(outputs, **others))


@pytest.mark.parametrize(
    ("name", "shape", "order", "dtype"),
    [
        ("NC1HWC0", (2, 19, 4, 5), (0, 1, 2, 3), "float16"),
        ("NC1HWC0", (2, 35, 4, 5), (0, 2, 3, 1), "int8"),
        ("NC1HWC0:c0=8", (2, 19, 4, 5), (0, 2, 3, 1), "float32"),
        ("FRACTAL_Z", (40, 19, 3, 3), (0, 1, 2, 3), "float16"),
        ("FRACTAL_Z", (40, 19, 3, 3), (2, 3, 1, 0), "float16"),
        ("FRACTAL_Z:groups=4", (40, 6, 3, 3), (2, 3, 1, 0), "float16"),
        ("FRACTAL_Z_C04", (40, 3, 7, 7), (0, 1, 2, 3), "float16"),
        ("NDC1HWC0", (2, 19, 3, 4, 5), (0, 2, 3, 4, 1), "float16"),
        ("FRACTAL_NZ", (2, 19, 35), (0, 1, 2), "float16"),
        ("NCHW", (3, 5), (0, 1), "int64"),
        ("ND", (), (), "float32"),
    ],
)
def test_a_dump_needs_no_flags(tilecast, name, shape, order, dtype):
    values = (normal(*shape) * 20).astype(dtype)[...]
    original = values.transpose(order)
    stored = values if name in ("NCHW", "ND") else packed(values, name)
    groups = 4 if "groups" in name else 0
    output = dumped(stored, name.partition(":")[0], original.shape, groups=groups, padding=32)
    write(output, inputs=[dumped(normal(7), "ND")], buffer=b"abc", workspace=b"defg")
    tilecast(f"convert {DUMP} y.npy")
    assert_same_bits(np.load("y.npy"), original)


def test_inputs_and_outputs_have_names(tilecast):
    x, w = normal(1, 19, 4, 5, dtype="f2"), normal(40, 7, 1, 1, dtype="f2")
    weights = dumped(packed(w, "FRACTAL_Z:groups=4"), "FRACTAL_Z", w.shape, groups=4)
    absent = dumped(np.zeros(0), "ND", dtype=28, shape=())
    write(dumped(packed(x, "NC1HWC0"), "NC1HWC0", x.shape), inputs=[weights, absent])
    document = tilecast(f"inspect {DUMP} --json").json
    assert (document["kind"], document["metadata"]) == ("dump", {"operator": "conv1"})
    assert [(t["name"], t["format"], t["original_shape"]) for t in document["tensors"]] == [
        ("input.0", "FRACTAL_Z:groups=4", [40, 7, 1, 1]),
        ("input.1", "ND", None),
        ("output.0", "NC1HWC0", [1, 19, 4, 5]),
    ]
    tilecast(f"convert {DUMP} w.npy --tensor input.0 --dst-format HWIO --dst-dtype float32")
    assert_same_bits(np.load("w.npy"), w.transpose(2, 3, 1, 0).astype("f4"))
    tilecast(f"convert {DUMP} p.npy --dst-format NC1HWC0")
    assert_same_bits(np.load("p.npy"), layout("NC1HWC0").pack(x))
    tilecast(f"convert {DUMP} all.safetensors")
    tensors = read_safetensors(Path("all.safetensors").read_bytes())[0]
    assert set(tensors) == {"input.0", "output.0"}
    assert_same_bits(tensors["input.0"], w)


def test_an_original_shape_that_fits_two_ways_is_asked_about(tilecast):

    x = normal(1, 20, 20, 20, dtype="f2")
    write(dumped(packed(x, "NC1HWC0"), "NC1HWC0", x.shape))
    problem = tilecast.refusal(f"convert {DUMP} y.npy", "unresolved_shape")
    assert [each["format"] for each in problem["alternatives"]] == ["NCHW", "NHWC"]
    tilecast(f"convert {DUMP} y.npy --dst-format NHWC")  # Both give the same logical shape.
    assert_same_bits(np.load("y.npy"), x.transpose(0, 2, 3, 1))
    write(dumped(packed(x, "NC1HWC0"), "NC1HWC0", x.shape, origin="NHWC"))
    tilecast(f"convert {DUMP} y.npy")
    assert_same_bits(np.load("y.npy"), x.transpose(0, 2, 3, 1))

    w = normal(2, 3, 2, 3, dtype="f2")  # As HWCN it has 3 by 2 channels, in the same tiles.
    write(dumped(packed(w, "FRACTAL_Z"), "FRACTAL_Z", w.shape))
    problem = tilecast.refusal(f"convert {DUMP} y.npy --dst-format NCHW", "unresolved_shape")
    flags = problem["hint"].removeprefix("Give ").partition(" or ")[0]
    tilecast(f"convert {DUMP} y.npy {flags}")
    assert_same_bits(np.load("y.npy"), w)


@pytest.mark.parametrize(
    ("name", "as_packed"),
    [("NC1HWC0", (1, 40, 1, 1)), ("FRACTAL_NZ", (1, 40)), ("FRACTAL_NZ", (40, 1))],
)
def test_a_vector_comes_back_as_one(tilecast, name, as_packed):
    bias = normal(40, dtype="f2")
    write(dumped(packed(bias.reshape(as_packed), name), name, (40,)))
    tilecast(f"convert {DUMP} y.npy")
    assert_same_bits(np.load("y.npy"), bias)


def test_a_missing_or_wrong_original_shape(tilecast):
    x = normal(1, 3, 1, 2, dtype="f2")
    write(dumped(packed(x, "NC1HWC0"), "NC1HWC0"))
    problem = tilecast.refusal(f"convert {DUMP} y.npy", "unresolved_shape")
    assert (problem["ranges"], problem["tensor"]) == ({"C": [1, 16]}, "output.0")
    write(dumped(packed(x, "NC1HWC0"), "NC1HWC0", (1, 30, 5, 2)))
    tilecast.refusal(f"convert {DUMP} y.npy", "shape_mismatch")
    for flags in ("--logical-shape 1,3,1,2", "--dst-format NCHW --dst-shape 1,3,1,2"):
        tilecast(f"convert {DUMP} y.npy {flags}")
        assert_same_bits(np.load("y.npy"), x)


def test_what_we_do_not_convert_is_listed_and_can_be_taken_as_stored(tilecast):
    x = normal(2, 16, dtype="f2")
    write(dumped(x, "FRACTAL_ZN_LSTM"), dumped(x, "ND", dtype=99))
    assert "FRACTAL_ZN_LSTM" in tilecast(f"inspect {DUMP}").out
    assert "--tensor" in tilecast.refusal(f"convert {DUMP} y.npy", "invalid_request")["hint"]
    tilecast.refusal(f"convert {DUMP} y.npy --tensor output.0", "not_implemented")
    tilecast.refusal(f"convert {DUMP} y.npy --tensor output.1", "unknown_dtype")
    for flags in ("--tensor output.0 --src-format ND", "--tensor output.1 --src-dtype float16"):
        tilecast(f"convert {DUMP} y.npy {flags}")
        assert_same_bits(np.load("y.npy"), x)


def test_a_damaged_dump(tilecast):
    whole = dump_bytes([dumped(normal(4, 4), "ND")])
    for data, code in (
        (whole[:-1], "size_mismatch"),
        (whole + b"\0", "size_mismatch"),
        (whole[:20], "invalid_file"),
    ):
        Path(DUMP).write_bytes(data)
        tilecast.refusal(f"convert {DUMP} y.npy", code)
    write(dumped(normal(4, 4), "ND", shape=(4, 5)))
    assert tilecast.refusal(f"convert {DUMP} y.npy", "size_mismatch")["expected"] == 80


def test_raw_integers_are_not_taken_for_a_dump(tilecast):
    values = np.array([2, 0x1A, 5], "int64")  # A length, and a header with one empty output.
    values.tofile("x.bin")
    tilecast("convert x.bin y.npy --src-dtype int64 --src-shape 3")
    assert_same_bits(np.load("y.npy"), values)


@pytest.mark.parametrize("shape", [(2, 20, 4, 5), (1, 8, 8, 8)])
def test_a_plain_tensor_goes_back_to_its_original_order(tilecast, shape):
    x = normal(*shape)
    write(dumped(np.ascontiguousarray(x.transpose(0, 2, 3, 1)), "NHWC", shape, origin="NCHW"))
    tilecast(f"convert {DUMP} y.npy")
    assert_same_bits(np.load("y.npy"), x)
    tilecast(f"compare {DUMP} y.npy")


def test_a_recorded_original_of_nchw_float32_is_all_zeros_and_still_counts(tilecast):
    x = normal(1, 20, 20, 20, dtype="f2")
    write(dumped(packed(x, "NC1HWC0"), "NC1HWC0", x.shape, origin="NCHW"))
    tilecast(f"convert {DUMP} y.npy")
    assert_same_bits(np.load("y.npy"), x)


def test_a_recorded_order_of_another_rank_is_passed_over(tilecast):
    x = normal(2, 19, 3, 4, 5, dtype="f2")
    write(dumped(packed(x, "NDC1HWC0"), "NDC1HWC0", x.shape, origin="NCHW"))
    tilecast(f"convert {DUMP} y.npy")
    assert_same_bits(np.load("y.npy"), x)


@pytest.mark.parametrize(("number", "c0"), [(50, 16), (51, 32), (52, 2), (53, 4), (54, 8)])
def test_the_newer_matrix_formats(tilecast, number, c0):
    x = normal(19, 35, dtype="f2")
    write(dumped(packed(x, f"FRACTAL_NZ:c0={c0}"), number, x.shape))
    tilecast(f"convert {DUMP} y.npy")
    assert_same_bits(np.load("y.npy"), x)


def test_the_newer_dtypes_and_ncl(tilecast):
    pairs, x = np.uint8([0x21, 0xF3]), normal(2, 3, 4)
    others = [dumped(pairs, "ND", dtype=number) for number in (30, 31, 41, 42)]
    write(dumped(pairs, "ND", dtype=28, shape=(4,)), dumped(x, 47), *others)
    listed = [tensor["dtype"] for tensor in tilecast(f"inspect {DUMP} --json").json["tensors"]]
    assert listed == ["int4", "float32", "int2", "uint2", "hifloat4", "hifloat4_scale"]
    tilecast(f"convert {DUMP} y.npy --tensor output.0 --dst-dtype int8")
    assert np.load("y.npy").tolist() == [1, 2, 3, -1]
    tilecast(f"convert {DUMP} y.npy --tensor output.1 --dst-format NWC")
    assert_same_bits(np.load("y.npy"), x.transpose(0, 2, 1))


def test_a_dump_with_no_dtypes(tilecast):
    x = normal(1, 19, 4, 5, dtype="f2")
    write(dumped(packed(x, "NC1HWC0"), "NC1HWC0", x.shape, dtype=0, padding=32))
    (listed,) = tilecast(f"inspect {DUMP} --json").json["tensors"]
    assert (listed["format"], listed["dtype"]) == ("NC1HWC0", None)
    hint = tilecast.refusal(f"convert {DUMP} y.npy", "invalid_request")["hint"]
    assert "bfloat16" in hint and "uint16" in hint and "float32" not in hint
    for wrong in ("int8", "float32"):
        tilecast.refusal(f"convert {DUMP} y.npy --src-dtype {wrong}", "size_mismatch")
    tilecast(f"convert {DUMP} y.npy --src-dtype float16")
    assert_same_bits(np.load("y.npy"), x)


@pytest.mark.parametrize("origin", [None, "NCHW", "ND"])
@pytest.mark.parametrize("shape", [(40, 20), (20, 30), (32, 32)])
def test_a_matrix_in_fractal_z_is_c_by_n(tilecast, shape, origin):
    matrix = normal(*shape, dtype="f2")
    stored = packed(matrix.T[..., None, None], "FRACTAL_Z")
    write(dumped(stored, "FRACTAL_Z", shape, origin=origin))
    flags = ""
    if shape != (40, 20):  # Its transpose fits the same tiles.
        hint = tilecast.refusal(f"convert {DUMP} y.npy", "unresolved_shape")["hint"]
        flags = hint.removeprefix("Give ").partition(" or ")[0]
    tilecast(f"convert {DUMP} y.npy {flags}")
    assert_same_bits(np.load("y.npy"), matrix)


def test_naming_one_option_keeps_the_recorded_groups(tilecast):
    w = normal(16, 4, 3, 3, dtype="f2")  # With groups or without, it takes the same tiles.
    write(dumped(packed(w, "FRACTAL_Z:groups=2"), "FRACTAL_Z", w.shape, groups=2))
    tilecast(f"convert {DUMP} y.npy --src-format FRACTAL_Z:c0=16")
    assert_same_bits(np.load("y.npy"), w)


def test_groups_are_never_dropped(tilecast):
    w = normal(16, 2, 3, 3, dtype="f2")
    write(dumped(packed(w, "FRACTAL_Z_C04"), "FRACTAL_Z_C04", w.shape, groups=2))
    assert "2 groups" in tilecast.refusal(f"convert {DUMP} y.npy", "not_implemented")["detail"]


def test_grouped_3d_weights(tilecast):
    w = normal(16, 4, 2, 3, 3, dtype="f2")  # With groups or without, it takes the same tiles.
    write(dumped(packed(w, "FRACTAL_Z_3D:groups=2"), "FRACTAL_Z_3D", w.shape, groups=2))
    tilecast(f"convert {DUMP} y.npy")
    assert_same_bits(np.load("y.npy"), w)


@pytest.mark.parametrize(
    ("number", "name", "shape"),
    [
        (44, "FRACTAL_ZN_RNN:input_size=5:hidden_size=20", (25, 80)),
        (43, "ND_RNN_BIAS:hidden_size=20", (80,)),
    ],
)
def test_a_recurrent_layer_needs_its_sizes(tilecast, number, name, shape):
    x = normal(*shape, dtype="f2")
    write(dumped(packed(x, name), number, shape))
    assert "hidden_size=N" in tilecast.refusal(f"convert {DUMP} y.npy", "invalid_request")["hint"]
    line = f"convert {DUMP} y.npy --src-format {name}"
    assert "sizes" in tilecast.refusal(line.replace("=20", "=16"), "shape_mismatch")["hint"]
    tilecast(line)
    assert_same_bits(np.load("y.npy"), x)


def test_the_later_transposed_3d_weights_are_offered(tilecast):
    w, later = (normal(40, 40, 1, 1, 1) * 20).astype("i1"), "FRACTAL_Z_3D_TRANSPOSE_N16"
    write(dumped(packed(w, later), 37, w.shape))
    assert later in tilecast.refusal(f"convert {DUMP} y.npy", "shape_mismatch")["hint"]
    tilecast(f"convert {DUMP} y.npy --src-format {later}")
    assert_same_bits(np.load("y.npy"), w)
    write(dumped(packed(w, later), 37, w.shape, groups=2))
    tilecast.refusal(f"convert {DUMP} y.npy --src-format {later}", "not_implemented")


@pytest.mark.parametrize("flags", ["--dst-format ND", "--dst-format ND --dst-shape 40,20"])
def test_a_matrix_in_fractal_z_asked_for_as_nd(tilecast, flags):
    matrix = normal(40, 20, dtype="f2")
    write(dumped(packed(matrix.T[..., None, None], "FRACTAL_Z"), "FRACTAL_Z", matrix.shape))
    tilecast(f"convert {DUMP} y.npy {flags}")
    assert_same_bits(np.load("y.npy"), matrix)
