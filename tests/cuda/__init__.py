"""The proofs of the CUDA backend that need no card. docs/gpu.md lists them."""

from functools import cache

from gpuboltz.backends.cuda.backend import CudaBackend
from gpuboltz.backends.cuda.device import Device
from tests.cuda import build
from tests.cuda.double import Cupy


@cache
def emulated_backend(path="auto"):
    """The shipped backend, running the shipped kernels on the CPU."""
    build.compiler()
    return CudaBackend(Device(Cupy(), 0), path)
