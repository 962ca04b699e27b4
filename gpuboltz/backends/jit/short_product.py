"""A product with the rounded weights in 16-bit integers, at nearly twice the rate of float32.

One instruction multiplies the two halves of a word by those of another, and adds both products. The table
that carries input the other way, from the target to the source, holds just such pairs of source units, so
a task transposes it into the first-level cache, PANEL sources by PANEL targets at a time.
"""

from __future__ import annotations

import numpy as np
from numba import float32, int32

from gpuboltz.backends.jit.compiler import Flag, Floats1, Floats2, Int, Ints2, Ints3, Longs2, Vec, inline
from gpuboltz.backends.jit.memory import load, load_clipped, on_stack, store, store_clipped, store_transposed
from gpuboltz.backends.jit.product import threads_for_product, worth_pairing
from gpuboltz.backends.jit.rounding import HALF, WIDTH, ZERO, Rounded, panel_top
from gpuboltz.backends.jit.tape import Kernel
from gpuboltz.backends.jit.vectors import LANES, PANEL, bits, convert, dot_halves, fma, full, lowest_bit
from gpuboltz.backends.jit.workspace import Workspace, ceil_div, checked

VALUE_BITS = 9  # PANEL products of 2^9 and a 16-bit weight still fit in 32 bits
NARROWEST = HALF + 1  # targets: the float32 product is as quick where it needs only half a panel
BAND = 128  # the most rows in a task


def short_product(
    space: Workspace,
    values: np.ndarray,
    rounded: Rounded,
    source: int,
    target: int,
    out: np.ndarray,
    add: bool,
    when: np.ndarray,
) -> None:
    """``out`` = the input that ``values`` in the source layer give the target, or ``+=`` if ``add``.

    The values must be multiples of 2^-VALUE_BITS, from -1 to 1. Zeros are skipped.
    """
    rows, (inner, columns) = len(values), rounded.layout[[source, target], WIDTH].tolist()
    threads, blocks = threads_for_product(space, rows, inner, columns), ceil_div(inner, PANEL)
    tasks = min(rows, threads * ceil_div(rows, threads * BAND))
    _multiply_short(
        threads,
        tasks,
        checked(values, rows, inner),
        space.array("words", (rows, blocks * HALF), np.int32),
        space.array("masks", (rows, blocks), np.int64),
        rounded.tables,
        rounded.layout,
        source,
        target,
        rounded.scale,
        checked(out, rows, columns),
        add,
        tasks,
        when=when,
    )


@inline
def _pack_row(values: Floats2, row: int, words: Ints2, masks: Longs2) -> None:
    """Pair the units as the table does, and mark the words that are not zero."""
    for block in range(masks.shape[1]):
        low = convert(load_clipped(values, (row, block * PANEL), HALF) * 2**VALUE_BITS, int32)
        high = convert(load_clipped(values, (row, block * PANEL + HALF), HALF) * 2**VALUE_BITS, int32)
        both = (low & 0xFFFF) | (high << 16)
        store(words, (row, block * HALF), both)
        masks[row, block] = bits(both != 0)


@inline
def _copy_panel(panel: Ints2, table: Ints2, top: int, targets: int, needed: int) -> None:
    """Transpose the ``needed`` words of so many rows of the table, with both halves signed."""
    square = on_stack(int32, LANES, LANES)
    for unit in range(0, targets, LANES):
        for k in range(0, HALF, LANES):
            if needed >> k & (1 << LANES) - 1:
                for line in range(LANES):
                    store(square, (line, 0), load(table, (top + unit + line, k), LANES) ^ ZERO)
                store_transposed(panel, (k, unit), square)


@Kernel
def _multiply_short(
    task: Int,
    values: Floats2,
    words: Ints2,
    masks: Longs2,
    tables: Ints3,
    layout: Longs2,
    source: Int,
    target: Int,
    scale: Floats1,
    out: Floats2,
    add: Flag,
    tasks: Int,
) -> None:
    table, step = tables[task * len(tables) // tasks], float32(2.0**-VALUE_BITS) / scale[0]
    first, last, columns = task * len(out) // tasks, (task + 1) * len(out) // tasks, out.shape[1]
    panel, sums = on_stack(int32, HALF, PANEL), on_stack(float32, BAND, PANEL)

    def put_aside(row: int, total: Vec) -> None:
        at = row - first, 0
        store(sums, at, fma(convert(total, float32), step, load(sums, at, PANEL)))

    for row in range(first, last):
        _pack_row(values, row, words, masks)
    for column in range(0, columns, PANEL):
        for row in range(first, last):
            begun = load_clipped(out, (row, column), PANEL) if add else full(0, float32, PANEL)
            store(sums, (row - first, 0), begun)
        for block in range(masks.shape[1]):
            needed, corner = 0, panel_top(layout, target, source, block * PANEL) + column
            for row in range(first, last):
                needed |= masks[row, block]
            _copy_panel(panel, table, corner, min(PANEL, columns - column), needed)
            row = first
            while row < last:
                mask, following = masks[row, block], masks[row + 1, block] if row + 1 < last else 0
                total = second = full(0, int32, PANEL)
                paired = worth_pairing(mask, following)
                if paired:
                    mask |= following
                    while mask:
                        k = lowest_bit(mask)
                        line = load(panel, (k, 0), PANEL)
                        total += dot_halves(words[row, block * HALF + k], line)
                        second += dot_halves(words[row + 1, block * HALF + k], line)
                        mask &= mask - 1
                    put_aside(row, total)
                    put_aside(row + 1, second)
                elif mask:
                    while mask:
                        k = lowest_bit(mask)
                        total += dot_halves(words[row, block * HALF + k], load(panel, (k, 0), PANEL))
                        mask &= mask - 1
                    put_aside(row, total)
                row += 1 + paired
        for row in range(first, last):
            store_clipped(out, (row, column), load(sums, (row - first, 0), PANEL))
