import pytest

from tests.commands.conftest import tilecast  # noqa: F401


@pytest.fixture
def narrow_bands(monkeypatch):
    """So that a tiny weight is cut up as a real one is."""
    from tilecast._checkpoints.quantized import decoding

    monkeypatch.setattr(decoding, "_BAND_VALUES", 700)
