"""The statistics of both phases, and the optimiser's step on a weight matrix."""

from __future__ import annotations

from numba import float32, int32

from gpuboltz.backends.jit.compiler import Float, Floats1, Floats2, Int
from gpuboltz.backends.jit.memory import claim, load, load_clipped, store, store_clipped
from gpuboltz.backends.jit.team import Kernel
from gpuboltz.backends.jit.vectors import LANES, PANEL, fabs, fma, full, lane_sum, sqrt, view, where
from gpuboltz.backends.protocol import ADAM_EPSILON, ADAM_POWER_DECAY

STEP_ROWS = 56  # per task: a constant, so that column sums are added in one order on any number of threads


@Kernel
def stack_phases(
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


@Kernel
def step_weights(
    task: Int,
    weights: Floats2,
    gradient: Floats2,
    velocity: Floats2,
    power: Floats2,
    rate: Float,
    momentum: Float,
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
    first, peak, adam = task * STEP_ROWS, full(0, int32, LANES), len(power) > 0
    for row in range(first, min(first + STEP_ROWS, len(weights))):
        along, offset = full(0, float32, LANES), row_offset[row]
        for column in range(0, weights.shape[1], LANES):
            at = row, column
            claim(weights, (row + 2, column))
            w = load_clipped(weights, at, LANES)
            g = fma(w, -l2, load_clipped(gradient, at, LANES))
            if l1:
                g -= where(w > 0, l1, where(w < 0, -l1, 0))
            if len(velocity):
                v = fma(load_clipped(velocity, at, LANES), momentum, g * (1 - momentum) if adam else g)
                store_clipped(velocity, at, v)
                if adam:
                    p = load_clipped(power, at, LANES)
                    p = fma(g * g - p, 1 - ADAM_POWER_DECAY, p)
                    store_clipped(power, at, p)
                    v /= sqrt(p) + ADAM_EPSILON
                g = v
            step = g * rate
            store_clipped(weights, at, w + step)
            along = fma(step, load_clipped(column_offset, column, LANES), along)
            down = load(column_sums, (task, column), LANES) if row > first else full(0, float32, LANES)
            store(column_sums, (task, column), fma(step, offset, down))
            size = view(fabs(w + step), int32)  # as integers, NaN is the largest
            peak = where(size > peak, size, peak)
        row_sums[row] = lane_sum(along)
    store(peaks, (task, 0), view(peak, float32))
