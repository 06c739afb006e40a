"""`tilecast compare` on folders, checkpoints and files of several tensors."""

import itertools
import os
import re
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from tests.checkpoints import reference
from tests.files.samples import dump_bytes, dumped, normal, safetensors_bytes, write_shards
from tests.support.layouts import layout

SHAPE = (1, 20, 3, 5)
G = normal(*SHAPE)
QUANTISED = ["ct_int8", "ct_int4", "modelopt_nvfp4", "gptq", "gpt_oss"]


def write(files):
    for name, contents in files.items():
        path = Path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix == ".npy" and not isinstance(contents, bytes):
            np.save(path, contents)
        else:
            path.write_bytes(contents if isinstance(contents, bytes) else contents.tobytes())


def names(report):
    return [row["name"] for row in report["tensors"]]


@pytest.fixture
def layers(tilecast):
    """Rounding grows a little with each layer, and from layer 9 on the values are wrong."""
    for number in range(14):
        golden, noise = normal(*SHAPE, seed=number), normal(*SHAPE, seed=number + 100)
        actual = golden + noise * (0.002 + 0.0002 * number if number < 9 else number / 30)
        packed = layout("NC1HWC0").pack(actual.astype("float16"))
        write({f"g/{number}.npy": golden, f"a/{number}.bin": packed})
    return "compare a g --src-dtype float16 --src-format NC1HWC0"


def test_the_first_bad_layer_is_named(tilecast, layers):
    report = tilecast(f"{layers} --min-cosine 0.99 --json", 1).json
    assert names(report) == list(map(str, range(14)))
    assert [row["match"] for row in report["tensors"]] == [True] * 9 + [False] * 5
    assert (report["match"], report["first_mismatch"], report["largest_jump"]) == (False, "9", "9")
    alone = tilecast(layers.replace("a g", "a/11.bin g/11.npy") + " --min-cosine 0.99 --json", 1)
    assert report["tensors"][11] == {"name": "11", **alone.json}
    for line in (f"{layers} --tensor 11", layers.replace("a g", "a/11.bin g")):
        assert tilecast(f"{line} --min-cosine 0.99 --json", 1).json == alone.json
    assert "match: 10 tensors" in tilecast(f"{layers} --min-cosine 0.9 --include '?'").out


def test_with_no_limits_the_jump_shows_the_layer_and_the_hint_leads_to_it(tilecast, layers):
    printed = tilecast(layers, 1).out
    assert "first mismatch: 0: " in printed and "largest jump: 9: " in printed
    flags = re.search("give (--min-cosine.*)[.]", printed)[1]
    assert "first mismatch: 9: " in tilecast(f"{layers} {flags}", 1).out


def test_a_file_that_cannot_be_read_is_a_row(tilecast, layers):
    write({"g/2.npy": b"\x93NUMPY rubbish", "a/3.bin": b"short", "a/notes.txt": b"", "a/.x": b""})
    report = tilecast(f"{layers} --min-cosine 0.99 --json", 1).json
    assert [row["error"]["code"] for row in report["tensors"][2:4]] == [
        "invalid_file",
        "size_mismatch",
    ]
    assert (report["not_compared"], report["first_mismatch"]) == (["2", "3"], "9")
    assert report["only_in_actual"] == []
    assert "not compared: 3: size_mismatch" in tilecast(f"{layers} --min-cosine 0.5", 1).out
    assert "--src-dtype" in tilecast.refusal("compare a g", "invalid_request")["hint"]


def test_a_shard_that_cannot_be_read_is_a_row_for_each_of_its_tensors(tilecast):
    write_shards(Path("g"), [{"x": G, "y": G, "z": G}])
    _, second = write_shards(Path("a"), [{"y": -G}, {"x": G, "z": G}])
    Path("a", second).unlink()
    report = tilecast("compare a g --json", 1).json
    assert (report["not_compared"], report["first_mismatch"]) == (["x", "z"], "y")


def test_a_golden_tensor_with_no_partner_is_a_mismatch(tilecast):
    write({"a/x.npy": G, "a/extra.npy": G, "g/x.npy": G})
    assert tilecast("compare a g --json").json["only_in_actual"] == ["extra"]
    report = tilecast("compare g a --json", 1).json
    assert (report["only_in_golden"], report["first_mismatch"]) == (["extra"], None)
    tilecast("compare g a --ignore-missing")
    tilecast("compare g a --exclude extra")
    tilecast.refusal("compare a g --include extra", "tensor_not_found")
    Path("empty").mkdir()
    tilecast.refusal("compare empty empty", "tensor_not_found")


def test_names_pair_whatever_the_suffix_or_the_container(tilecast):
    tensors = {
        name: normal(4, 6, seed=n) for n, name in enumerate(("l.2", "l.10", "l.10.w", "m/x"))
    }
    np.savez("all.npz", **tensors)
    write({"all.safetensors": safetensors_bytes(tensors)})
    write({f"npy/{name}.npy": tensor for name, tensor in tensors.items()})
    write({f"dat/{re.sub('[./]', '_', name)}.dat": tensor for name, tensor in tensors.items()})
    for folder in ("shards", "unindexed"):
        write_shards(Path(folder), [dict([*tensors.items()][:1]), dict([*tensors.items()][1:])])
    Path("unindexed/model.safetensors.index.json").unlink()
    sides = ["all.npz", "all.safetensors", "npy", "shards", "unindexed", "dat"]
    for actual, golden in itertools.pairwise(sides):
        assert names(tilecast(f"compare {actual} {golden} --json").json) == list(tensors)


def test_a_name_that_two_files_share_pairs_by_the_whole_name(tilecast):
    write({"a/x.npy": G, "a/x.bin": -G, "g/x.npy": G})
    report = tilecast("compare a g --json").json
    assert (names(report), report["only_in_actual"]) == (["x.npy"], ["x.bin"])


def test_dumps_come_in_the_order_of_execution(tilecast):
    for task, name in ((9, "stem"), (10, "mid_conv"), (2, "head")):
        values, time = normal(*SHAPE, seed=task), 1700000000000000 + 1000 * (task == 2) + task
        output = dumped(layout("NC1HWC0").pack(values.astype("f2")), "NC1HWC0", SHAPE)
        dump = dump_bytes([output], [dumped(G, "NCHW")])
        write({f"a/0/1/Conv2D.{name}.{task}.5.{time}": dump, f"b/Relu.{name}.1.7.{time + 5}": dump})
        write({f"g/{name.replace('_', '.')}.npy": values, f"t/{name}.0.{time - 99}.npy": values})
    tilecast("convert b c")
    for sides in ("a/0/1 g", "a t", "a b", "g b", "c g", "b c", "a b --tensor input.0"):
        found = names(tilecast(f"compare {sides} --json").json)
        assert [re.search("stem|mid|head", name)[0] for name in found] == ["stem", "mid", "head"]


@pytest.mark.parametrize("convention", QUANTISED)
def test_a_quantised_checkpoint_is_compared_by_its_real_values(tilecast, monkeypatch, convention):
    monkeypatch.setattr("tilecast._checkpoints.quantized.decoding._BAND_VALUES", 700)
    sample = reference.sample(convention)
    reference.save("q", [sample.tensors, {"norm": G}], sample.quantization)
    reference.save("plain", [{sample.name: sample.values, "norm": G}])
    for sides in ("q plain", "plain q"):
        report = tilecast(f"compare {sides} --rtol 0 --atol 0 --json").json
        assert (names(report), report["only_in_actual"]) == ([sample.name, "norm"], [])
    reference.save("plain", [{sample.name: sample.values[..., ::-1].copy(), "norm": G}])
    assert tilecast("compare q plain --json", 1).json["first_mismatch"] == sample.name


MANIFEST = """\ufeff[[rule]]\r
include = "fc"\r
src_dtype = "float32"\r
src_format = "ND"\r
[[rule]]
include = "conv*"
src_scale = "scales.npy"
scale_axis = "C"
[[rule]]
src_scale = 0.05
src_zero_point = -3
"""


def test_a_manifest_gives_each_tensor_its_parameters(tilecast):
    scales = np.linspace(0.03, 0.06, 20, dtype="f4")
    pack = layout("NC1HWC0:c0=8").pack
    write({"a/conv1.bin": pack(np.rint(G / scales[:, None, None]).astype("i1")), "a/fc.bin": G})
    write({"a/pool.bin": pack(np.rint(G / 0.05 - 3).astype("i1")), "m/scales.npy": scales})
    write({"g/conv1.npy": G, "g/pool.npy": G, "g/fc.npy": G.reshape(1, -1)})
    flags = "--src-dtype int8 --src-format NC1HWC2:c0=8 --manifest m/m.toml"
    write({"m/m.toml": MANIFEST.encode()})
    assert "match: 3 tensors" in tilecast(f"compare a g {flags}").out
    tilecast(f"compare a/conv1.bin g/conv1.npy {flags}")
    for right, wrong, code in (
        ("conv*", "cnov*", "tensor_not_found"),
        ("scale_axis", "axis", "invalid_file"),
        ("0.05", "true", "invalid_request"),
    ):
        write({"m/m.toml": MANIFEST.replace(right, wrong).encode()})
        assert tilecast.refusal(f"compare a g {flags}", code)["path"] == "m/m.toml"


def test_a_warning_is_given_once_for_all_its_tensors(tilecast):
    write({f"{side}/{name}.npy": G for side in "ag" for name in "xyz"})
    (warning,) = tilecast("compare a g --atol 9 --json").json["warnings"]
    assert warning["detail"].startswith("For 'x' (and 2 more): ")


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.texts = [], [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for key, value in attributes if key in ("href", "src")]

    def handle_data(self, data):
        self.texts.append(data)


def test_the_page_has_every_row_and_needs_nothing_else(tilecast, layers):
    name = '<script>"$x" & é'
    write({f"a/{name}.bin": layout("NC1HWC0").pack(np.full(SHAPE, np.nan, "f2"))})
    write({f"g/{name}.npy": G, "a/3.bin": b""})
    tilecast(f"{layers} --min-cosine 0.99 --html a/report.html", 1)
    page = Page(Path("a/report.html").read_text("utf-8"))
    assert [page.tags.count(tag) for tag in ("tr", "circle", "rect", "script")] == [16, 8, 6, 0]
    assert name in page.texts and "first mismatch: 9" in page.texts
    assert all(link.startswith(("#row-", "data:")) for link in page.links)
    tilecast("compare g/1.npy g/1.npy --html one.html")
    assert Page(Path("one.html").read_text("utf-8")).tags.count("circle") == 1
    tilecast.refusal(f"{layers} --html g/1.npy", "invalid_request")
    tilecast.refusal(f"{layers} --html nowhere/report.html", "io_error")


@pytest.mark.extended
def test_the_planted_faults_of_a_real_resnet_are_found(tmp_path):
    for module in ("torch", "huggingface_hub"):
        pytest.importorskip(module)
    example = Path(__file__).parents[2] / "examples" / "resnet18_first_bad_layer.py"
    printed = subprocess.check_output([sys.executable, example, tmp_path], text=True)
    for label in ("first mismatch", "largest jump"):
        assert re.findall(f"{label}: [0-9]+_(.*?):", printed) == [
            "layer2.1.conv1",
            "layer3.0.conv2",
        ]
    assert "16..47 hold GOLDEN's 32..47, 16..31" in printed and "GOLDEN times 0.5" in printed


def test_bfloat16_is_compared_and_diagnosed_without_loading_ml_dtypes(tmp_path):
    golden = normal(300, 300).astype(ml_dtypes.bfloat16)
    for name, values in (("a", golden.T.copy()), ("g", golden)):
        (tmp_path / name).write_bytes(safetensors_bytes({"w": values, "b": golden[0]}))
    script = "import sys; sys.modules['ml_dtypes'] = None; import tilecast._cli.main as m; m.main()"
    words = [sys.executable, "-c", script, "compare", tmp_path / "a", tmp_path / "g"]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    finished = subprocess.run(words, capture_output=True, text=True, env=environment)
    assert "these match if ACTUAL is ba" in finished.stdout, finished.stderr


@pytest.mark.parametrize("convention", QUANTISED)
def test_a_quantised_weight_is_lost_with_any_of_its_parts(tilecast, convention):
    sample = reference.sample(convention)
    reference.save("plain", [{sample.name: sample.values, "norm": G, "bias": G}])
    for place, part in enumerate(sample.tensors):
        rest = {name: each for name, each in sample.tensors.items() if name != part}
        shards = [{**rest, "norm": -G}, {part: sample.tensors[part], "bias": G}]
        reference.save(f"q{place}", shards, sample.quantization)
        os.truncate(max(Path(f"q{place}").glob("*.safetensors")), 20)
        report = tilecast(f"compare q{place} plain --json", 1).json
        assert sorted(report["not_compared"]) == sorted([sample.name, "bias"])
        assert (report["first_mismatch"], report["only_in_actual"]) == ("norm", [])


def test_a_weight_that_is_named_in_a_shard_has_its_scales(tilecast):
    codes = np.full((2, 4), 448, ml_dtypes.float8_e4m3fn)
    for folder, scale in (("a", 0.25), ("g", 0.5)):
        shards = [{"weight": codes, "norm": G}, {"weight_scale": np.float32([scale])}]
        reference.save(folder, shards, {"quant_method": "fp8"})
    a, g = (min(Path(folder).glob("*.safetensors")) for folder in "ag")
    write({"real.npy": np.full((2, 4), 112, "f4"), "codes.bin": codes})
    for sides in (f"{a} {g}", f"{a} g"):
        assert tilecast(f"compare {sides} --tensor weight --json", 1).json["max_abs_error"] == 112
    assert tilecast(f"compare {a} {g} --json", 1).json["first_mismatch"] == "weight"
    for flags in ("", "--src-scale 0.25"):
        assert not tilecast(f"compare {a} real.npy --tensor weight {flags}").err
    line = f"compare codes.bin {g} --golden-tensor weight --src-dtype float8_e4m3fn --json"
    assert [each["code"] for each in tilecast(line).json["warnings"]] == ["scales_ignored"]


def test_a_linked_folder_is_compared_and_stray_files_are_not(tilecast):
    write({"a/x.npy": G, "g/x.npy": G, "a.d/y.npy": -G, "g.d/y.npy": G})
    write({"g/README": b"Notes", "g/Thumbs.db": b"1234", "a/z.txt": b"1", "g/z.txt": b"2"})
    for side in "ag":
        Path(side, "more").symlink_to(f"../{side}.d")
        Path(side, "up").symlink_to("..")
        Path(f"{side}.d", "back").symlink_to(f"../{side}")
    report = tilecast("compare a g --json", 1).json
    assert (names(report), report["only_in_golden"]) == (["more/y", "x"], [])
    assert [each["code"] for each in report["warnings"]] == ["files_left_out"]


def test_the_page_never_replaces_a_tensor_file(tilecast):
    write({"x.npy": G, "s.npy": np.float32(1)})
    tilecast.refusal("compare x.npy x.npy --src-scale s.npy --html s.npy", "invalid_request")
    assert np.load("s.npy") == 1


def test_an_offset_skips_a_pictures_header_too(tilecast):
    pixels = np.arange(12, dtype="u1").reshape(2, 2, 3)
    write({"a/x.ppm": b"P6\n2 2\n255\n" + pixels.tobytes(), "g/x.npy": pixels})
    for sides in ("a/x.ppm g/x.npy", "a g"):
        assert tilecast(f"compare {sides} --src-dtype uint8 --src-offset 11 --json").json["match"]
    assert "only convert takes a pipe" in tilecast.refusal("compare - g", "io_error")["detail"]


def test_codes_whose_config_is_missing_are_a_warning(tilecast):
    write_shards(Path("a"), [{"weight": np.int8([[2, 4]]), "weight_scale": np.float32([0.5])}])
    write_shards(Path("g"), [{"weight": np.float32([[1, 2]])}])
    report = tilecast("compare a g --json", 1).json
    assert [each["code"] for each in report["warnings"]] == ["scales_ignored"]
