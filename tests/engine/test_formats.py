"""Each named format, and tags of every kind, against the index formulas."""

import itertools

import numpy as np
import pytest

import tilecast
from tests.support import layouts
from tests.support.errors import refusal
from tests.support.transfers import Transfer, assert_same_bits, check_transfer, poisoned_like
from tests.support.values import random_bits
from tilecast._layouts.catalogue import CATALOGUE

PLAIN_AND_SHAPE = {
    "nchw": ("NHWC", (18, 35, 3, 5)),
    "ncdhw": ("DHWCN", (18, 35, 2, 3, 5)),
    None: ("ND", (2, 131, 67)),
}


def test_every_catalogue_row_has_a_formula():
    assert {entry.layout.name for entry in CATALOGUE} == {"ND", *layouts.NAMED, *layouts.PARTICULAR}


@pytest.mark.parametrize("dtype", ["int4", "uint8", "float16", "float32"])
@pytest.mark.parametrize("name", layouts.NAMED)
def test_named_format(name, dtype, backend):
    axes, _, block = layouts.NAMED[name]
    plain, shape = PLAIN_AND_SHAPE[axes]
    if name == "FRACTAL_Z_C04":
        shape = (18, 3, 7, 7)
    text = name if block else f"{name}:c0=4"
    check_transfer(Transfer(plain, text, shape, dtype), backend)
    check_transfer(Transfer(text, plain, shape, dtype), backend)


@pytest.mark.parametrize("axes", ["NCW", "CHW", "NCHW", "NCDHW"])
def test_every_plain_order(axes, backend):
    values = random_bits((2, 3, 4, 5, 6)[: len(axes)], "float32")
    for order in itertools.permutations(range(len(axes))):
        name = "".join(axes[axis] for axis in order)
        result = tilecast.transform(values, axes, name, backend=backend)
        assert_same_bits(result, values.transpose(order), name)


@pytest.mark.parametrize(
    "transfer",
    [
        Transfer("OIHW", "OIhw4i16o4i", (35, 21, 3, 3)),
        Transfer("NCHW16c", "OIHW16i16o", (17, 33, 2, 3)),
        Transfer("abcd", "dbca", (2, 3, 4, 5)),
        Transfer("NHWC", "aBcd8b", (2, 11, 3, 5)),
        Transfer("ab", "BA16a16b", (33, 17)),
        Transfer("nChw48c", "nChw32c", (2, 100, 3, 5)),
        Transfer("AB3a5b", "BA7b2a2b", (31, 47), "float32", "float16"),
        Transfer("n4cChw", "nC2ch3cw", (2, 13, 3, 5)),
        Transfer("abcdefghijkl", "LkjihgfedcBa2l3b", (2, 4, 1, 2, 3, 1, 2, 2, 1, 2, 2, 3)),
        Transfer("ND", "FRACTAL_NZ", (2, 1, 2, 1, 2, 1, 2, 1, 1, 1, 17, 3)),
        Transfer("ND", "FRACTAL_NZ", (40,)),
        Transfer("FRACTAL_ZZ", "ND", (40,)),
        Transfer("NHWC", "FRACTAL_NZ", (2, 3, 17, 19)),
        Transfer("NC1HWC0", "FRACTAL_ZZ", (2, 3, 17, 19)),
        Transfer("ND", "ba", (3, 5)),
        Transfer("goihw", "gOIhw16i16o", (3, 17, 5, 3, 3)),
        Transfer("HWCN", "FRACTAL_Z:groups=32", (128, 4, 3, 3)),
        Transfer("FRACTAL_Z:groups=40", "NCHW", (40, 1, 3, 3), "int8", "float32"),
        Transfer("FRACTAL_Z:groups=6", "FRACTAL_Z_C04", (18, 3, 2, 2), "float32", "float16"),
        Transfer("C1HWNCoC0", "NC1HWC0", (3, 19, 2, 2), "complex128", "complex64"),
    ],
    ids=lambda transfer: f"{transfer.src_format}-{transfer.dst_format}",
)
def test_tags_ranks_and_groups(transfer, backend):
    check_transfer(transfer, backend)


@pytest.mark.parametrize("grouped", ["gOIhw4i4o", "Goihw8g", "hwigo"])
@pytest.mark.parametrize("other", ["OIHW", "HWIO", "OIhw8i8o", "FRACTAL_Z:groups=3", "abcd"])
def test_a_group_axis_splits_the_output_channels(grouped, other, backend):
    weights = random_bits((15, 6, 2, 3), "float16")
    whole = layouts.layout(other).pack(weights)
    split = layouts.tag(grouped).pack(weights.reshape(3, 5, 6, 2, 3))
    ends = (other, whole), (f"{grouped}:groups=3", split)
    for (src, source), (dst, expected) in (ends, ends[::-1]):
        out = poisoned_like(expected)
        tilecast.transform(source, src, dst, logical_shape=weights.shape, out=out, backend=backend)
        assert_same_bits(out, expected)


@pytest.mark.parametrize(
    ("name", "tag"),
    [
        ("FRACTAL_Z", "IhwO16o16i"),
        ("NC1HWC0", "NCHW16c"),
        ("HWC8", "nhwC8c"),
        ("DLA_LINEAR", "nchW32w"),
        ("FRACTAL_NZ", "abDC16c16d"),
        ("FRACTAL_ZZ", "abCD16c16d"),
    ],
)
def test_a_name_and_its_tag_give_the_same_bytes(name, tag):
    values = random_bits((17, 19, 18, 35), "float16")
    by_name, by_tag = (tilecast.transform(values, "NCHW", text) for text in (name, tag))
    assert by_name.tobytes() == by_tag.tobytes()


@pytest.mark.parametrize(
    ("src", "shape", "dst", "stored"),
    [
        ("NCHW", (0, 3, 4, 5), "NC1HWC0", (0, 1, 4, 5, 16)),
        ("NCHW", (2, 0, 4, 5), "FRACTAL_Z", (0, 1, 16, 16)),
        ("NCHW", (2, 0, 4, 5), "FRACTAL_Z_C04", (0, 1, 16, 16)),
        ("HWCN", (2, 2, 0, 5), "C1HWNCoC0", (0, 2, 2, 5, 16, 16)),
        ("ND", (0,), "FRACTAL_NZ", (0, 1, 16, 16)),
        ("ND", (), "FRACTAL_NZ", (1, 1, 16, 16)),
        ("ND", (), "ND", ()),
    ],
)
def test_empty_tensors_and_scalars(src, shape, dst, stored, backend):
    values = np.full(shape, 7, "float32")
    options = {"overflow": "error", "backend": backend}
    packed = tilecast.transform(values, src, dst, dst_dtype="float16", **options)
    assert packed.shape == stored
    assert packed.sum() == values.sum()
    back = tilecast.transform(packed, dst, src, dst_dtype="float32", dst_shape=shape, **options)
    assert_same_bits(back, values)


def test_overflow_in_a_grouped_source_is_located_with_g_and_n_joined(backend):
    weights = np.zeros((15, 6, 2, 3), "int16")
    weights[7, 5, 1, 2] = 128
    source = layouts.tag("gOIhw4i4o").pack(weights.reshape(3, 5, 6, 2, 3))
    options = {"dst_dtype": "int8", "logical_shape": weights.shape, "overflow": "error"}
    formats = "gOIhw4i4o:groups=3", "OIHW"
    error = refusal(
        "cast_overflow", tilecast.transform, source, *formats, **options, backend=backend
    )
    assert (error.count, error.first_index) == (1, [7, 5, 1, 2])
