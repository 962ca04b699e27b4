"""Choosing a backend."""

from __future__ import annotations

import logging

from gpuboltz.backends.protocol import Backend
from gpuboltz.errors import GpuboltzError, NotInstalled

NAMES = ("cuda", "numba", "numpy")  # fastest first

log = logging.getLogger("gpuboltz")


def open_backend(name: str | Backend = "auto", local_rank: int = 0) -> Backend:
    """The named backend, or for "auto" the fastest that works here. ``local_rank`` picks the card."""
    if isinstance(name, Backend):
        return name
    if name not in ("auto", *NAMES):
        raise GpuboltzError(f"unknown backend {name!r}: choose auto, {', '.join(NAMES)}")
    if name != "auto":
        return _open(name, local_rank)
    for candidate in NAMES[:-1]:
        try:
            return _open(candidate, local_rank)
        except NotInstalled:
            continue
        except GpuboltzError as reason:
            log.warning("%s", reason)
    return _open(NAMES[-1], local_rank)


def _open(name: str, local_rank: int) -> Backend:
    if name == "cuda":
        from gpuboltz.backends.cuda import open_cuda

        return open_cuda(local_rank)
    if name == "numba":
        from gpuboltz.backends.jit import open_numba

        return open_numba()
    from gpuboltz.backends.reference import NumpyBackend

    return NumpyBackend()
