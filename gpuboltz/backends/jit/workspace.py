"""The threads and the scratch memory that one backend's kernels use."""

from __future__ import annotations

import math
import threading
from typing import Any

import numpy as np

from gpuboltz.backends.jit.compiler import inline
from gpuboltz.backends.jit.memory import LINE

NUMBERS_PER_TASK = 2**16
WORTH_SHARING = 2**14  # numbers: a pass over fewer takes less time than calling on another thread

# Stand-ins for a kernel's optional arrays.
NO_VECTOR = np.empty(0, np.float32)
NO_MATRIX = np.empty((0, 0), np.float32)
NO_COLUMNS = np.empty((1, 0), np.float32)


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def aligned(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Uninitialised memory that starts on a cache line: a vector that straddles two costs double."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + LINE, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % LINE)


def checked(array: np.ndarray, *shape: int) -> np.ndarray:
    """A caller's array, once it is known to be safe for kernels, which check no bounds."""
    assert array.shape == shape and array.dtype == np.float32 and array.flags.carray, (array.shape, shape)
    return array


def writable(array: np.ndarray) -> np.ndarray:
    """Kernels take no other kind, even to read. So this copies a constant, if need be."""
    return np.require(array, np.float32, "W")


def threads_for(threads: int, numbers: int) -> int:
    """The threads to give to one pass over so many numbers."""
    return threads if numbers > WORTH_SHARING else 1


def by_rows(space: Workspace, matrix: np.ndarray) -> tuple[int, int, int]:
    """For a pass over a matrix: the threads, the tasks, and the rows in each task."""
    threads = threads_for(space.threads, matrix.size)
    tasks = threads * ceil_div(matrix.size, threads * NUMBERS_PER_TASK)
    rows = max(1, ceil_div(len(matrix), max(tasks, 1)))
    return threads, ceil_div(len(matrix), rows), rows


@inline
def rows_of(task: int, size: int, rows: int) -> range:
    return range(task * size, min(task * size + size, rows))


class Workspace(threading.local):
    """Each calling thread sees its own scratch memory."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._memory: dict[str, np.ndarray] = {}

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return Workspace, (self.threads,)

    def array(self, purpose: str, shape: tuple[int, ...], dtype: Any = np.float32) -> np.ndarray:
        """Uninitialised memory that lasts until the next request for the same purpose."""
        try:
            return np.ndarray(shape, dtype, self._memory[purpose])
        except (KeyError, TypeError):  # none yet, or too small
            self._memory[purpose] = aligned(shape, dtype)
            return self._memory[purpose]
