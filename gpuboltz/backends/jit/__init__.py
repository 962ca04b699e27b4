"""The Numba backend: the reference, with its hot loops compiled and threaded."""

from __future__ import annotations

from gpuboltz.backends.protocol import Backend
from gpuboltz.errors import NotInstalled


def open_numba(threads: int | None = None) -> Backend:
    """By default with a thread per CPU that this process may use, or NUMBA_NUM_THREADS."""
    try:
        import numba
    except ImportError as reason:
        raise NotInstalled(f"the numba backend needs the gpuboltz[cpu] extra: {reason}") from None
    from gpuboltz.backends.jit.backend import NumbaBackend

    return NumbaBackend(threads or numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]
