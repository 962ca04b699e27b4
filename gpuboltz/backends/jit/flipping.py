"""Operations that run on the flip sampler."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from gpuboltz.backends.jit import dense, flips
from gpuboltz.backends.jit.machine import JitMachine
from gpuboltz.backends.jit.maths import key_of
from gpuboltz.backends.jit.sums import Block
from gpuboltz.backends.jit.vectors import LANES
from gpuboltz.backends.jit.workspace import NO_MATRIX, Workspace, ceil_div, checked, threads_for
from gpuboltz.backends.protocol import ODD, Clock, Noise, States

CHAINS_IN_BLOCK = 256  # at most; they share each panel of weights while it is in cache
GAP = 2**12  # unused numbers after each task's scratch, so that no core prefetches another's
TASKS_PER_THREAD = 4  # at most; the more there are, the less a slow thread holds up the rest


def gibbs(
    space: Workspace,
    machine: JitMachine,
    chains: States,
    sweeps: int,
    noise: Noise,
    betas: np.ndarray,
    clamp: np.ndarray,
) -> None:
    _run(space, machine, chains, sweeps, noise, betas, clamp, np.empty(0))


def anneal(
    space: Workspace,
    machine: JitMachine,
    chains: States,
    path: np.ndarray,
    steps: range,
    log_weights: np.ndarray,
    noise: Noise,
) -> None:
    """Anneal the rounded model, with an importance step onto it and one back."""
    path, sampled = path[steps.start : steps.stop + 1], machine.sampled

    def onto_sampled(beta: float) -> np.ndarray:
        energies, betas = np.empty((2, len(log_weights))), np.full(len(log_weights), beta, np.float32)
        for which, out in zip((machine, sampled), energies, strict=True):
            dense.free_energy(space, which, chains, out, betas, ODD)
        return energies[0] - energies[1]

    noise = replace(noise, clock=Clock(noise.clock.seed, steps.start))
    log_weights += onto_sampled(path[0])
    _run(space, machine, chains, len(steps), noise, path, NO_MATRIX, log_weights)
    log_weights -= onto_sampled(path[-1])


def _run(
    space: Workspace,
    machine: JitMachine,
    chains: States,
    sweeps: int,
    noise: Noise,
    betas: np.ndarray,
    clamp: np.ndarray,
    log_weights: np.ndarray,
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
    # The extra cache lines keep the chains of a wide model out of each other's cache sets.
    sizes = Block(
        sums=units * min(len(widths) - 1, 2) + 3 * LANES,
        flips=units + LANES,
        ends=words,
        state=words,
        free=words,
        random=4 * LANES,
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
        betas,
        clamp,
        log_weights,
        tasks,
        block,
        tuple(scratch),
    )
