"""What is computed from one layer's values or input, a row at a time."""

from __future__ import annotations

from numba import float32

from gpuboltz.backends.jit.compiler import (
    Flag,
    Float,
    Floats1,
    Floats2,
    GivenBytes2,
    GivenFloats2,
    Int,
    Ints2,
)
from gpuboltz.backends.jit.dial import TICK
from gpuboltz.backends.jit.maths import Key, generator, sigmoid, uniform
from gpuboltz.backends.jit.memory import load_clipped, prefetch, store_clipped
from gpuboltz.backends.jit.tape import Kernel
from gpuboltz.backends.jit.vectors import LANES, bits, convert, fabs, fma, lane_numbers, rint, where
from gpuboltz.backends.jit.workspace import rows_of

SLACK = 0.75  # of a step. At a half, means near a midpoint would go on disturbing their neighbours.


@Kernel
def gather(
    task: Int,
    size: Int,
    grey: GivenBytes2,
    real: GivenFloats2,
    order: Ints2,
    out: Floats2,
    draw: Flag,
    threshold: Flag,
    key: Key,
) -> None:
    """The data is ``grey`` / 255, or ``real`` if that is empty."""
    picked, unused = order[key[0][TICK]], generator(key, 0, 0, 0)
    for row in rows_of(task, size, len(out)):
        random, following = generator(key, row, 0, 0) if draw else unused, picked[min(row + 1, len(out) - 1)]
        for unit in range(0, out.shape[1], LANES):
            if len(grey):
                prefetch(grey, (following, unit))
                p = convert(load_clipped(grey, (picked[row], unit), LANES), float32) / 255
            else:
                prefetch(real, (following, unit))
                p = load_clipped(real, (picked[row], unit), LANES)
            if draw:
                u, random = uniform(random)
                p = where(u < p, 1, 0)
            elif threshold:
                p = where(p > 0.5, 1, 0)
            store_clipped(out, (row, unit), p)


@Kernel
def copy(task: Int, size: Int, source: Floats2, every: Int, out: Floats2) -> None:
    """A narrower ``source`` is padded with zeros."""
    for row in rows_of(task, size, len(out)):
        picked = row * every % len(source)
        for unit in range(0, out.shape[1], LANES):
            store_clipped(out, (row, unit), load_clipped(source, (picked, unit), LANES))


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
    step: Float,
    moved: Floats1,
) -> None:
    """``out`` = the means of Bernoulli units. Unless ``seen`` is empty, it follows the means in whole
    multiples of ``step``, ``news`` is how far it went, and ``moved[0]`` is set if it did."""
    changes = 0
    for row in rows_of(task, size, len(out)):
        for unit in range(0, len(bias), LANES):
            at = row, unit
            mean = sigmoid(fma(load_clipped(inputs, at, LANES), gain, load_clipped(bias, unit, LANES)))
            store_clipped(out, at, mean)
            if len(seen):
                old = load_clipped(seen, at, LANES)
                new = where(fabs(mean - old) < step * SLACK, old, rint(mean * (1 / step)) * step)
                store_clipped(seen, at, new)
                store_clipped(news, at, new - old)
                changes |= bits(new != old) & bits(lane_numbers() < len(bias) - unit)
    if changes:
        moved[0] = 1
