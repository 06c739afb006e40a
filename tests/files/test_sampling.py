"""A sample holds values of the tensor, and never its padding."""

import numpy as np
import pytest

from tests.support.layouts import layout
from tilecast._engine.conversion import conversion_for
from tilecast._files import sampling
from tilecast._files.tensor import Source
from tilecast._planner.request import Request


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("NC1HWC0", (2, 19, 3, 4)),
        ("C1HWNCoC0", (2, 19, 3, 2)),
        ("FRACTAL_NZ", (37,)),
        ("FRACTAL_Z:groups=4", (8, 6, 3, 3)),
        ("FRACTAL_Z_C04", (5, 3, 3, 3)),
        ("DLA_HWC4", (1, 3, 5, 7)),
        ("FRACTAL_ZN_RNN:input_size=5:hidden_size=6", (11, 24)),
    ],
)
def test_a_small_tensor_is_sampled_whole_and_in_order(name, shape):
    values = np.arange(1, np.prod(shape) + 1, dtype="i2")
    conversion = conversion_for(Request(name, None, "int16", "int8", logical_shape=shape))
    source = Source(layout(name).pack(values.reshape(shape)), is_raw=False)
    assert sampling.from_memory(source, conversion).tolist() == values.tolist()


@pytest.mark.parametrize(("dtype", "data"), [("int4", "214365"), ("int4_x2", "21f354f6")])
def test_four_bit_values(dtype, data):
    conversion = conversion_for(Request(None, None, dtype, "uint8", src_shape=(2, 3)))
    source = Source(np.frombuffer(bytes.fromhex(data), np.uint8), is_raw=True)
    assert sampling.from_memory(source, conversion).tolist() == [1, 2, 3, 4, 5, 6]
