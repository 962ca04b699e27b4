import pytest
from hypothesis import HealthCheck, settings

from gpuboltz.backends import open_backend

settings.register_profile(
    "quick", max_examples=15, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture(
    scope="session", params=["numpy", "numba", "emulated", pytest.param("cuda", marks=pytest.mark.gpu)]
)
def backend(request):
    if request.param == "emulated":
        from tests.cuda import emulated_backend

        return emulated_backend()
    return open_backend(request.param)
