import io
import struct

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tilecast
from tilecast._formats import npy
from tilecast_kernels.dtypes import DTYPES

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
FUZZ = settings(derandomize=True, deadline=None, database=None, max_examples=400)


def saved(array, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, version)
    return file.getvalue()


def with_header(text, data=b""):
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(text)) + text.encode("latin-1") + data


def with_fields(descr="'<f4'", fortran_order="False", shape="(1,)", data=bytes(4)):
    return with_header(
        f"{{'descr': {descr}, 'fortran_order': {fortran_order}, 'shape': {shape}}}", data
    )


def read(data):
    header = npy.read_header(data)
    return npy.view(header, memoryview(data)[header.size :])


def refusal(data):
    with pytest.raises(tilecast.TilecastError) as caught:
        read(data)
    assert caught.value.component == "npy"
    return caught.value


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("descr", ["<f4", ">f4", ">i2", ">c8", ">c16", "u1", "?"])
def test_every_way_of_saving_reads_as_the_clean_array(version, order, descr):
    array = read(saved(X.astype(descr, order=order), version))
    assert array.dtype == np.dtype(descr).newbyteorder("=")
    np.testing.assert_array_equal(array, X.astype(descr))


@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2)])
def test_scalars_and_empty_arrays(shape):
    np.testing.assert_array_equal(read(saved(np.ones(shape))), np.ones(shape), strict=True)


@pytest.mark.parametrize(
    ("descr", "data", "dtype"),
    [
        ("<V2", "803f0040", "bfloat16"),
        (">V2", "3f804000", "bfloat16"),
        ("<V1", "3840", "float8_e4m3fn"),
        ("<f1", "3c40", "float8_e5m2"),
        ("<V1", "0102", "int4"),
    ],
)
def test_a_lost_dtype_is_asked_for_and_then_read(descr, data, dtype):
    array = read(with_fields(repr(descr), shape="(2,)", data=bytes.fromhex(data)))
    assert tilecast.transform(array, src_dtype=dtype, dst_dtype="float32").tolist() == [1, 2]
    with pytest.raises(tilecast.TilecastError, match="src_dtype"):
        tilecast.transform(array, dst_dtype="float32")


def test_swapping_leaves_the_callers_bytes_alone_unless_allowed():
    data = bytearray(saved(X.astype(">f4")))
    before = bytes(data)
    read(data)
    assert data == before
    header = npy.read_header(data)
    np.testing.assert_array_equal(
        npy.view(header, memoryview(data)[header.size :], may_overwrite=True), X
    )
    assert data[header.size :] == X.tobytes()


def test_a_header_from_python_2():
    assert read(with_fields(shape="(1L, 1L)")).shape == (1, 1)


@pytest.mark.parametrize("dtype", DTYPES.values(), ids=list(DTYPES))
@pytest.mark.parametrize("shape", [(), (5,), (2, 0), (1,) * 30 + (2, 3)])
def test_what_is_written_loads_in_numpy(dtype, shape):
    data = np.ones(shape, dtype.numpy).tobytes()
    header = npy.header_for(shape, dtype)
    loaded = np.load(io.BytesIO(header + data))
    assert (loaded.shape, loaded.tobytes(), len(header) % 64) == (shape, data, 0)
    lost = hasattr(ml_dtypes, dtype.name)
    assert loaded.dtype == np.dtype(f"V{dtype.itemsize}" if lost else dtype.name)


@pytest.mark.parametrize(
    ("data", "place", "words"),
    [
        (b"", "header", "after 0 bytes"),
        (b"\x93NUMPY\1", "header", "ends inside"),
        (saved(X)[:40], "header", "ends inside"),
        (b"\x93NUMPY\4\0" + bytes(60), "version", "4.0"),
        (b"\x93NUMPY\2\0\xff\xff\xff\xff", "header", "limit"),
        (with_header("__import__('os').getcwd()"), "header", "not a dict"),
        (with_header("(" * 5000), "header", "not a dict"),
        (with_header("-" * 9000 + "1"), "header", "not a dict"),
        (saved(np.array([{}], object)), "descr", "pickled"),
        (saved(np.zeros(1, [("a", "f4")])), "descr", "records"),
        (saved(np.array(["a"])), "descr", "not a numeric"),
        (with_fields(fortran_order="1"), "fortran_order", "neither"),
        (with_fields(shape="(-1,)"), "shape", "zero or more"),
        (with_fields(shape="(True,)"), "shape", "zero or more"),
        (with_fields(shape=str((1,) * 33)), "shape", "limit"),
        (with_fields(shape=str((2**40, 0, 2**40))), "shape", "64 bits"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_header_names_its_fault(data, place, words):
    error = refusal(data)
    assert (error.code, error.place) == ("invalid_file", place)
    assert words in error.detail


@pytest.mark.parametrize(
    ("data", "expected", "actual"),
    [
        (saved(X)[:-1], 96, 95),
        (saved(X) + b"\0", 96, 97),
        (with_fields(shape=f"({2**50},)"), 2**52, 4),
    ],
    ids=["short", "surplus", "lying"],
)
def test_every_byte_is_accounted_for(data, expected, actual):
    error = refusal(data)
    assert (error.code, error.expected, error.actual) == ("size_mismatch", expected, actual)


def reads_as_numpy_does_or_refuses(data):
    try:
        array = read(data)
    except tilecast.TilecastError as error:
        assert error.code in ("invalid_file", "size_mismatch")
    else:
        if array.dtype.kind != "V":
            np.testing.assert_array_equal(array, np.load(io.BytesIO(data)))


@FUZZ
@given(st.lists(st.tuples(st.integers(0, 80), st.integers(0, 255)), max_size=3))
def test_fuzz_changed_bytes(changes):
    data = bytearray(saved(X))
    for place, value in changes:
        data[place] = value
    reads_as_numpy_does_or_refuses(bytes(data))


LITERALS = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text("<>|=fiuVOcb0124 ,(\\"),
    lambda inner: st.lists(inner, max_size=3) | st.lists(inner, max_size=3).map(tuple),
    max_leaves=4,
).map(ascii)


@FUZZ
@given(
    st.just("'<f4'") | LITERALS,
    st.just("False") | LITERALS,
    st.just("(1,)") | LITERALS,
    st.sampled_from([b"", bytes(4)]),
)
def test_fuzz_fields(descr, fortran_order, shape, data):
    reads_as_numpy_does_or_refuses(with_fields(descr, fortran_order, shape, data))
