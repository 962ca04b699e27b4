"""What is computed from one layer's values or input, a row at a time."""

from __future__ import annotations

import math

from numba import float32, float64

from gpuboltz.backends.jit.compiler import Bytes2, Doubles1, Flag, Float, Floats1, Floats2, Int, Vec, inline
from gpuboltz.backends.jit.maths import FACTORS, LOG2_E, Key, exp2, generator, sigmoid, uniform
from gpuboltz.backends.jit.memory import load_clipped, store_clipped
from gpuboltz.backends.jit.team import Kernel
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


@Kernel
def binarise(task: Int, size: Int, grey: Bytes2, out: Floats2, draw: Flag, threshold: Flag, key: Key) -> None:
    """The probabilities are ``grey`` / 255, or in ``out`` already if that is empty."""
    for row in rows_of(task, size, len(out)):
        random = generator(key, row, 0, 0)
        for unit in range(0, out.shape[1], LANES):
            if len(grey):
                p = convert(load_clipped(grey, (row, unit), LANES), float32) / 255
            else:
                p = load_clipped(out, (row, unit), LANES)
            if draw:
                u, random = uniform(random)
                p = where(u < p, 1, 0)
            elif threshold:
                p = where(p > 0.5, 1, 0)
            store_clipped(out, (row, unit), p)


@Kernel
def settle(
    task: Int,
    size: Int,
    inputs: Floats2,
    gain: Float,
    bias: Floats1,
    out: Floats2,
    seen: Floats2,
    news: Floats2,
    settled: Float,
    moved: Floats1,
) -> None:
    """``out`` = the means of Bernoulli units. Unless ``seen`` is empty, it follows the means that have
    moved by more than ``settled``, ``news`` is how far it went, and ``moved[task]`` whether it did."""
    changes = 0
    for row in rows_of(task, size, len(out)):
        for unit in range(0, len(bias), LANES):
            at = row, unit
            mean = sigmoid(fma(load_clipped(inputs, at, LANES), gain, load_clipped(bias, unit, LANES)))
            store_clipped(out, at, mean)
            if len(seen):
                old = load_clipped(seen, at, LANES)
                new = where(fabs(mean - old) < settled, old, mean)
                store_clipped(seen, at, new)
                store_clipped(news, at, new - old)
                changes |= bits(new != old) & bits(lane_numbers() < len(bias) - unit)
    if changes:
        moved[task] = 1


@inline
def _tempered(field: Vec, base: Floats1, unit: int, beta: float) -> Vec:
    return fma(field, beta, load_clipped(base, unit, LANES) * (1 - beta))


@Kernel
def subtract_log_weight(
    task: Int,
    size: Int,
    x: Floats2,
    summed: Flag,
    bias: Floats1,
    base: Floats1,
    betas: Floats1,
    out: Doubles1,
) -> None:
    """A Bernoulli layer's part of the free energy. ``x`` is its input if it is ``summed``, or its state."""
    width = len(bias)
    for row in rows_of(task, size, len(out)):
        beta = betas[row] if len(betas) else float32(1)
        for first in range(0, width, FACTORS):
            linear, factors = full(0, float64, LANES), full(1, float32, LANES)
            for unit in range(first, min(first + FACTORS, width), LANES):
                values, own = load_clipped(x, (row, unit), LANES), load_clipped(bias, unit, LANES)
                if summed:  # softplus(f) = max(f, 0) + log(1 + exp(-|f|)), with one log for many units
                    field = _tempered(values + own, base, unit, beta)
                    term = where(field < 0, 0, field)
                    small = where(lane_numbers() < width - unit, exp2(fabs(field) * -LOG2_E), 0)
                    factors = fma(factors, small, factors)
                else:
                    term = values * _tempered(own, base, unit, beta)
                linear += convert(term, float64)
            out[row] -= lane_sum(linear) + (
                math.log(lane_product(convert(factors, float64))) if summed else 0
            )
