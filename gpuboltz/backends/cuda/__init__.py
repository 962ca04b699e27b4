"""The CUDA backend. docs/gpu.md describes its design and how it is proved."""

from __future__ import annotations

import ctypes
import importlib.util
import os
import sys
import tempfile
from functools import cache
from typing import TYPE_CHECKING, Any

from gpuboltz.backends.protocol import Backend
from gpuboltz.errors import GpuboltzError, NotInstalled

if TYPE_CHECKING:
    from gpuboltz.backends.cuda.device import Device

PATHS = ("auto", "tiled", "resident")
OLDEST_ARCHITECTURE = 75


def open_cuda(local_rank: int = 0) -> Backend:
    """The backend on card ``local_rank``, modulo the visible cards.

    It raises only when there is no card to use. Kernels are compiled and checked on first use, so that
    their failure stops the run, and is never taken for a machine without a GPU.
    """
    cupy = _import_cupy()
    from gpuboltz.backends.cuda.backend import CudaBackend

    try:
        device = _device(cupy, local_rank % cupy.cuda.runtime.getDeviceCount())
    except (RuntimeError, ZeroDivisionError) as error:
        raise GpuboltzError(f"the cuda backend found no usable GPU: {error}") from error
    if device.card.architecture < OLDEST_ARCHITECTURE:
        raise GpuboltzError(
            f"the cuda backend needs compute capability 7.5 or later, unlike {device.card.name}"
        )
    return CudaBackend(device, os.environ.get("GPUBOLTZ_KERNELS") or "auto")


@cache
def _device(cupy: Any, index: int) -> Device:
    """One for the whole process: CuPy never frees the memory of a pool that has been dropped."""
    from gpuboltz.backends.cuda.device import Device

    return Device(cupy, index)


def _import_cupy() -> Any:
    if importlib.util.find_spec("cupy") is None:
        raise NotInstalled("the cuda backend needs CuPy: install gpuboltz[cuda13] or gpuboltz[cuda12]")
    try:  # far quicker than importing CuPy to learn the same
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError as error:
        raise NotInstalled("the cuda backend found no usable GPU: there is no NVIDIA driver") from error
    _ensure_kernel_cache()
    try:
        import cupy
    except ImportError as error:
        raise GpuboltzError(f"the cuda backend cannot load CuPy: {error.__cause__ or error!r}") from error
    return cupy


def _ensure_kernel_cache() -> None:
    """CuPy fails to import if it cannot create its cache folder, and to compile if it cannot write there."""
    folder = os.environ.get("CUPY_CACHE_DIR", os.path.expanduser("~/.cupy/kernel_cache"))
    try:
        os.makedirs(folder, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        # The folder only has to exist: with the cache in memory, CuPy neither reads nor writes it.
        os.environ.update(CUPY_CACHE_DIR=os.path.dirname(__file__), CUPY_CACHE_IN_MEMORY="1")
