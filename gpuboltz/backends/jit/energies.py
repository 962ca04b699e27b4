"""Free energies, and the swaps of parallel tempering that they decide."""

from __future__ import annotations

import math

from numba import float32, float64

from gpuboltz.backends.jit.compiler import Doubles1, Flag, Float, Floats2, Int, Ints1, inline
from gpuboltz.backends.jit.maths import FACTORS, LOG2_E, Key, exp2, generator, log, uniform
from gpuboltz.backends.jit.memory import load_clipped, store_clipped
from gpuboltz.backends.jit.tape import Kernel
from gpuboltz.backends.jit.tempered import PRECISIONS, Tempered, beta_of, field_of, precision_of
from gpuboltz.backends.jit.vectors import (
    LANES,
    bits,
    convert,
    fabs,
    fma,
    full,
    lane_numbers,
    lane_product,
    lane_sum,
    where,
)
from gpuboltz.backends.jit.workspace import rows_of


@inline
def _log_normaliser(inputs: Floats2, row: int, layer: Tempered) -> float:
    """Of Bernoulli units. softplus(f) = max(f, 0) + log(1 + exp(-|f|)), with one log for many units."""
    width, beta, total = inputs.shape[1], beta_of(layer, row), 0.0
    for first in range(0, width, FACTORS):
        linear, factors = full(0, float64, LANES), full(1, float32, LANES)
        for unit in range(first, min(first + FACTORS, width), LANES):
            field = field_of(layer, unit, load_clipped(inputs, (row, unit), LANES), beta)
            small = where(lane_numbers() < width - unit, exp2(fabs(field) * -LOG2_E), 0)
            factors = fma(factors, small, factors)
            linear += convert(where(field < 0, 0, field), float64)
        total += lane_sum(linear) + math.log(lane_product(convert(factors, float64)))
    return total


@inline
def _own_energy(state: Floats2, row: int, layer: Tempered) -> float:
    """The energy of a layer of any units, without its couplings."""
    beta, total = beta_of(layer, row), full(0, float64, LANES)
    for unit in range(0, state.shape[1], LANES):
        x = load_clipped(state, (row, unit), LANES)
        total -= convert(x * field_of(layer, unit, float32(0), beta), float64)
        if len(layer[PRECISIONS]):
            total += convert(x * x * precision_of(layer, unit, beta) * 0.5, float64)
    return lane_sum(total)


@Kernel
def add_layer(
    task: Int, size: Int, x: Floats2, summed: Flag, layer: Tempered, sign: Float, afresh: Flag, out: Doubles1
) -> None:
    """Add ``sign`` times a layer's free energy. ``x`` is its input if it is ``summed``, or its state."""
    for row in rows_of(task, size, len(out)):
        part = -_log_normaliser(x, row, layer) if summed else _own_energy(x, row, layer)
        out[row] = sign * part + (0 if afresh else out[row])


@Kernel
def exchange(
    task: Int,
    state: Floats2,
    own: Doubles1,
    other: Doubles1,
    rungs: Int,
    parity: Int,
    accepted: Ints1,
    key: Key,
) -> None:
    """One ladder's swaps in one layer. They are counted unless ``accepted`` is empty."""
    for row in range(task * rungs + parity, task * rungs + rungs - 1, 2):
        u, _ = uniform(generator(key, row, 0, 0))
        if not bits(log(u) < own[row] - other[row] + own[row + 1] - other[row + 1]) & 1:
            continue
        if len(accepted):
            accepted[row] += 1
        for unit in range(0, state.shape[1], LANES):
            colder = load_clipped(state, (row, unit), LANES)
            store_clipped(state, (row, unit), load_clipped(state, (row + 1, unit), LANES))
            store_clipped(state, (row + 1, unit), colder)
