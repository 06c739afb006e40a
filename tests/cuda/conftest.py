import pytest

from tests.cuda.fake_gpu import FakeGpu, forget_gpu


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture
def fake_gpu(cupy, monkeypatch):
    gpu = FakeGpu(cupy)
    gpu.install(monkeypatch)
    forget_gpu()
    yield gpu
    forget_gpu()
