"""Preparing a model and its chains for the flip sampler."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from gpuboltz.backends.jit import flips
from gpuboltz.backends.jit.maths import key_of
from gpuboltz.backends.jit.rounding import START, Rounded
from gpuboltz.backends.jit.sums import Block
from gpuboltz.backends.jit.vectors import LANES
from gpuboltz.backends.jit.workspace import NO_MATRIX, NO_VECTOR, Workspace, ceil_div, checked
from gpuboltz.backends.protocol import Machine, Noise, States
from gpuboltz.units import Bernoulli

CHAINS_IN_BLOCK = 256  # at most; they share each panel of weights while it is in cache
TASKS_PER_THREAD = 4  # at most; the more there are, the less a slow thread holds up the rest


@dataclass(eq=False)
class JitMachine(Machine):
    threads: int
    peaks: list[float] = field(init=False)  # each weight matrix's largest magnitude, or NaN
    base: list[np.ndarray] = field(init=False)  # each layer's base bias
    rounded: Rounded = field(init=False)
    current: bool = False  # whether ``rounded`` holds the present weights

    def __post_init__(self) -> None:
        self.peaks = [np.maximum(weights.max(), -weights.min()) for weights in self.model.weights]
        self.base = [np.require(layer.bias, requirements="W") for layer in self.model.base_layers()]
        self.rounded = Rounded(self.model.widths, self.threads)

    def can_flip(self) -> bool:
        """Whether the flip sampler can serve this model. If so, ``rounded`` is brought up to date."""
        if not self.current and self.model.units == Bernoulli():
            self.current = self.rounded.fill(self.model.weights, np.max(self.peaks))
        return self.current

    def as_sampled(self) -> JitMachine:
        """The model that the flip sampler draws from."""
        weights = [self.rounded.as_floats(matrix) for matrix in self.model.weights]
        model = self.model.with_parameters([*weights, *self.model.biases])
        return JitMachine(model, model.parameters, self.threads)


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
    biases = np.zeros((2, rounded.units), np.float32)
    for i, start in enumerate(rounded.layout[:, START].tolist()):
        biases[flips.BIAS, start : start + widths[i]] = machine.model.layers[i].bias
        biases[flips.BASE, start : start + widths[i]] = machine.base[i]

    per_thread = min(TASKS_PER_THREAD, ceil_div(rows, CHAINS_IN_BLOCK * space.threads))
    tasks = min(rows, space.threads * per_thread)
    block = ceil_div(rows, tasks * ceil_div(rows, tasks * CHAINS_IN_BLOCK))
    units, words = rounded.units, rounded.units // LANES
    # The extra cache line keeps the chains of a wide model out of each other's cache sets.
    sizes = Block(
        sums=units + LANES, flips=units + LANES, ends=words, state=words, free=words, random=4 * LANES
    )
    scratch = [space.array(name, (tasks * block, size), np.int32) for name, size in sizes._asdict().items()]

    flips.run_chains(
        space.threads,
        tasks,
        np.array([checked(x, rows, width).ctypes.data for x, width in zip(chains, widths, strict=True)]),
        rows,
        rounded.layout,
        rounded.tables,
        biases,
        1 / rounded.scale,
        sweeps,
        key_of(noise),
        NO_VECTOR if betas is None else checked(betas.copy(), rows if log_weights is None else sweeps + 1),
        NO_MATRIX if clamp is None else checked(clamp, rows, widths[0]),
        np.empty(0) if log_weights is None else log_weights.reshape(rows),
        tasks,
        tuple(scratch),
    )
