"""Drawing a layer from its float32 field, for the models that the flip sampler does not serve."""

from __future__ import annotations

import numpy as np
from numba import float32, int32

from gpuboltz.backends.jit.compiler import Floats2, Floats3, Int, Longs1, inline
from gpuboltz.backends.jit.maths import LOG2_E, Key, exp2, generator, is_on, normal, uniform
from gpuboltz.backends.jit.memory import load, load_clipped, on_stack, store, store_clipped, store_transposed
from gpuboltz.backends.jit.product import fill_square
from gpuboltz.backends.jit.tape import Kernel
from gpuboltz.backends.jit.tempered import (
    BASE,
    BETAS,
    OWN,
    PRECISIONS,
    Tempered,
    beta_of,
    blend,
    field_of,
    precision_of,
)
from gpuboltz.backends.jit.vectors import LANES, full, sqrt, where
from gpuboltz.backends.jit.workspace import Workspace, by_rows, ceil_div, rows_of, threads_for
from gpuboltz.units import Categorical, Units


def draw(
    space: Workspace,
    units: Units,
    inputs: np.ndarray,
    layer: Tempered,
    clamp: np.ndarray,
    out: np.ndarray,
    key: Key,
    number: int,
) -> None:
    """The draw of this ``number`` under the key. It spoils ``inputs``. ``clamp`` may be empty."""
    arguments = inputs, layer, clamp, out, key, number
    if isinstance(units, Categorical):
        threads, tasks = threads_for(space.threads, out.size), ceil_div(len(out), LANES)
        scratch = space.array("sites", (tasks, ceil_div(out.shape[1], LANES) * LANES, 2 * LANES))
        _draw_sites(threads, tasks, units.starts, scratch, *arguments)
    else:
        _draw_units(*by_rows(space, out), *arguments)


@Kernel
def _draw_units(
    task: Int,
    size: Int,
    inputs: Floats2,
    layer: Tempered,
    clamp: Floats2,
    out: Floats2,
    key: Key,
    number: Int,
) -> None:
    """Gaussian units, or Bernoulli units if the layer has no precisions."""
    for row in rows_of(task, size, len(out)):
        random, beta = generator(key, row, 0, number), beta_of(layer, row)
        for unit in range(0, out.shape[1], LANES):
            at = row, unit
            f = field_of(layer, unit, load_clipped(inputs, at, LANES), beta)
            u, random = uniform(random)
            if len(layer[PRECISIONS]):
                p = precision_of(layer, unit, beta)
                angle, random = uniform(random)
                x = (f + normal(u, angle) * sqrt(p)) / p
            else:
                x = where(is_on(u, f * -LOG2_E), 1, 0)
            if len(clamp):
                x = where(load_clipped(clamp, at, LANES) > 0, load_clipped(out, at, LANES), x)
            store_clipped(out, at, x)


@inline
def _transpose(source: Floats2, top: int, width: int, target: Floats2, column: int) -> None:
    square = on_stack(float32, LANES, LANES)
    for left in range(0, width, LANES):
        fill_square(square, source, top, left)
        store_transposed(target, (left, column), square)


@Kernel
def _draw_sites(
    task: Int,
    starts: Longs1,
    scratch: Floats3,
    inputs: Floats2,
    layer: Tempered,
    clamp: Floats2,
    out: Floats2,
    key: Key,
    number: Int,
) -> None:
    """Categorical units. A lane is a row here, so that sites of any size fill the vectors."""
    rows, width, top = rows_of(task, LANES, len(out)), out.shape[1], task * LANES
    columns, chosen = scratch[task], on_stack(int32, 1, LANES)  # inputs on the left, uniforms on the right
    _transpose(inputs, top, width, columns, np.int64(0))
    for row in rows:
        random = generator(key, row, 0, number)
        for site in range(0, len(starts), LANES):
            u, random = uniform(random)
            store_clipped(inputs, (row, site), u)
        for unit in range(width):
            out[row, unit] = out[row, unit] if len(clamp) and clamp[row, unit] > 0 else 0
    _transpose(inputs, top, len(starts), columns, np.int64(LANES))
    beta = load_clipped(layer[BETAS], top, LANES) if len(layer[BETAS]) else full(1, float32, LANES)
    for site in range(len(starts)):
        first, last = starts[site], starts[site + 1] if site + 1 < len(starts) else width
        peak, total = full(-np.inf, float32, LANES), full(0, float32, LANES)
        for symbol in range(first, last):
            f = blend(load(columns, (symbol, 0), LANES) + layer[OWN][symbol], layer[BASE][symbol], beta)
            store(columns, (symbol, 0), f)
            peak = where(f > peak, f, peak)
        for symbol in range(first, last):
            total += exp2((load(columns, (symbol, 0), LANES) - peak) * LOG2_E)
            store(columns, (symbol, 0), total)
        level, choice = load(columns, (site, LANES), LANES) * total, full(first, int32, LANES)
        for symbol in range(first, last - 1):
            choice = where(load(columns, (symbol, 0), LANES) < level, choice + 1, choice)
        store(chosen, (0, 0), choice)
        for row in rows:
            if not (len(clamp) and clamp[row, first] > 0):
                out[row, chosen[0, row - top]] = 1
