from pathlib import Path

import pytest

from tests.checkpoints.reference import DATA, WEIGHT, sample, save


@pytest.mark.parametrize(
    ("name", "words"),
    [
        (
            "ct_int4_asymmetric",
            "(compressed-tensors): 3 weights as asymmetric int4 in groups of 128",
        ),
        ("fp8", "(fp8): 2 weights as float8_e4m3fn in blocks of 16x32"),
        ("modelopt_nvfp4/model.safetensors", "(modelopt): 7 weights as nvfp4"),
    ],
)
def test_inspect_says_how_a_checkpoint_is_quantised(tilecast, name, words):
    assert tilecast(f"inspect {DATA / name}").out.endswith(f"Quantised {words}.\n")


def test_totals_by_dtype_and_a_checkpoint_that_cannot_be_read(tilecast):
    tensors, config, *_ = sample("deepseek")
    save("in", [{name: tensor} for name, tensor in tensors.items()], config)
    report = tilecast("inspect in --json").json
    assert report["dtypes"] == {
        "float8_e4m3fn": {"tensors": 1, "nbytes": 70 * 45},
        "float32": {"tensors": 1, "nbytes": 5 * 2 * 4},
    }
    assert "float32: 1 tensor, 40 B" in tilecast("inspect in").out
    save("in", [{WEIGHT: tensors[WEIGHT]}], {"quant_method": "hqq"})
    assert "'hqq'" in tilecast("inspect in --json").json["quantization"]["problem"]
    Path("in/config.json").write_text("{")
    assert tilecast("inspect in --json").json["quantization"] is None
