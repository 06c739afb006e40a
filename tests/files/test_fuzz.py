import pytest

pytest.importorskip("safetensors")
pytest.importorskip("google.protobuf")

from tests.files.fuzz import MAKERS, damaged_dump, damaged_safetensors, fuzz


@pytest.mark.parametrize(
    ("make", "name"), [(damaged_safetensors, "a.safetensors"), (damaged_dump, "Conv2D.1")]
)
def test_a_damaged_file_is_read_or_refused(make, name, tmp_path):
    outcomes = fuzz(make, tmp_path / name, 1000)
    assert min(outcomes["read"], outcomes["invalid_file"], outcomes["shape_mismatch"]) > 0


@pytest.mark.parametrize("name", ["a.npz", "a.onnx"])
def test_a_damaged_archive_or_model_is_read_or_refused(name, tmp_path):
    outcomes = fuzz(MAKERS[name], tmp_path / name, 300)
    assert min(outcomes["read"], outcomes["invalid_file"]) > 0
