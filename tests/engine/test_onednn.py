"""Random tag pairs against oneDNN's reorder, byte for byte."""

import math
import random

import pytest

import tilecast
from benchmarks import onednn
from tests.support import layouts
from tests.support.transfers import assert_same_bits, poisoned_like
from tests.support.values import random_bits

pytestmark = [
    pytest.mark.extended,
    pytest.mark.skipif(
        not onednn.library_path().exists(), reason="oneDNN is not installed; set ONEDNN_PREFIX"
    ),
]


def random_tag(rng, axes):
    split = rng.choices(axes, k=rng.randint(0, 3))
    outer = [axis.upper() if axis in split else axis for axis in rng.sample(axes, len(axes))]
    return "".join(outer + [f"{rng.choice([2, 3, 4, 8, 16, 48])}{axis}" for axis in split])


def random_reorders(count):
    """Fixed for good, and not shrunk, since a fault in oneDNN can end the process."""
    rng = random.Random(0)
    while count:
        axes = "abcdef"[: rng.randint(1, 6)]
        tags = random_tag(rng, axes), random_tag(rng, axes)
        shape = tuple(rng.choices([1, 2, 3, 7, 16, 17, 33, 64, 100], k=len(axes)))
        stored = [layouts.tag(tag).stored_shape(shape) for tag in tags]
        # Between equal tags oneDNN 3.13 leaves padding unwritten, and can write past the buffer.
        if tags[0] != tags[1] and max(map(math.prod, stored)) < 500_000:
            count -= 1
            yield axes, tags, shape, stored[0], rng.choice(["uint8", "float16", "float32"])


def test_random_tag_pairs(backend):
    for axes, tags, shape, src_shape, dtype in random_reorders(1000):
        # Whole numbers, since oneDNN may pass values through float arithmetic.
        values = random_bits(shape, "uint8").astype(dtype)
        source = onednn.Reorder(axes, tags[0], shape, dtype, dtype)(values)
        expected = onednn.Reorder(*tags, shape, dtype, dtype)(source)
        transfer = tilecast.plan(*tags, src_dtype=dtype, src_shape=src_shape, logical_shape=shape)
        expected = expected.view(dtype).reshape(transfer.dst.shape)
        result = transfer(source.view(dtype), out=poisoned_like(expected), backend=backend)
        assert_same_bits(result, expected, transfer)


@pytest.mark.parametrize(
    ("text", "generic", "shape"),
    [
        ("nChw16c", "aBcd16b", (2, 19, 3, 5)),
        ("OIhw4i16o4i", "ABcd4b16a4b", (35, 21, 3, 3)),
        ("gOIhw16i16o", "aBCde16c16b", (3, 17, 5, 3, 3)),
        ("nCdhw8c", "aBcde8b", (2, 9, 2, 3, 5)),
    ],
)
def test_named_tags_mean_what_onednn_defines_them_as(text, generic, shape, backend):
    plain = "abcde"[: len(shape)]
    values = random_bits(shape, "int8")
    expected = onednn.Reorder(plain, generic, shape, "int8", "int8")(values)
    assert tilecast.transform(values, plain, text, backend=backend).tobytes() == expected.tobytes()
