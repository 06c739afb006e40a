"""What every area shares: the backends, visible GPU skips, and repeatable property tests."""

import pytest
from hypothesis import HealthCheck, settings

from tilecast._dispatch import unavailable_reason

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[*HealthCheck]
)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and (reason := unavailable_reason("cuda")):
        pytest.skip(f"needs a GPU: {reason}")


@pytest.fixture(
    scope="session", params=["numpy", "llvm", pytest.param("cuda", marks=pytest.mark.gpu)]
)
def backend(request):
    if request.param == "llvm":
        pytest.importorskip("llvmlite")
    return request.param
