import pytest

pytest.importorskip("safetensors")
pytest.importorskip("google.protobuf")

from tests.files.fuzz import damaged_dump, damaged_safetensors, fuzz


@pytest.mark.parametrize(
    ("make", "name"), [(damaged_safetensors, "a.safetensors"), (damaged_dump, "Conv2D.1")]
)
def test_a_damaged_file_is_read_or_refused(make, name, tmp_path):
    outcomes = fuzz(make, tmp_path / name, 1000)
    assert min(outcomes["read"], outcomes["invalid_file"], outcomes["shape_mismatch"]) > 0
