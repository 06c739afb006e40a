"""The safetensors header, with the safetensors package as the judge."""

import io
import json
import pickle
import zipfile

import numpy as np
import pytest

from tests.files.samples import CODES, LFS_POINTER, safetensors_bytes, with_header
from tests.support.errors import refusal
from tilecast._formats import safetensors

package = pytest.importorskip("safetensors")


def read(data):
    header = safetensors.read_header(data)
    safetensors.check_size(header, len(data) - header.size)
    return header


def entry(start=0, stop=4, dtype="F32", shape=(1,)):
    return {"dtype": dtype, "shape": shape, "data_offsets": [start, stop]}


def test_every_dtype_is_read_as_the_package_reads_it():
    tensors = {code: np.arange(1, 7).astype(dtype).reshape(2, 3) for code, dtype in CODES.items()}
    tensors |= {"f4": ("F4", (2, 3), b"abc"), "f6": ("F6_E2M3", (4,), b"def")}
    tensors |= {"scalar": np.array(1.5), "empty": np.zeros((0, 3), "f2"), "é[b]\n": np.ones(1)}
    data = safetensors_bytes(tensors, {"format": "pt"})
    header = read(data)
    ours = {
        e.name: (e.code, list(e.shape), data[header.size + e.start :][: e.nbytes])
        for e in header.entries
    }
    assert ours == {n: (e["dtype"], e["shape"], e["data"]) for n, e in package.deserialize(data)}
    assert header.metadata == {"format": "pt"}
    rewritten = safetensors.header_for(header.entries, header.metadata)
    assert len(rewritten) % 8 == 0
    assert dict(package.deserialize(rewritten + data[header.size :])) == dict(
        package.deserialize(data)
    )


MALFORMED = {
    "empty": (b"", "ends inside"),
    "cut in the header": (with_header({"a": entry()})[:20], "ends inside"),
    "huge header": ((1 << 40).to_bytes(8, "little") + b"{}", "limit"),
    "not JSON": (with_header(b"{'a': 1}"), "not JSON"),
    "not UTF-8": (with_header(b'{"\xff": 1}'), "not JSON"),
    "deep": (with_header(b"[" * 100_000), "not JSON"),
    "a list": (with_header([]), "not a JSON object"),
    "half a surrogate": (with_header({"\ud800": entry()}, b"abcd"), "not Unicode"),
    "number in the metadata": (with_header({"__metadata__": {"a": 1}}), "text to text"),
    "unknown dtype": (with_header({"a": entry(dtype="F31")}, b"abcd"), "'F31'"),
    "negative extent": (with_header({"a": entry(shape=[-1, -1])}, b"abcd"), "shape"),
    "true as an extent": (with_header({"a": entry(shape=[True])}, b"abcd"), "shape"),
    "overflowing shape": (with_header({"a": entry(0, 0, shape=[1 << 62, 8, 0])}), "shape"),
    "wrong size": (with_header({"a": entry(shape=[2])}, b"abcd"), "takes 8 bytes"),
    "half a byte": (with_header({"a": entry(0, 2, "F4", [3])}, b"ab"), "takes 1.5 bytes"),
    "overlap": (with_header({"a": entry(), "b": entry(2, 6)}, b"abcdef"), "overlaps"),
    "gap": (with_header({"a": entry(2, 6)}, b"abcdef"), "gap"),
}


@pytest.mark.parametrize("name", MALFORMED)
def test_what_the_package_refuses_is_refused_with_its_cause(name):
    data, cause = MALFORMED[name]
    with pytest.raises(package.SafetensorError):
        package.deserialize(data)
    assert cause in refusal("invalid_file", read, data).detail


def test_a_repeated_name_is_refused():
    text = json.dumps({"a": entry(), "b": entry()}).replace('"b"', '"a"').encode()
    assert "twice" in refusal("invalid_file", read, with_header(text, b"abcd")).detail


@pytest.mark.parametrize("data", [b"abc", b"abcde"])
def test_short_and_surplus_data(data):
    error = refusal("size_mismatch", read, with_header({"a": entry()}, data))
    assert (error.expected, error.actual) == (4, len(data))


def zipped():
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as file:
        file.writestr("archive/data.pkl", b"")
    return archive.getvalue()


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (LFS_POINTER, "Git LFS"),
        (zipped(), "torch.save"),
        (pickle.dumps({"weight": [1.0]}, 2), "pickle"),
        (pickle.dumps({"weight": [1.0]}, 5), "pickle"),
        (b"<!DOCTYPE html><title>404</title>", "web page"),
        (b"\x93NUMPY\x01\x00" + bytes(32), ".npy"),
    ],
)
def test_another_kind_of_file_is_named(data, cause):
    assert cause in refusal("invalid_file", read, data).detail
