"""The statistics of both phases, and the optimiser's step on a weight matrix."""

from __future__ import annotations

from typing import Annotated, Any, TypeAlias

import numpy as np
from numba import float32, int32, types

from gpuboltz.backends.jit.compiler import Flag, Float, Floats1, Floats2, Int, Longs1, Vec, inline
from gpuboltz.backends.jit.dial import TICK
from gpuboltz.backends.jit.machine import JitMachine
from gpuboltz.backends.jit.memory import claim, load, load_clipped, store, store_clipped
from gpuboltz.backends.jit.product import product
from gpuboltz.backends.jit.rounding import STEP_ROWS
from gpuboltz.backends.jit.tape import Kernel
from gpuboltz.backends.jit.vectors import LANES, PANEL, fabs, fma, full, lane_sum, sqrt, view, where
from gpuboltz.backends.jit.workspace import (
    NO_MATRIX,
    NO_VECTOR,
    Workspace,
    ceil_div,
    checked,
    rows_of,
    threads_for,
)
from gpuboltz.backends.protocol import ADAM_EPSILON, ADAM_POWER_DECAY, Optimiser, States

# A parameter's velocity and power, each empty if the optimiser keeps none.
Memory: TypeAlias = Annotated[tuple[Any, Any], types.UniTuple(types.float32[:, ::1], 2)]


def statistics(
    space: Workspace,
    weights: list[np.ndarray],
    optimiser: Optimiser,
    positive: States,
    negative: States,
    gradients: list[np.ndarray],
    means: list[np.ndarray],
) -> None:
    """Fill in the gradients of the weights and biases, and the positive means."""
    depth, counts = len(positive) - 1, (len(positive[0]), len(negative[0]))
    shares = 1 / optimiser.rule.batch_size, -1 / optimiser.rule.chains
    below = NO_MATRIX
    for i, width in enumerate(map(len, means)):
        phases = checked(positive[i], counts[0], width), checked(negative[i], counts[1], width)
        # An odd number of cache lines in a row spreads each column over all the cache's sets.
        shape = sum(counts) + 1, (ceil_div(width, LANES) | 1) * LANES
        left = space.array(f"left {i % 2}", shape) if i < depth else NO_MATRIX
        right = space.array("right", shape) if i else NO_MATRIX
        offset, results = checked(optimiser.offsets[i], width), (left, right, gradients[depth + i], means[i])
        threads = threads_for(space.threads, sum(counts) * width)
        _stack_phases(threads, ceil_div(width, PANEL), *phases, *shares, offset, *results)
        if i:
            product(space, below.T, right, gradients[i - 1], claimed=weights[i - 1])
        below = left


def step(
    space: Workspace,
    machine: JitMachine,
    optimiser: Optimiser,
    gradients: list[np.ndarray],
    means: list[np.ndarray],
    schedule: np.ndarray,
    dial: np.ndarray,
) -> None:
    """Move the weights, biases and offsets."""
    model, rule, offsets = machine.model, optimiser.rule, optimiser.offsets

    def parameter(n: int) -> tuple[Any, ...]:
        values = machine.parameters[n]
        memory = tuple(
            np.atleast_2d(checked(kept[n], *values.shape)) if kept else NO_MATRIX
            for kept in (optimiser.velocity, optimiser.power)
        )
        return values, gradients[n], memory, schedule, dial

    row_sums, column_sums = [], [NO_MATRIX]
    for i, (weights, peaks) in enumerate(zip(model.weights, machine.rounded.peaks, strict=True)):
        (rows, columns), tasks = weights.shape, len(peaks)
        row_sums.append(space.array(f"row sums {i}", (rows,)))
        column_sums.append(space.array(f"column sums {i}", (tasks, ceil_div(columns, LANES) * LANES)))
        threads, results = threads_for(space.threads, weights.size), (row_sums[-1], column_sums[-1], peaks)
        _step_weights(threads, tasks, *parameter(i), rule.l1, rule.l2, *offsets[i : i + 2], *results)
    for i, sums in enumerate(zip([*row_sums, NO_VECTOR], column_sums, strict=True)):
        sparsity = means[i], rule.sparsity_target, rule.sparsity_cost if i else 0
        centring = offsets[i], rule.offset_rate if i else 0
        _step_layer(1, 1, *parameter(len(row_sums) + i), rule.learn_biases, *sparsity, *centring, *sums)


@Kernel
def _stack_phases(
    task: Int,
    positive: Floats2,
    negative: Floats2,
    positive_share: Float,
    negative_share: Float,
    offset: Floats1,
    left: Floats2,
    right: Floats2,
    gradient: Floats1,
    mean: Floats1,
) -> None:
    """One panel of a layer's bias gradient, positive mean and factors of the weight gradients.

    With s the share of a row, sum s (x - o)(y - p)^T = sum x s (y - p)^T - o sum s (y - p)^T. That is
    ``left.T @ right``, where the last row of each holds the second term, and x keeps its zeros.
    A factor that the layer does not need is empty.
    """
    column, rows = task * PANEL, len(positive) + len(negative)
    centre = load_clipped(offset, column, PANEL)
    total = full(0, float32, PANEL)
    for phase in range(2):
        x, share, first = (
            (negative, negative_share, len(positive)) if phase else (positive, positive_share, 0)
        )
        sums = full(0, float32, PANEL)
        for row in range(len(x)):
            values = load_clipped(x, (row, column), PANEL)
            sums += values
            if len(left):
                store_clipped(left, (first + row, column), values)
            if len(right):
                store_clipped(right, (first + row, column), (values - centre) * share)
        total += sums * share
        store_clipped(gradient if phase else mean, column, total)
    if len(left):
        store_clipped(left, (rows, column), centre)
    if len(right):
        shares = len(positive) * positive_share + len(negative) * negative_share
        store_clipped(right, (rows, column), centre * shares - total)


@inline
def _step(g: Vec, memory: Memory, at: tuple[int, int], rate: float, momentum: float) -> Vec:
    """The optimiser's step for the gradient ``g`` at one place of a parameter."""
    velocity, power = memory
    if not len(velocity):
        return g * rate
    v = fma(load_clipped(velocity, at, LANES), momentum, g * (1 - momentum) if len(power) else g)
    store_clipped(velocity, at, v)
    if len(power):
        p = load_clipped(power, at, LANES)
        p = fma(g * g - p, 1 - ADAM_POWER_DECAY, p)
        store_clipped(power, at, p)
        v /= sqrt(p) + ADAM_EPSILON
    return v * rate


@Kernel
def _step_weights(
    task: Int,
    weights: Floats2,
    gradient: Floats2,
    memory: Memory,
    schedule: Floats2,
    dial: Longs1,
    l1: Float,
    l2: Float,
    row_offset: Floats1,
    column_offset: Floats1,
    row_sums: Floats1,
    column_sums: Floats2,
    peaks: Floats2,
) -> None:
    """Move STEP_ROWS rows by their step dW. Fill in their ``row_sums`` of dW times the column offsets, and
    in row ``task``, ``column_sums`` of dW times the row offsets and each lane's largest |W| or NaN."""
    rate, momentum = schedule[dial[TICK], 0], schedule[dial[TICK], 1]
    first, peak = task * STEP_ROWS, full(0, int32, LANES)
    for row in rows_of(task, STEP_ROWS, len(weights)):
        along, offset = full(0, float32, LANES), row_offset[row]
        for column in range(0, weights.shape[1], LANES):
            at = row, column
            claim(weights, (row + 2, column))
            w = load_clipped(weights, at, LANES)
            g = fma(w, -l2, load_clipped(gradient, at, LANES))
            if l1:
                g -= where(w > 0, l1, where(w < 0, -l1, 0))
            step = _step(g, memory, at, rate, momentum)
            store_clipped(weights, at, w + step)
            along = fma(step, load_clipped(column_offset, column, LANES), along)
            down = load(column_sums, (task, column), LANES) if row > first else full(0, float32, LANES)
            store(column_sums, (task, column), fma(step, offset, down))
            size = view(fabs(w + step), int32)  # as integers, NaN is the largest
            peak = where(size > peak, size, peak)
        row_sums[row] = lane_sum(along)
    store(peaks, (task, 0), view(peak, float32))


@Kernel
def _step_layer(
    task: Int,
    bias: Floats1,
    gradient: Floats1,
    memory: Memory,
    schedule: Floats2,
    dial: Longs1,
    learn: Flag,
    mean: Floats1,
    sparsity_target: Float,
    sparsity_cost: Float,
    offset: Floats1,
    offset_rate: Float,
    row_sums: Floats1,
    column_sums: Floats2,
) -> None:
    """Move a layer's bias, by its own step and the sums of its weights' steps, and then its offset."""
    rate, momentum = schedule[dial[TICK], 0], schedule[dial[TICK], 1]
    for unit in range(0, len(bias), LANES):
        m, o = load_clipped(mean, unit, LANES), load_clipped(offset, unit, LANES)
        g = fma(sparsity_target - m, sparsity_cost, load_clipped(gradient, unit, LANES))
        step, shift = _step(g, memory, (0, unit), rate, momentum), load_clipped(row_sums, unit, LANES)
        for part in range(len(column_sums)):
            shift += load(column_sums, (part, unit), LANES)
        moved = load_clipped(bias, unit, LANES) - shift
        store_clipped(bias, unit, moved + step if learn else moved)
        store_clipped(offset, unit, fma(m - o, offset_rate, o))
