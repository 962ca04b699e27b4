"""All that is asked of CuPy: allocate, copy, compile, launch and capture."""

from __future__ import annotations

import importlib
import math
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from gpuboltz.backends.cuda.memory import Buffer
from gpuboltz.backends.cuda.variants import Card, Residence, Tile, Variant
from gpuboltz.errors import GpuboltzError


class KernelFault(GpuboltzError):
    """A kernel failed to compile, to run, or to agree with NumPy."""


class Launch(NamedTuple):
    variant: Variant
    grid: tuple[int, int]
    threads: int
    shared_bytes: int
    job: np.ndarray  # of size 1, which CuPy passes by value
    buffers: list[Buffer]  # all that the job points to: a graph keeps nothing alive


class Device:
    """One card. All work goes in order through one stream, of its own."""

    def __init__(self, cupy: Any, index: int) -> None:
        self._cupy, self._runtime = cupy, cupy.cuda.runtime
        self._card = cupy.cuda.Device(index)
        self._kernels: dict[Variant, Any] = {}
        self._one_capture = threading.Lock()
        self.checked: set[Tile | Residence] = set()  # those that have passed their self-check
        if index:  # or each return to the caller's device would start a context on card 0, another rank's
            self._card.use()
        with self._card:
            self._stream = cupy.cuda.Stream(non_blocking=True)
            # Apart, so that another thread's upload can never land in a graph.
            self._capturing = cupy.cuda.Stream(non_blocking=True)
            # A pool hands out freed memory at once, which is safe only within one stream: so it is our own.
            self._pool = cupy.cuda.MemoryPool()
            facts = self._runtime.getDeviceProperties(index)
        self.card = Card(
            name=facts["name"].decode(),
            architecture=10 * facts["major"] + facts["minor"],
            multiprocessors=facts["multiProcessorCount"],
            shared_bytes=facts["sharedMemPerBlockOptin"],
        )

    @contextmanager
    def _doing(self, what: str) -> Iterator[None]:
        try:
            with self._card:
                yield
        except MemoryError as error:
            raise GpuboltzError(
                f"{self.card.name} is out of memory: use fewer hidden units or chains, or a smaller batch"
            ) from error
        except (RuntimeError, OSError, self._cupy.cuda.compiler.CompileException) as error:
            cause = str(error).strip().partition("\n")[0]
            raise KernelFault(f"{self.card.name} failed to {what}: {cause}") from error

    def free_memory(self) -> int:
        with self._doing("report its memory"):
            return int(self._runtime.memGetInfo()[0] + self._pool.free_bytes())

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> Buffer:
        with self._doing("allocate"):
            memory = self._pool.malloc(math.prod(shape) * np.dtype(dtype).itemsize)
        return Buffer(shape, np.dtype(dtype), memory.ptr, memory)

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike) -> Buffer:
        buffer = self.empty(shape, dtype)
        if buffer.size:
            with self._doing("clear memory"):
                self._runtime.memsetAsync(buffer.address, 0, buffer.nbytes, self._stream.ptr)
        return buffer

    def upload(self, values: np.ndarray) -> Buffer:
        values = np.require(values, values.dtype.newbyteorder("="), "C")
        buffer = self.empty(values.shape, values.dtype)
        self._copy(buffer.address, values.ctypes.data, buffer.nbytes, self._runtime.memcpyHostToDevice)
        return buffer

    def download(self, buffer: Buffer) -> np.ndarray:
        values = np.empty(buffer.shape, buffer.dtype)
        self._copy(values.ctypes.data, buffer.address, buffer.nbytes, self._runtime.memcpyDeviceToHost)
        return values

    def _copy(self, to: int, source: int, nbytes: int, direction: int) -> None:
        with self._doing("finish its work"):  # an earlier kernel's fault surfaces here
            if nbytes:
                self._runtime.memcpyAsync(to, source, nbytes, direction, self._stream.ptr)
            self._stream.synchronize()

    def compile(self, variant: Variant) -> None:
        if variant not in self._kernels:
            with self._doing(f"compile {variant.name}"):
                kernel = self._cupy.RawModule(code=variant.source).get_function(variant.entry)
                kernel.max_dynamic_shared_size_bytes = self.card.shared_bytes
            self._kernels[variant] = kernel

    def launch(self, launches: Iterable[Launch]) -> None:
        with self._doing("launch a kernel"):
            self._issue(launches, self._stream)

    def capture(self, launches: list[Launch]) -> Callable[[], None]:
        """A function that replays the launches as one graph, for as long as the caller holds them."""
        with self._one_capture, self._doing("capture a graph"):
            self._capturing.begin_capture()
            try:
                self._issue(launches, self._capturing)
            finally:
                graph = self._capturing.end_capture()

        def replay() -> None:
            with self._doing("launch a graph"):
                graph.launch(self._stream)

        return replay

    def _issue(self, launches: Iterable[Launch], stream: Any) -> None:
        for variant, grid, threads, shared_bytes, job, _ in launches:
            # CuPy reads ``__array_interface__``, which for a struct describes every member, in Python.
            opaque = job.view(f"V{job.itemsize}")
            self._kernels[variant](grid, (threads,), (opaque,), shared_mem=shared_bytes, stream=stream)

    def nccl_sum(self, size: int, rank: int, broadcast: Callable[[Any], Any]) -> Callable[[Buffer], None]:
        nccl = importlib.import_module("cupy.cuda.nccl")
        if not nccl.available:
            raise GpuboltzError("several GPUs need NCCL: install nvidia-nccl-cu13 or nvidia-nccl-cu12")
        with self._doing("start NCCL, which needs a card of its own for each rank"):
            identity = broadcast(nccl.get_unique_id() if rank == 0 else None)
            communicator = nccl.NcclCommunicator(size, identity, rank)

        def reduce(values: Buffer) -> None:
            with self._doing("sum over NCCL"):
                communicator.allReduce(
                    values.address,
                    values.address,
                    values.size,
                    nccl.NCCL_FLOAT32,
                    nccl.NCCL_SUM,
                    self._stream.ptr,
                )

        return reduce
