"""What counts as a match, scales, and `tilecast.compare`."""

import ml_dtypes
import numpy as np
import pytest

import tilecast as library
from tests.files.samples import normal
from tests.support.layouts import layout

G = normal(2, 19, 4, 5)


def save(actual, golden=G):
    np.save("a.npy", actual)
    np.save("g.npy", golden)


def codes(report):
    return [warning["code"] for warning in report["warnings"]]


def quantised(values, scale, zero_point):
    return np.clip(np.rint(values / scale) + zero_point, -128, 127).astype("int8")


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "float8_e4m3fn", "float64"])
@pytest.mark.parametrize("has_nan", [False, True])
def test_the_measures_of_a_large_tensor_are_numpys(dtype, has_nan):
    golden = normal(1031, 521)
    golden[::7] = 0
    actual = (golden + 0.01 * normal(*golden.shape, seed=1)).astype(
        getattr(ml_dtypes, dtype, dtype)
    )
    if has_nan:
        actual[1030, 3] = np.nan
    result = library.compare(actual, golden, rtol=0.01, atol=0.02, worst=9)
    a, g = actual.astype("f8"), golden.astype("f8")
    wrong, finite = ~np.isclose(a, g, 0.01, 0.02), np.isfinite(a)
    errors = np.where(finite, np.abs(a - g), np.inf)
    worst = np.argsort(-(errors * wrong), axis=None, kind="stable")[:9]
    assert [each["index"] for each in result.worst] == [list(divmod(at, 521)) for at in worst]
    assert (result.mismatches, result.actual["nan_count"]) == (wrong.sum(), has_nan)
    a, g, errors = a[finite], g[finite], errors[finite]
    relative = np.linalg.norm(errors) / np.linalg.norm(g)
    assert result.max_abs_error == errors.max()
    assert result.max_rel_error == pytest.approx((errors[g != 0] / np.abs(g[g != 0])).max(), 1e-14)
    assert result.relative_error == pytest.approx(relative, 1e-11)
    assert result.sqnr_db == pytest.approx(-20 * np.log10(relative), 1e-11)
    cosine = a @ g / np.linalg.norm(a) / np.linalg.norm(g)
    assert result.cosine_similarity == pytest.approx(cosine, 1e-11)


@pytest.mark.parametrize(
    ("flags", "failures"),
    [
        ("", ["tolerance"]),
        ("--min-cosine 0.999", []),
        ("--min-cosine 0.99999", ["min_cosine"]),
        ("--max-relative-error 0.02", []),
        ("--min-cosine 0.999 --max-relative-error 0.005", ["max_relative_error"]),
        ("--min-cosine 0.999 --atol 0.01", ["tolerance"]),
    ],
)
def test_a_limit_on_the_whole_replaces_only_the_default_tolerance(tilecast, flags, failures):
    save(G + 0.01 * normal(*G.shape, seed=1))
    assert (
        tilecast(f"compare a.npy g.npy {flags} --json", len(failures)).json["failures"] == failures
    )


@pytest.mark.parametrize("flags", ["--min-cosine 0.5", "--max-relative-error 0.9"])
@pytest.mark.parametrize("actual", [np.zeros_like(G), np.where(G > 3, np.nan, G), G * np.inf])
def test_zeros_and_nan_pass_no_limit(tilecast, flags, actual):
    save(actual)
    tilecast(f"compare a.npy g.npy {flags}", 1)


def test_a_match_that_says_little_is_warned_of(tilecast):
    save(np.zeros(G.shape, "uint8"), 0.02 * G)
    finished = tilecast("compare a.npy g.npy --src-dtype float4_e2m1fn --json")
    assert codes(finished.json) == ["tolerance_too_wide"] and "warning: " in finished.err
    for actual, golden, flags, expected in (
        (G, G, "--atol 5", ["tolerance_too_wide"]),
        (G, G, "--rtol 1", ["tolerance_too_wide"]),
        (G.astype("f2"), G, "", []),
        (3 * G, G, "--min-cosine 0.99", ["factor_unseen"]),
        (0 * G, 0 * G, "--min-cosine 0.99", ["nothing_compared"]),
        (np.array([np.nan, 1]), np.array([np.nan, 1]), "", ["nan_on_both_sides"]),
    ):
        save(actual, golden)
        assert codes(tilecast(f"compare a.npy g.npy {flags} --json").json) == expected


@pytest.mark.parametrize(
    "flags", ["--min-cosine 99", "--max-relative-error -1", "--worst -1", "--dst-scale x"]
)
def test_a_bad_value_is_refused_by_its_own_name(tilecast, flags):
    save(G)
    problem = tilecast.refusal(f"compare a.npy g.npy {flags}", "invalid_request")
    assert problem["parameter"] == flags.split()[0][2:].replace("-", "_")


@pytest.mark.parametrize(("side", "files"), [("src", "a.npy g.npy"), ("dst", "g.npy a.npy")])
def test_a_quantised_side_may_be_off_by_one_step(tilecast, side, files):
    stored = quantised(G, 0.04, -7)
    save(stored)
    line = f"compare {files} --{side}-scale 0.04 --{side}-zero-point -7 --json"
    real = (stored.astype("f4") + 7) * np.float32(0.04)
    assert tilecast(line).json["max_abs_error"] == np.abs(real.astype("f8") - G).max()
    stored[1, 2, 3, 4] += 2
    save(stored)
    assert [each["index"] for each in tilecast(line, 1).json["worst"]] == [[1, 2, 3, 4]]


def test_scales_by_channel_come_from_a_file(tilecast):
    scales = np.linspace(0.03, 0.05, 19, dtype="f4")
    np.save("s.npy", scales)
    save(layout("NC1HWC0", 8).pack(quantised(G, scales[:, None, None], 0)))
    tilecast("compare a.npy g.npy --src-format NC1HWC0 --src-scale s.npy --scale-axis C")
    line = "compare g.npy a.npy --dst-format NC1HWC0 --dst-scale s.npy --scale-axis"
    tilecast(f"{line} C")
    assert "dst_scale has 19 values" in tilecast.refusal(f"{line} H", "shape_mismatch")["detail"]


def test_a_small_channel_is_held_to_its_own_step():
    scales = np.float32([0.001] + [0.1] * 18)[:, None, None]
    golden = 25 * scales * G
    stored = quantised(golden, scales, 0)
    given = {"src_scale": scales.ravel(), "scale_axis": 1}
    assert library.compare(stored, golden, **given)
    stored[1, 0] += 2
    assert library.compare(stored, golden, **given).mismatches == 20


def test_pairs_of_nibbles_are_compared_as_values(tilecast):
    values = np.arange(24).reshape(4, 6) % 16
    save((values[:, ::2] | values[:, 1::2] << 4).astype("uint8"), values.astype("f4"))
    np.load("a.npy").tofile("a.bin")
    for name in ("a.npy", "a.bin"):
        assert tilecast(f"compare {name} g.npy --src-dtype uint4_x2 --json").json["count"] == 24


def test_goldens_refusals_name_its_own_parameters(tilecast):
    save(G)
    G[:1].tofile("src_shape.bin")
    for rest, code in (
        ("src_shape.bin", "size_mismatch"),
        ("g.npy --dst-dtype int8", "invalid_request"),
        ("g.npy --dst-format NC1HWC0 --src-format NCHW", "shape_mismatch"),
        ("g.npy --dst-shape 3,3", "shape_mismatch"),
    ):
        problem = tilecast.refusal(f"compare a.npy {rest}", code)
        assert "dst" in problem["hint"] and "src_" not in problem["detail"] + problem["hint"]
        assert problem["path"] == rest.split()[0]


def test_the_python_result_has_the_commands_fields_and_prints_well(tilecast):
    actual = G.copy()
    actual[1, 2, 3, 4] = 9
    save(actual)
    result, report = library.compare(actual, G), tilecast("compare a.npy g.npy --json", 1).json
    assert not result and library.compare(G, G) and isinstance(result, library.Comparison)
    assert all(hasattr(result, field) for field in report)
    assert (result.worst, result.sqnr_db) == (report["worst"], report["sqnr_db"])
    assert "1 of 760 values" in repr(result) and "(1,2,3,4): 9 for" in repr(result)
    assert "cosine similarity" in str(result)


def test_python_takes_views_lists_and_packed_arrays():
    packed = layout("NC1HWC0").pack(G.astype(ml_dtypes.bfloat16))
    assert library.compare(packed, G, "NC1HWC0", "NCHW")
    assert library.compare(G[:, ::-2].T, G[:, ::-2].T.astype(">f8"))
    assert library.compare([1, 2], (1.0, 2.0)) and not library.compare(1.0, 2.0)
    assert library.compare(G.reshape(-1).view("uint8"), G, src_dtype="float32")
    found = library.compare(quantised(G, 0.05, 3), G)
    assert found.diagnosis["flags"] == "src_scale=0.05, src_zero_point=3"
    with pytest.warns(library.TilecastWarning, match="tolerance"):
        library.compare(G, G, atol=10)
    with pytest.raises(library.TilecastError, match="to match GOLDEN"):
        library.compare(G[:, 1:], G)


@pytest.mark.extended
def test_python_takes_torch_tensors():
    torch = pytest.importorskip("torch")
    golden = torch.tensor(G, requires_grad=True)
    result = library.compare(golden.bfloat16().permute(0, 2, 3, 1), golden, "NHWC", "NCHW")
    assert result and result.max_abs_error == (golden.bfloat16() - golden).abs().max().item()
