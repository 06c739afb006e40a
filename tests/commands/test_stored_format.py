"""Stored format 1. The frozen file is never written again: every release must open it."""

import hashlib
import json
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from tests.files.samples import read_safetensors, safetensors_bytes
from tests.support.layouts import layout
from tests.support.transfers import assert_same_bits

FROZEN = (Path(__file__).parents[1] / "files/data/stored_format_1.safetensors").read_bytes()
SHAPES = {
    "conv.weight": (2, 3, 1, 2), "grouped.weight": (1, 2, 1, 4), "fc.weight": (2, 17), "int4": (5,),
    "odd_float4": (3,), "even_float4": (2, 2), "bias": (2,),
}  # fmt: skip
ORIGINAL = {
    name: (np.arange(np.prod(shape)) % 7 - 3).astype("float32").reshape(shape)
    for name, shape in SHAPES.items()
} | {"steps": np.array(7)}


def test_the_frozen_file_is_what_the_documentation_says():
    assert hashlib.sha256(FROZEN).hexdigest()[:16] == "96877a4156b9257e"
    tensors = read_safetensors(FROZEN)[0]
    grouped = ORIGINAL["grouped.weight"].transpose(3, 2, 0, 1).astype(ml_dtypes.bfloat16)
    assert_same_bits(tensors["grouped.weight"], layout("FRACTAL_Z:groups=2").pack(grouped))
    assert_same_bits(tensors["int4"], np.array([0xED, 0x0F, 0x01], "uint8"))  # -3 to 1.
    assert_same_bits(tensors["odd_float4"], np.array([0xCD, 0x0A], "uint8"))  # -3, -2, -1.
    assert tensors["even_float4"] == ("F4", (2, 2), b"\xcd\x0a")


def test_the_frozen_file_unpacks(tilecast):
    Path("in.safetensors").write_bytes(FROZEN)
    tilecast("unpack in.safetensors out.safetensors")
    tensors, metadata = read_safetensors(Path("out.safetensors").read_bytes())
    assert (set(tensors), metadata) == (set(ORIGINAL), {"format": "pt"})
    for name, values in ORIGINAL.items():
        assert_same_bits(tensors[name], values, name)


def write_changed(change):
    tensors, metadata = read_safetensors(FROZEN)
    entry = json.loads(metadata["tilecast"])
    change(entry, tensors)
    Path("in.safetensors").write_bytes(safetensors_bytes(tensors, {"tilecast": json.dumps(entry)}))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda entry, tensors: entry.update(version=2, tensors=None), "stored format 2"),
        (lambda entry, tensors: entry.pop("version"), "version"),
        (lambda entry, tensors: tensors.pop("int4"), "'int4'"),
        (lambda entry, tensors: tensors.update({"fc.weight": np.zeros(3)}), "holds F64 (3)"),
        (lambda entry, tensors: entry["tensors"]["int4"].update(shape=[7]), "holds U8 (3)"),
        (lambda entry, tensors: entry["tensors"]["int4"].pop("logical_shape"), "logical_shape"),
    ],
)
def test_a_newer_or_untrue_entry_is_refused(tilecast, change, words):
    write_changed(change)
    for line in (
        "unpack in.safetensors x",
        "pack in.safetensors x --dst-dtype int8",
        "inspect in.safetensors",
    ):
        assert words in tilecast.refusal(line, "invalid_file")["detail"]


def test_later_releases_may_add_members_formats_and_dtypes(tilecast):
    def change(entry, tensors):
        entry["later"] = entry["tensors"]["fc.weight"]["later"] = True
        entry["tensors"]["int4"]["dtype"] = "int3"

    write_changed(change)
    assert tilecast.refusal("unpack in.safetensors x", "unknown_dtype")["tensor"] == "int4"
    tilecast("unpack in.safetensors x --on-unsupported skip")
    tensors, metadata = read_safetensors(Path("x").read_bytes())
    assert_same_bits(tensors["fc.weight"], ORIGINAL["fc.weight"])
    assert list(json.loads(metadata["tilecast"])["tensors"]) == ["int4"]
