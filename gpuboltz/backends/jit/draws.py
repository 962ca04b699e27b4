"""Drawing a layer from its float32 field, for the models that the flip sampler does not serve."""

from __future__ import annotations

import itertools

import numpy as np
from numba import float32, int32

from gpuboltz.backends.jit.compiler import Floats1, Floats2, Floats3, Int, Longs1, inline
from gpuboltz.backends.jit.maths import LOG2_E, Key, exp2, generator, is_on, key_of, normal, uniform
from gpuboltz.backends.jit.memory import load, load_clipped, on_stack, store, store_clipped, store_transposed
from gpuboltz.backends.jit.product import fill_square
from gpuboltz.backends.jit.tape import Kernel
from gpuboltz.backends.jit.vectors import LANES, full, sqrt, where
from gpuboltz.backends.jit.workspace import NO_MATRIX, Workspace, by_rows, ceil_div, rows_of, threads_for
from gpuboltz.backends.protocol import Noise
from gpuboltz.backends.random_bits import Sampler
from gpuboltz.units import Categorical, Gaussian, Units


def sampler(space: Workspace, noise: Noise) -> Sampler:
    key, numbers = key_of(noise), itertools.count()

    def sample(units: Units, field: np.ndarray) -> np.ndarray:
        field, out = np.ascontiguousarray(field, np.float32), np.empty(field.shape, np.float32)
        draw(space, units, field, np.zeros(field.shape[1], np.float32), out, key, next(numbers))
        return out

    return sample


def draw(
    space: Workspace,
    units: Units,
    inputs: np.ndarray,
    bias: np.ndarray,
    out: np.ndarray,
    key: Key,
    number: int,
) -> None:
    """Fill ``out`` with the draw of this ``number`` under the key."""
    if isinstance(units, Categorical):
        threads, tasks = threads_for(space.threads, out.size), ceil_div(len(out), LANES)
        scratch = space.array("sites", (tasks, ceil_div(out.shape[1], LANES) * LANES, 2 * LANES))
        _draw_sites(threads, tasks, inputs, bias, units.starts, out, scratch, key, number)
    else:
        precision = np.atleast_2d(units.precision) if isinstance(units, Gaussian) else NO_MATRIX
        precision = np.require(precision, np.float32, "W")
        _draw_units(*by_rows(space, out), inputs, bias, precision, out, key, number)


@Kernel
def _draw_units(
    task: Int,
    size: Int,
    inputs: Floats2,
    bias: Floats1,
    precision: Floats2,
    out: Floats2,
    key: Key,
    number: Int,
) -> None:
    """Gaussian units, whose ``precision`` has one row or one for each, or Bernoulli units if it is empty."""
    for row in rows_of(task, size, len(out)):
        random = generator(key, row, 0, number)
        for unit in range(0, out.shape[1], LANES):
            f = load_clipped(inputs, (row, unit), LANES) + load_clipped(bias, unit, LANES)
            u, random = uniform(random)
            if len(precision):
                p = load_clipped(precision, (min(row, len(precision) - 1), unit), LANES)
                angle, random = uniform(random)
                x = (f + normal(u, angle) * sqrt(p)) / p
            else:
                x = where(is_on(u, f * -LOG2_E), 1, 0)
            store_clipped(out, (row, unit), x)


@inline
def _transpose(source: Floats2, top: int, width: int, target: Floats2, column: int) -> None:
    square = on_stack(float32, LANES, LANES)
    for left in range(0, width, LANES):
        fill_square(square, source, top, left)
        store_transposed(target, (left, column), square)


@Kernel
def _draw_sites(
    task: Int,
    inputs: Floats2,
    bias: Floats1,
    starts: Longs1,
    out: Floats2,
    scratch: Floats3,
    key: Key,
    number: Int,
) -> None:
    """Categorical units. A lane is a row here, so that sites of any size fill the vectors."""
    rows, width, top = rows_of(task, LANES, len(out)), out.shape[1], task * LANES
    for row in rows:
        random = generator(key, row, 0, number)
        for site in range(0, len(starts), LANES):
            u, random = uniform(random)
            store_clipped(out, (row, site), u)
    columns, chosen = scratch[task], on_stack(int32, 1, LANES)  # inputs on the left, uniforms on the right
    _transpose(inputs, top, width, columns, np.int64(0))
    _transpose(out, top, len(starts), columns, np.int64(LANES))
    for row in rows:
        for unit in range(width):
            out[row, unit] = 0
    for site in range(len(starts)):
        first, last = starts[site], starts[site + 1] if site + 1 < len(starts) else width
        peak = load(columns, (first, 0), LANES) + bias[first]
        for symbol in range(first + 1, last):
            f = load(columns, (symbol, 0), LANES) + bias[symbol]
            peak = where(f > peak, f, peak)
        total = full(0, float32, LANES)
        for symbol in range(first, last):
            total += exp2((load(columns, (symbol, 0), LANES) + bias[symbol] - peak) * LOG2_E)
            store(columns, (symbol, 0), total)
        level, choice = load(columns, (site, LANES), LANES) * total, full(first, int32, LANES)
        for symbol in range(first, last - 1):
            choice = where(load(columns, (symbol, 0), LANES) < level, choice + 1, choice)
        store(chosen, (0, 0), choice)
        for row in rows:
            out[row, chosen[0, row - top]] = 1
