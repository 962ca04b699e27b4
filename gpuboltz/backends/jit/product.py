"""A float32 matrix product that skips the zeros of its left side.

Each row of the left side has a bit mask of its non-zeros for every block of DEPTH columns. A task copies
DEPTH x PANEL of the right side into the first-level cache, and for each non-zero adds one of those rows
to sums held in registers. Each sum runs in index order, so no result depends on how the work is split.
"""

from __future__ import annotations

import numpy as np
from numba import float32, int64, uint64

from gpuboltz.backends.jit.compiler import Flag, Floats2, Int, Longs2, Vec, inline
from gpuboltz.backends.jit.memory import (
    claim,
    load,
    load_clipped,
    on_stack,
    store,
    store_clipped,
    store_transposed,
)
from gpuboltz.backends.jit.tape import ALWAYS, Kernel
from gpuboltz.backends.jit.vectors import (
    LANES,
    PANEL,
    TWO_ROWS_FIT,
    bits,
    count_bits,
    fma,
    full,
    lowest_bit,
    where,
)
from gpuboltz.backends.jit.workspace import NO_MATRIX, Workspace, ceil_div, rows_of, threads_for

DEPTH = 64  # the bits in a mask
SMALL_RIGHT = 2**19  # numbers, which every core can keep in cache
HALF_PANEL = PANEL // 2  # for a last panel that needs no more
BAND = 256  # the most rows in a task, whose partial sums stay in the second-level cache


def product(
    space: Workspace,
    left: np.ndarray,
    right: np.ndarray,
    out: np.ndarray,
    add: bool = False,
    when: np.ndarray = ALWAYS,
    claimed: np.ndarray = NO_MATRIX,
) -> np.ndarray:
    """``out = left @ right``, or ``+=`` if ``add``. Either side may be a transposed view, and may have
    rows or columns past those of ``out``, as padding.

    ``claimed`` is a matrix of the shape of ``out`` that the next kernel writes. Taking its cache lines from
    other cores is slow, and is overlapped with this work.
    """
    (rows, columns), inner = out.shape, len(right)
    assert left.shape[1] == inner and len(left) >= rows and right.shape[1] >= columns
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
    masks = space.array("masks", (blocks, ceil_div(rows, LANES) * LANES), np.int64)
    bands, threads = ceil_div(rows, BAND), threads_for_product(space, rows, inner, columns)
    # Threads that split the rows each read all of the right side, but share no other cache line.
    if rows >= LANES * threads and (bands > 1 or panels % threads or add or right.size <= SMALL_RIGHT):
        bands = ceil_div(bands, threads) * threads
    _mask(threads_for(threads, left.size), ceil_div(rows, LANES), *_stored(left), masks, when=when)
    _multiply(
        threads, bands * panels, *_stored(left), masks, *_stored(right), out, add, claimed, bands, when=when
    )
    return out


def threads_for_product(space: Workspace, rows: int, inner: int, columns: int) -> int:
    return threads_for(space.threads, (rows + 8) * inner * columns // 32)


@inline
def worth_pairing(mask: int, following: int) -> bool:
    """Two rows with much the same non-zeros share their loads, which otherwise limit the speed."""
    return TWO_ROWS_FIT and 2 * count_bits(mask & following) > count_bits(mask | following)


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
def _mask(task: Int, left: Floats2, transposed: Flag, masks: Longs2) -> None:
    """The non-zeros of LANES rows."""
    if transposed:
        for block in range(len(masks)):
            found = full(0, int64, LANES)
            for k in rows_of(block, DEPTH, len(left)):
                x = load_clipped(left, (k, task * LANES), LANES)
                found |= where(x != 0, full(1 << k % DEPTH, int64, LANES), 0)
            store(masks, (block, task * LANES), found)
    else:
        for row in rows_of(task, LANES, len(left)):
            for block in range(len(masks)):
                masks[block, row] = bits(load_clipped(left, (row, block * DEPTH), DEPTH) != 0)


@inline
def _copy_panel(
    panel: Floats2, right: Floats2, transposed: bool, top: int, left: int, needed: int, lanes: int
) -> None:
    """The rows of the right side that are ``needed``, from its corner (top, left)."""
    if transposed:
        square = on_stack(float32, LANES, LANES)
        for column in range(0, lanes, LANES):
            for k in range(0, DEPTH, LANES):
                if needed >> k & (1 << LANES) - 1:
                    fill_square(square, right, left + column, top + k)
                    store_transposed(panel, (k, column), square)
        return
    while needed:
        k = lowest_bit(needed)
        store(panel, (k, 0), load_clipped(right, (top + k, left), lanes))
        needed &= needed - 1


@inline
def _multiply_panel(
    left: Floats2,
    left_transposed: bool,
    masks: Longs2,
    right: Floats2,
    transposed: bool,
    out: Floats2,
    add: bool,
    claimed: Floats2,
    first: int,
    last: int,
    column: int,
    lanes: int,
) -> None:
    panel, partial = on_stack(float32, DEPTH, lanes), on_stack(float32, BAND, lanes)

    down, across = (1, left.shape[1]) if left_transposed else (left.shape[1], 1)

    def value(block: int, row: int, k: int) -> float:
        return left[0, uint64(row * down + (block * DEPTH + k) * across)]

    def resume(block: int, row: int) -> Vec:
        if len(claimed) and block < 2:
            for line in range(0, lanes // 2, LANES):
                claim(claimed, (row, column + block * lanes // 2 + line))
        if block:
            return load(partial, (row - first, 0), lanes)
        return load_clipped(out, (row, column), lanes) if add else full(0, float32, lanes)

    def put_aside(block: int, row: int, sums: Vec) -> None:
        if block + 1 == len(masks):
            store_clipped(out, (row, column), sums)
        else:
            store(partial, (row - first, 0), sums)

    for block in range(len(masks)):
        needed = 0
        for row in range(first, last):
            needed |= masks[block, row]
        _copy_panel(panel, right, transposed, block * DEPTH, column, needed, lanes)
        row = first
        while row < last:
            mask, following = masks[block, row], masks[block, row + 1] if row + 1 < last else 0
            total = resume(block, row)
            # With half the sums, one row cannot keep the processor busy, so any two go together.
            paired = following != 0 if lanes < PANEL else worth_pairing(mask, following)
            if paired:
                mask |= following
                second = resume(block, row + 1)
                while mask:
                    k = lowest_bit(mask)
                    line = load(panel, (k, 0), lanes)
                    total = fma(value(block, row, k), line, total)
                    second = fma(value(block, row + 1, k), line, second)
                    mask &= mask - 1
                put_aside(block, row + 1, second)
            while mask:
                k = lowest_bit(mask)
                total = fma(value(block, row, k), load(panel, (k, 0), lanes), total)
                mask &= mask - 1
            put_aside(block, row, total)
            row += 1 + paired


@Kernel
def _multiply(
    task: Int,
    left: Floats2,
    left_transposed: Flag,
    masks: Longs2,
    right: Floats2,
    transposed: Flag,
    out: Floats2,
    add: Flag,
    claimed: Floats2,
    bands: Int,
) -> None:
    band, column = divmod(task * PANEL, (out.shape[1] + PANEL - 1) // PANEL * PANEL)
    first, last = band * len(out) // bands, (band + 1) * len(out) // bands
    if out.shape[1] - column > HALF_PANEL:
        _multiply_panel(
            left, left_transposed, masks, right, transposed, out, add, claimed, first, last, column, PANEL
        )
    else:
        _multiply_panel(
            left,
            left_transposed,
            masks,
            right,
            transposed,
            out,
            add,
            claimed,
            first,
            last,
            column,
            HALF_PANEL,
        )
