"""Each contender has a process of its own, which is frozen while another is timed.

BLAS, OpenMP and Numba threads all spin for a while after their work, and would slow whoever ran next.
"""

from __future__ import annotations

import multiprocessing
import os
import signal
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Self

import psutil

if TYPE_CHECKING:
    from benchmarks.inputs import Case

THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS")

_held: dict[str, Any] = {}  # in a worker: its contender, and the work in hand


def available_threads() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def set_threads(count: int) -> None:
    """For the processes started from now on."""
    os.environ.update(dict.fromkeys(THREAD_VARIABLES, str(count)))


class Worker:
    def __init__(self) -> None:
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # or a frozen worker would outlive us
        self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self._process = psutil.Process(self._pool.submit(os.getpid).result())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(psutil.NoSuchProcess):
            self._process.resume()
        self._pool.shutdown(cancel_futures=True)

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        self._process.resume()
        try:
            return self._pool.submit(function, *arguments).result()
        finally:
            with suppress(psutil.NoSuchProcess):
                self._process.suspend()


def become(name: str, device: str) -> None:
    from benchmarks.contenders import open_contender

    _held["contender"] = open_contender(name, device)
    if name == "pytorch":
        import_module("benchmarks.pytorch_check").check(device)


def describe() -> str:
    return _held["contender"].description


def take_up(case: Case, warm_up: bool) -> bool:
    """Whether the contender can run this case."""
    _held.pop("work", None)
    if not _held["contender"].runs(case.workload):
        return False
    _held["work"] = _held["contender"].work(case)
    if warm_up:
        _held["work"]()
    return True


def seconds(work: Callable[[], Any] | None = None) -> float:
    began = time.perf_counter()
    (work or _held["work"])()
    return time.perf_counter() - began


def product_rate(device: str) -> tuple[float, str]:
    """The most operations a second that a library reaches here on a large dense product, and which."""
    size = 8192 if device == "cuda" else 1536
    if device == "cuda":
        squares = {"CuPy in float16": import_module("cupy").random.rand(size, size).astype("float16")}
    else:
        squares = {"NumPy in float32": import_module("numpy").ones((size, size), "float32")}
        if find_spec("torch"):
            squares["PyTorch in bfloat16"] = import_module("torch").ones(size, size).bfloat16()

    def rate(square: Any) -> float:
        return 2 * size**3 / min(seconds(lambda: float((square @ square)[0, 0])) for _ in range(10))

    return max((rate(square), name) for name, square in squares.items())
