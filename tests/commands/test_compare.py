"""`tilecast compare`."""

from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from tests.files.samples import dump_bytes, dumped, normal, safetensors_bytes
from tests.support.layouts import layout

G = normal(2, 19, 4, 5)


def save(actual, golden=G):
    np.save("a.npy", actual)
    np.save("g.npy", golden)


def with_rubbish(values, name):
    reference = layout(name, values.itemsize * 8)
    padding = np.full(np.prod(reference.stored_shape(values.shape)), np.nan, values.dtype)
    return reference.pack(values, padding)


def test_the_measures_are_numpys_over_many_batches(tilecast):
    golden = normal(3, 200, 200, dtype="f8") * np.logspace(-3, 3, 200)[:, None]
    actual = golden + normal(3, 200, 200, dtype="f8", seed=1) * 0.01
    save(actual, golden)
    report = tilecast("compare a.npy g.npy --rtol 0.01 --atol 0.02 --worst 7 --json", 1).json
    error, wrong = np.abs(actual - golden), ~np.isclose(actual, golden, 0.01, 0.02)
    cosine = np.vdot(actual, golden) / np.linalg.norm(actual) / np.linalg.norm(golden)
    assert (report["count"], report["mismatches"]) == (golden.size, wrong.sum())
    assert report["max_abs_error"] == error.max()
    assert report["max_rel_error"] == (error / np.abs(golden)).max()
    assert report["cosine_similarity"] == pytest.approx(cosine, abs=1e-12)
    worst = np.unravel_index(np.argsort(-(error * wrong), axis=None)[:7], golden.shape)
    assert [each["index"] for each in report["worst"]] == np.transpose(worst).tolist()
    assert report["matches_if"] is None
    tilecast(f"compare a.npy g.npy --rtol 0 --atol {error.max()}")
    tilecast(f"compare a.npy g.npy --rtol 0 --atol {error.max() * 0.999}", 1)


@pytest.mark.parametrize("golden_format", [None, "NCHW", "NHWC", "FRACTAL_Z"])
@pytest.mark.parametrize("kind", ["npy", "flat", "raw", "dump"])
def test_padding_is_ignored_and_places_are_logical(tilecast, kind, golden_format):
    values = G.astype("float16")
    values[1, 17, 2, 3] += 1
    stored = with_rubbish(values, "NC1HWC0")
    save(stored.reshape(-1) if kind == "flat" else stored, layout(golden_format or "NCHW").pack(G))
    stored.tofile("a.bin")
    Path("a.1").write_bytes(dump_bytes([dumped(stored, "NC1HWC0", G.shape)]))
    actual = {"raw": "a.bin --src-dtype float16", "dump": "a.1"}.get(kind, "a.npy")
    flags = "--src-format NC1HWC0 " * (kind != "dump")
    flags += f"--dst-format {golden_format} " * bool(golden_format)
    flags += "--logical-shape 2,19,4,5" * (golden_format == "FRACTAL_Z" and kind != "dump")
    report = tilecast(f"compare {actual} g.npy {flags} --json", 1).json
    assert (report["count"], report["mismatches"], report["actual"]["nan_count"]) == (G.size, 1, 0)
    assert (report["axes"], report["worst"][0]["index"]) == (["N", "C", "H", "W"], [1, 17, 2, 3])
    assert report["worst"][0]["golden"] == G[1, 17, 2, 3]
    assert "match: 760 values" in tilecast(f"compare {actual} g.npy {flags} --atol 1.01").out


def test_either_side_may_be_raw_flat_or_packed(tilecast):
    save(G[:1], G[0])
    G[0].tofile("g.bin")
    np.save("flat.npy", G[0].reshape(-1))
    np.save("nz.npy", with_rubbish(G[0], "FRACTAL_NZ"))
    Path("m.safetensors").write_bytes(safetensors_bytes({"x": G, "y": G[0]}))
    for line in (
        "a.npy g.npy",
        "a.npy g.bin",
        "a.npy flat.npy",
        "flat.npy a.npy",
        "g.bin g.bin --src-dtype float32",
        "g.npy nz.npy --golden-format FRACTAL_NZ",
        "nz.npy g.bin --src-format NZ --dst-format ND --logical-shape 19,4,5",
        "nz.npy nz.npy --src-format NZ --logical-shape 19,4,5",
        "m.safetensors g.npy --tensor y",
        "g.npy m.safetensors --golden-tensor y",
        "m.safetensors m.safetensors --tensor y",
    ):
        assert tilecast(f"compare {line} --json").json["count"] == 380


def test_a_golden_shape_that_fits_two_ways_is_asked_about(tilecast):
    golden = normal(1, 20, 20, 20)
    save(layout("NC1HWC0").pack(golden), golden)
    line = "compare a.npy g.npy --src-format NC1HWC0"
    assert "--dst-format NHWC" in tilecast.refusal(line, "unresolved_shape")["hint"]
    tilecast(f"{line} --dst-format NCHW")


def test_a_golden_with_other_channels_is_not_compared_with_padding(tilecast):
    save(G, G[:, :18])
    Path("a.1").write_bytes(dump_bytes([dumped(layout("NC1HWC0").pack(G), "NC1HWC0", G.shape)]))
    tilecast.refusal("compare a.1 g.npy", "shape_mismatch")


def test_nan_and_infinity_are_counted_and_stay_valid_json(tilecast):
    nan, inf = np.nan, np.inf
    save(np.array([nan, nan, inf, inf, 1, 1e300, 0]), np.array([nan, 1, inf, -inf, inf, 1e300, 0]))
    report = tilecast("compare a.npy g.npy --rtol 100 --json", 1).json
    assert [
        report[side][key] for side in ("actual", "golden") for key in ("nan_count", "inf_count")
    ] == [2, 2, 1, 3]
    assert [(each["index"], each["actual"]) for each in report["worst"]] == [
        ([1], "NaN"),
        ([3], "Infinity"),
        ([4], 1),
    ]
    assert (report["max_abs_error"], report["cosine_similarity"]) == (0, 1)
    assert "3 of 7" in tilecast("compare a.npy g.npy", 1).out


@pytest.mark.parametrize(
    ("actual", "golden", "status"),
    [
        (np.array([2**53 + 1]), np.array([2**53]), 1),
        (np.array([0], "u1"), np.array([255], "u1"), 1),
        (np.array([True, False]), np.array([1, 0]), 0),
        (np.array([1 + 1j, 2]), np.array([1 - 1j, 2]), 1),
        (np.array(1.0), np.array(1.1), 1),
        (np.zeros((0, 3)), np.zeros((0, 3)), 0),
        (np.zeros(3), -np.zeros(3), 0),
        (G.astype(">f2", order="F"), G, 0),
        (G * 1.001, G, 1),
    ],
)
def test_the_default_tolerance_follows_the_dtypes(tilecast, actual, golden, status):
    save(actual, golden)
    tilecast("compare a.npy g.npy", status)
    assert tilecast("compare a.npy g.npy --json", status).json["match"] == (not status)


def test_a_lost_dtype_is_asked_for_on_the_right_side(tilecast):
    save(G, G.astype(ml_dtypes.bfloat16))
    assert "dst_dtype" in tilecast.refusal("compare a.npy g.npy", "invalid_request")["hint"]
    tilecast("compare a.npy g.npy --dst-dtype bfloat16")
    tilecast.refusal("compare a.npy a.npy --rtol nan", "invalid_request")


@pytest.mark.parametrize("held", ["mislabelled", "own shape", "raw"])
@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("NHWC", (2, 19, 4, 5)),
        ("HWCN", (2, 19, 4, 5)),
        ("NCWH", (2, 19, 4, 5)),
        ("NC1HWC0", (2, 32, 4, 5)),
        ("NC1HWC0", (2, 19, 4, 5)),
        ("NC1HWC0:c0=8", (2, 24, 4, 5)),
        ("FRACTAL_Z", (40, 19, 3, 3)),
        ("FRACTAL_Z_C04", (40, 3, 3, 3)),
        ("FRACTAL_NZ", (48, 32)),
        ("ba", (24, 24)),
    ],
)
def test_another_layout_that_would_match_is_named_with_its_flags(tilecast, name, shape, held):
    golden = np.maximum(normal(*shape), 0)
    stored = layout(name).pack(golden.astype("float16"))
    save(
        stored.reshape(shape) if held == "mislabelled" and stored.size == golden.size else stored,
        golden,
    )
    stored.tofile("a.bin")
    line = "compare a.bin g.npy --src-dtype float16" if held == "raw" else "compare a.npy g.npy"
    same = stored.size == golden.size and (held != "own shape" or stored.shape == shape)
    finished = tilecast(line, 1 if same else 2)
    assert f"these match if ACTUAL is {name}" in finished.out + finished.err
    flags = tilecast(f"{line} --json", finished.status).json["matches_if"]["flags"]
    tilecast(f"{line} {flags}")


def test_a_near_match_a_packed_golden_and_no_match(tilecast):
    noisy = G + normal(*G.shape, seed=1) * 0.003
    save(noisy.transpose(0, 2, 3, 1).reshape(G.shape))
    assert "these nearly match if ACTUAL is NHWC" in tilecast("compare a.npy g.npy", 1).out
    save(G, layout("NC1HWC0").pack(G))
    assert "GOLDEN is NC1HWC0" in tilecast.refusal("compare a.npy g.npy", "shape_mismatch")["hint"]
    for actual in (noisy, normal(*G.shape, seed=2), np.zeros_like(G)):
        save(actual)
        assert tilecast("compare a.npy g.npy --json", 1).json["matches_if"] is None


def test_the_layout_of_raw_bfloat16_is_found(tilecast):
    np.save("g.npy", G)
    G.transpose(0, 2, 3, 1).astype(ml_dtypes.bfloat16).view("uint16").tofile("a.bin")
    report = tilecast("compare a.bin g.npy --src-dtype bfloat16 --json", status=1).json
    assert report["matches_if"]["format"] == "NHWC"


def test_scales_must_be_equal(tilecast):
    save(np.full(4, 126, "uint8"), np.full(4, 127, "uint8"))
    tilecast("compare a.npy g.npy --src-dtype float8_e8m0fnu --dst-dtype float8_e8m0fnu", status=1)


@pytest.mark.parametrize("golden", [G, normal(1, 8, 8, 8)], ids=["other shape", "same shape"])
def test_an_order_that_golden_only_borrowed_is_questioned(tilecast, golden):
    save(golden.transpose(0, 2, 3, 1), golden)
    line = "compare a.npy g.npy --src-format NHWC --json"
    flags = tilecast(line, status=2 if golden is G else 1).json["matches_if"]["flags"]
    assert flags == "--src-format NHWC --dst-format NCHW"


def test_hints_for_raw_files_lead_somewhere(tilecast):
    np.save("g.npy", G)
    Path("a.bin").write_bytes(G.tobytes() + bytes(32))
    line = "compare a.bin g.npy --src-dtype float32"
    assert f"only its first {G.nbytes} bytes" in tilecast.refusal(line, "size_mismatch")["hint"]
    line = "compare a.bin a.bin --src-dtype float32 --src-format NC1HWC0"
    assert tilecast.refusal(line, "unresolved_shape")["hint"].startswith("Give logical_shape")


def test_a_packed_int4_tensor_matches_its_source(tilecast):
    np.save("x.npy", np.arange(90, dtype="uint8").reshape(2, 3, 3, 5) % 16)
    tilecast("convert x.npy x.safetensors --src-dtype int4")
    tilecast("pack x.safetensors p.safetensors --src-format NHWC --dst-format NC1HWC0")
    tilecast("compare p.safetensors x.safetensors")
