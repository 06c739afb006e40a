"""What the service makes of a GPU's faults, injected as CuPy's own exceptions."""

import pytest

from tests.http.servers import problem, serving
from tilecast import _dispatch
from tilecast._engine.conversion import conversion_for
from tilecast_kernels.cuda import backend as cuda
from tilecast_kernels.cuda import faults, host

cupy = pytest.importorskip("cupy")
QUERY = {"src_dtype": "uint8", "dst_dtype": "uint16", "src_shape": 3}
ILLEGAL_ADDRESS = 700


@pytest.fixture
def failing_with(monkeypatch):
    def forget_runners():
        conversion_for.cache_clear()

    def inject(error):
        def run(buffers):
            raise error

        monkeypatch.setattr(host, "prepare", lambda steps: run)

    monkeypatch.setattr(cuda, "_probe", lambda: None)
    monkeypatch.setattr(faults, "_poisoned_by", None)
    monkeypatch.setattr(_dispatch, "_gpu_min_bytes", None)
    forget_runners()
    yield inject
    forget_runners()


def test_running_out_of_gpu_memory_falls_back_and_is_counted(failing_with, caplog):
    failing_with(cupy.cuda.memory.OutOfMemoryError(1, 0))
    with serving(gpu_min_bytes=0) as server:
        reply = server.transform(b"abc", **QUERY)
        assert (reply.content, reply.headers["tensor-backend"]) == (b"a\0b\0c\0", "numpy")
        assert server.get("/healthz").json() == {"status": "ok", "gpu": "available"}
        assert server.metric("fallbacks_total", reason="out_of_memory") == 1
        assert "out_of_memory" in caplog.text
        named = server.transform(b"abc", backend="cuda", **QUERY)
        assert problem(named, 413, "too_large")["component"] == "cuda"


def test_a_poisoned_context_shows_in_health_and_the_cpu_serves_on(failing_with):
    failing_with(cupy.cuda.runtime.CUDARuntimeError(ILLEGAL_ADDRESS))
    with serving(gpu_min_bytes=0) as server:
        for _ in range(2):
            assert server.transform(b"abc", **QUERY).content == b"a\0b\0c\0"
        for path in ("/healthz", "/readyz"):
            assert server.get(path).json() == {"status": "degraded", "gpu": "failed"}
        assert server.metric("gpu_failed") == 1
        assert server.metric("fallbacks_total", reason="device_error") == 1


def test_a_server_set_to_cuda_never_falls_back_and_asks_to_be_restarted(failing_with):
    failing_with(cupy.cuda.runtime.CUDARuntimeError(ILLEGAL_ADDRESS))
    with serving(backend="cuda") as server:
        problem(server.transform(b"abc", backend="auto", **QUERY), 503, "backend_unavailable")
        problem(server.get("/healthz"), 503, "backend_unavailable")
