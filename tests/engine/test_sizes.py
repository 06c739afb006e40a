"""Sizes as text read the same for the library and for the server."""

import pytest

from tilecast._sizes import parse_size

SIZES = {
    "0": 0,
    "1_000": 1000,
    " 2.4 kB ": 2400,
    "64Mi": 67_108_864,
    "64mib": 67_108_864,
    "64M": 64_000_000,
    ".5GiB": 536_870_912,
    "1PB": 10**15,
    "8kbit": 1000,
    "9007199254740993": 2**53 + 1,
}
NOT_SIZES = ["", "lots", "-1", "1e9", "1,5GB", "2GB of it", "1iB", "9" * 5000]


@pytest.mark.parametrize(("text", "nbytes"), SIZES.items())
def test_a_size(text, nbytes):
    assert parse_size(text) == nbytes


def test_the_servers_settings_read_sizes_in_the_same_way():
    pytest.importorskip("fastapi")
    from tilecast import TilecastError
    from tilecast._http.settings import read_settings

    assert {text: read_settings(gpu_min_bytes=text).gpu_min_bytes for text in SIZES} == SIZES
    for text in NOT_SIZES:
        with pytest.raises(TilecastError, match=r"memory_budget is not valid.*a size like 64MiB"):
            read_settings(memory_budget=text)
