import pytest

from gpuboltz.backends.cuda import open_cuda
from tests.cuda import emulated_backend


@pytest.fixture(scope="session", params=["emulated", pytest.param("card", marks=pytest.mark.gpu)])
def gpu(request):
    """The device class, over the emulator or over a real card."""
    return (emulated_backend() if request.param == "emulated" else open_cuda()).gpu
