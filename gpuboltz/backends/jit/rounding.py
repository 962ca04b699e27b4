"""The weights as 16-bit integers, laid out for the flip sampler.

Each direction of a weight matrix is stored panel by panel: for PANEL units of the target layer, a row per
unit of the source layer. A row is HALF int32 words. Word j has the weight to unit HALF + j in its high
half, and the weight to unit j, plus ZERO so that it is not negative, in its low half.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import float32, int32

from gpuboltz.backends.jit.compiler import Floats1, Floats2, Int, Ints3, Longs1, Longs2, Vec, inline
from gpuboltz.backends.jit.dial import RECORD_AGAIN
from gpuboltz.backends.jit.memory import load_clipped, on_stack, prefetch, store, store_transposed
from gpuboltz.backends.jit.tape import Kernel
from gpuboltz.backends.jit.vectors import LANES, PANEL, convert, full, rint
from gpuboltz.backends.jit.workspace import aligned, ceil_div

HALF = PANEL // 2
ZERO = 2**15
QUARTER = (ZERO - 1) // 4
GROUP = 64  # a panel's rows are padded to a multiple of this
STEP_ROWS = 56  # per task of an update: a constant, so that sums run in one order on any number of threads
PRIVATE_BYTES = 2**23  # the most that a table for each thread may take in all
COARSEST_STEP = 2.0**-10  # a model whose weights need a coarser grid is sampled in float32
SMALL_WEIGHT = 1.0  # up to here, a grid of 2^-13 or finer leaves room for the sum of four weights in 16 bits

SCALE, FOUR_FIT = range(2)  # in ``Rounded.grid``; the second is the first of a flag for each matrix

# The columns of ``Rounded.layout``, which has a row per layer.
WIDTH = 0
START = 1  # the layer's place among all units, when each layer is padded to whole panels
FROM_BELOW = 2  # the first row of the table that carries input from the layer below
FROM_ABOVE = 3


def _padded(width: int, multiple: int) -> int:
    return ceil_div(width, multiple) * multiple


class Rounded:
    def __init__(self, widths: Sequence[int], threads: int) -> None:
        self.threads = threads
        self.layout = np.zeros((len(widths), 4), np.int64)
        self.units = rows = 0
        for i, width in enumerate(widths):
            self.layout[i, [WIDTH, START]] = width, self.units
            self.units += _padded(width, PANEL)
            for side, source in ((FROM_BELOW, i - 1), (FROM_ABOVE, i + 1)):
                if 0 <= source < len(widths):
                    self.layout[i, side] = rows
                    rows += ceil_div(width, PANEL) * _padded(widths[source], GROUP)
        # Rounding a small table again is quicker than fetching it from another core's cache.
        copies = threads if threads * rows * HALF * 4 <= PRIVATE_BYTES else 1
        self.tables = aligned((copies, rows, HALF), np.int32)
        most_inputs = max(map(sum, zip((0, 0, *widths), (*widths, 0, 0), strict=True)))
        self._levels = min(ZERO - 1, (2**31 - 1) // most_inputs)  # so that no int32 sum can overflow
        # Per matrix, a row for each STEP_ROWS of its own. The largest entry is its largest magnitude, or NaN.
        self._ends = np.cumsum([0, *(ceil_div(width, STEP_ROWS) for width in widths[:-1])], dtype=np.int64)
        self._all_peaks = np.zeros((self._ends[-1], LANES), np.float32)
        self.peaks = np.split(self._all_peaks, self._ends[1:-1])
        self.grid = np.zeros(len(widths), np.float32)

    @property
    def scale(self) -> np.ndarray:
        """One number: the integers per unit of weight, or 0 if 16 bits cannot hold the weights."""
        return self.grid[SCALE : SCALE + 1]

    def fill(self, weights: list[np.ndarray], dial: np.ndarray) -> None:
        """Round ``weights``, given their ``peaks``."""
        _choose_grid(1, 1, self._all_peaks, self._ends, self._levels, self.grid, dial)
        for i, matrix in enumerate(weights):
            up, down = self.layout[i + 1, FROM_BELOW], self.layout[i, FROM_ABOVE]
            tasks = len(self.tables) * ceil_div(len(matrix), PANEL)
            _round(self.threads, tasks, matrix, self.grid, self.tables, up, down, when=self.scale)

    def as_floats(self, weights: np.ndarray) -> np.ndarray:
        return np.rint(weights * self.scale) / self.scale


@inline
def _largest(peaks: Floats2) -> Any:
    peak = float32(1e-6)
    for size in peaks.flat:
        if size > peak or size != size:
            peak = size
    return peak


@Kernel
def _choose_grid(task: Int, peaks: Floats2, ends: Longs1, levels: Int, grid: Floats1, dial: Longs1) -> None:
    peak = _largest(peaks)
    fits = peak <= COARSEST_STEP * levels
    if fits != (grid[SCALE] > 0):
        dial[RECORD_AGAIN] = 1
    grid[SCALE] = min(levels, QUARTER if peak <= SMALL_WEIGHT else levels) / peak if fits else 0
    for i in range(len(ends) - 1):
        grid[FOUR_FIT + i] = _largest(peaks[ends[i] : ends[i + 1]]) * grid[SCALE] < QUARTER + 0.25


@inline
def padded(width: int) -> int:
    return (width + GROUP - 1) // GROUP * GROUP


@inline
def panel_row(first: int, panel: int, source_width: int) -> int:
    """The first row of one panel in the table."""
    return first + panel * padded(source_width)


@inline
def panel_top(layout: Longs2, source: int, target: int, column: int) -> int:
    """The first row of the panel that carries the source layer's input to the target's unit ``column``."""
    first = layout[target, FROM_BELOW if source < target else FROM_ABOVE]
    return panel_row(first, column // PANEL, layout[source, WIDTH])


@inline
def unpack(words: Vec) -> tuple[Vec, Vec]:
    return (words & 0xFFFF) - ZERO, words >> 16


@inline
def _integers(weights: Floats2, scale: float, row: int, column: int) -> Vec:
    if row >= len(weights):
        return full(0, int32, LANES)
    return convert(rint(load_clipped(weights, (row, column), LANES) * scale), int32)


@inline
def _words(low: Vec, high: Vec) -> Vec:
    return (low + ZERO) | (high << 16)


@Kernel
def _round(task: Int, weights: Floats2, grid: Floats1, tables: Ints3, up: Int, down: Int) -> None:
    """PANEL rows of the weights. The four that are HALF apart in row and column make two words each way."""
    (rows, columns), scale = weights.shape, grid[SCALE]
    near, far = on_stack(int32, LANES, LANES), on_stack(int32, LANES, LANES)
    copy, panel = divmod(task, (rows + PANEL - 1) // PANEL)
    table, down = tables[copy], panel_row(down, panel, columns)
    for i in range(0, HALF, LANES):
        ahead = LANES if i + LANES < HALF else LANES + HALF  # to the rows of the next turn
        for left in range(0, columns, PANEL):
            upward = panel_row(up, left // PANEL, rows)
            for j in range(0, HALF, LANES):
                column = left + j
                for line in range(LANES):
                    row = panel * PANEL + i + line
                    for corner in range(4):
                        prefetch(weights, (row + ahead + corner // 2 * HALF, column + corner % 2 * HALF))
                    a = _integers(weights, scale, row, column)
                    b = _integers(weights, scale, row, column + HALF)
                    c = _integers(weights, scale, row + HALF, column)
                    d = _integers(weights, scale, row + HALF, column + HALF)
                    if row < rows:
                        store(table, (upward + row, j), _words(a, b))
                    if row + HALF < rows:
                        store(table, (upward + row + HALF, j), _words(c, d))
                    store(near, (line, 0), _words(a, c))
                    store(far, (line, 0), _words(b, d))
                if column < columns:
                    store_transposed(table, (down + column, i), near)
                if column + HALF < columns:
                    store_transposed(table, (down + column + HALF, i), far)
