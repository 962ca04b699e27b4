"""Gibbs sampling that pays only for the units that flip.

Each chain keeps every unit's input as an exact sum of rounded weights. A draw lists the units that
flipped, and the neighbouring layers then add or subtract one row of weights for each.
"""

from __future__ import annotations

import math
from typing import Annotated, Any, TypeAlias

import numpy as np
from numba import float32, float64, int32, types, uint32

from gpuboltz.backends.jit.compiler import (
    Doubles1,
    Floats1,
    Floats2,
    Int,
    Ints2,
    Ints3,
    Longs1,
    Longs2,
    Vec,
    inline,
)
from gpuboltz.backends.jit.maths import FACTORS, LOG2_E, Generator, Key, exp2, generator, is_on, uniform
from gpuboltz.backends.jit.memory import load, load_clipped, matrix_at, store, store_clipped
from gpuboltz.backends.jit.rounding import FOUR_FIT, SCALE, START, WIDTH, padded
from gpuboltz.backends.jit.sums import Block, add_means, inputs, neighbours, refresh
from gpuboltz.backends.jit.tape import Kernel
from gpuboltz.backends.jit.tempered import BASE, OWN
from gpuboltz.backends.jit.vectors import (
    LANES,
    bits,
    convert,
    count_bits,
    fabs,
    fma,
    full,
    lane_numbers,
    lane_product,
    lane_sum,
    view,
    where,
)

ALL_LANES = (1 << LANES) - 1
ONES_OF_BYTE = np.argsort(~np.arange(256)[:, None] >> np.arange(8) & 1, kind="stable").astype(np.int32)


Scratch: TypeAlias = Annotated[tuple[Any, ...], types.UniTuple(types.int32[:, ::1], 6)]


@inline
def _list_flips(flips: Ints2, chain: int, end: int, unit: int, flipped: int, state: int) -> int:
    """Append the flips of the word that starts at ``unit``, without a branch, and return the new end."""
    for shift in range(0, LANES, 8):
        byte = flipped >> shift & 255
        ones = load(ONES_OF_BYTE, (byte, 0), 8) + shift
        store(flips, (chain, end), (ones + unit) | (~state >> ones << 31))
        end += count_bits(byte)
    return end


@inline
def _save(random: Ints2, chain: int, state: Generator) -> None:
    for i in range(4):
        store(random, (chain, i * LANES), view(state[i], int32))


@inline
def _read(block: Block, chain: int, start: int, values: Floats2, clamp: Floats2, row: int, on: bool) -> bool:
    """Begin one layer at 0, then flip its ones if ``on``. True if it holds any means."""
    width, end, means = values.shape[1], start, 0
    for unit in range(0, padded(width), LANES):
        word, state = (start + unit) // LANES, 0
        if on:
            x = load_clipped(values, (row, unit), LANES)
            state = bits(x != 1) ^ ALL_LANES
            means |= bits(x != 0) ^ state
        free = bits(lane_numbers() < width - unit)
        if len(clamp) and not start:
            free &= ~bits(load_clipped(clamp, (row, unit), LANES) > 0)
        end = _list_flips(block.flips, chain, end, unit, state, state)
        block.state[chain, word], block.free[chain, word], block.ends[chain, word] = state, free, end
    return means != 0


@inline
def _lanes(word: int) -> Vec:
    """The inverse of ``bits``."""
    return word & (1 << lane_numbers()) != 0


@inline
def _write(block: Block, chain: int, start: int, values: Floats2, row: int) -> None:
    for unit in range(0, values.shape[1], LANES):
        word = (start + unit) // LANES
        x = where(_lanes(block.state[chain, word]), 1, 0)
        if block.free[chain, word] != ALL_LANES:
            x = where(_lanes(block.free[chain, word]), x, load_clipped(values, (row, unit), LANES))
        store_clipped(values, (row, unit), x)


@inline
def _draw(
    block: Block, chain: int, start: int, width: int, twice: bool, biases: Floats2, step: float, beta: float
) -> None:
    """Draw one layer, whose input is ``step`` times its sums, and list its flips."""
    random = block.random
    state = (
        view(load(random, (chain, 0), LANES), uint32),
        view(load(random, (chain, LANES), LANES), uint32),
        view(load(random, (chain, 2 * LANES), LANES), uint32),
        view(load(random, (chain, 3 * LANES), LANES), uint32),
    )
    own, base = -LOG2_E * beta, -LOG2_E * (1 - beta)
    for unit in range(start, start + width, LANES):
        bias = fma(load(biases, (OWN, unit), LANES), own, load(biases, (BASE, unit), LANES) * base)
        against = fma(inputs(block, chain, unit, twice), own * step, bias)
        u, state = uniform(state)
        block.ends[chain, uint32(unit) // LANES] = bits(is_on(u, against))
    _save(random, chain, state)
    end = start
    for unit in range(0, width, LANES):
        word = uint32(start + unit) // LANES
        drawn = block.ends[chain, word]
        flipped = (drawn ^ block.state[chain, word]) & block.free[chain, word]
        block.state[chain, word] ^= flipped
        end = _list_flips(block.flips, chain, end, unit, flipped, np.int64(drawn))
        block.ends[chain, word] = end


@inline
def _summed_gain(
    block: Block,
    chain: int,
    start: int,
    width: int,
    twice: bool,
    biases: Floats2,
    step: float,
    old: float,
    new: float,
) -> float:
    """The growth of a hidden layer's log-normaliser from beta ``old`` to ``new``."""
    gain = 0.0
    for first in range(start, start + width, FACTORS):
        before = after = full(1, float32, LANES)
        positive = full(0, float32, LANES)
        for unit in range(first, min(first + FACTORS, start + width), LANES):
            field = fma(inputs(block, chain, unit, twice), step, load(biases, (OWN, unit), LANES))
            before = fma(before, exp2(fabs(field) * (-LOG2_E * old)), before)
            after = fma(after, exp2(fabs(field) * (-LOG2_E * new)), after)
            positive += where(field > 0, field, 0)
        gain += (new - old) * lane_sum(positive) + math.log(lane_product(convert(after / before, float64)))
    return gain


@inline
def _bias_gap(state: Ints2, chain: int, start: int, width: int, biases: Floats2) -> float:
    """The sum of bias - base bias over a layer's units that are on."""
    total = full(0, float32, LANES)
    for unit in range(start, start + width, LANES):
        gap = load(biases, (OWN, unit), LANES) - load(biases, (BASE, unit), LANES)
        total += where(_lanes(state[chain, uint32(unit) // LANES]), gap, 0)
    return lane_sum(total)


@inline
def _block_of(task: int, tasks: int, scratch: Scratch) -> Block:
    def mine(n: int) -> Ints2:
        return scratch[n][task * len(scratch[n]) // tasks :]

    return Block(mine(0), mine(1), mine(2), mine(3), mine(4), mine(5))


@Kernel
def run_chains(
    task: Int,
    addresses: Longs1,
    rows: Int,
    layout: Longs2,
    tables: Ints3,
    biases: Floats2,
    grid: Floats1,
    sweeps: Int,
    key: Key,
    betas: Floats1,
    clamp: Floats2,
    log_weights: Doubles1,
    tasks: Int,
    size: Int,
    scratch: Scratch,
) -> None:
    annealing, layers, step = len(log_weights) > 0, len(layout), float32(1) / grid[SCALE]
    table, block = tables[task * len(tables) // tasks], _block_of(task, tasks, scratch)
    last = (task + 1) * rows // tasks
    for first in range(task * rows // tasks, last, size):
        chains, means = min(size, last - first), False
        for i in range(layers):
            values = matrix_at(addresses[i], rows, layout[i, WIDTH])
            for chain in range(chains):
                means |= _read(block, chain, layout[i, START], values, clamp, first + chain, i % 2 == 0)
        for sweep in range(sweeps):
            if annealing or not sweep:
                for chain in range(chains):
                    _save(block.random, chain, generator(key, first + chain, sweep, 0))
            for turn in range(layers):
                odd = turn < layers // 2
                i = 2 * turn + 1 if odd else 2 * (turn - layers // 2)
                start, width, twice = layout[i, START], layout[i, WIDTH], 0 < i < layers - 1
                for source in neighbours(layout, i):
                    four_fit = grid[FOUR_FIT + min(source, i)] > 0
                    refresh(block, chains, table, layout, source, i, not sweep, means, four_fit)
                    if means and odd and sweep < 2:
                        values = matrix_at(addresses[source], rows, layout[source, WIDTH])
                        for chain in range(chains):
                            x = values[first + chain : first + chain + 1]
                            add_means(block, chain, table, layout, source, i, x, sweep == 1)
                for chain in range(chains):
                    if annealing:
                        old, beta = float64(betas[sweep]), float64(betas[sweep + 1])
                        if odd:
                            gain = _summed_gain(block, chain, start, width, twice, biases, step, old, beta)
                        else:
                            gain = (beta - old) * _bias_gap(block.state, chain, start, width, biases)
                        log_weights[first + chain] += gain
                    else:
                        beta = betas[first + chain] if len(betas) else 1.0
                    _draw(block, chain, start, width, twice, biases, step, beta)
        for i in range(layers):
            values = matrix_at(addresses[i], rows, layout[i, WIDTH])
            for chain in range(chains):
                _write(block, chain, layout[i, START], values, first + chain)
