"""The proofs of the CUDA backend that need no card. docs/gpu.md lists them."""

from functools import cache

from gpuboltz.backends.cuda.backend import CudaBackend
from gpuboltz.backends.cuda.device import Device
from tests.cuda import build
from tests.cuda.double import Cupy


def emulated_device(**options):
    """The shipped device class over a new ``double.Cupy(**options)``."""
    build.compiler()
    return Device(Cupy(**options), 0)


@cache
def emulated_backend():
    """The shipped backend, running the shipped kernels on the CPU."""
    return CudaBackend(emulated_device())
