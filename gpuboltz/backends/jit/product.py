"""A float32 matrix product that skips the zeros of its left side.

The left side is cut into blocks of DEPTH columns, with a bit mask of each row's non-zeros. A task copies
DEPTH x PANEL of the right side into the first-level cache, and for each non-zero adds one of those rows
to sums held in registers. Each sum runs in index order, so no result depends on how the work is split.
"""

from __future__ import annotations

import numpy as np
from numba import float32

from gpuboltz.backends.jit.compiler import Flag, Floats2, Floats3, Int, Longs2, Vec, inline
from gpuboltz.backends.jit.memory import load, load_clipped, on_stack, store, store_clipped, store_transposed
from gpuboltz.backends.jit.tape import ALWAYS, Kernel
from gpuboltz.backends.jit.vectors import LANES, PANEL, TWO_ROWS_FIT, bits, count_bits, fma, full, lowest_bit
from gpuboltz.backends.jit.workspace import Workspace, ceil_div, rows_of, threads_for

DEPTH = 64  # the bits in a mask
BAND = 256  # the most rows in a task, whose partial sums stay in the second-level cache


def product(
    space: Workspace,
    left: np.ndarray,
    right: np.ndarray,
    out: np.ndarray,
    add: bool = False,
    when: np.ndarray = ALWAYS,
) -> np.ndarray:
    """``out = left @ right``, or ``+=`` if ``add``. Either side may be a transposed view."""
    (rows, inner), columns = left.shape, right.shape[1]
    assert right.shape == (inner, columns) and out.shape == (rows, columns)
    if not rows:
        return out
    blocks, panels = ceil_div(inner, DEPTH), ceil_div(columns, PANEL)
    if blocks > 1 and 3 * columns * ceil_div(rows, PANEL) < rows * panels:  # too narrow to fill a panel
        turned, threads = space.array("turned", (columns, rows)), threads_for(space.threads, out.size)
        if add:
            _turn(threads, ceil_div(rows, LANES), out, turned, False, when=when)
        product(space, right.T, left.T, turned, add, when)
        _turn(threads, ceil_div(rows, LANES), out, turned, True, when=when)
        return out
    values = space.array("values", (blocks, ceil_div(rows, LANES) * LANES, DEPTH))
    masks = space.array("masks", values.shape[:2], np.int64)
    bands = ceil_div(rows, BAND)
    threads = threads_for(space.threads, (rows + 8) * inner * columns // 32)
    if rows >= LANES * threads and (bands > 1 or panels % threads or add):
        bands = ceil_div(bands, threads) * threads  # each thread takes its own rows
    left, transposed = _stored(left)
    size = ceil_div(rows, bands * LANES) * LANES if transposed else ceil_div(rows, bands)
    _cut(
        threads_for(threads, left.size),
        blocks * ceil_div(rows, size),
        size,
        left,
        transposed,
        values,
        masks,
        when=when,
    )
    _multiply(threads, bands * panels, values, masks, *_stored(right), out, add, bands, when=when)
    return out


def _stored(matrix: np.ndarray) -> tuple[np.ndarray, bool]:
    """A C-ordered array, and whether it is the matrix's transpose."""
    return (matrix, False) if matrix.flags.c_contiguous else (matrix.T, True)


@Kernel
def _turn(task: Int, tall: Floats2, wide: Floats2, back: Flag) -> None:
    """Copy LANES rows of a matrix to its transpose, or ``back``."""
    for column in range(len(wide)):
        for row in rows_of(task, LANES, len(tall)):
            if back:
                tall[row, column] = wide[column, row]
            else:
                wide[column, row] = tall[row, column]


@inline
def fill_square(square: Floats2, source: Floats2, top: int, left: int) -> None:
    for row in range(LANES):
        line = full(0, float32, LANES)
        if top + row < len(source):
            line = load_clipped(source, (top + row, left), LANES)
        store(square, (row, 0), line)


@Kernel
def _cut(task: Int, size: Int, left: Floats2, transposed: Flag, values: Floats3, masks: Longs2) -> None:
    band, block = divmod(task, len(values))
    rows = left.shape[1] if transposed else len(left)
    first, last = band * size, min(band * size + size, rows)
    square = on_stack(float32, LANES, LANES)
    if transposed:
        for row in range(first, last, LANES):
            for k in range(0, DEPTH, LANES):
                fill_square(square, left, block * DEPTH + k, row)
                store_transposed(values, (block, row, k), square)
    for row in range(first, last):
        if not transposed:
            store(values, (block, row, 0), load_clipped(left, (row, block * DEPTH), DEPTH))
        masks[block, row] = bits(load(values, (block, row, 0), DEPTH) != 0)


@inline
def _copy_panel(panel: Floats2, right: Floats2, transposed: bool, top: int, left: int, needed: int) -> None:
    """The rows of the right side that are ``needed``, from its corner (top, left)."""
    if transposed:
        square = on_stack(float32, LANES, LANES)
        for column in range(0, PANEL, LANES):
            for k in range(0, DEPTH, LANES):
                if needed >> k & (1 << LANES) - 1:
                    fill_square(square, right, left + column, top + k)
                    store_transposed(panel, (k, column), square)
        return
    while needed:
        k = lowest_bit(needed)
        store(panel, (k, 0), load_clipped(right, (top + k, left), PANEL))
        needed &= needed - 1


@inline
def _resume(partial: Floats2, slot: int, block: int, out: Floats2, row: int, column: int, add: bool) -> Vec:
    if block:
        return load(partial, (slot, 0), PANEL)
    return load_clipped(out, (row, column), PANEL) if add else full(0, float32, PANEL)


@inline
def _put_aside(
    partial: Floats2, slot: int, done: bool, out: Floats2, row: int, column: int, sums: Vec
) -> None:
    if done:
        store_clipped(out, (row, column), sums)
    else:
        store(partial, (slot, 0), sums)


@Kernel
def _multiply(
    task: Int,
    values: Floats3,
    masks: Longs2,
    right: Floats2,
    transposed: Flag,
    out: Floats2,
    add: Flag,
    bands: Int,
) -> None:
    band, column = divmod(task * PANEL, (out.shape[1] + PANEL - 1) // PANEL * PANEL)
    first, last = band * len(out) // bands, (band + 1) * len(out) // bands
    panel, partial = on_stack(float32, DEPTH, PANEL), on_stack(float32, BAND, PANEL)
    for block in range(len(values)):
        needed = 0
        for row in range(first, last):
            needed |= masks[block, row]
        _copy_panel(panel, right, transposed, block * DEPTH, column, needed)
        row = first
        while row < last:
            mask, following = masks[block, row], masks[block, row + 1] if row + 1 < last else 0
            total = _resume(partial, row - first, block, out, row, column, add)
            done = block + 1 == len(values)
            # Two rows with much the same non-zeros share their loads, which otherwise limit the speed.
            paired = TWO_ROWS_FIT and 2 * count_bits(mask & following) > count_bits(mask | following)
            if paired:
                mask |= following
                second = _resume(partial, row + 1 - first, block, out, row + 1, column, add)
                while mask:
                    k = lowest_bit(mask)
                    line = load(panel, (k, 0), PANEL)
                    total = fma(values[block, row, k], line, total)
                    second = fma(values[block, row + 1, k], line, second)
                    mask &= mask - 1
                _put_aside(partial, row + 1 - first, done, out, row + 1, column, second)
            while mask:
                k = lowest_bit(mask)
                total = fma(values[block, row, k], load(panel, (k, 0), PANEL), total)
                mask &= mask - 1
            _put_aside(partial, row - first, done, out, row, column, total)
            row += 1 + paired
