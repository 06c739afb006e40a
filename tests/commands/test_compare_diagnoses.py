"""Each planted fault is named, its flags lead to a match, and plain noise is not explained."""

import numpy as np
import pytest

import tilecast as library
from tests.files.samples import normal
from tests.support.layouts import layout

G = np.maximum(normal(1, 20, 9, 13), 0)
NHWC = np.ascontiguousarray(G.transpose(0, 2, 3, 1))


def padded(values, axis, extent):
    widths = [(0, extent - n if k == axis else 0) for k, n in enumerate(values.shape)]
    return np.pad(values, widths, constant_values=77)


def quantised(values):
    return (np.rint(values / 0.0173) - 128).clip(-128, 127).astype("int8")


def diagnosis(actual, golden=G, **parameters):
    result = library.compare(actual, golden, **parameters)
    assert not result
    return result.diagnosis


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        (padded(G, 3, 14), "NCHW:pitch=56"),
        (padded(G, 3, 14).reshape(-1)[:-1], "NCHW:pitch=56"),
        (padded(NHWC, 2, 16), "NHWC:pitch=1280"),
        (padded(layout("NC1HWC0").pack(G), 3, 16), "NC1HWC0:c0=16:pitch=1024"),
        (padded(G.reshape(20, -1), 1, 120), "NCHW:plane_align=16"),
        (np.concatenate([np.ones(6, "f4"), G.reshape(-1)]), "--src-offset 24"),
        (quantised(NHWC), "--src-scale 0.0173 --src-zero-point -128"),
        (layout("NC1HWC0:c0=8").pack(quantised(G)), "c0=8 --src-scale 0.0173"),
    ],
)
def test_the_flags_for_a_raw_buffer_lead_to_a_match(tilecast, stored, expected):
    stored.tofile("a.bin")
    np.save("g.npy", G)
    line = f"compare a.bin g.npy --src-dtype {stored.dtype}"
    found = tilecast(f"{line} --json", 1 if stored.size == G.size else 2).json["matches_if"]
    assert expected in found["flags"]
    tilecast(f"{line} {found['flags']}")


@pytest.mark.parametrize("golden", [G, G[0, 0], normal(5, 6, 7, 3, 2, 9)], ids=np.ndim)
def test_an_array_with_padded_rows_is_explained_on_either_side(tilecast, golden):
    np.save("a.npy", padded(golden, golden.ndim - 1, 19))
    np.save("g.npy", golden)
    for files in ("a.npy g.npy", "g.npy a.npy"):
        found = tilecast.refusal(f"compare {files}", "shape_mismatch")["matches_if"]
        assert (found["kind"], found["pitch"]) == ("row_stride", 76)
        tilecast(f"compare {files} {found['flags']}")


def test_a_buffer_that_was_cut_to_the_dense_size_shows_its_stride():
    sheared = padded(G, 3, 16).reshape(-1)[: G.size].reshape(G.shape)
    found = diagnosis(sheared, src_format="NCHW")
    assert (found["kind"], found["pitch"], found["flags"]) == ("row_stride", 64, "")
    assert f"save all {20 * 9 * 64} bytes" in found["summary"]


def test_an_order_beside_nd_is_taken_as_stored():
    with pytest.warns(library.TilecastWarning, match="names an order"):
        assert (
            diagnosis(normal(5, 7), normal(5, 7, seed=1), src_format="ba", dst_format="ND") is None
        )


def test_a_matrix_that_was_packed_transposed():
    golden = normal(32, 64, dtype="f2")
    found = diagnosis(layout("FRACTAL_NZ").pack(golden.T).reshape(-1), golden)
    assert found["format"] == "FRACTAL_NZ:c0=16:transposed=1"


@pytest.mark.parametrize(
    ("order", "words"),
    [
        ([2, 1, 0], "as BGR is to RGB"),
        ([0, 1, 5, 3, 4, 2, 6], "2 and 5 are swapped"),
        ([*range(8, 16), *range(8), 16], "0..15 hold GOLDEN's 8..15, 0..7"),
    ],
)
def test_swapped_channels(order, words):
    golden = G[:, : len(order)]
    found = diagnosis(golden[:, order].astype("f2"), golden, src_format="NCHW")
    assert (found["kind"], found["axis"], found["order"]) == ("swapped", "C", order)
    assert words in found["summary"]


@pytest.mark.parametrize(
    ("actual", "scale", "zero_point"),
    [
        (G * 255, 1 / 255, 0),
        ((G + 0.5).astype("f2"), 1, 0.5),
        (2 * G - 1, 0.5, -1),
        (-G, -1, 0),
        (quantised(G), 0.0173, -128),
    ],
)
def test_a_factor_or_an_offset(actual, scale, zero_point):
    found = diagnosis(actual)
    assert (found["scale"], found["zero_point"]) == pytest.approx((scale, zero_point), 1e-3)
    assert found["within_tolerance"] == bool(
        library.compare(actual, G, src_scale=found["scale"], src_zero_point=found["zero_point"])
    )


def test_a_wrong_zero_point_is_corrected_and_a_golden_may_lack_its_scale():
    found = diagnosis(quantised(G), src_scale=0.0173, src_zero_point=0)
    assert (found["scale"], found["zero_point"]) == (0.0173, -128)
    assert diagnosis(G, quantised(G))["flags"] == "dst_scale=0.0173, dst_zero_point=-128"


@pytest.mark.parametrize("rubbish", [0, np.nan, normal(1, 1, 9, 13, seed=3)], ids=str)
@pytest.mark.parametrize(("channels", "block"), [([16, 17, 18, 19], 16), ([3, 11], None)])
def test_errors_in_some_channels(channels, block, rubbish):
    actual = G.astype("f2")
    actual[:, channels] = rubbish
    found = diagnosis(layout("NC1HWC0").pack(actual), src_format="NC1HWC0", dst_format="NCHW")
    assert (found["places"], found.get("block")) == ({"C": channels}, block)


@pytest.mark.parametrize("value", [0, np.nan])
def test_a_buffer_that_was_never_written(value):
    assert diagnosis(np.full_like(G, value))["summary"] == f"every value of ACTUAL is {value}"


@pytest.mark.parametrize(
    "shape", [(1, 20, 9, 13), (1, 3, 32, 32), (1, 1000), (64, 64), (7,), (2, 3)]
)
def test_noise_is_not_explained(shape):
    for seed in range(3):
        golden, noise = normal(*shape, seed=seed), normal(*shape, seed=seed + 9)
        for actual in (noise, golden + 0.3 * noise, golden + 0.001 * noise):
            assert diagnosis(actual, golden) is None
