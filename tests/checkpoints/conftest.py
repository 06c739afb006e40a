import importlib.util

import pytest

from tests.commands.conftest import tilecast  # noqa: F401

if not all(importlib.util.find_spec(name) for name in ("typer", "safetensors")):
    collect_ignore_glob = ["test_*.py"]


@pytest.fixture
def narrow_bands(monkeypatch):
    """So that a tiny weight is cut up as a real one is."""
    from tilecast._checkpoints.quantized import decoding

    monkeypatch.setattr(decoding, "_BAND_VALUES", 700)
