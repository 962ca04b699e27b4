"""Preparing a model and its chains for the flip sampler."""

from __future__ import annotations

import numpy as np

from gpuboltz.backends.jit import flips
from gpuboltz.backends.jit.machine import JitMachine
from gpuboltz.backends.jit.maths import key_of
from gpuboltz.backends.jit.sums import Block
from gpuboltz.backends.jit.vectors import LANES
from gpuboltz.backends.jit.workspace import NO_MATRIX, NO_VECTOR, Workspace, ceil_div, checked, threads_for
from gpuboltz.backends.protocol import Noise, States

CHAINS_IN_BLOCK = 256  # at most; they share each panel of weights while it is in cache
GAP = 2**12  # unused numbers after each task's scratch, so that no core prefetches another's
TASKS_PER_THREAD = 4  # at most; the more there are, the less a slow thread holds up the rest


def run_chains(
    space: Workspace,
    machine: JitMachine,
    chains: States,
    sweeps: int,
    noise: Noise,
    betas: np.ndarray | None,
    clamp: np.ndarray | None = None,
    log_weights: np.ndarray | None = None,
) -> None:
    """``betas`` has one value per row, or with ``log_weights`` one before and one after each sweep."""
    rounded, rows, widths = machine.rounded, len(chains[0]), machine.model.widths
    if not rows:
        return
    threads = threads_for(space.threads, 4 * rows * sweeps * rounded.units)
    per_thread = min(TASKS_PER_THREAD, ceil_div(rows, CHAINS_IN_BLOCK * threads))
    tasks = min(rows, threads * per_thread)
    block = ceil_div(rows, tasks * ceil_div(rows, tasks * CHAINS_IN_BLOCK))
    units, words = rounded.units, rounded.units // LANES
    # The extra cache line keeps the chains of a wide model out of each other's cache sets.
    sizes = Block(
        sums=units + LANES, flips=units + LANES, ends=words, state=words, free=words, random=4 * LANES
    )
    scratch = [
        space.array(name, (tasks * (block + ceil_div(GAP, size)), size), np.int32)
        for name, size in sizes._asdict().items()
    ]

    flips.run_chains(
        threads,
        tasks,
        np.array([checked(x, rows, width).ctypes.data for x, width in zip(chains, widths, strict=True)]),
        rows,
        rounded.layout,
        rounded.tables,
        machine.biases,
        rounded.grid,
        sweeps,
        key_of(noise),
        NO_VECTOR
        if betas is None
        else checked(np.require(betas, requirements="W"), rows if log_weights is None else sweeps + 1),
        NO_MATRIX if clamp is None else checked(clamp, rows, widths[0]),
        np.empty(0) if log_weights is None else log_weights.reshape(rows),
        tasks,
        block,
        tuple(scratch),
    )
