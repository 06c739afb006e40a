"""`tilecast convert` with scales, flips, row gaps and packed pairs. NumPy gives what is right."""

import json
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from tests.files.samples import normal, read_safetensors, safetensors_bytes
from tests.http.servers import serving
from tests.support.layouts import layout
from tests.support.transfers import assert_same_bits

RANDOM = np.random.default_rng(0)
FRAME = RANDOM.integers(0, 256, (1, 6, 10, 3), np.uint8)
MEAN, STD = np.float32([123.7, 116.3, 103.5]), np.float32([58.4, 57.1, 57.4])
INPUT = ((FRAME[..., ::-1] - MEAN) / STD).astype("f2").transpose(0, 3, 1, 2)
CAMERA = (
    "--src-format NHWC:pitch=32 --src-dtype uint8 --src-shape 1,6,10,3 --dst-format NCHW --flip C "
    "--mean 123.7,116.3,103.5 --std 58.4,57.1,57.4 --dst-dtype float16"
)


def pitched(rows, pitch):
    """With rubbish in the gaps."""
    buffer = np.full((len(rows), pitch), 0x7B, np.uint8)
    buffer[:, : rows[0].nbytes] = rows.reshape(len(rows), -1).view(np.uint8)
    return buffer.tobytes()


def codes(finished):
    return [warning["code"] for warning in finished.json["warnings"]]


def stored(path):
    tensors, metadata = read_safetensors(Path(path).read_bytes())
    return tensors, json.loads(metadata.get("tilecast", "{}")).get("tensors", {})


@pytest.mark.parametrize(
    ("before", "cut", "after"),
    [(b"", 0, b""), (b"", 2, b""), (b"P6 10 6 255\n\0", 0, b"tail"), (b"\0", 1, b"")],
)
def test_a_camera_frame(tilecast, before, cut, after):
    Path("frame.bin").write_bytes(before + pitched(FRAME[0], 32)[: 192 - cut] + after)
    offset = f"--src-offset {len(before)}" if before else ""
    assert not tilecast(f"convert frame.bin x.npy {CAMERA} {offset}").err
    assert_same_bits(np.load("x.npy"), INPUT)


def test_an_npus_output_with_a_scale_for_each_channel_from_a_file(tilecast):
    q = RANDOM.integers(-128, 128, (1, 19, 3, 5), np.int8)
    scales = np.abs(normal(19)) + 1
    blocked = layout("NC1HWC0:c0=16").pack(q)
    Path("npu").mkdir()
    Path("npu/0.bin").write_bytes(pitched(blocked.reshape(6, 5, 16), 8 * 16))
    np.save("npu/scales.npy", scales)
    flags = (
        "--src-format NC1HWC2:c0=16:w_stride=8 --src-dtype int8 --dst-format NCHW --dst-shape "
        "1,19,3,5 --src-scale npu/scales.npy --src-zero-point -128 --dst-dtype float32"
    )
    assert "C" in tilecast.refusal(f"convert npu out {flags}", "invalid_request")["hint"]
    tilecast(f"convert npu out {flags} --scale-axis C --suffix .npy")
    assert_same_bits(np.load("out/0.npy"), (q.astype("f4") + 128) * scales[:, None, None])
    tilecast.refusal(f"convert npu/0.bin npu/scales.npy {flags} --scale-axis C", "invalid_request")


def test_a_scale_that_lies_beside_its_weight(tilecast):
    weight = np.full((130, 4), 448, ml_dtypes.float8_e4m3fn)
    scale = np.uint8([[117], [119]]).view(ml_dtypes.float8_e8m0fnu)
    Path("m.safetensors").write_bytes(safetensors_bytes({"w": weight, "w_scale_inv": scale}))
    line = "convert m.safetensors w.npy --tensor w --dst-dtype float32 --scale-block 128,128"
    assert codes(tilecast(f"{line} --src-scale m.safetensors:w_scale_inv --json")) == []
    assert np.load("w.npy")[:, 0].tolist() == [0.4375] * 128 + [1.75] * 2
    problem = tilecast.refusal(f"{line} --src-scale m.safetensors", "invalid_request")
    assert "m.safetensors:NAME" in problem["hint"]
    np.save("void.npy", scale)
    assert "float32" in tilecast.refusal(f"{line} --src-scale void.npy", "invalid_request")["hint"]
    assert tilecast.refusal(f"{line} --src-scale no.npy", "io_error")["path"] == "no.npy"


@pytest.mark.parametrize("out", ["y.bin", "y.npy", "y.safetensors"])
def test_a_row_stride_in_both_directions(tilecast, out):
    x = np.arange(1, 31, dtype=np.uint8).reshape(1, 2, 5, 3)
    np.save("x.npy", x)
    said = tilecast(f"convert x.npy {out} --src-format NHWC --dst-format NHWC:w_stride=16").out
    assert "NHWC:w_stride=16 uint8 (1,2,5,3)" in said
    expected = bytes([*range(1, 16), *[0] * 33, *range(16, 31), *[0] * 33])
    assert Path(out).read_bytes()[-96:] == expected
    flags = "--src-format NHWC:w_stride=16 --src-dtype uint8 --src-shape 1,2,5,3"
    tilecast(f"convert {out} back.npy {flags} --dst-format NHWC")
    assert_same_bits(np.load("back.npy"), x)


def test_an_offset_is_only_for_raw_bytes_and_must_leave_room(tilecast):
    np.save("x.npy", np.arange(200, dtype="u1"))
    line = "y.npy --src-dtype uint8 --src-shape 8 --src-offset"
    assert ".raw" in tilecast.refusal(f"convert x.npy {line} 128", "invalid_request")["hint"]
    Path("x.npy").rename("x.raw")
    tilecast(f"convert x.raw {line} 0x80")
    assert np.load("y.npy").tolist() == list(range(8))
    assert tilecast.refusal(f"convert x.raw {line} 321", "size_mismatch")["expected"] == 329


def test_pairs_start_each_row_on_a_byte(tilecast):
    x = np.int8([[1, 2, 3], [-1, -2, -3]])
    np.save("x.npy", x)
    for out in ("y.bin", "y.npy", "y.safetensors"):
        tilecast(f"convert x.npy {out} --dst-dtype int4_x2")
        tilecast(f"convert {out} z.npy --src-dtype int4_x2 --src-shape 2,3 --dst-dtype int8")
        assert_same_bits(np.load("z.npy"), x)
    pairs = np.uint8([[0x21, 0x03], [0xEF, 0x0D]])
    assert Path("y.bin").read_bytes() == pairs.tobytes()
    assert_same_bits(np.load("y.npy"), pairs)
    assert_same_bits(stored("y.safetensors")[0]["x"], pairs)
    words = safetensors_bytes({"w": np.int32([[0x321], [0xDEF]])})
    Path("words.safetensors").write_bytes(words)
    tilecast("convert words.safetensors z.npy --src-dtype int4_x2 --src-shape 2,3 --dst-dtype int8")
    assert_same_bits(np.load("z.npy"), x)
    problem = tilecast.refusal(
        "convert y.npy z.npy --src-dtype int4 --dst-dtype int8", "invalid_request"
    )
    assert "int4_x2" in problem["hint"]


@pytest.mark.parametrize(
    "flags",
    [
        "--flip H",
        "--dst-scale 0.02 --dst-dtype int8",
        "--mean 1 --dst-dtype float32",
        "--dst-dtype float4_e2m1fn_x2",
        "--dst-format NC1HWC0:align=512",
    ],
)
@pytest.mark.parametrize("is_packed", [False, True])
def test_what_cannot_be_undone_is_not_recorded_as_if_it_could(tilecast, flags, is_packed):
    Path("x.safetensors").write_bytes(safetensors_bytes({"x": normal(1, 3, 4, 6)}))
    source, pack = "x.safetensors", "--src-format NCHW --dst-format NC1HWC0"
    if is_packed:
        tilecast(f"pack x.safetensors p.safetensors {pack}")
        source, pack = "p.safetensors", ""
    tilecast(f"convert {source} y.safetensors {pack} {flags}")
    for record in stored("y.safetensors")[1].values():
        fields = ("format", "dtype", "shape")
        assert [record[f"original_{key}"] for key in fields] == [record[key] for key in fields]


def test_a_scaled_result_keeps_its_layout(tilecast):
    x = normal(1, 3, 4, 6)
    np.save("x.npy", x)
    flags = "--src-format NCHW --dst-format NC1HWC0 --dst-scale 0.03125 --dst-dtype int8"
    tilecast(f"convert x.npy q.safetensors {flags}")
    tilecast("convert q.safetensors y.npy --dst-format NCHW --src-scale 0.03125 --dst-dtype fp32")
    np.testing.assert_array_equal(np.load("y.npy"), np.rint(x * 32) / 32)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--dst-scale 0.02", []),
        ("--dst-scale 50", ["values_zeroed"]),
        ("--dst-scale 0.02 --dst-zero-point 100", ["values_clipped"]),
        ("--dst-scale 0.002 --overflow saturate", []),
        ("", ["values_zeroed"]),
        ("--dst-scale 0.02 --src-zero-point -5", ["zero_point_out_of_range"]),
    ],
)
def test_a_scale_that_loses_the_values_is_warned_of(tilecast, flags, expected):
    Path("frame.bin").write_bytes(pitched(FRAME[0], 32))
    line = f"convert frame.bin x.npy {CAMERA} --dst-dtype int8 {flags} --json"
    assert codes(tilecast(line)) == expected


@pytest.mark.parametrize("order", ["C", "F"])
def test_each_sampled_value_meets_its_own_scale(tilecast, order):
    np.save("x.npy", np.ones((1, 3, 40, 50), "f4", order) * np.float32([[[1]], [[1e3]], [[1e6]]]))
    line = "convert x.npy y.npy --src-format NCHW --dst-dtype int8 --scale-axis C --flip C --json"
    assert codes(tilecast(f"{line} --dst-scale 1e4,10,0.01")) == []
    (warning,) = tilecast(f"{line} --dst-scale 0.01,10,1e4").json["warnings"]
    assert "33% of the values" in warning["detail"]


def test_gaps_and_padding_are_not_sampled(tilecast):
    padded = layout("NC1HWC0").pack(normal(1, 3, 4, 5), np.full(320, 1e30, "f4"))
    Path("x.bin").write_bytes(pitched(padded.reshape(4, 5, 16), 640))
    flags = "--src-format NC1HWC0:pitch=640 --src-dtype float32 --dst-format NCHW"
    line = f"convert x.bin y.npy {flags} --dst-shape 1,3,4,5 --dst-dtype float16 --json"
    assert codes(tilecast(line)) == []


def test_a_server_does_the_same_jobs(tilecast):
    Path("x.bin").write_bytes(bytes.fromhex("ff42ce02"))
    Path("frame.bin").write_bytes(pitched(FRAME[0], 32))
    np.save("scales.npy", np.float32([[1], [2]]))
    with serving() as server:
        remote = f"--server {server.url}"
        nibbles = f"--src-dtype int4 --src-offset 1 {remote}"
        tilecast(f"convert x.bin y.bin {nibbles} --src-shape 5 --dst-dtype uint4")
        assert Path("y.bin").read_bytes().hex() == "42ce02"
        scaled = (
            "--src-shape 2,3 --src-scale scales.npy --dst-dtype int4_x2 --dst-format ND:pitch=3"
        )
        tilecast(f"convert x.bin y.bin {nibbles} --src-format ND {scaled}")
        assert Path("y.bin").read_bytes().hex() == "420e00480000"
        tilecast(f"convert frame.bin x.npy {CAMERA} {remote}")
        assert_same_bits(np.load("x.npy"), INPUT)
        slip = "--dst-dtype int8 --dst-scale 0.02 --src-zero-point -5"
        assert tilecast(f"convert frame.bin x.npy {CAMERA} {slip} {remote}").err.count("-5") == 1


@pytest.mark.filterwarnings("error")
def test_a_server_takes_a_grid_of_scales_and_its_warning_is_said_once(tilecast):
    np.save("x.npy", np.uint8([[1, 2], [3, 4]]))
    np.save("s.npy", np.float16([[1, 2], [4, 8]]))
    flags = "--src-scale s.npy --src-zero-point -1 --dst-dtype float32 --flip 0 --json"
    with serving() as server:
        result = tilecast(f"convert x.npy y.npy {flags} --server {server.url}")
    assert codes(result) == ["zero_point_out_of_range"]
    assert np.load("y.npy").tolist() == [[16, 40], [2, 6]]


def test_explain_takes_the_same_flags(tilecast):
    assert "NHWC:pitch=32" in tilecast(f"explain {CAMERA}").out
    tilecast.refusal(f"explain {CAMERA} --std 0", "invalid_request")
    flags = "--src-format ba --dst-format FRACTAL_NZ --src-dtype int8 --src-shape 2,3"
    assert "warning:" in tilecast(f"explain {flags}").err
