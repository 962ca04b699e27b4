"""Which rows each update sees. That depends on the seed and the step alone, so a run can resume anywhere."""

from __future__ import annotations

from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from gpuboltz.backends.protocol import Array, Backend

if TYPE_CHECKING:
    from gpuboltz.data import Dataset

RESIDENT_BYTES = 2**28  # larger data streams
BLOCK_BYTES = 2**26
RUNS_PER_BLOCK = 256  # a block mixes this many stretches of the file, which may be sorted
FEWEST_STEPS = 8  # a block grows to hold this many batches, or they would repeat some rows and miss others


def steps_per_epoch(weights: np.ndarray, size: int) -> int:
    """Enough batches of ``size`` to hold each row that has weight."""
    return -(-int(np.count_nonzero(weights)) // size)


@dataclass(frozen=True)
class _Block:
    """Rows that are in memory together, and the steps of one epoch that draw on them."""

    epoch: int
    steps: range
    runs: tuple[int, ...]


class Batches:
    def __init__(self, backend: Backend, data: Dataset, weights: np.ndarray, size: int, seed: int) -> None:
        """``weights`` says how often each row is seen, relative to the others."""
        self._backend, self._data, self._weights, self._size, self._seed = backend, data, weights, size, seed
        self.steps_per_epoch = steps_per_epoch(weights, size)
        row_bytes = data.schema.width * np.dtype(data.dtype).itemsize
        self._streams = len(data) * row_bytes > RESIDENT_BYTES
        self._run = max(1, BLOCK_BYTES // RUNS_PER_BLOCK // row_bytes) if self._streams else len(data)
        self._run_weights = np.add.reduceat(weights, np.arange(0, len(data), self._run), dtype=np.float64)
        self._reader = ThreadPoolExecutor(1)  # its thread starts at the first prefetch and ends with it
        self._ahead: dict[tuple[int, ...], Future[np.ndarray]] = {}
        self._held: tuple[int, ...] = ()
        self._rows: Array = None
        self._ordered: tuple[_Block, np.ndarray] | None = None

    def span(self, steps: range) -> tuple[Array, np.ndarray]:
        """Rows on the backend, and their int32 (steps, size) order for as many of ``steps`` as they serve."""
        block = self._block_at(steps.start)
        self._hold(block)
        orders, step = [], steps.start
        while step < steps.stop and (block := self._block_at(step)).runs == self._held:
            orders.append(self._order(block)[step - block.steps.start : steps.stop - block.steps.start])
            step = block.steps.stop
        return self._rows, np.concatenate(orders)

    def _block_at(self, step: int) -> _Block:
        if self._ordered and step in self._ordered[0].steps:
            return self._ordered[0]
        epoch, within = divmod(step, self.steps_per_epoch)
        first = step - within
        if not self._streams:
            return _Block(epoch, range(first, first + self.steps_per_epoch), (0,))
        runs = np.random.default_rng([self._seed, epoch]).permutation(len(self._run_weights))
        most = max(RUNS_PER_BLOCK, FEWEST_STEPS * self._size // self._run)
        blocks = np.array_split(runs, -(-len(runs) // most))
        mass = np.cumsum([0, *(self._run_weights[block].sum() for block in blocks)])
        edges = np.rint(self.steps_per_epoch * mass / mass[-1]).astype(int)
        b = int(np.searchsorted(edges, within, side="right")) - 1
        return _Block(epoch, range(first + edges[b], first + edges[b + 1]), tuple(sorted(blocks[b].tolist())))

    def _order(self, block: _Block) -> np.ndarray:
        """Systematic resampling, shuffled: with equal weights, each row once and a few twice."""
        if self._ordered is None or self._ordered[0] != block:
            rng = np.random.default_rng([self._seed, block.epoch, block.steps.start, 1])
            weights = np.concatenate([self._weights[run * self._run :][: self._run] for run in block.runs])
            mass, count = np.cumsum(weights, dtype=np.float64), len(block.steps) * self._size
            marks = (np.arange(count) + rng.uniform(0.001, 0.999)) * (mass[-1] / count)
            order = rng.permutation(np.searchsorted(mass, marks)).astype(np.int32)
            self._ordered = block, order.reshape(-1, self._size)
        return self._ordered[1]

    def _hold(self, block: _Block) -> None:
        if block.runs == self._held:
            return
        self._rows = None
        ahead = self._ahead.pop(block.runs, None)
        self._rows = self._backend.upload(ahead.result() if ahead else self._read(block.runs))
        self._held = block.runs
        if self._streams:
            following = self._block_at(block.steps.stop).runs
            self._ahead = {following: self._reader.submit(self._read, following)}

    def _read(self, runs: tuple[int, ...]) -> np.ndarray:
        if not self._streams:
            return self._data.rows(0, len(self._data))
        stretches = [(run * self._run, min((run + 1) * self._run, len(self._data))) for run in runs]
        return np.concatenate([self._data.rows(*stretch) for stretch in stretches])
