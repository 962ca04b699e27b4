"""A stand-in for the ``cupy`` module, over the emulator, that refuses what CuPy or a card gets wrong.

Work is queued and runs only when a stream is synchronised, as late as a card may run it. Graphs replay
their arguments as they stood at capture, and keep no memory alive.
"""

import ctypes
import re
import weakref
from collections import Counter
from types import SimpleNamespace

import numpy as np

from gpuboltz.backends.cuda.variants import Card
from tests.cuda import build

# With few multiprocessors, tiny problems reach every tile.
H100 = Card("emulated H100", architecture=90, multiprocessors=4, shared_bytes=232_448)
T4 = Card("emulated T4", architecture=75, multiprocessors=4, shared_bytes=65_536)
DEFAULT_SHARED_BYTES = 48 * 1024
HOST_TO_DEVICE, DEVICE_TO_HOST = 1, 2


class EmulatorError(AssertionError):
    """A race, a deadlock or a bad address. It is no RuntimeError, so the backend cannot absorb it."""


class CompileException(Exception):
    pass


class Memory:
    def __init__(self, cupy, size):
        self.ptr = build.runtime().allocate(size) if size else 0
        cupy.used += size
        weakref.finalize(self, cupy.free, self.ptr, size).atexit = False


class Graph:
    def __init__(self, cupy, nodes):
        self._cupy, self._nodes = cupy, nodes

    def launch(self, stream=None):
        self._cupy.counts["graph"] += 1
        for node, memories in self._nodes:
            assert all(alive() for alive in memories), "a graph outlived an array that it uses"
            stream.enqueue(node)


class Stream:
    def __init__(self, cupy, non_blocking=False):
        self._cupy, self._captured, self.ptr = cupy, None, 1 + len(cupy.streams)
        cupy.streams[self.ptr] = self

    @property
    def capturing(self):
        return self._captured is not None

    def enqueue(self, work, memories=None):
        assert self._cupy.current, "the card is not the current device"
        if self.capturing:
            assert memories is not None, "only kernels may be captured"
            self._captured.append((work, memories))
        else:
            assert self._cupy.working.setdefault("stream", self) is self, "nothing orders two streams"
            self._cupy.pending.append(work)

    def begin_capture(self):
        assert not self.capturing
        self._captured = []

    def end_capture(self):
        nodes, self._captured = self._captured, None
        return Graph(self._cupy, nodes)

    def synchronize(self):
        assert not self.capturing
        self._cupy.counts["synchronize"] += 1
        self._cupy.finish()


class Kernel:
    def __init__(self, cupy, code, name):
        library = build.kernels(code, cupy.card.architecture, cupy.mode)
        self._cupy, self._name, self._entry = cupy, name, getattr(library, f"{name}_entry")
        self._job_size = getattr(library, f"{name}_job_size")()
        constants = {name: int(value) for name, value in re.findall(r"^#define (\w+) (\d+)$", code, re.M)}
        self._most_threads, self._cluster = constants["THREADS"], constants.get("BLOCKS", 1)
        self.max_dynamic_shared_size_bytes = DEFAULT_SHARED_BYTES

    def __call__(self, grid, block, args, *, shared_mem, stream):
        cupy, (job,), (threads,) = self._cupy, args, block
        assert type(grid) is tuple and type(block) is tuple
        assert isinstance(job, np.ndarray) and job.size == 1 and job.nbytes == self._job_size <= 4096
        assert job.dtype.names is None, "CuPy is slow to launch with a struct whose members have names"
        assert 0 < grid[0] < 2**31 and 0 < grid[1] < 2**16 and grid[0] % self._cluster == 0
        assert 0 < threads <= self._most_threads and threads % 32 == 0
        assert shared_mem <= self.max_dynamic_shared_size_bytes <= cupy.card.shared_bytes
        if cupy.refuses(self._name, shared_mem):
            raise RuntimeError("CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES: too many resources requested for launch")
        frozen = np.frombuffer(job.tobytes(), np.uint8).copy()

        def run():
            cupy.counts[self._name] += 1
            seed = cupy.shuffle and cupy.shuffle + cupy.counts.total()
            shape = (*grid, self._cluster, threads, cupy.last_clusters, shared_mem)
            if error := build.runtime().launch(
                self._entry, frozen.ctypes.data, *shape, seed, cupy.mode == "watched"
            ):
                raise EmulatorError(f"{self._name}: {error.decode()}")

        words = frozen[: len(frozen) // 8 * 8].view(np.uint64).tolist()
        stream.enqueue(run, [weakref.ref(cupy.live[word]) for word in words if word in cupy.live])


class Cupy:
    """``edit`` changes a kernel's text, to plant a bug. ``refuses`` picks launches that fail."""

    def __init__(self, card=H100, mode="plain", shuffle=0, edit=str, refuses=lambda *_: False, memory=2**31):
        self.card, self.mode, self.shuffle, self.refuses = card, mode, shuffle, refuses
        self.last_clusters = 0  # run only this many at the end of each grid, or 0 for all
        self._edit, self._memory = edit, memory
        self.used, self.current, self.counts = 0, 0, Counter()
        self.streams, self.working, self.pending, self._freed = {}, {}, [], []
        self.live = weakref.WeakValueDictionary()
        runtime = SimpleNamespace(
            getDeviceCount=lambda: 2,
            getDeviceProperties=self._properties,
            memGetInfo=lambda: (memory - self.used, memory),
            memsetAsync=self._memset,
            memcpyAsync=self._memcpy,
            memcpyHostToDevice=HOST_TO_DEVICE,
            memcpyDeviceToHost=DEVICE_TO_HOST,
        )
        self.cuda = SimpleNamespace(
            runtime=runtime,
            Device=self._device,
            Stream=lambda non_blocking: Stream(self, non_blocking),
            MemoryPool=lambda: SimpleNamespace(malloc=self._malloc, free_bytes=lambda: 0),
            compiler=SimpleNamespace(CompileException=CompileException),
        )

    def _device(self, index):
        self.index = index
        return self

    def use(self):
        self.current = 1

    def __enter__(self):
        self.current += 1

    def __exit__(self, *_):
        self.current -= 1

    def RawModule(self, *, code):
        self._outside_capture()
        return SimpleNamespace(get_function=lambda name: Kernel(self, self._edit(code), name))

    def _properties(self, index):
        return {
            "name": self.card.name.encode(),
            "major": self.card.architecture // 10,
            "minor": self.card.architecture % 10,
            "multiProcessorCount": self.card.multiprocessors,
            "sharedMemPerBlockOptin": self.card.shared_bytes,
        }

    def _outside_capture(self):
        assert self.current and not any(stream.capturing for stream in self.streams.values())

    def _malloc(self, size):
        self._outside_capture()
        if self.used + size > self._memory:
            raise MemoryError(f"Out of memory allocating {size:,} bytes")
        memory = Memory(self, size)
        if size:
            self.live[memory.ptr] = memory
        return memory

    def free(self, address, size):
        """Work that is already queued may still use the memory, as with a pool on one stream."""
        self.used -= size
        self._freed.append(address)

    def finish(self):
        pending, freed, self.pending, self._freed = self.pending, self._freed, [], []
        for work in pending:
            work()
        for address in freed:
            build.runtime().release(address)

    def _memset(self, address, value, size, stream):
        self.streams[stream].enqueue(lambda: ctypes.memset(address, value, size))

    def _memcpy(self, to, source, size, direction, stream):
        assert (to if direction == HOST_TO_DEVICE else source) in self.live
        self.streams[stream].enqueue(lambda: ctypes.memmove(to, source, size))
